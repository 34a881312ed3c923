"""What the first release stored opens whole, and gives what it gave then."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from cplvid import api, posterior
from cplvid.control.envs.suites import make_env

from . import stored
from .comparing import (
    assert_same_frames,
    assert_same_record,
    assert_same_run,
    assert_same_table,
    assert_same_tables,
    resuming,
    unrevised,
)
from .stored import cplvid, run_arguments, runs_in

RELEASE = "eea38b0"


@pytest.mark.parametrize("folder", [*(f"runs/{recipe}" for recipe in stored.RECIPES), "continued"])
@pytest.mark.slow
def test_every_checkpoint_scores_as_it_did(old, take, folder):
    for run in unrevised(take(folder)):
        cplvid("evaluate", run, "--out", run / "again", "--device", "cpu")
        for table in (old / run.relative_to(Path.cwd())).glob("*scores.csv"):
            assert_same_table(run / "again" / table.name, table)


@pytest.mark.parametrize(
    "recipe",
    [
        pytest.param(name, marks=pytest.mark.release if "video" in name else pytest.mark.slow)
        for name in stored.STOPPED
    ],
)
def test_stopped_runs_end_as_if_left_alone(old, take, recipe):
    out = take(f"stopped/{recipe}")
    stopped = [run for run in unrevised(out) if (run / "checkpoints" / "in-progress.safetensors").exists()]
    methods = [json.loads((run / "run.json").read_text())["method"] for run in stopped]
    with resuming(stopped):
        cplvid(*run_arguments(recipe, out, "--methods", ",".join(methods)))
    for run in stopped:
        assert_same_run(run, old / "runs" / recipe / run.relative_to(out))


@pytest.mark.slow
def test_a_variant_takes_over_a_stored_training(old, take):
    take("runs/video/cpl-full")
    cplvid(*run_arguments("video", "runs/video", "--methods", "cpl-full-random"))
    new, wanted = (root / "runs/video/cpl-full-random/seed0" for root in (Path(), old))
    assert_same_run(new, wanted)
    costs = [json.loads((run / "run.json").read_text())["costs"] for run in (new, wanted)]
    assert costs[0]["train_seconds"] == costs[1]["train_seconds"]  # so it was not trained again


@pytest.mark.parametrize("method", stored.CONTINUED)
@pytest.mark.release
def test_a_stored_run_learns_one_more_task(old, take, method):
    cplvid(*stored.continue_arguments(take(f"runs/video/{method}/seed0"), "new"))
    assert_same_run(Path("new", method, "seed0"), old / "continued" / method / "seed0")


@pytest.mark.parametrize("recipe", ["video_paper", "control", "modes", "regression"])
@pytest.mark.release
def test_repeating_a_finished_command_keeps_its_runs_and_writes_the_same_summary(old, take, recipe):
    for table in (out := take(f"runs/{recipe}")).glob("*.csv"):
        table.unlink()
    cplvid(*run_arguments(recipe, out))
    for table in (old / "runs" / recipe).glob("*.csv"):
        assert_same_table(out / table.name, table, exact=True)  # with its times, so nothing was trained


@pytest.mark.parametrize("folder", ["runs/video", "runs/control_paper", "runs/images", "continued"])
def test_a_report_ranks_stored_runs_alike_and_keeps_their_records_whole(old, take, folder):
    cplvid("report", take(folder), "--out", "new")
    [board] = (path.parent for path in Path("new").glob("*/leaderboard.csv"))
    for table in (old / folder).glob("*.csv"):
        assert_same_table(board / table.name, table, exact=True)
    for run in runs_in(old / folder):
        kept = board / "scores" / run.relative_to(old / folder)
        assert_same_record(kept / "run.json", run / "run.json", unless=())


def test_a_stored_report_is_rebuilt_from_what_it_kept(old, take):
    [table] = (report := take("report")).glob("*/leaderboard.csv")
    table.unlink()
    cplvid("report", report, "--out", report)
    assert_same_table(table, old / table.relative_to(Path.cwd()), exact=True)


@pytest.mark.parametrize(("run", "assignment"), stored.RESCORED.items())
def test_a_stored_rescoring_is_known_again(old, take, capsys, run, assignment):
    rescored = take(run) / "rescored"
    assert stored.status("evaluate", run, "--device", "cpu") == 1
    assert "--overwrite" in capsys.readouterr().err
    cplvid("evaluate", run, "--set", assignment, "--device", "cpu")
    assert_same_tables(rescored, old / run / "rescored")
    assert_same_record(rescored / "rescoring.json", old / run / "rescored" / "rescoring.json")


@pytest.mark.parametrize("number", [1, 2, 3])
def test_runs_of_earlier_formats_are_rescored_and_ranked(old, take, number):
    run = (out := take(f"older/{number}")) / "cpl-full" / "seed0"
    shutil.rmtree(run / "rescored")
    cplvid("evaluate", run, "--device", "cpu")
    assert_same_tables(run / "rescored", old / run.relative_to(Path.cwd()) / "rescored")
    cplvid("report", out, "--out", "new")
    [table] = Path("new").glob("*/leaderboard.csv")
    assert_same_table(table, old / f"older/{number}.csv", exact=True)


@pytest.mark.parametrize("folder", ["runs/video", "runs/video_paper", "continued", "older"])
@pytest.mark.slow
def test_stored_models_forecast_as_they_did(old, take, folder):
    for run in unrevised(take(folder)):
        wanted = np.load(old / "forecasts" / f"{run.relative_to(Path.cwd())}.npz")
        actions = None if folder == "runs/video_paper" else old / "actions.npy"
        forecast = api.TrainedModel(run, "cpu").forecast(old / "video", 3, actions)
        assert_same_frames(forecast.frames, wanted["frames"])
        assert_same_frames(forecast.context, wanted["context"])
        assert str(forecast.task) == wanted["task"], run
        if "uncertainty" in wanted:
            np.testing.assert_allclose(forecast.uncertainty, wanted["uncertainty"], rtol=0.01, atol=0.01)
        else:
            assert forecast.uncertainty is None


def test_predict_writes_the_frames_that_it_did(old, take):
    options = ["--actions", old / "actions.npy", "--horizon", 4, "--start", 0, "--task", "oak"]
    run = take("runs/video/cpl-full/seed0")
    cplvid("predict", run, old / "video", "--out", "new.npy", "--device", "cpu", *options)
    assert_same_frames(np.load("new.npy"), np.load(old / "predicted.npy"))


@pytest.mark.parametrize("family", stored.FAMILIES)
def test_a_posterior_network_loads_its_stored_state_dict(old, family):
    model, x = stored.own_posterior(family)
    for _ in range(2):
        model.begin_task()
        model.end_task()
    model.load_state_dict(load_file(old / f"{family}.safetensors"))
    outputs = model.eval().under_each_task(x, samples=3)
    wanted = torch.from_numpy(np.load(old / f"{family}.npy"))
    torch.testing.assert_close(outputs, wanted, rtol=1e-3, atol=1e-4)
    entropy = torch.special.entr(wanted.double().softmax(-1).mean(1)).sum(-1)
    assert posterior.least_uncertain(wanted, "entropy").tolist() == entropy.argmin(0).tolist()


def test_a_loop_of_ones_own_gives_the_stored_scores_of_persistence(old, take):
    stream = api.stream(stored.HERE / "recipes/video.yaml", data="data/pushers")
    assert stream.shape == api.ClipShape(context=4, horizon=2, channels=3, size=16, action_size=2)
    clips = api.sample_clips([stream.training[1]], 3)
    assert (clips.frames.shape, clips.actions.shape) == ((3, 6, 3, 16, 16), (3, 5, 2))
    assert clips.task.tolist() == [1, 1, 1]
    wanted = pd.read_csv(old / "runs/video/persistence/seed0/scores.csv").tail(2)
    for task, row in zip(stream.scored, wanted.itertuples(), strict=True):
        [clips] = task.batches(16, seed=0)
        context, future = clips.split(stream.shape.context)
        pair = api.to_uint8(context.frames[:, -1:].expand_as(future)), api.to_uint8(future)
        assert api.psnr(*pair).mean().item() == pytest.approx(row.psnr, abs=0.02)
        assert api.ssim(*pair).mean().item() == pytest.approx(row.ssim, abs=5e-4)


def test_an_environment_plays_the_stored_episode(old):
    wanted = np.load(old / "episode.npz")
    with make_env("pushers", "ice", size=16) as env:
        first, _ = env.reset(seed=0)
        frames, rewards, *_ = zip(*map(env.step, wanted["actions"]), strict=True)
    assert_same_frames(np.stack([first, *frames]), wanted["frames"])
    np.testing.assert_allclose(rewards, wanted["rewards"], atol=1e-6)
