"""Detectors, which find a stream's hidden changes from its training clips alone."""

import math

import torch
from torch import Tensor, nn

from cplvid.config.streams import DetectorSettings
from cplvid.core import ranks
from cplvid.data.clips import Clips, ClipShape
from cplvid.data.missing import known_errors
from cplvid.forecasting.strategies.base import Strategy, knows_returns
from cplvid.forecasting.strategies.experts.appearance import Appearance

ATTRIBUTE = "change_detector"  # of the strategy, so that checkpoints hold it and its bytes count
# Of the Page-Hinkley test: its tolerance, its forgetting factor, and the fewest values before an alarm.
TOLERANCE, FORGETTING, MIN_VALUES = 0.05, 0.9999, 30
KEPT_ALARMS = 64  # of a stream with no end, where the strategy knows a task that returns


class Detector(nn.Module):
    """It numbers the tasks that it finds from 0."""

    alarms: Tensor  # (changes, 2): the step at which each was found, and the task that it led to
    max_tasks: float = math.inf  # a stream with no end sets it, and its last task then takes all new ones

    def __init__(self, shape: ClipShape, settings: DetectorSettings, draws_at_random: bool = True) -> None:
        super().__init__()
        self.shape, self.settings, self.draws_at_random = shape, settings, draws_at_random
        self.register_buffer("alarms", torch.empty(0, 2, dtype=torch.long))

    def spans(self) -> list[tuple[int, int]]:
        """Return the first step and the task of each span between alarms."""
        return [(0, 0), *map(tuple, self.alarms.tolist())]

    def detect_change(self, clips: Clips, step: int, strategy: Strategy) -> bool:
        """Look at a step's clips before they are learned from."""
        current = self.spans()[-1][1]
        if len(self.alarms) + 1 >= self.max_tasks and not knows_returns(strategy):  # each alarm is a task
            return False
        if (task := self.task_of(clips, current, strategy)) != current:
            forgets = self.max_tasks < math.inf and knows_returns(strategy)
            earlier = self.alarms[1 - KEPT_ALARMS :] if forgets else self.alarms
            self.alarms = torch.cat([earlier, self.alarms.new_tensor([[step, task]])])
        return task != current

    def task_of(self, clips: Clips, current: int, strategy: Strategy) -> int:
        raise NotImplementedError


class AppearanceDetector(Detector):
    """Each clip votes for the task that it looks most like, or for a new one if it is far from all."""

    def __init__(self, shape: ClipShape, settings: DetectorSettings, draws_at_random: bool = True) -> None:
        super().__init__(shape, settings, draws_at_random)
        self.looks = Appearance(shape, running=True)

    def task_of(self, clips: Clips, current: int, strategy: Strategy) -> int:
        votes, known = self.votes(clips.frames[:, : self.shape.context]), len(self.looks.counts)
        ranks.copy_from_leader(votes)
        counts = votes.bincount()
        task = int(counts.argmax()) if 2 * counts.max() > len(votes) else current
        for voted in votes.unique().tolist():
            if voted < known or voted == task:  # a few outliers start no task
                self.looks.update(voted, clips.frames[votes == voted])
        return task

    def votes(self, frames: Tensor) -> Tensor:
        if not (known := len(self.looks.counts)):
            return frames.new_zeros(len(frames), dtype=torch.long)
        near = self.looks.distances(frames) < self.settings.distance
        likeliest = self.looks(frames).masked_fill(~near, -math.inf).argmax(0)
        votes = likeliest.where(near.any(0), known)
        # Another scene can lie within a moving camera's wide Gaussian, so the batch's mean is tested too.
        for task in votes[votes < known].unique().tolist() if self.draws_at_random else ():
            if self.looks.shifts(frames[votes == task])[task] >= self.settings.distance:
                votes[votes == task] = known
        # During the newest task's warm-up, a clip that matches no task is assigned to it.
        warming = bool(self.looks.counts[-1] < self.settings.warm_up)
        return votes.clamp(max=known - (warming or known >= self.max_tasks))

    def is_cut(self, pair: Tensor) -> bool:
        """Whether the looks jump away from a known task between two frames in a row (2, C, H, W)."""
        before, after = self.looks.whitened(self.looks.features(pair[:, None])).unbind(1)
        near, steady = (one.square().mean(1) < self.settings.distance for one in (before, after - before))
        return bool((near & ~steady).any())


class ErrorDetector(Detector):
    """A Page-Hinkley test on the log of the forecast error. Every alarm starts a new task."""

    test: Tensor  # (3,) since the last alarm: the number of values, their mean, and the sum of their excess

    def __init__(self, shape: ClipShape, settings: DetectorSettings, draws_at_random: bool = True) -> None:
        super().__init__(shape, settings, draws_at_random)
        self.register_buffer("test", torch.zeros(3))

    @torch.no_grad()
    def task_of(self, clips: Clips, current: int, strategy: Strategy) -> int:
        context, future = clips.split(self.shape.context)
        rollout = strategy.eval().predict(context, self.shape.horizon, clips.task, clips.noise)
        error = known_errors(self.shape.bounded(rollout.frames), future).mean().clamp(min=1e-10).log()
        ranks.copy_from_leader(error)
        return current + (self.rises(float(error)) and current + 1 < self.max_tasks)

    def rises(self, value: float) -> bool:
        count, mean, excess = self.test.tolist()
        mean += (value - mean) / (count := count + 1)
        excess = max(0.0, FORGETTING * excess + value - mean - TOLERANCE)
        alarm = count >= MIN_VALUES and excess >= self.settings.threshold
        self.test = self.test.new_tensor([0, 0, 0] if alarm else [count, mean, excess])
        return alarm


DETECTORS = {"appearance": AppearanceDetector, "error": ErrorDetector}


def detector_of(strategy: Strategy) -> Detector | None:
    return getattr(strategy, ATTRIBUTE, None)
