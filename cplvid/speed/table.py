"""The table of speeds."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from cplvid.core.console import say
from cplvid.core.device import describe, set_up_device
from cplvid.core.errors import UserError
from cplvid.core.memory import explaining_lack_of_memory
from cplvid.envs import simulators
from cplvid.ingest.preparation import write_prepared
from cplvid.speed import cases, control, live, rollouts
from cplvid.speed.cases import LABS, ROBOTS, Bench
from cplvid.speed.footage import fleet_plan, grey_plan, labs_plan, robot_plan
from cplvid.speed.timing import Case, in_new_process, time_alternately

EPISODES, LAB_EPISODES = 256, 20


class Entry(NamedTuple):
    build: Callable[[Bench], Case]
    unit: str
    target: float | None = None  # on 2 cores: the ratio, or with no plain way the speed
    tolerance: float = 0
    needs_simulators: bool = False


CASES = {
    "train_paper": Entry(lambda bench: cases.training_case(bench, bench.paper), "clips", 2, 1e-3),
    # The plain way of the next two is the `paper` model, so their ratios compare budgets and not code.
    "train_fast": Entry(lambda bench: cases.training_case(bench, bench.fast), "clips", 40, 1e-3),
    "train_robots": Entry(cases.train_robots, "clips", 100, 1e-3),
    "evaluate": Entry(cases.evaluate, "clips", 5, 1e-3),
    "adapt": Entry(cases.adapt, "clips", 2, 1e-3),
    "ssim": Entry(cases.ssim, "frames", 3, 1e-5),
    "loader": Entry(cases.loader, "clips", 1500, 0),
    "experts_6": Entry(partial(cases.experts_after, 6), "clips", 1 / 3, 1e-3),
    "experts_20": Entry(partial(cases.experts_after, 20), "clips", 1 / 3, 1e-3),
    "rollout": Entry(partial(rollouts.against_forecasts, None), "candidates", 20, 1e-3),
    "rollout_last": Entry(partial(rollouts.against_forecasts, 1), "candidates", 20, 1e-3),
    "rollout_20": Entry(partial(rollouts.after_many_tasks, 20), "candidates", 1 / 1.5, 1e-3),
    "plan": Entry(rollouts.plan, "plans", 5),
    "control_update": Entry(partial(control.updates, "fast"), "updates"),
    "control_update_paper": Entry(partial(control.updates, "paper"), "updates"),
    "control_pushers": Entry(partial(control.acting, "control_quickstart"), "steps"),
    "control_walker": Entry(partial(control.acting, "dmc"), "steps", needs_simulators=True),
    "control_metaworld": Entry(partial(control.acting, "metaworld"), "steps", needs_simulators=True),
    "live": Entry(live.frames_while_training, "frames", 10),
}


def measure_speeds(
    names: Sequence[str] | None,
    rounds: int,
    device: str,
    scratch: Path,
    compiles: bool = True,
    profiles: Path | None = None,
) -> Iterator[dict[str, object]]:
    if names is None:
        names = [name for name, case in CASES.items() if simulators.installed() or not case.needs_simulators]
    if unknown := [name for name in names if name not in CASES]:
        raise UserError(f"There is no case '{unknown[0]}'. Choose from {', '.join(CASES)}.")
    write_prepared(grey_plan(train=EPISODES, test=1), scratch)
    if "train_robots" in names:
        write_prepared(robot_plan(EPISODES), scratch / ROBOTS)
    if any(name.startswith("experts") for name in names):
        write_prepared(labs_plan(20, LAB_EPISODES, test=1), scratch / LABS)
    if any(name.startswith(("rollout", "plan")) for name in names):
        write_prepared(fleet_plan(20, LAB_EPISODES), scratch / rollouts.FLEET)
    for name in names:
        say(f"Timing {name}")
        yield in_new_process(measure, name, rounds, device, scratch, compiles, profiles)


@explaining_lack_of_memory()
def measure(
    name: str, rounds: int, device: str, data: Path, compiles: bool = True, profiles: Path | None = None
) -> dict[str, object]:
    entry, bench = CASES[name], replace(Bench.on(data, set_up_device(device)), compiles=compiles)
    case = entry.build(bench)
    figures = time_alternately(case, rounds, bench.device)
    if profiles:
        profiles.with_name(f"{profiles.stem}-{name}.txt").write_text(
            case.tuned.profile(bench.device), encoding="utf-8"
        )
    outcomes = case.trials.choices | case.trials.failed if case.trials else {}
    target = entry.target if bench.device.type == "cpu" else None  # they are set for 2 cores
    return {
        "case": name,
        **figures,
        "unit": f"{entry.unit}/s",
        "agrees": figures["error"] <= entry.tolerance if case.error else None,
        "target": target,
        "met": figures["ratio" if case.plain else "tuned"] >= target if target else None,
        "trials": "; ".join(f"{key}: {outcome}" for key, outcome in outcomes.items()) or None,
        "hardware": describe(bench.device),
        "torch": str(torch.__version__),
    }
