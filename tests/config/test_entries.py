"""Settings for each method, and which rows may share a leaderboard."""

import json

import pytest
from builders import CPU, TINY, run_recipe, tiny_recipe

from cplvid import api
from cplvid.core.errors import UserError
from cplvid.experiment import SCHEMAS, Experiment, load_recipe
from cplvid.records.run import RunFolder
from cplvid.records.scores import read_scores

SLOW = {"name": "cpl-base", "as": "slow", "set": {"training.learning_rate": 0.001}}


def tiny_file(folder, keys):
    """On the command line, these keys would win over an entry's."""
    (path := folder / "r.yaml").write_text(json.dumps({"extends": "quickstart"} | TINY | keys))
    return path


def test_an_entry_wins_over_the_recipe_for_its_row_alone(tmp_path):
    path = tiny_file(tmp_path, {"training.learning_rate": 0.5})
    recipe = load_recipe(path, {"methods": ["cpl-base", SLOW, SLOW]})
    rates = {entry.label: (entry.settings.training.learning_rate, entry.keys) for entry in recipe.entries}
    assert rates == {"cpl-base": (0.5, {}), "slow": (0.001, {"training.learning_rate": 0.5})}


def test_methods_on_the_command_line_select_entries_by_label(tmp_path):
    (path := tmp_path / "r.yaml").write_text(f"extends: quickstart\nmethods: [joint, {SLOW}]")
    slow, other = load_recipe(path, {"methods": ["slow", "svg"]}).entries
    assert (slow.name, list(slow.keys), other.name) == ("cpl-base", ["training.learning_rate"], "svg")


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"set": {"horizon": 2}}, "share horizon"),
        ({"set": {"budget": "paper"}}, "share budget"),
        ({"set": {"evaluation.task_label": "given"}}, "share evaluation.task_label"),
        ({"set": {"evaluation.metrics": ["mae"]}}, "share evaluation.metrics"),
        ({"set": {"training.steps": 7}}, "is 14, and the recipe's is 12"),
        ({"set": {"training.learning_rat": 1}}, "entry of cpl-base.*Did you mean 'training.learning_rate'"),
        ({"set": {"training.lr": 1}}, "no key 'training.lr'. docs/reference.md lists"),
        ({"set": {"ewc.weight": 1}}, "does not read ewc.weight"),
        ({"name": "cpl-plus", "set": {"evaluation.inference": "uncertainty"}}, "always has"),
        ({"name": "persistence", "as": "still"}, "every row's baseline"),
        ({"as": "persistence"}, "every row's baseline"),
        ({"as": "cpl-full"}, "built-in method's name"),
        ({"as": "Joint"}, "Two methods are called"),
        ({"as": "../up"}, "cannot name a row"),
        ({"as": "leaderboard.csv"}, "cannot name a row"),
        ({"training.learning_rate": 1}, "Settings go under set"),
    ],
)
def test_an_entry_that_cannot_be_ranked_is_refused(tiny_data, tmp_path, entry, message):
    path = tiny_file(tmp_path, {"methods": ["joint", {"name": "cpl-base"} | entry]})
    with pytest.raises(UserError, match=message):
        Experiment.of(load_recipe(path), tiny_data, CPU)


@pytest.mark.slow
def test_rows_from_separate_commands_share_a_board_and_a_changed_entry_is_another_run(tiny_data, tmp_path):
    def run(method):
        path = tiny_file(tmp_path, {"tasks": ["oak"]})
        return api.run(path, [method], data=tiny_data, out=tmp_path, device="cpu")

    run(SLOW)
    wide = {"name": "cpl-base", "set": {"training": {"steps": 3, "batch_size": 4}}}
    assert dict(run(wide)[["method", "settings"]].to_numpy()) == {
        "persistence": "",
        "slow": "training.learning_rate=0.001",
        "cpl-base": "training.steps=3, training.batch_size=4",
    }
    for changed, message in (
        ({"set": {}}, "learning_rate was 0.001"),
        ({"name": "svg"}, "method was cpl-base"),
    ):
        with pytest.raises(UserError, match=message):
            run(SLOW | changed)
    run_recipe(
        tiny_recipe({"methods": ["cpl-base"], "tasks": ["oak"], **SLOW["set"]}),
        tiny_data,
        tmp_path / "b",
        CPU,
    )
    assert read_scores(tmp_path / "b/cpl-base/seed0").equals(read_scores(tmp_path / "slow/seed0"))


def test_training_is_not_taken_over_from_a_method_with_other_settings(tiny_data, tmp_path):
    variants = [
        {"name": "cpl-full-adapt", "as": "same", "set": {"adaptation.steps": 2}},
        {"name": "cpl-full-adapt", "as": "other", "set": {"training.learning_rate": 0.001}},
    ]
    run_recipe(tiny_recipe({"methods": [*variants, "cpl-full"], "tasks": ["oak"]}), tiny_data, tmp_path, CPU)
    full, same, other = (
        RunFolder.of(tmp_path, one, 0).checkpoint_after(1) for one in ("cpl-full", "same", "other")
    )
    assert full.read_bytes() == same.read_bytes() != other.read_bytes()


@pytest.mark.slow
def test_a_row_keeps_its_label_and_settings_when_it_goes_on(cplvid, tiny_data, tmp_path):
    run_recipe(
        tiny_recipe({"methods": [SLOW, "svg"], "tasks": ["oak", "ice"]}), tiny_data, tmp_path / "a", CPU
    )
    for method in ("slow", "svg"):
        status, printed, errors = cplvid(
            "run", "--from", f"a/{method}/seed0", "--data", tiny_data, "--out", "b"
        )
        assert not status, errors
    assert "slow is cpl-base with training.learning_rate=0.001." in printed


@pytest.mark.parametrize(
    ("recipe", "name", "key"),
    [
        ("control_quickstart", "dreamer", "dreamer.actor_learning_rate"),
        ("posterior_modes", "pr-dirac", "dirac.beta"),
    ],
)
def test_every_kind_takes_entries(recipe, name, key, tmp_path):
    entry = {"name": name, "as": "mine", "set": {key: 0.125}}
    record = Experiment.of(load_recipe(recipe, {"budget": "smoke", "methods": [entry]}), None, CPU).records[1]
    (folder := RunFolder(tmp_path)).write(record)
    stored = folder.read(*SCHEMAS)
    assert (stored.method, stored.name, stored.entry_settings()) == ("mine", name, {key: 0.125})


def test_a_row_with_its_own_value_belongs_only_to_the_board_of_its_recipe(tiny_data, tmp_path):
    def records(rate):
        path = tiny_file(tmp_path, {"methods": ["cpl-base", SLOW], "training.learning_rate": rate})
        return Experiment.of(load_recipe(path), tiny_data, CPU).records

    here, elsewhere = records(0.004), records(0.01)
    assert not any(one.differences(other) for one in here for other in here)
    for other in elsewhere:
        assert here[2].differences(other) == ["training.learning_rate was 0.004 and is now 0.01"]
