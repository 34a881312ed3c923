"""Who gets a recipe's tuned settings, and what they give way to."""

import pytest
from builders import CPU

from cplvid.config.recipes import bundled_recipes
from cplvid.config.settings import TEST_TIME_SECTIONS
from cplvid.core.errors import UserError
from cplvid.experiment import KINDS, Experiment, load_recipe
from cplvid.runner.lineup import entries_of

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
    ("own", "form"),
    [
        ("seeds: [1]", "openings"),
        ("replay: {form: published}", "published"),
        ("replay.every: 1", "published"),
        ("budgets: {fast: {generator.latent_size: 8}}", "published"),
        ("budgets: {paper: {replay.every: 1}}", "openings"),
        ("replay: {every: 1, form: openings}", "openings"),
        ("budget: paper", "published"),
    ],
)
def test_a_recipe_wins_over_the_tuned_keys_that_it_inherits(tmp_path, own, form):
    (path := tmp_path / "r.yaml").write_text(f"extends: table5\n{own}")
    assert settings_of(path, "cpl-full").replay.form == form


def test_a_key_of_the_published_replay_still_has_its_effect():
    replay = settings_of("kth", "cpl-full", {"replay.every": 1}).replay
    assert (replay.form, replay.every) == ("published", 1)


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


@pytest.mark.parametrize("name", [name for name in bundled_recipes() if load_recipe(name).tuned])
def test_a_variant_is_tuned_as_the_method_whose_training_it_reuses(name):
    tuned = load_recipe(name).tuned
    benchmark = KINDS["forecasting"].benchmark
    assert entries_of(load_recipe(name, {"methods": list(tuned)}), benchmark)
    for variant, method in benchmark.methods.items():
        if method.trains_as:
            departures = settings_of(name, variant).departures_from(settings_of(name, method.trains_as))
            assert all(key.startswith(TEST_TIME_SECTIONS) for key in departures)


def test_a_folder_that_was_begun_with_the_released_recipe_goes_on_with_it(cplvid, tiny_data):
    tiny = ["training.steps=1", "frame_size=16", "context=2", "horizon=2", "evaluation.max_clips=2"]
    options = ["--data", tiny_data, "--methods=cpl-full", *(f"--set={one}" for one in tiny)]
    assert not cplvid("run", bundled_recipes("former")["kth"], *options, "--out=old")[0]
    status, printed, errors = cplvid("run", "kth", *options, "--out=old")
    assert not status and "cpl-full, seed 0: already finished" in printed and "former" in errors
    _, printed, errors = cplvid("run", "kth", *options, "--out=new", "--dry-run")
    assert "openings" in printed and "former" not in errors
