"""What a task's actions mean, and the other actions that a clip could have had."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from cplvid.core.console import note
from cplvid.core.errors import UserError
from cplvid.core.noise import Noise
from cplvid.data.scales import CONSTANT
from cplvid.data.shards import StoredSequence
from cplvid.data.streams import ScoredTask, Stream, TrainingTask, spread
from cplvid.data.windows import Window, read_clips

TRAINING_CLIPS, POOL = 256, 2048  # evenly spaced, which bounds time and memory
NEGLIGIBLE = 0.1  # of an amount of motion
APART = 3  # frames between the starts of two distractors, as neighbouring clips are nearly one
DIRECTIONS = 6  # in which a plan is sought
KEY = "evaluation.position_columns"


class ActionSpace:
    """Its actions are (..., steps, halves, numbers) in the robot's own units, with no padding.

    Joined actions have two halves: the first adds up velocities, and the last is where targets have led.
    """

    def __init__(self, task: ScoredTask, position_columns: Sequence[int] | None = None) -> None:
        self.task, self.shape, first = task, task.shape, task.windows[0].sequence
        self.scale = scale = first.scale
        assert first.actions is not None
        numbers = first.actions.shape[1]
        statistics = (scale.mean, scale.std) if scale else ([0] * numbers, [1] * numbers)
        self.mean, self.std = torch.tensor(statistics, dtype=torch.float64).view(2, -1, numbers)
        self.pool = self.windows_of(task.held_out, POOL) or task.windows
        self.pooled = self.read(self.pool)
        training = self.windows_of(task.training, TRAINING_CLIPS) or spread(self.pool, TRAINING_CLIPS)
        self.trained = self.read(training)
        deviation = self.trained[:, :, -1].std((0, 1))
        self.unit = deviation.where(deviation >= CONSTANT, 0)  # a column that never changes is left alone
        self.low, self.high = torch.cat([self.trained, self.pooled]).flatten(0, 1).aminmax(dim=0)
        if position_columns is None:
            change = torch.stack([self.picture_change(window) for window in training])
            self.positions = position_targets(self.standardised(self.trained[:, :, -1]), change)
        elif max(position_columns, default=0) > numbers:
            raise UserError(f"The actions of {task.name} have {numbers} columns. Correct {KEY}.")
        else:
            self.positions = torch.tensor([column + 1 in position_columns for column in range(numbers)])

    @classmethod
    def of(cls, task: ScoredTask, position_columns: Sequence[int] | None) -> Self:
        """It reads thousands of clips, so all rows and runs share one."""
        if (key := (cls, None if position_columns is None else tuple(position_columns))) not in task.cache:
            task.cache[key] = cls(task, position_columns)
        return task.cache[key]

    def windows_of(self, sequences: Sequence[StoredSequence], most: int) -> list[Window]:
        clips = TrainingTask("", 0, [replace(one, scale=self.scale) for one in sequences], self.shape)
        return [clips.window(number) for number in spread(range(len(clips)), most)]

    def read(self, windows: Sequence[Window]) -> Tensor:
        steps, columns = self.shape.length - 1, self.mean.numel()
        rows = [torch.from_numpy(one.sequence.action_rows(one.start, steps, columns)) for one in windows]
        return torch.stack(rows).unflatten(-1, self.mean.shape) * self.std + self.mean

    def picture_change(self, window: Window) -> Tensor:
        frames = read_clips([window], self.shape, Noise(torch.zeros(1, dtype=torch.long))).frames[0]
        return frames.diff(dim=0).abs().nanmean((1, 2, 3)).nan_to_num()

    def standardised(self, values: Tensor) -> Tensor:
        return (values / self.unit).where(self.unit > 0, 0)

    def for_model(self, actions: Tensor) -> Tensor:
        """Return those that follow the context, as a model takes them. Shape (..., horizon, A)."""
        rows = ((actions - self.mean) / self.std).flatten(-2)[..., self.shape.context - 1 :, :]
        return F.pad(rows, (0, self.shape.action_size - rows.shape[-1])).float()

    def pose(self, actions: Tensor) -> Tensor:
        """Return the action that holds still after the context. Shape (..., 1, 1, numbers)."""
        return actions[..., self.shape.context - 2, None, -1:, :] * self.positions

    def path(self, actions: Tensor) -> Tensor:
        """Return the net motion up to each forecast step, standardised. Shape (..., horizon, numbers)."""
        ahead = (actions - self.pose(actions))[..., self.shape.context - 1 :, :, :]
        return self.standardised(ahead[..., -1, :].where(self.positions, ahead[..., 0, :].cumsum(-2)))

    def motion(self, actions: Tensor) -> Tensor:
        return self.path(actions).norm(dim=(-2, -1))

    @cached_property
    def least_motion(self) -> float:
        return NEGLIGIBLE * float(self.motion(self.trained).square().mean().sqrt())

    def continuing(self, own: Tensor, ahead: Tensor) -> Tensor:
        """Join a clip's own context actions to others, within the range that the robot has kept to."""
        before = own[: self.shape.context - 1].expand(len(ahead), -1, -1, -1)
        bounded = ahead.clamp(self.low.minimum(own.amin(0)), self.high.maximum(own.amax(0)))
        return torch.cat([before, bounded.where(self.positions, ahead)], dim=1)

    def distractors(self, window: Window, count: int) -> Tensor:
        """Return up to `count` other episodes' actions, as if they began at this clip's pose."""
        own = self.read([window])[0]
        shifted = self.pooled - self.pose(self.pooled) + self.pose(own)
        others = self.continuing(own, shifted[:, self.shape.context - 1 :])
        paths, motion = self.path(others), self.motion(own)
        differs = ((paths - self.path(own)).norm(dim=(1, 2)) > NEGLIGIBLE * motion).tolist()
        chosen: list[int] = []
        close: list[int] = []
        for place in (paths.norm(dim=(1, 2)) - motion).abs().argsort(stable=True).tolist():
            if differs[place] and self.recordings[place] != window.sequence.recording:
                (close if any(self.neighbours(place, one) for one in chosen) else chosen).append(place)
            if len(chosen) == count:
                break
        return others[(chosen + close)[:count]]

    @cached_property
    def recordings(self) -> list[str]:
        return [window.sequence.recording for window in self.pool]

    def neighbours(self, one: int, other: int) -> bool:
        gap = abs(self.pool[one].first_frame - self.pool[other].first_frame)
        return gap < APART and self.recordings[one] == self.recordings[other]

    @cached_property
    def directions(self) -> Tensor:
        """The principal components of the training clips' net motion, each as long as it deviates."""
        net = self.path(self.trained)[:, -1]
        _, lengths, directions = torch.linalg.svd(net / len(net) ** 0.5, full_matrices=False)
        signs = directions.gather(1, directions.abs().argmax(1, keepdim=True)).sign()  # alike on any machine
        return (lengths[:, None] * signs * directions)[:DIRECTIONS]

    def straight(self, own: Tensor, net: Tensor) -> Tensor:
        """Return the actions that make each net motion (N, numbers) at a steady speed."""
        horizon, halves = self.shape.horizon, len(self.mean)
        # A step's mean target lies halfway between its last and that of the step before.
        steps = torch.arange(1, horizon + 1)[:, None, None] - torch.tensor([0.5, 0])[-halves:, None]
        speed = (net * self.unit / horizon)[:, None, None]
        return self.continuing(own, self.pose(own) + speed * steps.where(self.positions, 1))


def report_position_columns(stream: Stream, stated: Mapping[str, Sequence[int]]) -> None:
    """Say before any training how the actions will be read, and refuse columns that the data lacks."""
    if unknown := sorted(stated.keys() - {task.name for task in stream.manifest.tasks}):
        raise UserError(f"The data has no task '{unknown[0]}'. Correct {KEY}.")
    readings: dict[str, list[str]] = {}
    for task in (task for task in stream.scored if task.windows):
        positions = ActionSpace.of(task, stated.get(task.name)).positions.tolist()
        columns = [str(column) for column, position in enumerate(positions, 1) if position]
        reading = "all" if all(positions) else ", ".join(columns) or "none"
        readings.setdefault(reading, []).append(task.name)
    found = "; ".join(f"{reading} in {', '.join(names)}" for reading, names in readings.items())
    note(f"Action columns that count as position targets: {found}. If that is wrong, set {KEY}.")


def position_targets(actions: Tensor, change: Tensor) -> Tensor:
    """Say which columns of `actions` (clips, steps, A) are targets, by the picture's `change` at each step.

    Smoothness cannot tell, as a teleoperator's velocities are as smooth as targets. A velocity is centred on
    zero, or near zero while the picture is still. A target may be too, so those columns count as velocities
    only if the picture's change follows their size more closely than it follows their change.
    """
    values, differences = actions[:, 1:].flatten(0, 1), actions.diff(dim=1).flatten(0, 1)
    change = change[:, 1:].flatten().double()
    centred = values.mean(0).abs() < values.std(0) / 2
    resting = values[change <= change.quantile(0.2)].abs().mean(0) < values.abs().mean(0) / 2
    could_be = centred | resting
    sizes = [one[:, could_be].norm(dim=1) for one in (values, differences)]
    _, as_velocities, as_targets = torch.stack([change, *sizes]).corrcoef()[0].nan_to_num()
    return ~(could_be & (as_velocities >= as_targets))
