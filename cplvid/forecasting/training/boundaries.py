"""What a strategy is told of a stream: its true boundaries, none, or those that a detector finds."""

from collections import Counter, defaultdict
from copy import copy
from dataclasses import dataclass, field

import torch

from cplvid.core.noise import stable_seed
from cplvid.data.clips import Clips
from cplvid.data.schedule import Segment, distinct
from cplvid.data.streams import TrainingTask
from cplvid.data.visits import SeenClips, StreamDraws, anonymous
from cplvid.forecasting.detectors import Detector
from cplvid.forecasting.strategies.base import Strategy, add_modules_for, knows_returns
from cplvid.forecasting.training.feed import StreamFeed
from cplvid.forecasting.training.gradients import sync_buffers

# A segment's tasks, its feed (with none, batches are drawn from all tasks), and its schedule's steps.
TrainingData = tuple[list[TrainingTask], StreamFeed | None, int]


@dataclass
class Boundaries:
    """A strategy knows tasks by their labels. Unless it `takes_returns`, each visit gets a new label."""

    strategy: Strategy
    draws: StreamDraws
    seed: int
    device: torch.device
    labels: list[str] = field(default_factory=list)  # the true task behind each, for scoring alone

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
    """The strategy is told where each visit begins and ends."""

    def tasks_of(self, segment: Segment, ended: bool = False) -> dict[int, TrainingTask]:
        """Map visits to the tasks that the strategy is given. Joint training gets each task once."""
        order, returns = [visit.task for visit in self.draws.visits], knows_returns(self.strategy)
        names = distinct(order) if returns else order
        tasks: dict[int, tuple[int, TrainingTask]] = {}
        for number in segment.visits:
            visit = self.draws.visits[number]
            label, task = names.index(visit.task) if returns else number, self.draws.tasks[visit.task]
            if self.draws.single_pass and not self.strategy.takes_all_tasks:
                steps = range(visit.start, visit.stop if ended else visit.start + 1)
                windows = [one for step in steps for one in self.feed(0, label).windows_of(step)]
                task = SeenClips(visit.task, label, windows, task)
            task = copy(task)
            task.index, task.later_tasks = label, len(names) - label - 1
            tasks.setdefault(label, (number, task))
        return dict(tasks.values())

    def begin(self, segment: Segment) -> None:
        for number, task in self.tasks_of(segment).items():
            self.begin_task(task, number)
            self.labels += [task.name] * (task.index == len(self.labels))

    def training_data(self, segment: Segment) -> TrainingData:
        tasks, visit = list(self.tasks_of(segment).values()), self.draws.visits[segment.visits.start]
        mixed = self.strategy.takes_all_tasks or len(segment.visits) > 1
        return tasks, None if mixed else self.feed(visit.start, tasks[0].index), segment.steps

    def end(self, segment: Segment) -> None:
        for number, task in self.tasks_of(segment, ended=True).items():
            self.end_task(task, number)


class Hidden(Boundaries):
    """The whole stream is one task: one label, one optimiser, and one learning rate schedule."""

    def begin(self, segment: Segment) -> None:
        self.labels = self.labels or [self.draws.visits[0].task]

    def training_data(self, segment: Segment) -> TrainingData:
        task = self.draws.tasks[self.draws.visits[segment.visits.start].task]
        return [task], self.feed(0, self.label()), self.draws.visits[-1].stop

    def end(self, segment: Segment) -> None:
        sync_buffers(self.strategy)

    def label(self) -> int:
        return 0

    def first_task(self) -> TrainingTask:
        return self.batch_at(0, 0)

    def batch_at(self, step: int, label: int) -> TrainingTask:
        """Return one step's clips as a task. Any more would be replay memory that is not counted."""
        like = super().first_task()
        windows = [anonymous(window, like.shape) for window in self.feed(0, label).windows_of(step)]
        return SeenClips(f"task {label + 1}", label, windows, like)


@dataclass(kw_only=True)
class Detected(Hidden):
    """An alarm ends a task with the previous batch, and begins the next task with the current batch."""

    detector: Detector

    def spans(self, until: int) -> list[tuple[range, int]]:
        """Return the steps between alarms, each with its label."""
        starts, tasks = zip(*self.detector.spans(), strict=True)
        labels = tasks if knows_returns(self.strategy) else range(len(tasks))
        return list(zip(map(range, starts, [*starts[1:], until]), labels, strict=True))

    def label(self) -> int:
        return self.spans(0)[-1][1]

    def begin(self, segment: Segment) -> None:
        if not self.labels:
            self.begin_task(self.first_task(), 0)
        super().begin(segment)

    def end(self, segment: Segment) -> None:
        super().end(segment)
        if segment.seen == len(self.draws.visits):
            spans = self.spans(stop := self.draws.visits[-1].stop)
            self.end_task(self.batch_at(stop - 1, self.label()), len(spans) - 1)

    def detect_change(self, clips: Clips, step: int) -> bool:
        """Show the detector a step's clips before they are learned from."""
        changed = self.detector.detect_change(clips, step, self.strategy)
        spans = self.spans(step + 1)
        if changed:
            sync_buffers(self.strategy)
            self.end_task(self.batch_at(max(0, step - 1), spans[-2][1]), len(spans) - 2)
            self.begin_task(self.batch_at(step, self.label()), len(spans) - 1)
        self.labels = self.majority_tasks(spans)
        return changed

    def majority_tasks(self, spans: list[tuple[range, int]]) -> list[str]:
        """Name each label by the true task on which it has spent most steps."""
        spent: dict[int, Counter[str]] = defaultdict(Counter)
        for steps, label in spans:
            for visit in self.draws.during(steps):
                spent[label][visit.task] += min(visit.stop, steps.stop) - max(visit.start, steps.start)
        return [spent[label].most_common(1)[0][0] for label in sorted(spent)]
