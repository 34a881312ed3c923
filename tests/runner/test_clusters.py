"""What a job array needs: commands that share a folder, and that leave when asked to."""

import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from builders import CPU, TINY, run_recipe, run_tiny, set_options, tiny_recipe

from cplvid.core.errors import UserError
from cplvid.core.locks import taking_turns
from cplvid.forecasting.training.loop import TrainingLoop
from cplvid.records.run import RunFolder
from cplvid.records.scores import read_table
from cplvid.runner.checkpoint import Checkpoint


def started(data, out, *options):
    command = [sys.executable, "-m", "cplvid.run", "quickstart", "--data", data, "--out", out, "--device=cpu"]
    return subprocess.Popen(
        [*command, *set_options(TINY), *options],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        text=True,
    )


def during_the_first_step(monkeypatch, act):
    step, acts = TrainingLoop.step, [act]

    def acting(loop, number):
        if acts:
            acts.pop()()
        return step(loop, number)

    monkeypatch.setattr(TrainingLoop, "step", acting)


@pytest.mark.release
def test_jobs_that_start_together_end_in_one_leaderboard(tiny_data, tmp_path):
    array = [("joint", 0), ("cpl-base", 0), ("joint", 1)]
    jobs = [started(tiny_data, tmp_path, f"--methods={method}", f"--seeds={seed}") for method, seed in array]
    outputs = [job.communicate()[0] for job in jobs]
    assert [job.returncode for job in jobs] == [0, 0, 0]
    assert "".join(outputs).count("persistence, seed 0: already finished") == 1
    board = read_table(tmp_path / "leaderboard.csv")
    assert dict(zip(board["method"], board["seeds"], strict=True)) == {
        "persistence": 2,
        "joint": 2,
        "cpl-base": 1,
    }


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.slow
def test_a_second_command_for_the_same_run_is_refused_and_another_is_not(
    tiny_data, tmp_path, monkeypatch, overwrite
):
    def others():
        with pytest.raises(UserError, match=r"Another command is running .*joint.seed0"):
            run_tiny(tiny_data, tmp_path, {"methods": ["cpl-base", "joint"]}, overwrite=overwrite)
        assert not RunFolder.of(tmp_path, "cpl-base", 0).exists()
        run_tiny(tiny_data, tmp_path, {"methods": ["cpl-base"]}, overwrite=overwrite)

    during_the_first_step(monkeypatch, others)
    run_tiny(tiny_data, tmp_path, {"methods": ["joint"]})
    assert set(read_table(tmp_path / "leaderboard.csv")["method"]) == {"persistence", "cpl-base", "joint"}


def test_a_baseline_that_another_command_deleted_is_made_again(tiny_data, tmp_path, monkeypatch):
    during_the_first_step(monkeypatch, RunFolder.of(tmp_path, "persistence", 0).discard)
    run_tiny(tiny_data, tmp_path, {"methods": ["joint"]})
    assert set(read_table(tmp_path / "leaderboard.csv")["method"]) == {"persistence", "joint"}


def test_a_command_waits_its_turn_and_says_so(tiny_data, finished, tmp_path, monkeypatch):
    out, said = shutil.copytree(finished, tmp_path / "out"), []
    monkeypatch.setattr("cplvid.core.locks.PATIENCE_SECONDS", 0)
    monkeypatch.setattr("cplvid.core.locks.say", said.append)
    with ThreadPoolExecutor() as pool:
        with taking_turns([RunFolder.of(out, "persistence", 0).lock]):
            command = pool.submit(run_recipe, tiny_recipe({"methods": ["joint"]}), tiny_data, out, CPU, True)
            while not said and not command.done():
                time.sleep(0.01)
            assert "Waiting" in said[0]
            assert RunFolder.of(out, "joint", 0).read().finished
        command.result()
    assert len([run for run in RunFolder.all_in(out) if run.read().finished]) == 6


@pytest.mark.release
def test_sigterm_saves_the_step_and_ends_with_its_status(tiny_data, tmp_path):
    folder = RunFolder.of(tmp_path, "cpl-base", 0)
    # The script's only change is the moment at which the signal comes.
    script = """
import os, signal
from cplvid.cli import main
from cplvid.forecasting.training.loop import TrainingLoop
step = TrainingLoop.step
def signalled(loop, number):
    if number == 3:
        os.kill(os.getpid(), signal.SIGTERM)
    return step(loop, number)
TrainingLoop.step = signalled
main()
"""
    options = ["--data", tiny_data, "--out", tmp_path, "--methods=cpl-base", *set_options(TINY)]
    done = subprocess.run(
        [sys.executable, "-c", script, "run", "quickstart", *options], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (143, "")
    assert "Stopped. Repeat the command" in done.stdout
    assert Checkpoint.read(folder.checkpoint_in_progress).position.step == 4


def test_a_programs_own_handler_runs_after_the_save_and_stays(tiny_data, finished, tmp_path, monkeypatch):
    folder, saved = RunFolder.of(tmp_path, "joint", 0), []

    def handler(number, frame):
        saved.append(Checkpoint.read(folder.checkpoint_in_progress).position.step)

    during_the_first_step(monkeypatch, lambda: signal.raise_signal(signal.SIGTERM))
    before = signal.signal(signal.SIGTERM, handler)
    try:
        run_tiny(tiny_data, tmp_path, {"methods": ["joint"]})
    finally:
        assert signal.signal(signal.SIGTERM, before) is handler
    assert saved == [1]
    assert (folder.path / "scores.csv").read_text() == (finished / "joint/seed0/scores.csv").read_text()
