"""Schedules, which say what is learned when."""

from collections.abc import Sequence
from dataclasses import dataclass

from cplvid.core.noise import stable_seed


@dataclass(frozen=True)
class Segment:
    """A stretch of training on one task, or on an even mix of several. A method is told these tasks alone."""

    tasks: range  # places in the training order
    steps: int = 0  # on real data
    scored: bool = True  # whether a row of the matrix follows it

    @property
    def seen(self) -> int:
        """How many tasks are learned when it ends."""
        return self.tasks.stop


Schedule = list[Segment]


def in_turn(steps: Sequence[int], together: int = 1, score_each: bool = True) -> Schedule:
    """Give each task its steps, one after another. The first `together` tasks share one segment."""
    groups = [range(together), *(range(task, task + 1) for task in range(together, len(steps)))]
    return [
        Segment(tasks, sum(steps[task] for task in tasks), score_each or tasks is groups[-1])
        for tasks in groups
    ]


def random_order(names: list[str], seed: int) -> list[str]:
    """The first tasks take turns, so that a few seeds give different orders. The rest are drawn afresh."""
    first = sorted(names, key=lambda name: stable_seed("first", name))[seed % len(names)]
    return sorted(names, key=lambda name: (name != first, stable_seed("order", seed, name)))
