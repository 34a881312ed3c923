import json
import shutil
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

import pytest
import torch
from builders import (
    CPU,
    TINY,
    pushers_plan,
    rescored,
    run_recipe,
    run_tiny,
    set_options,
    tiny_recipe,
    written,
)
from tiers import tiered

from cplvid.config.forecasting import TrainingSettings
from cplvid.core.errors import UserError
from cplvid.core.files import atomic
from cplvid.forecasting.strategies.base import Strategy
from cplvid.forecasting.training.loop import TrainingLoop
from cplvid.nn.learning_rate import learning_rate
from cplvid.records.run import RunFolder
from cplvid.records.scores import read_table
from cplvid.runner import runner
from cplvid.runner.checkpoint import Checkpoint

pytestmark = pytest.mark.usefixtures("no_flops")
TABLES = ("scores.csv", "clip_scores.csv", "step_scores.csv", "log.csv")


class Killed(BaseException):
    pass


def tables(out, method):
    return [(out / method / "seed0" / name).read_text() for name in TABLES]


def run_until_killed(monkeypatch, recipe, data, out, writes):
    """Run with a checkpoint after every step, and die just before this many files have been replaced."""
    replaced, replace = count(1), Path.replace

    def replace_or_die(path, target):
        if next(replaced) == writes:
            raise Killed
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(runner, "CHECKPOINT_SECONDS", 0)
        patch.setattr(Path, "replace", replace_or_die)
        run_recipe(recipe, data, out, CPU)


@pytest.mark.parametrize(
    ("method", "size"),
    tiered([("cpl-full", "fast"), ("cpl-full", "paper"), ("joint", "fast")], slow=[("cpl-full", "fast")]),
)
def test_a_run_killed_again_and_again_ends_as_one_left_alone(tiny_data, tmp_path, monkeypatch, method, size):
    recipe = tiny_recipe({"methods": [method], "training.steps": 4}, size)
    run_recipe(recipe, tiny_data, tmp_path / "alone", CPU)
    shutil.copytree(tmp_path / "alone" / "persistence", tmp_path / "killed" / "persistence")
    for kills in range(100):
        try:
            run_until_killed(monkeypatch, recipe, tiny_data, tmp_path / "killed", writes=2 + kills % 7)
            break
        except Killed:
            pass
    assert 5 < kills < 99
    assert tables(tmp_path / "killed", method) == tables(tmp_path / "alone", method)
    assert RunFolder.of(tmp_path / "killed", method, 0).read().costs.real_steps == 12


@pytest.mark.release
def test_a_process_that_is_killed_resumes_to_the_same_scores(tiny_data, finished, tmp_path):
    options = ["--data", tiny_data, "--out", tmp_path, "--methods", "cpl-full", "--device", "cpu"]
    command = [sys.executable, "-m", "cplvid.run", "quickstart", *options, *set_options(TINY)]
    folder = RunFolder.of(tmp_path, "cpl-full", 0)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and not folder.checkpoint_after(1).exists():
            time.sleep(0.005)
        process.kill()
    assert folder.checkpoint_after(1).exists()
    assert not folder.read().finished
    run_tiny(tiny_data, tmp_path, {"methods": ["cpl-full"]})
    assert tables(tmp_path, "cpl-full") == tables(finished, "cpl-full")


def test_nan_stops_the_run_and_the_last_good_checkpoint_stays(tiny_data, tmp_path, monkeypatch):
    forward, calls = Strategy.forward, count()

    def diverging(strategy, clips, progress):
        factor = float("nan") if next(calls) == 8 else 1.0
        return {name: factor * loss for name, loss in forward(strategy, clips, progress).items()}

    monkeypatch.setattr(Strategy, "forward", diverging)
    monkeypatch.setattr(runner, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(UserError, match="diverged on ice at step 3"):
        run_tiny(tiny_data, tmp_path, {"methods": ["cpl-base"]})
    checkpoint = Checkpoint.read(RunFolder.of(tmp_path, "cpl-base", 0).checkpoint_in_progress)
    assert (checkpoint.position.tasks_done, checkpoint.position.step) == (1, 2)
    assert all(tensor.isfinite().all() for tensor in checkpoint.tensors.values())


@pytest.mark.parametrize(
    ("method", "tasks_seen"), [("cpl-base", [{0}, {1}, {2}]), ("joint", [{0, 1, 2}] * 3)]
)
@pytest.mark.slow
def test_only_joint_training_sees_other_tasks(tiny_data, tmp_path, monkeypatch, method, tasks_seen):
    seen = []
    monkeypatch.setattr("cplvid.forecasting.learner.step_flops", lambda *_: 0.0)  # it takes batches too
    monkeypatch.setattr(Strategy, "batches", lambda _, real, step: seen.extend(real.task.tolist()) or [real])
    run_tiny(tiny_data, tmp_path, {"methods": [method], "training.batch_size": 4})
    assert [set(seen[start : start + 24]) for start in range(0, len(seen), 24)] == tasks_seen


def test_methods_get_equal_real_steps_and_replay_shows_in_the_costs(finished):
    costs = {folder.read().method: folder.read().costs for folder in RunFolder.all_in(finished)}
    assert {method: (cost.real_steps, cost.optimiser_steps) for method, cost in costs.items()} == {
        "persistence": (0, 0),
        "cpl-base": (18, 18),
        "cpl-full": (18, 22),
        "cpl-full-adapt": (18, 22),
        "cpl-plus": (18, 18),
        "joint": (18, 18),
    }
    assert costs["cpl-full-adapt"].train_seconds == costs["cpl-full"].train_seconds  # it trained once


@pytest.mark.release
def test_adapting_alone_gives_what_sharing_the_training_does(tiny_data, finished, tmp_path):
    run_tiny(tiny_data, tmp_path, {"methods": ["cpl-full-adapt"]})
    assert tables(tmp_path, "cpl-full-adapt") == tables(finished, "cpl-full-adapt")


@pytest.mark.release
def test_a_model_learns_its_lab_uses_the_actions_and_fails_in_another(tmp_path):
    data = written(pushers_plan(["oak", "felt"], train=range(40), test=range(6)), tmp_path / "data")
    learning = {
        "budget": "demo",
        "frame_size": 32,
        "context": 2,
        "training.steps": 100,
        "training.batch_size": 8,
    }
    out = run_tiny(data, tmp_path / "out", learning | {"methods": ["cpl-base"], "mixture.layers": 1})
    shuffled = rescored(RunFolder.of(out, "cpl-base", 0), CPU, overrides={"evaluation.shuffle_actions": True})
    model, persistence, blind = (
        read_table(folder / "scores.csv")["psnr"].to_numpy().reshape(2, 2)
        for folder in (out / "cpl-base" / "seed0", out / "persistence" / "seed0", shuffled)
    )
    assert ((model - persistence).diagonal() > 1.5).all()
    assert ((model - blind).diagonal() > 1.5).all()
    assert model[0, 1] < persistence[0, 1] + 0.5
    assert model[1, 0] < model[0, 0] - 2


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"training.steps": 7}, "training.steps was 6 and is now 7"),
        ({"tasks": ["ice", "oak", "felt"]}, "tasks was"),
    ],
)
def test_a_changed_recipe_is_named_and_nothing_is_lost(tiny_data, finished, tmp_path, change, named):
    out = shutil.copytree(finished, tmp_path / "out")
    with pytest.raises(UserError, match=f"{named}.*--overwrite"):
        run_tiny(tiny_data, out, change)
    assert tables(out, "joint") == tables(finished, "joint")


@pytest.mark.slow
def test_changed_data_is_named_but_moved_data_resumes(tiny_data, finished, tmp_path):
    out = shutil.copytree(finished, tmp_path / "out")
    with pytest.raises(UserError, match="fingerprint was"):
        run_tiny(written(pushers_plan(train=range(2)), tmp_path / "other"), out)
    run_tiny(shutil.copytree(tiny_data, tmp_path / "moved"), out)
    assert (out / "leaderboard.csv").read_text() == (finished / "leaderboard.csv").read_text()


def test_overwrite_replaces_the_runs_asked_for_and_ranks_no_unlike_run(tiny_data, finished, tmp_path, capsys):
    out = shutil.copytree(finished, tmp_path / "out")
    run_tiny(tiny_data, out, {"training.steps": 2, "methods": ["cpl-full-adapt"]}, overwrite=True)
    board = read_table(out / "leaderboard.csv")
    assert dict(zip(board["method"], board["real_steps"], strict=True)) == {
        "persistence": 0,
        "cpl-full-adapt": 6,
    }
    assert "is not ranked" in capsys.readouterr().err
    assert tables(out, "cpl-full") == tables(finished, "cpl-full")


def test_a_folder_that_is_no_run_is_left_alone_even_with_overwrite(tiny_data, finished, tmp_path):
    shutil.copytree(finished / "cpl-base", tmp_path / "cpl-base")
    (notes := tmp_path / "joint" / "seed0" / "notes.txt").parent.mkdir(parents=True)
    notes.write_text("mine")
    with pytest.raises(UserError, match="holds files but no run"):
        run_tiny(tiny_data, tmp_path, overwrite=True)
    assert notes.read_text() == "mine"
    assert tables(tmp_path, "cpl-base") == tables(finished, "cpl-base")


def test_a_damaged_checkpoint_and_a_newer_format_are_named(tiny_data, finished, tmp_path):
    folder = RunFolder.of(shutil.copytree(finished, tmp_path / "out"), "joint", 0)
    folder.checkpoint_after(3).write_bytes(folder.checkpoint_after(3).read_bytes()[:-9])
    with pytest.raises(UserError, match=r"after-3\.safetensors is missing or damaged"):
        Checkpoint.read(folder.checkpoint_after(3))
    (folder.path / "run.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(UserError, match="Upgrade"):
        folder.read()


@pytest.mark.parametrize("method", ["cpl-base", "cpl-full"])
def test_real_divergence_ends_in_a_message(tiny_data, tmp_path, method):
    with pytest.raises(UserError, match="diverged on oak"):
        run_tiny(tiny_data, tmp_path, {"methods": [method], "training.learning_rate": 1e30})


@pytest.mark.slow
def test_diverging_adaptation_ends_in_a_message(tiny_data, tmp_path):
    diverging = {"adaptation.steps": 4, "adaptation.learning_rate": 1e30}
    with pytest.raises(UserError, match="are not numbers"):
        run_tiny(tiny_data, tmp_path, {"methods": ["cpl-full-adapt"]} | diverging)


@pytest.mark.slow
def test_after_running_out_of_memory_a_smaller_evaluation_batch_resumes(tiny_data, tmp_path, monkeypatch):
    predict = Strategy.predict

    def limited(strategy, context, *rest):
        if len(context) > 2 and strategy.trainable():
            raise torch.OutOfMemoryError("CUDA out of memory")
        return predict(strategy, context, *rest)

    monkeypatch.setattr(Strategy, "predict", limited)
    with pytest.raises(UserError, match=r"lower evaluation\.batch_size"):
        run_tiny(tiny_data, tmp_path, {"methods": ["joint"]})
    monkeypatch.delattr(TrainingLoop, "step")
    run_tiny(tiny_data, tmp_path, {"methods": ["joint"], "evaluation.batch_size": 2})
    assert RunFolder.of(tmp_path, "joint", 0).read().finished


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "file").write_text("old")
    with pytest.raises(Killed), atomic(path) as partial:
        partial.write_text("half")
        raise Killed
    assert [(one.name, one.read_text()) for one in tmp_path.iterdir()] == [("file", "old")]


def test_one_cycle_rises_and_falls():
    settings = TrainingSettings(schedule="one_cycle", learning_rate=1)
    rates = [learning_rate(settings, progress) for progress in (0.05, 0.1, 0.55, 1)]
    assert rates == pytest.approx([0.5, 1, 0.5, 0])
