"""What a strategy is told of a stream: its true boundaries, none, or those that a detector finds."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field

import torch

from cplvid.core import ranks
from cplvid.core.noise import stable_seed
from cplvid.data.schedule import Segment, distinct
from cplvid.data.streams import TrainingTask
from cplvid.data.visits import SeenClips, StreamDraws, anonymous
from cplvid.forecasting.detectors import Detector
from cplvid.forecasting.strategies.base import Strategy, add_modules_for, knows_returns
from cplvid.forecasting.training.feed import Feed, StreamFeed
from cplvid.forecasting.training.loop import TrainingLoop
from cplvid.runner.benchmark import Loop

NewLoop = Callable[[Sequence[TrainingTask], int, Feed | None], TrainingLoop]  # tasks, steps and their clips


@dataclass
class Boundaries:
    """The strategy numbers its tasks with labels. To one that knows of no returns, every visit is new."""

    strategy: Strategy
    draws: StreamDraws
    new_loop: NewLoop
    seed: int
    device: torch.device
    labels: list[str] = field(default_factory=list)  # the true task behind each, for scoring alone

    def begin(self, segment: Segment) -> None:
        raise NotImplementedError

    def loop(self, segment: Segment) -> Loop:
        raise NotImplementedError

    def end(self, segment: Segment) -> None:
        raise NotImplementedError

    def begin_task(self, task: TrainingTask, number: int) -> None:
        add_modules_for(self.strategy, task.index + 1, self.device, self.seed)
        torch.manual_seed(stable_seed(self.seed, "begin", number))
        self.strategy.begin_task(task)

    def end_task(self, task: TrainingTask, number: int) -> None:
        torch.manual_seed(stable_seed(self.seed, "end", number))
        self.strategy.end_task(task)

    def feed(self, first_step: int, label: int) -> StreamFeed:
        return StreamFeed(self.draws, self.seed, self.device, first_step, label)

    def first_task(self) -> TrainingTask:
        """Return the stream's first task, as far as a strategy may see it."""
        return self.draws.tasks[self.draws.visits[0].task]


class Given(Boundaries):
    def label_names(self) -> list[str]:
        order = [visit.task for visit in self.draws.visits]
        return distinct(order) if knows_returns(self.strategy) else order

    def told(self, segment: Segment, ended: bool = False) -> dict[int, TrainingTask]:
        """Return the task that stands for each visit. A mix has each of its tasks once."""
        names, returns = self.label_names(), knows_returns(self.strategy)
        tasks: dict[int, tuple[int, TrainingTask]] = {}
        for number in segment.visits:
            visit = self.draws.visits[number]
            label, task = names.index(visit.task) if returns else number, self.draws.tasks[visit.task]
            if self.draws.single_pass and not self.strategy.takes_all_tasks:
                steps = range(visit.start, visit.stop if ended else visit.start + 1)
                feed = self.feed(0, label)
                task = SeenClips(
                    visit.task, label, [one for step in steps for one in feed.windows_of(step)], task
                )
            task = copy(task)
            task.index, task.later_tasks = label, len(names) - label - 1
            tasks.setdefault(label, (number, task))
        return dict(tasks.values())

    def begin(self, segment: Segment) -> None:
        for number, task in self.told(segment).items():
            self.begin_task(task, number)
            self.labels += [task.name] * (task.index == len(self.labels))

    def loop(self, segment: Segment) -> Loop:
        tasks, visit = list(self.told(segment).values()), self.draws.visits[segment.visits.start]
        mixed = self.strategy.takes_all_tasks or len(segment.visits) > 1
        return self.new_loop(tasks, segment.steps, None if mixed else self.feed(visit.start, tasks[0].index))

    def end(self, segment: Segment) -> None:
        for number, task in self.told(segment, ended=True).items():
            self.end_task(task, number)


class Hidden(Boundaries):
    """The whole stream is one task: one label, one optimiser, and one course of the learning rate."""

    def begin(self, segment: Segment) -> None:
        self.labels = self.labels or [self.draws.visits[0].task]

    def loop(self, segment: Segment) -> Loop:
        return HiddenLoop(self, segment)

    def end(self, segment: Segment) -> None:
        self.agree_on_buffers()

    def label(self) -> int:
        return 0

    def starts_anew(self, feed: StreamFeed, step: int) -> bool:
        return False

    def first_task(self) -> TrainingTask:
        return self.batch_at(0, 0)

    def batch_at(self, step: int, label: int) -> TrainingTask:
        """One step's clips stand for a task. More would be a memory that no one counts."""
        like = super().first_task()
        windows = [anonymous(window, like.shape) for window in self.feed(0, label).windows_of(step)]
        return SeenClips(f"task {label + 1}", label, windows, like)

    def agree_on_buffers(self) -> None:
        """Running statistics have followed each process's share of the clips."""
        for buffer in self.strategy.buffers():
            ranks.copy_from_leader(buffer)


class HiddenLoop:
    """One segment's steps, which the training loop sees only by their numbers in the whole stream."""

    def __init__(self, boundaries: Hidden, segment: Segment) -> None:
        self.boundaries, self.visit = boundaries, boundaries.draws.visits[segment.visits.start]
        self.start()

    def start(self) -> None:
        boundaries, draws = self.boundaries, self.boundaries.draws
        self.feed = boundaries.feed(0, boundaries.label())
        self.inner = boundaries.new_loop([draws.tasks[self.visit.task]], draws.visits[-1].stop, self.feed)
        self.optimiser = self.inner.optimiser

    def step(self, step: int) -> list[dict[str, float]]:
        if self.boundaries.starts_anew(self.feed, self.visit.start + step):
            self.start()
        return self.inner.step(self.visit.start + step)


@dataclass(kw_only=True)
class Detected(Hidden):
    """An alarm ends a task with the batch just learned, and begins the next with the batch at hand."""

    detector: Detector

    def stays(self, until: int) -> list[tuple[range, int]]:
        """Return the steps between alarms, each with its label."""
        starts, tasks = zip(*self.detector.stays(), strict=True)
        labels = tasks if knows_returns(self.strategy) else range(len(tasks))
        return list(zip(map(range, starts, [*starts[1:], until]), labels, strict=True))

    def label(self) -> int:
        return self.stays(0)[-1][1]

    def begin(self, segment: Segment) -> None:
        if not self.labels:
            self.begin_task(self.first_task(), 0)
        super().begin(segment)

    def end(self, segment: Segment) -> None:
        super().end(segment)
        if segment.seen == len(self.draws.visits):
            stays = self.stays(stop := self.draws.visits[-1].stop)
            self.end_task(self.batch_at(stop - 1, self.label()), len(stays) - 1)

    def starts_anew(self, feed: StreamFeed, step: int) -> bool:
        changed = self.detector.notices_change(feed.peek(step).clips, step, self.strategy)
        stays = self.stays(step + 1)
        if changed:
            self.agree_on_buffers()
            self.end_task(self.batch_at(max(0, step - 1), stays[-2][1]), len(stays) - 2)
            self.begin_task(self.batch_at(step, self.label()), len(stays) - 1)
        self.labels = self.commonest_tasks(stays)
        return changed

    def commonest_tasks(self, stays: list[tuple[range, int]]) -> list[str]:
        """Name each label by the true task on which it has spent most steps."""
        spent: dict[int, Counter[str]] = defaultdict(Counter)
        for steps, label in stays:
            for visit in self.draws.during(steps):
                spent[label][visit.task] += min(visit.stop, steps.stop) - max(visit.start, steps.start)
        return [spent[label].most_common(1)[0][0] for label in sorted(spent)]
