"""Schedules, which say what is learned when.

A stream is a list of visits, each a stay on one task. Where no task returns, visit n is task n.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from cplvid.core.noise import stable_seed

Cells = Literal["all", "seen", "diagonal"]
START = "(start)"  # the name of the matrix's row before the first task


@dataclass(frozen=True)
class Segment:
    """A part of training: one visit, or an even mix of the tasks of several. A trained start has none."""

    visits: range
    steps: int = 0  # on real data
    scored: bool = True  # whether a row of the matrix follows it

    @property
    def seen(self) -> int:
        """How many visits are over when it ends."""
        return self.visits.stop


Segments = list[Segment]


def in_turn(steps: Sequence[int], together: int = 1, score_each: bool = True) -> Segments:
    """Give each visit its steps, one after another. The first `together` visits share one segment."""
    groups = [range(together), *(range(visit, visit + 1) for visit in range(together, len(steps)))]
    return [
        Segment(visits, sum(steps[visit] for visit in visits), score_each or visits is groups[-1])
        for visits in groups
    ]


def random_order(names: list[str], seed: int) -> list[str]:
    """The first tasks take turns, so that a few seeds give different orders. The rest are drawn afresh."""
    first = sorted(names, key=lambda name: stable_seed("first", name))[seed % len(names)]
    return sorted(names, key=lambda name: (name != first, stable_seed("order", seed, name)))


def distinct(order: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(order))


def visit_names(order: Sequence[str]) -> list[str]:
    """Name each visit by its task, and number the later ones: oak, ice, oak (2)."""
    tasks, met, names = set(order), Counter[str](), []
    for task in order:
        met[task] += 1
        while met[task] > 1 and f"{task} ({met[task]})" in tasks:
            met[task] += 1
        names.append(f"{task} ({met[task]})" if met[task] > 1 else task)
    return names


def scored_tasks(tasks: Sequence[str], order: Sequence[str], visits: int, cells: Cells) -> Sequence[str]:
    """Return the tasks that are scored after this many visits. The start and the last row are whole."""
    if cells == "all" or visits in (0, len(order)):
        return tasks
    wanted = set(order[:visits]) if cells == "seen" else {order[visits - 1]}
    return [task for task in tasks if task in wanted]
