"""Who gets a recipe's tuned settings, and what they give way to."""

import pytest
from builders import CPU

from cplvid.core.errors import UserError
from cplvid.experiment import Experiment, load_recipe

RECIPE = """
data: kth
context: 2
horizon: 2
methods: [cpl-base]
tuned:
  - {methods: [cpl-base-ewc, predrnn-ewc], set: {ewc.weight: 7, training: {learning_rate: 0.5}}}
  - {methods: [predrnn-ewc], set: {ewc.weight: 8}}
"""


def settings_of(recipe, method, keys=None):
    return load_recipe(recipe, {"methods": [method], **(keys or {})}).entries[0].settings


@pytest.mark.parametrize(
    ("method", "keys", "expected"),
    [
        ("cpl-base-ewc", {}, (7, 0.5)),
        ("cpl-base+ewc", {}, (7, 0.5)),
        ("ewc", {"world_model": "predrnn"}, (8, 0.5)),
        ("predrnn-ewc", {}, (8, 0.5)),
        ("cpl-base", {}, (10_000, 0.004)),
        ({"name": "cpl-base-ewc", "as": "mine", "set": {"ewc.weight": 1}}, {}, (1, 0.5)),
        ("cpl-base-ewc", {"ewc.weight": 2}, (2, 0.5)),
        ("cpl-base-ewc", {"training": {"learning_rate": 0.004}}, (7, 0.004)),
        ("cpl-base-ewc", {"tuned": []}, (10_000, 0.004)),
    ],
)
def test_a_method_gets_its_tuned_keys_unless_the_user_names_them(tmp_path, method, keys, expected):
    (path := tmp_path / "r.yaml").write_text(RECIPE)
    settings = settings_of(path, method, keys)
    assert (settings.ewc.weight, settings.training.learning_rate) == expected


@pytest.mark.parametrize(
    ("tuned", "message"),
    [
        ({"methods": ["svg"], "set": {"training.learning_rat": 1}}, "tuned settings of svg.*learning_rate"),
        ({"methods": ["cpl-ful"], "set": {}}, "no method 'cpl-ful'"),
        ({"methods": ["joint"], "set": {"horizon": 3}}, "share horizon"),
        ({"method": "joint"}, "tuned"),
    ],
)
def test_a_mistake_in_tuned_settings_is_named(tuned, message):
    with pytest.raises(UserError, match=message):
        Experiment.of(load_recipe("kth", {"tuned": [tuned]}), None, CPU)


@pytest.mark.parametrize(
    ("own", "weight"),
    [
        ("seeds: [1]", 55_000),
        ("ewc: {weight: 3}", 3),
        ("ewc.clips: 3", 55_000),
        ("budgets: {fast: {ewc.weight: 4}}", 4),
        ("budgets: {paper: {ewc.weight: 4}}", 55_000),
        ("budget: demo", 10_000),
    ],
)
def test_a_recipe_wins_over_the_tuned_keys_that_it_inherits(tmp_path, own, weight):
    (path := tmp_path / "r.yaml").write_text(f"extends: table5\n{own}")
    assert settings_of(path, "ewc").ewc.weight == weight


def test_the_dry_run_names_the_layer_of_each_value_and_is_a_recipe(cplvid, tmp_path):
    entry = "{name: svg, as: slow, set: {training.adam_beta2: 0.5}}"
    (tmp_path / "r.yaml").write_text(f"extends: kth\nmethods: [ewc, {entry}]")
    status, printed, _ = cplvid("run", "r.yaml", "--set=training.steps=7", "--dry-run")
    assert not status and {
        "momentum: 0.9  # default",
        "batch_size: 6  # budget fast",
        "mirror: true  # recipe r",
        "ewc.weight: 55000.0  # method, as tuned",
        "training.adam_beta2: 0.5  # method, by its entry",
        "steps: 7  # command line",
        "- name: ewc  # model cpl-base, strategy ewc",
    } <= {line.strip() for line in printed.splitlines()}
    (tmp_path / "again.yaml").write_text(printed)
    again, first = load_recipe("again.yaml"), load_recipe("r.yaml", {"training.steps": 7})
    assert [one.settings for one in again.entries] == [one.settings for one in first.entries]
