"""Training frames that stay on the device, so that a step reads no file and sends only row numbers."""

import math
from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

from cplvid.core.noise import Noise
from cplvid.data.clips import Clips, ClipShape
from cplvid.data.shards import StoredSequence
from cplvid.data.streams import TrainingTask
from cplvid.data.windows import Window, marked, stored_planes, stored_sensors

FRAMES_AT_ONCE = 256  # so that loading a long video takes little more memory than holding it


class ResidentClips:
    """It gives the clips that `read_clips` gives, bit for bit."""

    def __init__(self, sequences: Sequence[StoredSequence], shape: ClipShape, device: torch.device) -> None:
        *firsts, total = accumulate((len(one.frames) for one in sequences), initial=0)
        self.first_rows = dict(zip(sequences, firsts, strict=True))
        self.frames = torch.empty(total, *shape.frame, dtype=stored_dtype(shape), device=device)
        self.actions = torch.zeros(total, shape.action_size, device=device)
        self.sensors = {
            name: table.new_empty(total, *table.shape[2:], device=device)
            for name, table in shape.stored_sensors().items()
        }
        self.steps = torch.arange(shape.length, device=device)
        # Given a plain number, a GPU multiplies by its reciprocal, which rounds differently.
        self.white = torch.full((), 255.0, device=device)
        for sequence, first in self.first_rows.items():
            length = len(sequence.frames)
            for start in range(0, length, FRAMES_AT_ONCE):
                rows = sequence.frames.rows(start, min(FRAMES_AT_ONCE, length - start))
                self.frames[first + start :][: len(rows)].copy_(stored_planes(rows, shape))
                for name, own in stored_sensors(sequence, start, len(rows), shape).items():
                    self.sensors[name][first + start :][: len(rows)].copy_(own)
            if shape.action_size:
                actions = torch.from_numpy(sequence.action_rows(0, length - 1, shape.action_size))
                self.actions[first:][: length - 1].copy_(actions)

    def starts(self, windows: Sequence[Window]) -> Tensor:
        return torch.tensor([self.first_rows[window.sequence] + window.start for window in windows])

    def clips(self, starts: Tensor, task: Tensor, noise: Noise) -> Clips:
        rows = starts[:, None] + self.steps
        frames = marked(self.as_floats(self.frames.index_select(0, rows.flatten())))
        actions = marked(self.actions[rows[:, :-1]]) if self.actions.shape[1] else None
        sensors = {name: self.as_floats(table[rows]) for name, table in self.sensors.items()}
        return Clips(frames.unflatten(0, rows.shape), actions, task, noise, **sensors)

    def as_floats(self, stored: Tensor) -> Tensor:
        return stored if stored.is_floating_point() else stored.float().div_(self.white)


def stored_dtype(shape: ClipShape) -> torch.dtype:
    return torch.float32 if shape.value_range else torch.uint8


def resident_clips(
    tasks: Sequence[TrainingTask], clips: int, limit: int, device: torch.device
) -> ResidentClips | None:
    """Load the tasks if they fit in `limit` bytes, unless drawing so many `clips` would read less."""
    sequences, shape = [*dict.fromkeys(one for task in tasks for one in task.sequences)], tasks[0].shape
    frames = sum(len(one.frames) for one in sequences)
    pictures = (1 + shape.views) * math.prod(shape.frame) * stored_dtype(shape).itemsize
    frame_bytes = pictures + 4 * (shape.action_size + shape.state_size)
    if frames * frame_bytes > limit or frames > clips * shape.length:
        return None
    return ResidentClips(sequences, shape, device)
