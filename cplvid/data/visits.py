"""A stream's visits, and the clips that each of its steps draws."""

import random
from bisect import bisect
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, cast

import torch
from numpy.typing import NDArray

from cplvid.config.streams import ScheduleSettings
from cplvid.core.noise import stable_seed
from cplvid.data.clips import ClipShape
from cplvid.data.shards import StoredArray, StoredSequence
from cplvid.data.streams import TrainingTask, Window, sample_windows


@dataclass(frozen=True)
class Visit:
    task: str
    start: int  # the stream's steps before it
    steps: int
    ramp: int  # the steps, centred on `start`, over which it takes over from the visit before

    @property
    def stop(self) -> int:
        return self.start + self.steps


def plan_visits(
    schedule: ScheduleSettings, tasks: Sequence[str], steps: int, seed: int, batches: Mapping[str, int]
) -> list[Visit]:
    """Each task has `steps`, unless the schedule says otherwise. A single pass ends with its `batches`."""
    order, lengths = schedule.visits(tasks), schedule.stated_steps(tasks)
    if lengths is None:
        lengths = shared_by_task(order, [1] * len(order), dict.fromkeys(tasks, steps))
    if schedule.uneven:
        draws = random.Random(stable_seed(seed, "lengths"))
        weights = [length * (1 + schedule.uneven * (2 * draws.random() - 1)) for length in lengths]
        lengths = apportion(sum(lengths), weights)
    if schedule.single_pass:
        totals = Counter[str]()
        for task, length in zip(order, lengths, strict=True):
            totals[task] += length
        lengths = shared_by_task(order, lengths, {t: min(n, batches.get(t, n)) for t, n in totals.items()})
    ramps = [0, *(round(schedule.ramp * min(pair)) for pair in pairwise(lengths))]
    return [
        Visit(task, stop - length, length, ramp if task != before else 0)
        for task, before, stop, length, ramp in zip(
            order, [None, *order], accumulate(lengths), lengths, ramps, strict=False
        )
    ]


def shared_by_task(order: Sequence[str], weights: Sequence[int], totals: Mapping[str, int]) -> list[int]:
    own: dict[str, list[float]] = {task: [] for task in order}
    for task, weight in zip(order, weights, strict=True):
        own[task].append(weight)
    shares = {task: iter(apportion(totals[task], own[task])) for task in own}
    return [next(shares[task]) for task in order]


def apportion(total: int, weights: Sequence[float]) -> list[int]:
    """Divide `total` in proportion to the weights, but give each one at least, if need be beyond it."""
    cuts, whole = [0], sum(weights)
    for done, share in enumerate(accumulate(weights), 1):
        cuts.append(max(cuts[-1] + 1, min(round(total * share / whole), total - len(weights) + done)))
    return [stop - start for start, stop in pairwise(cuts)]


class StreamDraws:
    """Two visits in a row to one task draw as one visit does, so that a false boundary changes no clip."""

    def __init__(
        self, visits: Sequence[Visit], tasks: Sequence[TrainingTask], clips: int, single_pass: bool
    ) -> None:
        self.visits, self.clips, self.single_pass = visits, clips, single_pass
        self.tasks = {task.name: task for task in tasks}
        self.starts = [visit.start for visit in visits]
        self.changes = [0, *(now.start for before, now in pairwise(visits) if now.task != before.task)]
        self.earlier_steps: list[int] = []  # on each visit's task
        self.totals = Counter[str]()
        for visit in visits:
            self.earlier_steps.append(self.totals[visit.task])
            self.totals[visit.task] += visit.steps

    def seed_of(self, seed: int, step: int) -> int:
        change = bisect(self.changes, step) - 1
        return stable_seed(seed, change, step - self.changes[change])

    def during(self, steps: range) -> Sequence[Visit]:
        return self.visits[bisect(self.starts, steps.start) - 1 : bisect(self.starts, steps.stop - 1)]

    def tasks_drawn(self, visits: range) -> list[TrainingTask]:
        """Return the tasks whose clips these visits draw: their own, and over a ramp a neighbour's."""
        after = self.visits[visits.stop : visits.stop + 1]
        start = visits.start - bool(self.visits[visits.start].ramp)
        stop = visits.stop + any(visit.ramp for visit in after)
        return [self.tasks[visit.task] for visit in self.visits[start:stop]]

    def windows(self, step: int) -> list[Window]:
        """Draw with torch's global generator."""
        place = bisect(self.starts, step) - 1
        visit, task = self.visits[place], self.tasks[self.visits[place].task]
        if self.single_pass:
            first = (self.earlier_steps[place] + step - visit.start) * self.clips
            taken = self.totals[visit.task] * self.clips
            return [task.window(number * len(task) // taken) for number in range(first, first + self.clips)]
        for old, new in pairwise(self.visits[max(0, place - 1) : place + 2]):
            if abs(step - new.start) < new.ramp / 2:
                of_new = torch.rand(self.clips) < (step - new.start) / new.ramp + 0.5
                drawn = (self.tasks[new.task if chosen else old.task] for chosen in of_new.tolist())
                return [window for one in drawn for window in sample_windows([one], 1)]
        return sample_windows([task], self.clips)


class SeenClips(TrainingTask):
    """Clips that a learner has met, which stand for a task where the whole of it may not be shown."""

    def __init__(self, name: str, index: int, windows: Sequence[Window], like: TrainingTask) -> None:
        videos = {id(window.sequence): window.sequence for window in windows}
        super().__init__(name, index, list(videos.values()), like.shape)
        self.windows = windows

    def __len__(self) -> int:
        return len(self.windows)

    def window(self, number: int) -> Window:
        return self.windows[number]._replace(task=self.index)


@dataclass(frozen=True, eq=False)
class HeldArray:
    """It reads as a `StoredArray` does, but lies in memory, and so leads to no file and to no other frame."""

    values: NDArray

    def __len__(self) -> int:
        return len(self.values)

    def rows(self, start: int, number: int) -> NDArray:
        return self.values[start : start + number].copy()


def anonymous(window: Window, shape: ClipShape) -> Window:
    """Return the clip as a sequence of its own, with nothing that says where it is from."""
    sequence, start, _ = window
    arrays = {name: getattr(sequence, name) for name in ("frames", *shape.sensors)}
    held: dict[str, Any] = {
        name: HeldArray(one.rows(start, shape.length)) for name, one in arrays.items() if one is not None
    }
    rows = sequence.action_rows(start, shape.length - 1, shape.action_size) if shape.action_size else None
    actions = None if rows is None else cast(StoredArray, HeldArray(rows))
    return Window(StoredSequence("", 0, False, actions=actions, **held), 0, 0)
