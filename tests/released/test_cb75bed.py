"""What release cb75bed stored opens, rescores, predicts and resumes."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cplvid import api, posterior
from cplvid.records.run import RunFolder

from .cb75bed import COMMANDS, NEVER_STOPPED, forecast, run_arguments
from .comparing import assert_same_frames, assert_same_run, assert_same_table, assert_same_tables, resuming
from .stored import cplvid, runs_in

RELEASE = "cb75bed"
QUICK = ("quickstart", "flow", "own_env", "modes")
FOLDERS = [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in COMMANDS]


@pytest.mark.parametrize("name", FOLDERS)
def test_repeating_a_stopped_command_reaches_the_stored_scores(old, take, name):
    out, methods = take(f"stopped/{name}"), COMMANDS[name][1].split(",")
    take("tuning")
    with resuming([out / one.replace(":", ".") / "seed0" for one in methods if one not in NEVER_STOPPED]):
        cplvid(*run_arguments(name, out))
    for run in runs_in(old / "runs" / name):
        assert_same_run(out / run.relative_to(old / "runs" / name), run)
    assert len(pd.read_csv(out / "leaderboard.csv")) == len(methods) + 1


@pytest.mark.parametrize("name", FOLDERS)
def test_stored_runs_score_and_forecast_as_they_did(old, take, name):
    shutil.copy(old / "episode.npz", ".")
    for run in runs_in(take(f"runs/{name}")):
        cplvid("evaluate", run, "--device", "cpu")
        for table in run.glob("*scores.csv"):
            assert_same_table(run / "rescored" / table.name, table)
        if (old / "forecasts/runs" / name).exists():
            wanted, made = np.load(old / "forecasts" / f"{run.relative_to(Path.cwd())}.npz"), forecast(run)
            if name == "arrays":
                np.testing.assert_allclose(made.frames, wanted["frames"], atol=0.01)
            else:
                assert_same_frames(made.frames, wanted["frames"])
            assert str(made.task) == wanted["task"]


@pytest.mark.parametrize("name", FOLDERS)
def test_a_result_moves_only_with_its_revision(old, take, name):
    """If this fails and the change is meant, raise the entry in cplvid/records/revisions.py."""
    take("tuning")
    cplvid(*run_arguments(name, out := Path("new")))
    for run in runs_in(old / "runs" / name):
        again = out / run.relative_to(old / "runs" / name)
        if not RunFolder(again).read().code[0].revisions:
            assert_same_tables(again, run)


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
