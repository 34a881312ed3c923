"""One name is one algorithm, in every bundled recipe and however it is spelt."""

from collections import defaultdict
from contextlib import nullcontext

import pytest

from cplvid.config.recipe_files import bundled_recipes, recipe_keys
from cplvid.config.settings import TEST_TIME_SECTIONS
from cplvid.core.errors import UserError
from cplvid.experiment import find_method, load_recipe
from cplvid.forecasting.benchmark import ForecastingBenchmark
from cplvid.forecasting.catalogue import METHODS, MODELS, STRATEGIES
from cplvid.runner.lineup import entries_of, warn_of_unread_keys

RECIPES = [name for name, path in bundled_recipes().items() if "kind" not in recipe_keys(path)]
BUDGETS = ["smoke", "demo", "fast", "gpu", "paper"]
PAPERS = {
    "cpl-base": ("cpl-base", "finetune"),
    "cpl-base-ewc": ("cpl-base", "ewc"),
    "cpl-base-replay": ("cpl-base", "replay"),
    **dict.fromkeys(("cpl-full", "cpl-full-random", "cpl-full-adapt"), ("mixture", "replay")),
}
VALUES = (True, 2, 0.5, 32, [4], "adamw", "slim", "full", "mse", "pixels", "given", "weighted", "hidden")


def resolved(recipe, names, **keys):
    entries = load_recipe(recipe, {"methods": list(names), **keys}).entries
    return {one.label: (find_method(one.name, one.settings), one.settings) for one in entries}


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_spelling_of_a_method_has_the_same_settings(recipe):
    model = load_recipe(recipe).settings.world_model
    pairs = [f"{one}+{strategy}" for one in (model, "cpl-base") for strategy in STRATEGIES]
    pairs += ["mixture+replay", "mixture+clip-replay", "predrnn+ewc", "predrnn+lwf", "svg+finetune"]
    names = dict.fromkeys([*METHODS, *MODELS, *STRATEGIES, *pairs, "cpl-clips-adapt"])
    alike = defaultdict(list)
    for method, settings in resolved(recipe, names, budget="fast").values():
        alike[method.parts].append((method, settings))
    assert len(alike[model, "finetune"]) == 3 and len(alike["cpl-base", "ewc"]) >= 2
    for (first, its), *others in alike.values():
        for method, settings in others:
            assert (method.model, method.strategy) == (first.model, first.strategy)
            is_variant = (method.fixed, method.adapts) != (first.fixed, first.adapts)
            assert all(
                is_variant and key.startswith(TEST_TIME_SECTIONS) for key in settings.departures_from(its)
            )


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_papers_names_are_the_papers_and_no_budget_swaps_a_network(recipe):
    models = set()
    for budget in BUDGETS:
        found = resolved(recipe, [*PAPERS, "finetune", "er", "joint", "single", "cpl-plus"], budget=budget)
        for name, (method, settings) in found.items():
            if name in PAPERS:
                assert (method.parts, method.ours) == (PAPERS[name], False)
                assert (settings.replay.kept_actions, settings.evaluation.inference) == (0.07, "context")
            elif (budget, method.parts[0]) != ("gpu", "unet"):  # the robots' recipe names that model itself
                models.add(method.parts[0])
    assert models == {load_recipe(recipe).settings.world_model}


@pytest.mark.parametrize(
    ("recipe", "names"),
    [
        ("kth", ["cpl-full", "cpl-clips-adapt"]),
        pytest.param("lerobot", ["finetune", "action-flow-by-task+replay"], marks=pytest.mark.slow),
        pytest.param("dmc", ["cpl-full"], marks=pytest.mark.slow),
        pytest.param("split_cifar10", ["pr-dirac"], marks=pytest.mark.slow),
    ],
)
def test_setting_a_key_changes_that_key_alone(recipe, names):
    """Each key is set to the value that it has, and to another. `budget` and `world_model` choose a layer."""
    before, moved = resolved(recipe, names), 0
    flat = load_recipe(recipe).settings.flat()
    keys = [key for key in flat if key not in ("budget", "kind", "world_model")]
    for key in keys:
        value = flat[key]
        others = [not value] if isinstance(value, bool) else []
        others += [2 * value, value / 2] if type(value) in (int, float) else []
        others += [one for one in VALUES if value is None or type(one) is type(value)]
        for given in (value, *(one for one in others if one != value)):
            try:
                after = resolved(recipe, names, **{key: given})
            except UserError:
                assert given is not value
                continue
            for name, (method, settings) in after.items():
                assert method.parts == before[name][0].parts
                assert settings.flat() == before[name][1].flat() | {key: given}
            if given is not value:
                moved += 1
                break
    assert moved > 0.8 * len(keys)


@pytest.mark.parametrize(
    ("name", "keys", "parts", "ours"),
    [
        ("fade", {}, ("fade", "none"), True),
        ("der+++ewc", {}, ("cpl-base", "der+++ewc"), False),
        ("joint", {"world_model": "simvp"}, ("simvp", "joint"), False),
        ("er", {"world_model": "action-flow"}, ("action-flow", "er"), True),
        ("cpl-clips", {}, ("mixture", "clip-replay"), True),
        ("cpl-plus", {}, ("cpl-base", "experts"), True),
        ("cpl-full", {"evaluation.inference": "weighted"}, ("mixture", "replay"), True),
        ("cpl-full", {"replay.kept_actions": 1}, ("mixture", "replay"), True),
        ("cpl-full", {"replay.every": 1}, ("mixture", "replay"), False),
    ],
)
def test_a_method_says_what_it_is_and_whether_it_is_ours(name, keys, parts, ours):
    [(method, _)] = resolved("quickstart", [name], **keys).values()
    assert (method.parts, method.ours) == (parts, ours)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"replay.form": "openings"}, "cpl-clips"),
        ({"world_model": "mixtur"}, "world_model"),
        ({"methods": ["joint-adapt"]}, "no method"),
        ({"tuned": "kht"}, "kth"),
    ],
)
def test_a_wrong_name_is_refused(keys, cause):
    with pytest.raises(UserError, match=cause):
        load_recipe("kth", keys)


@pytest.mark.parametrize(
    ("name", "label", "allowed"),
    [
        ("cpl-base", "finetune", True),
        ("svg+ewc", "ewc", True),
        ("svg", "finetune", False),
        ("svg+replay", "mixture+replay", False),
        ("svg+ewc", "cpl-clips-adapt", False),
        ("cpl-plus", "ER", False),
    ],
)
def test_a_label_may_not_name_another_method(name, label, allowed):
    recipe = load_recipe("quickstart", {"methods": [{"name": name, "as": label}]})
    with nullcontext() if allowed else pytest.raises(UserError, match="built-in"):
        entries_of(recipe, ForecastingBenchmark)


@pytest.mark.parametrize(
    ("key", "value", "reader", "other"),
    [
        ("world_model", "action-flow", "finetune", "cpl-base"),
        ("replay.every", 1, "cpl-full", "cpl-clips"),
        ("openings.noise", 2, "cpl-clips", "cpl-full"),
        ("adaptation.steps", 2, "cpl-full-adapt", "cpl-full"),
    ],
)
def test_a_key_that_no_method_reads_is_never_lost_in_silence(capsys, key, value, reader, other):
    for name in (reader, other):
        warn_of_unread_keys(load_recipe("quickstart", {"methods": [name], key: value}), ForecastingBenchmark)
        assert (key in capsys.readouterr().err) == (name == other)
    entry = {"name": other, "as": "mine", "set": {key: value}}
    with pytest.raises(UserError, match=key):
        entries_of(load_recipe("quickstart", {"methods": [entry]}), ForecastingBenchmark)
