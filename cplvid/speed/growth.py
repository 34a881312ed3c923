"""How time and memory grow: of each stage with ten times the clips, and of a run with ten times the tasks."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch

from cplvid.core.console import say, stdout
from cplvid.core.device import describe, set_up_device
from cplvid.core.errors import UserError
from cplvid.core.memory import explaining_lack_of_memory
from cplvid.ingest.preparation import write_prepared
from cplvid.records.run import RunFolder
from cplvid.records.scores import append_row
from cplvid.speed.cases import Bench
from cplvid.speed.footage import grey_plan, labs_plan
from cplvid.speed.timing import in_new_process, peak_megabytes

SCALES = (1, 10)
TRAIN_EPISODES, TEST_EPISODES = 2000, 500
STEPS = 40
LENGTHS = (5, 50)  # of the long streams
LAB_EPISODES = (20, 16)  # for training and testing
RUN = ("long_stream", "--methods", "cpl-plus")


def prepare(bench: Bench, scale: int) -> None:
    write_prepared(grey_plan(scale * TRAIN_EPISODES, scale * TEST_EPISODES), bench.data)


def train(bench: Bench, scale: int) -> None:
    loop = bench.loop(bench.fast)
    for step in range(STEPS):
        loop.step(step)


def evaluate(bench: Bench, scale: int) -> None:
    stream = bench.stream(bench.fast)
    evaluator = bench.evaluator(bench.strategy(bench.fast), bench.fast, seen=stream.task_names)
    append_row(bench.data, stream.task_names[0], {task.name: evaluator.score(task) for task in stream.scored})


def measure_growth(device: str, scratch: Path) -> Iterator[dict[str, object]]:
    for stage in (prepare, train, evaluate):
        for scale in SCALES:
            say(f"Timing {stage.__name__} at {scale}x")
            yield in_new_process(measure_stage, stage, scale, device, scratch / f"{scale}x")


@explaining_lack_of_memory()
def measure_stage(
    stage: Callable[[Bench, int], None], scale: int, device: str, data: Path
) -> dict[str, object]:
    stdout.quiet = True
    bench = Bench.on(data, set_up_device(device))
    started = time.perf_counter()
    stage(bench, scale)
    return {
        "stage": stage.__name__,
        "videos": scale * (TRAIN_EPISODES + TEST_EPISODES),
        "test_clips": scale * TEST_EPISODES,
        "seconds": time.perf_counter() - started,
        "peak_memory_mb": peak_megabytes(torch.device("cpu")),
        "hardware": describe(bench.device),
    }


def measure_long_streams(device: str, scratch: Path) -> Iterator[dict[str, object]]:
    for tasks in LENGTHS:
        say(f"Timing a run of {tasks} tasks")
        data, out = scratch / f"{tasks}-labs", scratch / f"{tasks}-runs"
        write_prepared(labs_plan(tasks, *LAB_EPISODES), data)
        yield {"tasks": tasks} | in_new_process(measure_run, data, out, device, RUN)


def measure_run(data: Path, out: Path, device: str, arguments: Sequence[str]) -> dict[str, object]:
    """Time the whole command, including its start, `persistence` and the figures."""
    options = [f"--data={data}", f"--out={out}", f"--device={device}", "--jobs=1"]
    command = [sys.executable, "-m", "cplvid.run", *arguments, *options]
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise UserError(f"The run failed: {done.stderr.strip()}")
    return {
        "seconds": time.perf_counter() - started,
        "peak_memory_mb": peak_megabytes(torch.device("cpu")),
        "disk_mb": sum(path.stat().st_size for path in out.rglob("*") if path.is_file()) / 1e6,
        "hardware": RunFolder.all_in(out)[0].read().hardware,
    }
