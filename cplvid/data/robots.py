"""Action statistics for each robot, and not for each task, which they would tell apart."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from cplvid.data.manifest import TaskEntry
from cplvid.data.scales import CONSTANT, ActionScale
from cplvid.data.shards import StoredSequence, action_scale
from cplvid.data.splits import Sides

IDLE = 100  # a column is idle while another deviates so many times more, until its own spread grows as much


def robot_like(scale: ActionScale) -> str:
    """Where no source names the robot, actions of the same width and names are taken to be one robot's."""
    return f"{scale.numbers} numbers {','.join(scale.names)}".strip()


def robot_scales(
    entries: Mapping[str, TaskEntry],
    tasks: Mapping[str, Sides],
    width: int,
    learned: Mapping[str, ActionScale],
    known_robots: Mapping[str, str],
) -> tuple[dict[str, ActionScale], dict[str, str]]:
    """Return each task's statistics and its robot. A robot's come from its first task, learned or new."""
    prepared = {name: entry.action_scale for name, entry in entries.items() if entry.action_scale}
    robots = {name: entries[name].robot or robot_like(scale) for name, scale in prepared.items()}
    joining = {robots[name] for name, scale in prepared.items() if scale.joined}
    latest: dict[str, ActionScale] = {}
    for name, scale in learned.items():
        robot = robots.get(name) or known_robots.get(name) or robot_like(scale)
        if name in known_robots or robot not in latest:  # earlier runs had statistics for each task
            latest[robot] = scale
    scales = {}
    for name, (training, held_out) in tasks.items():
        if not (own := action_scale(training, held_out, prepared[name].names if name in prepared else [])):
            continue
        robot = robots.setdefault(name, robot_like(own))
        first = latest.get(robot) or latest.get(robot_like(own))
        if name in learned and learned[name].numbers == own.numbers:
            scales[name] = learned[name]
        elif first and first.numbers == own.numbers:
            scales[name] = latest[robot] = with_idle_columns_scaled(first, training)
        else:
            scales[name] = (own.doubled() if robot in joining else own).within(width)
            if training:
                latest[robot] = scales[name]
    return scales, {name: robots[name] for name in scales}


def with_idle_columns_scaled(scale: ActionScale, training: Sequence[StoredSequence]) -> ActionScale:
    """A column that has been idle so far has no unit yet. The first task that moves it gives it one."""
    columns, std = len(scale.mean), np.array(scale.std)
    constant = std == 1  # such a column is only centred
    idle = IDLE * std < std[~constant].max(initial=0)
    if not (training and (constant | idle).any()):
        return scale
    rows = [replace(one, scale=scale).action_rows(0, len(one.frames) - 1, columns) for one in training]
    spread = np.sqrt(np.square(np.concatenate(rows), dtype=np.float64).mean(0))
    active = np.where(constant, spread >= CONSTANT, idle & (spread > IDLE))
    return scale.model_copy(update={"std": np.where(active, std * spread, std).tolist()})
