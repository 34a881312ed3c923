"""Checkpoints, arrays, DataFrames and loaders, from Python."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from builders import TINY
from torch.utils.data import DataLoader

from cplvid import api
from cplvid.records.scores import read_table


@pytest.fixture(scope="module")
def stream(tiny_data):
    return api.stream("quickstart", data=tiny_data, overrides=TINY)


@pytest.fixture(scope="module")
def model(finished):
    return api.TrainedModel(finished / "cpl-plus/seed0", "cpu")


@pytest.mark.parametrize(("after", "task"), [(1, "oak"), (2, "ice")])
def test_an_earlier_checkpoint_forecasts_as_its_row_was_scored(finished, stream, after, task):
    run, clip = finished / "cpl-plus/seed0", stream.scored[0][0]
    scores = read_table(run / "clip_scores.csv").query("after_task == @task and task == 'oak'")
    for model in (
        api.TrainedModel(run / f"checkpoints/after-{after}.safetensors", "cpu"),
        api.TrainedModel(run, "cpu", after=after),
        api.TrainedModel(run, "cpu", after=task),
    ):
        assert model.tasks == ["oak", "ice"][:after] and len(model.strategy.earlier) == after - 1
        frames = torch.from_numpy(model.forecast(clip["frames"][:4], actions=clip["actions"]).frames)
        psnr = api.psnr(frames.movedim(-1, 1), api.to_uint8(clip["frames"][4:])).mean()
        assert psnr == pytest.approx(scores["psnr"].iloc[0], abs=0.1)  # its noise is another draw


def test_a_checkpoint_that_is_not_there_names_those_that_are(finished):
    with pytest.raises(api.UserError, match=r"after 1.*3.*felt"):
        api.TrainedModel(finished / "joint/seed0", after=1)


def test_every_form_of_one_clip_gives_one_forecast(model, stream):
    clip = stream.scored[1][0]
    floats, levels = clip["frames"][:4], api.to_uint8(clip["frames"][:4])
    forms = [
        floats,
        floats.double().requires_grad_(),
        levels,
        levels.numpy(),
        list(levels.movedim(1, -1).numpy()),
    ]
    first, *others = (model.forecast(form, actions=clip["actions"]) for form in forms)
    np.testing.assert_array_equal(first.context, levels.movedim(1, -1))
    assert all(np.array_equal(other.frames, first.frames) for other in others)


def test_an_array_of_another_size_and_no_colour_is_fitted(model):
    forecast = model.forecast(np.full((6, 40, 30), 0.2), 1, np.zeros((6, 2)))
    assert forecast.context.shape == (4, 16, 16, 3) and (forecast.context == 51).all()
    assert forecast.context_numbers == [2, 3, 4, 5]


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        (np.full((4, 16, 16, 3), 200.0), "float64 from 200 to 200"),
        (np.full((4, 16, 16, 3), np.nan), "floats from 0 to 1"),
        (np.zeros((4, 16, 16, 3), np.uint16), "uint16"),
        (np.zeros((1, 4, 3, 16, 16)), "Give one clip"),
        (np.zeros((16, 16, 3)), "Give one clip"),
        (np.zeros((2, 16, 16, 3)), "4 frames.*2"),
    ],
)
def test_an_array_that_is_no_clip_is_refused(model, frames, message):
    with pytest.raises(api.UserError, match=message):
        model.forecast(frames, actions=np.zeros((6, 2)))


@pytest.mark.parametrize("workers", [0, 1])
def test_a_data_loader_gives_the_clips_that_are_scored(stream, workers):
    [batch], [clips] = (
        DataLoader(stream.scored[1], 100, num_workers=workers),
        stream.scored[1].batches(100, seed=0),
    )
    assert batch.keys() == {"frames", "actions", "task"}
    assert all(torch.equal(batch[name], getattr(clips, name)) for name in batch)


def test_a_training_task_holds_each_window_once(stream):
    task = stream.training[2]
    assert sum(len(batch["frames"]) for batch in DataLoader(task, 64, shuffle=True)) == len(task) == 10 * 18
    assert torch.equal(task[-1]["frames"][:-1], task[-2]["frames"][1:])
    with pytest.raises(IndexError):
        task[len(task)]


def test_loaded_scores_are_the_leaderboards_and_need_no_baseline(finished):
    board, runs = read_table(finished / "leaderboard.csv").set_index("method"), api.load(finished)
    scores = runs.scores.set_index("method").drop(columns=["seed", "model", "strategy", "ours"])
    np.testing.assert_allclose(scores, board.loc[scores.index, scores.columns])
    alone = api.load(finished / "cpl-full/seed0")
    assert alone.matrix("cpl-full", "ssim").equals(runs.matrix("cpl-full", "ssim", seed=0))
    assert alone.scores["forward_transfer_psnr"].isna().all()


def test_loading_refuses_what_is_ambiguous_or_absent(finished, tmp_path):
    with pytest.raises(api.UserError, match="no finished run"):
        api.load(tmp_path)
    for copy in "ab":
        shutil.copytree(finished / "joint", tmp_path / copy / "joint")
    with pytest.raises(api.UserError, match="one method and seed"):
        api.load(tmp_path)
    with pytest.raises(api.UserError, match=r"joint: \[0\]"):
        api.load(tmp_path / "a").matrix("joint", seed=1)


@pytest.mark.release
def test_a_script_needs_no_main_guard_to_prepare_data(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "from cplvid.ingest.preparation import write_prepared\n"
        "from cplvid.ingest.sources.dispatch import plan_for\n"
        "from pathlib import Path\n"
        "print('begun')\n"
        "write_prepared(plan_for('pushers', tasks=['oak'], episodes=1), Path('data'), workers=1)\n"
    )
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert (done.returncode, done.stdout.count("begun")) == (0, 1)
