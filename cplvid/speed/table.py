"""The table of speeds."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import torch

from cplvid.core.console import say
from cplvid.core.device import describe, set_up_device
from cplvid.core.errors import UserError
from cplvid.core.memory import explaining_lack_of_memory
from cplvid.ingest.preparation import write_prepared
from cplvid.speed.cases import CASES, LABS, ROBOTS, Bench
from cplvid.speed.footage import grey_plan, labs_plan, robot_plan
from cplvid.speed.timing import in_new_process, time_alternately

EPISODES, LAB_EPISODES = 256, 20


def measure_speeds(
    names: Sequence[str], rounds: int, device: str, scratch: Path
) -> Iterator[dict[str, object]]:
    if unknown := [name for name in names if name not in CASES]:
        raise UserError(f"There is no case '{unknown[0]}'. Choose from {', '.join(CASES)}.")
    write_prepared(grey_plan(train=EPISODES, test=1), scratch)
    if "train_robots" in names:
        write_prepared(robot_plan(EPISODES), scratch / ROBOTS)
    if any(name.startswith("experts") for name in names):
        write_prepared(labs_plan(20, LAB_EPISODES, test=1), scratch / LABS)
    for name in names:
        say(f"Timing {name}")
        yield in_new_process(partial(measure_alone, name, rounds, device, scratch))


@explaining_lack_of_memory()
def measure_alone(name: str, rounds: int, device: str, data: Path) -> dict[str, object]:
    return measure(name, rounds, Bench.on(data, set_up_device(device)))


def measure(name: str, rounds: int, bench: Bench) -> dict[str, object]:
    entry = CASES[name]
    case = entry.build(bench)
    figures = time_alternately(case, rounds, bench.device)
    target = entry.target if bench.device.type == "cpu" else None  # they are set for 2 cores
    return {
        "case": name,
        **figures,
        "unit": f"{entry.unit}/s",
        "agrees": figures["error"] <= entry.tolerance if case.error else None,
        "target": target,
        "met": figures["ratio" if case.plain else "tuned"] >= target if target else None,
        "hardware": describe(bench.device),
        "torch": str(torch.__version__),
    }
