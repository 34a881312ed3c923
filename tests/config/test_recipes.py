import re

import pandas as pd
import pytest

from cplvid.config.keys import parse_assignments
from cplvid.core.errors import UserError
from cplvid.core.files import bundled
from cplvid.experiment import load_recipe
from cplvid.forecasting.catalogue import METHODS

RECIPE = "data: kth\ncontext: 4\nhorizon: 3\nmethods: [joint]\n"


def load(tmp_path, text, *assignments):
    path = tmp_path / "mine.yaml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_recipe(path, parse_assignments(assignments))


@pytest.mark.parametrize("budget", ["smoke", "demo", "fast", "paper"])
@pytest.mark.parametrize("name", ["quickstart", "kth", "robonet_ac", "robonet_af"])
def test_every_recipe_loads_at_every_budget(name, budget):
    recipe = load_recipe(name, {"budget": budget})
    assert (recipe.name, recipe.settings.budget) == (name, budget)
    assert {"cpl-base", "cpl-full", "joint"} <= set(recipe.methods) <= set(METHODS)


def test_recipes_cut_the_protocols_clips():
    settings = [load_recipe(name).settings for name in ("kth", "robonet_ac", "robonet_af")]
    assert [(one.context, one.horizon, one.actions, one.budget) for one in settings] == [
        (10, 10, False, "fast"),
        (2, 10, True, "fast"),
        (5, 10, False, "fast"),
    ]


def test_the_paper_budget_is_the_published_schedule():
    settings = load_recipe("kth", {"budget": "paper"}).settings
    training = settings.training
    assert (training.steps, training.batch_size, training.learning_rate, training.mirror) == (
        30_000,
        32,
        5e-4,
        False,
    )
    assert training.steps * settings.mixture.teacher_forcing == 20_000
    assert (settings.replay.every, settings.adaptation.steps, settings.evaluation.samples) == (3, 5, 10)


def test_budget_recipe_and_set_stack_in_that_order(tmp_path):
    text = RECIPE + "training: {steps: 1, batch_size: 1}\nbudgets: {fast: {training: {batch_size: 2}}}\n"
    training = load(tmp_path, text).settings.training
    assert (training.steps, training.batch_size, training.schedule) == (1, 2, "one_cycle")
    assert load(tmp_path, text, "training.batch_size=3").settings.training.batch_size == 3
    assert load(tmp_path, text, "budget=paper").settings.training.batch_size == 1


def test_a_recipe_may_spell_keys_with_dots(tmp_path):
    text = RECIPE + "training.steps: 5\nbudgets: {fast: {training.batch_size: 2}}"
    training = load(tmp_path, text).settings.training
    assert (training.steps, training.batch_size, training.schedule) == (5, 2, "one_cycle")


def test_a_recipe_saved_on_windows_with_an_exponent_reads_as_meant(tmp_path):
    text = (RECIPE + "training:\n  learning_rate: 1e-4\n").replace("\n", "\r\n").encode("utf-8-sig")
    assert load(tmp_path, text).settings.training.learning_rate == 1e-4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (RECIPE.replace("horizon", "horizn"), "no key 'horizn'. Did you mean 'horizon'?"),
        (RECIPE + "training: {stpes: 3}", "no key 'training.stpes'. Did you mean 'training.steps'?"),
        (RECIPE + "schedule: constant", "Did you mean 'training.schedule'?"),
        (RECIPE + "budgets: {paper: {trainig: {}}}", "under budgets.paper: there is no key 'trainig'"),
        (RECIPE + "budgets: {papr: {}}", "no budget 'papr'"),
        (RECIPE + "training: {steps: 0}", "training.steps cannot be 0"),
        (RECIPE + "training: {learning_rate: .nan}", "training.learning_rate cannot be nan"),
        (RECIPE + "horizon: 5", "line 5 is not valid YAML: 'horizon' is given twice"),
        (RECIPE + "tasks: [a, a]", "names a task twice"),
        (RECIPE + "actions: true\ntraining: {mirror: true}", "flip frames but not their actions"),
        (RECIPE + "x: !!python/object/apply:len [[]]", "not valid YAML"),
        (RECIPE.replace("data: kth\n", ""), "the key 'data' is missing"),
        (RECIPE + "budgets: {fast: {budget: paper}}", "a budget cannot be chosen here"),
        (RECIPE + "seeds: 3", "written as [a, b]"),
        (RECIPE + "tasks: [2024-13-45]", "Quote it"),
        ("", "is not a recipe"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(UserError, match=re.escape(message)):
        load(tmp_path, text)


@pytest.mark.parametrize(
    ("recipe", "table", "setting"),
    [
        ("table3_ac", 3, "action-conditioned"),
        ("table3_af", 3, "action-free"),
        ("table5", 5, "action-free"),
        ("table6", 6, "action-free"),
    ],
)
def test_a_tables_recipe_has_the_papers_rows(recipe, table, setting):
    published, loaded = pd.read_csv(bundled("leaderboard") / "published.csv"), load_recipe(recipe)
    rows = published[(published["table"] == table) & (published["setting"] == setting)]
    assert {*loaded.methods} == {*rows["method"], "cpl-full"}  # whose training cpl-full-adapt reuses
    assert {(loaded.data, loaded.settings.actions)} == {
        (data, "conditioned" in setting) for data in rows["data"]
    }


def test_a_recipe_extends_a_bundled_one_and_no_other(tmp_path):
    (path := tmp_path / "kth.yaml").write_text("extends: table7_kth\nhorizon: 3\n")
    settings = load_recipe(path).settings
    assert (settings.context, settings.horizon, settings.shuffle_tasks, settings.training.mirror) == (
        10,
        3,
        True,
        True,
    )
    path.write_text("extends: kht\n")
    with pytest.raises(UserError, match="extends 'kht'"):
        load_recipe(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_saved_on_windows_with_exponents_reads_as_meant(tmp_path, encoding):
    text = RECIPE + "training: {learning_rate: 1e-4, steps: 2E3}\noptions: {pull: 5e-1, name: 'é 1e3'}\n"
    settings = load(tmp_path, text.replace("\n", "\r\n").encode(encoding), "options.other=1e2").settings
    assert (settings.training.learning_rate, settings.training.steps) == (0.0001, 2000)
    assert settings.options == {"pull": 0.5, "name": "é 1e3", "other": 100}


def test_a_no_break_space_is_named(tmp_path):
    (path := tmp_path / "copied.yaml").write_text("extends:\u00a0kth\nbudget: smoke\n", encoding="utf-8")
    with pytest.raises(UserError, match="no-break space"):
        load_recipe(path)


@pytest.mark.parametrize("recipe", ["dmc", "posterior_regression"])
def test_only_forecasting_has_the_gpu_budget(recipe):
    with pytest.raises(UserError, match="no budget 'gpu'"):
        load_recipe(recipe, {"budget": "gpu"})


def test_at_the_gpu_budget_the_robots_have_the_unet():
    recipe = load_recipe("lerobot", {"budget": "gpu"})
    assert recipe.settings.world_model == "unet"
    assert {"finetune", "er", "cpl-plus", "joint"} <= {*recipe.methods}
