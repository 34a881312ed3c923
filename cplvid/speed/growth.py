"""The table of growth: each stage's time and memory, on some clips and on ten times as many."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch

from cplvid.core.console import say, stdout
from cplvid.core.device import describe, set_up_device
from cplvid.core.memory import explaining_lack_of_memory
from cplvid.ingest.preparation import write_prepared
from cplvid.records.scores import append_row
from cplvid.speed.cases import Bench
from cplvid.speed.footage import grey_plan
from cplvid.speed.timing import in_new_process, peak_megabytes

SCALES = (1, 10)
TRAIN_EPISODES, TEST_EPISODES = 2000, 500
STEPS = 40


def prepare(bench: Bench, scale: int) -> None:
    write_prepared(grey_plan(scale * TRAIN_EPISODES, scale * TEST_EPISODES), bench.data)


def train(bench: Bench, scale: int) -> None:
    loop = bench.loop(bench.fast)
    for step in range(STEPS):
        loop.step(step)


def evaluate(bench: Bench, scale: int) -> None:
    stream = bench.stream(bench.fast)
    evaluator = bench.evaluator(bench.strategy(bench.fast), bench.fast, seen=stream.task_names)
    append_row(bench.data, stream.task_names[0], evaluator.score_row(stream.scored, lambda clips: None))


def measure_growth(device: str, scratch: Path) -> Iterator[dict[str, object]]:
    for stage in (prepare, train, evaluate):
        for scale in SCALES:
            say(f"Timing {stage.__name__} at {scale}x")
            yield in_new_process(partial(measure_stage, stage, scale, device, scratch / f"{scale}x"))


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
