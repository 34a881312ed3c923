"""The time, memory and disk of a whole run, on a stream and on one ten times as long."""

import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from cplvid.core.console import say
from cplvid.core.device import describe
from cplvid.core.errors import UserError
from cplvid.ingest.preparation import write_prepared
from cplvid.speed.footage import labs_plan
from cplvid.speed.timing import in_new_process, peak_megabytes

LENGTHS = (5, 50)
TRAIN_EPISODES, TEST_EPISODES = 20, 16
RUN = ("long_stream", "--methods", "cpl-plus")


def measure_long_streams(device: str, scratch: Path) -> Iterator[dict[str, object]]:
    for tasks in LENGTHS:
        say(f"Timing a run of {tasks} tasks")
        data, out = scratch / f"{tasks}-labs", scratch / f"{tasks}-runs"
        write_prepared(labs_plan(tasks, TRAIN_EPISODES, TEST_EPISODES), data)
        yield {"tasks": tasks} | in_new_process(partial(measure_run, data, out, device))


def measure_run(data: Path, out: Path, device: str) -> dict[str, object]:
    """Time the whole command, including its start, `persistence` and the figures."""
    options = [f"--data={data}", f"--out={out}", f"--device={device}"]
    command = [sys.executable, "-m", "cplvid.run", *RUN, *options]
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise UserError(f"The run failed: {done.stderr.strip()}")
    return {
        "seconds": time.perf_counter() - started,
        "peak_memory_mb": peak_megabytes(torch.device("cpu")),
        "disk_mb": sum(path.stat().st_size for path in out.rglob("*") if path.is_file()) / 1e6,
        "hardware": describe(torch.device(device)),
    }
