"""Several runs at a time, in worker processes."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from builders import CPU, TINY, set_options, tiny_recipe

from cplvid import api
from cplvid.core.errors import Diverged, UserError
from cplvid.experiment import Experiment
from cplvid.records.run import RunFolder
from cplvid.runner.checkpoint import Checkpoint
from cplvid.runner.worker import Worker
from cplvid.tuning.request import Request, parse_grid
from cplvid.tuning.tuner import tune

PLUGINS = """
import os, signal, time
from pathlib import Path
import torch
from cplvid.api import Strategy

class Acting(Strategy):
    '''At its third step in a worker, it does what the environment says.'''

    def batches(self, clips, step):
        if step == 2 and str(os.getpid()) != os.environ["PARENT"]:
            print("at step 2")
            exec(os.environ["ACT"])
        return super().batches(clips, step)
"""
METHODS = ["cpl-base", "cpl-full", "cpl-full-adapt"]


@pytest.fixture
def begun(monkeypatch):
    """The titles of the runs that are handed to workers."""
    titles, begin = [], Worker.begin

    def noting(worker, job, threads):
        titles.append(job.record.title)
        begin(worker, job, threads)

    monkeypatch.setattr(Worker, "begin", noting)
    return titles


@pytest.fixture
def acting(tmp_path, monkeypatch):
    (tmp_path / "acting.py").write_text(PLUGINS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "acting", raising=False)
    monkeypatch.setenv("PARENT", str(os.getpid()))
    return lambda act: monkeypatch.setenv("ACT", act)


def run(data, out, methods, jobs=2, **keys):
    Experiment.of(tiny_recipe({"methods": methods, **keys}), data, CPU).run(out, jobs=jobs)


def scores(out, method, seed=0):
    return (RunFolder.of(out, method, seed).path / "scores.csv").read_text()


@pytest.mark.slow
def test_workers_give_the_scores_of_one_process_and_take_the_longest_first(
    tiny_data, finished, tmp_path, begun, capsys
):
    run(tiny_data, tmp_path, METHODS)
    assert begun == [f"{name}, seed 0" for name in ("cpl-full", "cpl-base", "cpl-full-adapt")]
    assert all(scores(tmp_path, name) == scores(finished, name) for name in METHODS)
    printed = capsys.readouterr().out
    assert "cpl-full, seed 0: train" in printed and "cpl-full-adapt, seed 0: train" not in printed
    assert not multiprocessing.active_children()
    run(tiny_data, tmp_path, METHODS)
    assert len(begun) == 3  # finished runs need no worker


@pytest.mark.release
def test_spawned_workers_do_the_same_as_on_a_gpu_or_a_mac(tiny_data, finished, tmp_path, begun, monkeypatch):
    monkeypatch.setattr("cplvid.runner.worker.job_context", lambda: multiprocessing.get_context("spawn"))
    run(tiny_data, tmp_path, names := ["cpl-base", "joint"])
    assert len(begun) == 2 and all(scores(tmp_path, name) == scores(finished, name) for name in names)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("act", "error", "cause"),
    [
        ("{}['lost']", KeyError, "lost"),
        ("clips.frames[:] = torch.inf", Diverged, "at step 3"),
        ("os.kill(os.getpid(), signal.SIGKILL)", UserError, "Acting, seed 0 ended with status -9"),
    ],
)
def test_an_error_in_a_worker_reaches_the_caller_and_stops_the_others(
    tiny_data, tmp_path, acting, act, error, cause, capsys
):
    acting(act)
    endless = {"name": "cpl-base", "as": "endless"}
    with pytest.raises(error, match=cause) as raised:
        run(tiny_data, tmp_path / "out", ["acting:Acting", endless], **{"training.steps": 10**6})
    assert error is not KeyError or "acting.py" in str(raised.value.__cause__)
    assert "at step 2" in capsys.readouterr().out and not multiprocessing.active_children()


@pytest.mark.release
def test_a_programs_own_handler_runs_after_the_workers_have_saved(tiny_data, tmp_path, acting):
    acting(
        f"if not (once := Path({str(tmp_path / 'once')!r})).exists(): "
        "once.touch(); os.kill(int(os.environ['PARENT']), signal.SIGTERM); time.sleep(2)"
    )
    saved, out = [], tmp_path / "out"
    before = signal.signal(signal.SIGTERM, lambda *_: saved.extend(out.rglob("in-progress.safetensors")))
    try:
        run(tiny_data, out, ["acting:Acting", "joint"])
    finally:
        signal.signal(signal.SIGTERM, before)
    assert RunFolder.of(out, "acting:Acting", 0).checkpoint_in_progress in saved
    run(tiny_data, tmp_path / "alone", ["acting:Acting"], jobs=1)
    assert scores(out, "acting:Acting") == scores(tmp_path / "alone", "acting:Acting")


@pytest.mark.release
@pytest.mark.parametrize(
    ("stop", "status"),
    [
        (lambda pid: os.killpg(pid, signal.SIGINT), 130),
        (lambda pid: os.kill(pid, signal.SIGTERM), 143),
        (lambda pid: os.killpg(pid, signal.SIGTERM), 143),
        (lambda pid: os.kill(pid, signal.SIGKILL), -signal.SIGKILL),
    ],
    ids=["Ctrl-C", "SIGTERM", "SIGTERM to all", "SIGKILL"],
)
def test_a_signal_saves_each_run_and_leaves_no_process(tiny_data, tmp_path, acting, stop, status):
    acting("Path(f'{os.getpid()}.training').touch()")
    keys = set_options(TINY | {"training.steps": 10**6})
    options = ["--data", tiny_data, "--out=out", "--methods=acting:Acting", "--seeds=0,1", "--jobs=2", *keys]
    script = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "  # `pytest &` ignores it
        "import os; os.environ['PARENT'] = str(os.getpid()); from cplvid.cli import main; main()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script, "run", "quickstart", *options],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        while process.poll() is None and len(list(tmp_path.glob("*.training"))) < 2:
            time.sleep(0.05)
        family = psutil.Process(process.pid).children(recursive=True)
        stop(process.pid)
        printed, errors = process.communicate(timeout=120)  # the pipes close once all have ended
    assert process.returncode == status and "Traceback" not in errors and len(family) >= 2
    if status > 0:
        assert printed.count("Stopped. Repeat the command") == 1
        for seed in (0, 1):
            folder = RunFolder.of(tmp_path / "out", "acting:Acting", seed)
            assert Checkpoint.read(folder.checkpoint_in_progress).position.step >= 3


@pytest.mark.release
def test_a_script_with_no_guard_runs_once_and_keeps_its_own_class(tiny_data, tmp_path):
    script = f"""
import os
from cplvid import api
print("begun")
class Mine(api.Strategy):
    def end_task(self, task):
        assert os.getpid() == PARENT
PARENT = os.getpid()
methods = [Mine, "cpl-base", "joint"]
print(len(api.run("quickstart", methods, data={str(tiny_data)!r}, overrides={TINY}, jobs=2)), "rows")
"""
    (tmp_path / "script.py").write_text(script)
    printed = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True)
    assert printed.count("begun") == 1 and "2 runs at a time" in printed and "4 rows" in printed


@pytest.mark.release
def test_a_class_that_was_edited_since_its_import_is_refused(tiny_data, tmp_path, acting):
    acting("")
    experiment = Experiment.of(tiny_recipe({"methods": ["acting:Acting", "joint"]}), tiny_data, CPU)
    Path(sys.modules["acting"].__file__).write_text(PLUGINS.replace("step == 2", "step == 1"))
    with pytest.raises(UserError, match="has changed since it was imported"):
        experiment.run(tmp_path / "out", jobs=2)


@pytest.mark.release
@pytest.mark.parametrize(
    ("recipe", "methods", "keys"),
    [
        ("control_quickstart", ["dreamer", "curl"], {"tasks": ["oak"]}),
        ("posterior_modes", None, {}),
    ],
)
def test_every_kind_of_experiment_goes_to_workers(recipe, methods, keys, tmp_path, begun):
    options = {"overrides": {"budget": "smoke", "seeds": [0], **keys}}
    boards = [api.run(recipe, methods, out=tmp_path / str(jobs), jobs=jobs, **options) for jobs in (1, 2)]
    assert len(begun) == len(boards[0]) - 1
    assert all(scores(tmp_path / "1", name) == scores(tmp_path / "2", name) for name in boards[0]["method"])


@pytest.mark.parametrize(
    ("methods", "grid", "trials", "seeds"),
    [
        pytest.param(["cpl-base"], ["training.learning_rate=0.001,1e30"], None, [0], marks=pytest.mark.slow),
        pytest.param(["svg", "cpl-full", "cpl-full-adapt"], [], 2, [0, 1], marks=pytest.mark.release),
    ],
)
def test_trials_in_workers_find_what_one_process_does(
    tiny_data, tmp_path, begun, methods, grid, trials, seeds
):
    keys = TINY | {"training.steps": 2, "methods": methods, "seeds": seeds, "tasks": ["oak"]}
    request = Request("quickstart", keys, parse_grid(grid), trials)
    alone, together = (tune(request, tiny_data, tmp_path / str(jobs), CPU, jobs=jobs) for jobs in (1, 2))
    assert together == alone
    assert len(begun) == len(seeds) * sum(len(one.trials) for one in alone.methods.values())


@pytest.mark.release
def test_a_trial_at_test_time_waits_for_the_training_that_it_shares(tiny_data, tmp_path, capsys):
    keys = TINY | {"methods": ["cpl-plus"], "tasks": ["oak", "ice"]}
    request = Request("quickstart", keys, parse_grid(["evaluation.sharpness=1,3,10"]), None)
    tune(request, tiny_data, tmp_path, CPU, jobs=2)
    assert capsys.readouterr().out.count("cpl-plus, seed 0: train") == 1
