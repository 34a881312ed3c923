"""The command line wins over every other layer, or the command stops."""

import json

import pytest
import yaml
from builders import CPU

from cplvid.config.keys import parse_assignments
from cplvid.core.errors import UserError
from cplvid.experiment import KINDS, load_recipe, rescore
from cplvid.records.run import RunFolder
from cplvid.runner.lineup import entries_of
from cplvid.tuning.request import Request, parse_grid

RATE = "training.learning_rate"


def entry(name, label=None, keys=None):
    return {"name": name, "set": keys or {}} | ({"as": label} if label else {})


def written(folder, base, methods):
    (path := folder / "r.yaml").write_text(json.dumps({"extends": base, "methods": methods}))
    return path


def rows(path, given):
    recipe = load_recipe(path, given)
    entries = entries_of(recipe, KINDS[recipe.settings.kind].benchmark)
    return {one.label: one.settings.flat() for one in entries[1:]}


@pytest.mark.parametrize(
    ("base", "name", "key"),
    [
        ("kth", "cpl-base", RATE),
        ("control_quickstart", "dreamer", "dreamer.actor_learning_rate"),
        ("posterior_modes", "pr-dirac", "dirac.beta"),
    ],
)
@pytest.mark.parametrize("label", [None, "mine"])
def test_any_value_beats_an_entry_and_tuned_keys(tmp_path, base, name, key, label):
    path, (section, inner) = written(tmp_path, base, [entry(name, label, {key: 0.25})]), key.split(".")
    usual = load_recipe(base).settings
    for value in (0.5, usual.flat()[key], type(getattr(usual, section)).model_fields[inner].default):
        for given in ({key: value}, {section: {inner: value}}):
            assert rows(path, given)[label or name][key] == value


def test_a_dry_run_shows_the_value_that_would_run(cplvid, tmp_path):
    path = written(tmp_path, "kth", [entry("cpl-base", keys={RATE: 0.25, "training.weight_decay": 0.1})])
    plan = yaml.safe_load(cplvid("run", path, "--dry-run", f"--set={RATE}=0.5")[1])
    assert plan["training"]["learning_rate"] == 0.5
    assert plan["methods"] == [entry("cpl-base", keys={"training.weight_decay": 0.1})]


@pytest.mark.parametrize(
    ("base", "methods", "given"),
    [
        ("kth", [entry("svg", "slow", {RATE: 0.1}), entry("svg", "quick", {RATE: 0.2})], {RATE: 0.1}),
        ("kth", ["svg", entry("svg", "slow", {RATE: 0.1})], {RATE: 0.3, "methods": ["slow"]}),
        ("kth", [entry("si", "si-0.1", {"si.weight": 0.1})], {"si.weight": 5}),
        ("kth", [entry("svg", "svg-sgd", {"training.optimiser": "sgd"})], {"training.optimiser": "adam"}),
        (
            "quickstart",
            ["cpl-full", entry("cpl-full", "old", {"replay.every": 1})],
            {"replay.every": 1},
        ),
        ("kth", ["cpl-plus"], {"evaluation.inference": "context"}),
        ("kth", ["single"], {"evaluation.task_label": "inferred"}),
        ("kth", ["cpl-full", "cpl-full-random"], {"evaluation.task_label": "random"}),
        ("dmc", ["cpl-epsilon-0.3"], {"cpl.exploration": 0.2}),
        ("dmc", ["cpl-augment", "cpl-full"], {"cpl.conservative": False}),
    ],
)
def test_a_key_that_would_falsify_a_row_is_refused(tmp_path, base, methods, given):
    path = written(tmp_path, base, methods)
    assert len(rows(path, {})) == len(methods)
    with pytest.raises(UserError, match=next(iter(given))):
        rows(path, {"budget": "fast"} | given)


def test_rows_that_still_differ_take_the_key(tmp_path):
    path = written(
        tmp_path, "kth", ["svg", entry("svg", "other", {RATE: 0.1, "training.optimiser": "sgd"}), "cpl-plus"]
    )
    found = rows(path, {RATE: 0.5, "evaluation.inference": "weighted"})
    assert [one[RATE] for one in found.values()] == [0.5] * 3


def test_the_plain_row_of_an_ablation_can_take_the_key_alone(tmp_path):
    path = written(tmp_path, "kth", ["svg", entry("svg", "slow", {RATE: 0.1})])
    assert rows(path, {RATE: 0.5, "methods": ["svg"]})["svg"][RATE] == 0.5


@pytest.mark.slow
def test_evaluate_refuses_a_key_that_the_method_fixes(finished, tmp_path):
    with pytest.raises(UserError, match=r"evaluation\.inference"):
        rescore(
            RunFolder.of(finished, "cpl-plus", 0), CPU, None, tmp_path, {"evaluation.inference": "context"}
        )


def test_tune_does_not_search_a_key_that_is_set(tmp_path):
    given = {"methods": ["cpl-base-ewc"], RATE: 0.5}
    [study] = Request("kth", given, {}, None).studies(tmp_path)
    assert list(study.search.ladders) == ["ewc.weight"]
    assert study.entry_with(study.keys(study.best)).settings.flat()[RATE] == 0.5
    with pytest.raises(UserError, match=RATE):
        Request("kth", given, parse_grid([f"{RATE}=0.1,0.2"]), None).studies(tmp_path)


def test_an_option_does_not_silently_beat_set():
    assert parse_assignments(["seeds=[1]"], seeds=None, budget="demo") == {"seeds": [1], "budget": "demo"}
    with pytest.raises(UserError, match="--budget"):
        parse_assignments(["budget=paper"], budget="demo")
