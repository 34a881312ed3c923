"""What release cb75bed stored opens under its true names, rescores, predicts and resumes."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cplvid import api, posterior
from cplvid.records.run import RunFolder

from . import cb75bed
from .cb75bed import COMMANDS, NEVER_STOPPED, TUNE, forecast
from .comparing import (
    assert_same_frames,
    assert_same_run,
    assert_same_table,
    assert_same_tables,
    is_revised,
    resuming,
    unrevised,
)
from .stored import cplvid, runs_in, status

RELEASE = "cb75bed"
QUICK = ("quickstart", "own_env", "modes")
TIERS = dict.fromkeys(QUICK, ()) | {"clips": pytest.mark.release}
FOLDERS = [pytest.param(name, marks=TIERS.get(name, pytest.mark.slow)) for name in COMMANDS]
# By folder and former name: the true name, the model and the strategy.
RENAMED = {
    "video": {"cpl-full": ("cpl-full", "mixture", "replay"), "er": ("er", "cpl-base", "er")},
    "clips": {
        "cpl-full": ("mixture+clip-replay", "mixture", "clip-replay"),
        "cpl-full-adapt": ("mixture+clip-replay-adapt", "mixture", "clip-replay"),
        "cpl-base-replay": ("cpl-base+clip-replay", "cpl-base", "clip-replay"),
    },
    "weighted": {
        "cpl-full": ("cpl-clips", "mixture", "clip-replay"),
        "cpl-full-adapt": ("cpl-clips-adapt", "mixture", "clip-replay"),
        "cpl-base-replay": ("cpl-base+clip-replay", "cpl-base", "clip-replay"),
    },
    "flow": {
        "cpl-base": ("finetune", "action-flow", "finetune"),
        "cpl-full": ("action-flow-by-task+replay", "action-flow-by-task", "replay"),
        "cpl-base-ewc": ("action-flow+ewc", "action-flow", "ewc"),
        "er": ("er", "action-flow", "er"),
    },
    "quickstart": {"cpl-full": ("mixture+clip-replay", "mixture", "clip-replay")},
    "tuned": {"cpl-full": ("mixture+clip-replay", "mixture", "clip-replay")},
}


def command(name, out, methods=None):
    """Return the old command, less the key that has gone."""
    spelled = shlex.join(map(str, cb75bed.run_arguments(name, out, methods)))
    return shlex.split(spelled.replace("--set replay.form=openings", ""))


def assert_true_names(name, table, unless=()):
    rows = set(pd.read_csv(table)[["method", "model", "strategy"]].itertuples(index=False, name=None))
    assert rows >= {true for former, true in RENAMED.get(name, {}).items() if former not in unless}


def trained(old, name):
    """Return the folders of the unrevised runs, by the method's name in the old command."""
    runs = {
        json.loads((run / "run.json").read_text())["method"]: run for run in unrevised(old / "runs" / name)
    }
    return {method: run for method, run in runs.items() if method in COMMANDS[name][1].split(",")}


@pytest.mark.parametrize("name", FOLDERS)
def test_repeating_a_stopped_command_reaches_the_stored_scores(old, take, name):
    out, runs = take(f"stopped/{name}"), trained(old, name)
    take("tuning")
    ours = {method: out / run.parent.name / run.name for method, run in runs.items()}
    stopped = [run for run in ours.values() if RunFolder(run).checkpoint_in_progress.exists()]
    with resuming(stopped):
        cplvid(*command(name, out, ",".join(runs)))
    for method, run in ours.items():
        if run in stopped:
            assert_same_run(run, runs[method])
            began, ended = RunFolder(run).read().code
            assert began.version == "0.1.0" and not ended.same_release(began)
    board, wanted = (pd.read_csv(root / "leaderboard.csv") for root in (out, old / "runs" / name))
    revised = [run for run in runs_in(old / "runs" / name) if is_revised(run)]  # these are not resumed
    assert len(board) == len(wanted) - len(revised)
    assert_true_names(name, out / "leaderboard.csv", NEVER_STOPPED)  # a run that had not begun is today's


@pytest.mark.parametrize("name", FOLDERS)
def test_stored_runs_score_and_forecast_as_they_did(old, take, name):
    shutil.copy(old / "episode.npz", ".")
    for run in unrevised(take(f"runs/{name}")):
        cplvid("evaluate", run, "--device", "cpu")
        for table in run.glob("*scores.csv"):
            assert_same_table(run / "rescored" / table.name, table)
        if (old / "forecasts/runs" / name).exists():
            wanted = np.load(old / "forecasts" / f"{run.relative_to(Path.cwd())}.npz")
            made = forecast(run, **({"standardised": False} if name in ("flow", "tuned") else {}))
            if name == "arrays":
                np.testing.assert_allclose(made.frames, wanted["frames"], atol=0.01)
            else:
                assert_same_frames(made.frames, wanted["frames"])
            assert str(made.task) == wanted["task"]


@pytest.mark.parametrize("name", RENAMED)
def test_a_report_gives_stored_runs_their_true_names(take, name):
    cplvid("report", take(f"runs/{name}"), "--out", "report")
    [table] = Path("report").glob("*/leaderboard.csv")
    assert_true_names(name, table)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.slow if name in QUICK else pytest.mark.release)
        for name in COMMANDS
        if name not in ("clips", "tuned")  # which repeat what others train
    ],
)
def test_a_result_moves_only_with_its_revision(old, take, name):
    """If this fails and the change is meant, raise the method's entry in cplvid/records/revisions.py."""
    runs = {RunFolder(run).read().method: run for run in trained(old, name).values()}
    cplvid(*command(name, "new", ",".join(runs)))
    for method, run in runs.items():
        assert_same_tables(RunFolder.of(Path("new"), method, 0).path, run)


def test_cpl_in_control_opens_as_the_revision_that_it_was(take, capsys):
    run = take("runs/control") / "cpl-full/seed0"
    assert RunFolder(run).read().settings.flat()["cpl.opening_frames"] is None
    cplvid("evaluate", run, "--device", "cpu")
    assert_same_table(run / "rescored/scores.csv", run / "scores.csv")
    assert status(*command("control", "runs/control", "cpl-full"), "--seeds", "1") == 1
    assert "other code" in capsys.readouterr().err


def test_the_key_that_has_gone_is_named(take, capsys):
    assert status(*cb75bed.run_arguments("clips", take("stopped/clips"))) == 1
    assert "replay.form" in capsys.readouterr().err


@pytest.mark.parametrize("assignment", ["training.steps=5", "training.learning_rate=0.5"])
def test_a_key_that_the_user_changes_is_still_refused(take, capsys, assignment):
    assert status(*command("quickstart", take("stopped/quickstart")), "--set", assignment) == 1
    assert f"{assignment.partition('=')[0]} was" in capsys.readouterr().err


def test_a_run_resumes_with_the_tuned_values_that_it_began_with(take):
    run = take("stopped/quickstart") / "cpl-full/seed0"
    stored = json.loads((run / "run.json").read_text())
    stored["method_keys"]["training.learning_rate"] = stored["settings"]["training"]["learning_rate"]
    stored["settings"]["training"]["learning_rate"] = 0.0123
    (run / "run.json").write_text(json.dumps(stored))
    with resuming([run]):
        cplvid(*command("quickstart", "stopped/quickstart"))
    assert RunFolder(run).read().settings.flat()["training.learning_rate"] == 0.0123


def test_a_folder_that_is_given_its_true_name_resumes(old, take):
    out = take("stopped/quickstart")
    run = (out / "cpl-full").rename(out / "mixture+clip-replay") / "seed0"
    with resuming([run]):
        cplvid(*command("quickstart", out, "mixture+clip-replay"))
    assert_same_tables(run, old / "runs/quickstart/cpl-full/seed0")


@pytest.mark.slow
def test_a_variant_does_not_take_its_training_from_a_folder_that_holds_another_method(take):
    cplvid(*command("quickstart", out := take("runs/quickstart"), "cpl-full-random"))
    variant, other = (RunFolder.of(out, name, 0) for name in ("cpl-full-random", "cpl-full"))
    assert variant.read().strategy == "replay"
    assert variant.read().costs != other.read().costs


def test_a_method_never_goes_on_in_a_run_that_only_had_its_name(take, capsys):
    run = take("stopped/quickstart") / "cpl-full/seed0/run.json"
    run.write_text(json.dumps(json.loads(run.read_text()) | {"recipe": "another"}))
    assert status(*command("quickstart", "stopped/quickstart"))
    assert "mixture+clip-replay" in capsys.readouterr().err


@pytest.mark.slow
def test_overwriting_under_the_true_name_replaces_the_run_under_the_former(take):
    cplvid(*command("quickstart", out := take("runs/quickstart"), "mixture+clip-replay"), "--overwrite")
    assert {run.path.parent.name for run in RunFolder.all_in(out)} == {"persistence", "mixture+clip-replay"}
    assert list(pd.read_csv(out / "leaderboard.csv")["seeds"]) == [1, 1]


def test_an_edited_plug_in_does_not_resume(take, monkeypatch, capsys):
    monkeypatch.setattr("cplvid.records.code.plugin_hash", lambda name: "edited")
    assert status(*command("own_method", take("stopped/own_method"))) == 1
    assert "own_method:StayClose differs" in capsys.readouterr().err


@pytest.mark.slow
def test_a_stored_search_is_repeated_without_training(old, take, monkeypatch):
    out = take("tuning")
    monkeypatch.delattr("cplvid.runner.runner.Runner.train")
    cplvid(*shlex.split(TUNE.replace("cpl-base,cpl-full", "cpl-base")))
    found, wanted = (pd.read_csv(root / "trials.csv") for root in (out, old / "tuning"))
    assert sorted(found["psnr"]) == sorted(wanted["psnr"])
    assert set(found["method"]) == {"cpl-base", "mixture+clip-replay"}


def test_the_released_names_are_still_there():
    names = {
        api: "Agent AgentStrategy ClipShape Clips Context ControlSettings EnsembleMetric EpisodeBuffer "
        "FixedWindow Forecast Forecaster Frozen Metric Network Noise Rollout Runs Schedule ScoredTask "
        "Sequences SetMetric Settings Strategy Stream TrainedModel TrainingTask UserError check load "
        "plain_twin prepare_arrays psnr run sample_clips ssim stream to_uint8",
        posterior: "CRITERIA Coreset MetaPosterior PosteriorNetwork PosteriorSettings coreset_losses "
        "least_uncertain stein_score",
    }
    assert [name for module in names for name in names[module].split() if not hasattr(module, name)] == []


def test_a_rescoring_under_a_former_name_is_known_again(take):
    run = take("runs/quickstart") / "cpl-full/seed0"
    cplvid("evaluate", run, "--device", "cpu")
    path, stored = run / "rescored/rescoring.json", json.loads((run / "run.json").read_text())
    former = {"format_version": 1, "method": "cpl-full", "settings": stored["settings"]}
    path.write_text(json.dumps(json.loads(path.read_text()) | former))
    cplvid("evaluate", run, "--device", "cpu")
    assert json.loads(path.read_text())["method"] == "mixture+clip-replay"
