"""The few frames that a live learner holds, and how the training loop draws from them."""

import sys
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from cplvid.data.clips import ClipShape
from cplvid.data.shards import StoredArray, StoredSequence
from cplvid.data.streams import TrainingTask, Window
from cplvid.data.visits import HeldArray, StreamDraws, Visit

LIVE = "live"  # the name of the data, and of its one visit


class RecentClips(nn.Module):
    """The end of the open episode, the batch that is filling, and the one before, which may end a task.

    It is a module so that a checkpoint holds it, and it stays on the CPU.
    """

    frames: Tensor  # (at most T, H, W, C) of the open episode
    actions: Tensor  # (as many, A), or one fewer if its newest frame came with none
    clip_frames: Tensor  # (at most 2 batches, T, H, W, C)
    clip_actions: Tensor  # (as many, T - 1, A)
    frames_seen: Tensor
    clips_seen: Tensor
    episode_frames: Tensor

    def __init__(self, shape: ClipShape, batch_size: int, stride: int) -> None:
        super().__init__()
        self.length, self.batch_size, self.stride = shape.length, batch_size, stride
        frame = (*shape.scored_grid, shape.channels)
        self.register_buffer("frames", torch.empty(0, *frame, dtype=torch.uint8))
        self.register_buffer("actions", torch.empty(0, shape.action_size))
        self.register_buffer("clip_frames", torch.empty(0, shape.length, *frame, dtype=torch.uint8))
        self.register_buffer("clip_actions", torch.empty(0, shape.length - 1, shape.action_size))
        for count in ("frames_seen", "clips_seen", "episode_frames"):
            self.register_buffer(count, torch.tensor(0))

    @property
    def batches(self) -> int:
        """How many have been filled so far."""
        return int(self.clips_seen) // self.batch_size

    @property
    def lacks_action(self) -> bool:
        return len(self.actions) < len(self.frames)

    def add(self, frame: NDArray[np.uint8], action: NDArray[np.float32] | None) -> None:
        past = self.actions[1 - self.length :]
        self.frames = appended(self.frames, torch.tensor(frame), self.length)
        self.actions = past if action is None else appended(past, torch.tensor(action), self.length)
        self.frames_seen += 1
        self.episode_frames += 1
        if (start := int(self.episode_frames) - self.length) >= 0 and start % self.stride == 0:
            self.clip_frames = appended(self.clip_frames, self.frames, 2 * self.batch_size)
            self.clip_actions = appended(self.clip_actions, past, 2 * self.batch_size)
            self.clips_seen += 1

    def end_episode(self) -> None:
        self.frames, self.actions = self.frames[:0], self.actions[:0]
        self.episode_frames.zero_()

    def batch(self, number: int) -> list[Window]:
        first = number * self.batch_size - (int(self.clips_seen) - len(self.clip_frames))
        assert 0 <= first <= len(self.clip_frames) - self.batch_size
        return [
            Window(
                StoredSequence("", 0, False, held(self.clip_frames[at]), held(self.clip_actions[at])), 0, 0
            )
            for at in range(first, first + self.batch_size)
        ]


def appended(rows: Tensor, row: Tensor, most: int) -> Tensor:
    return torch.cat([rows[1 - most :], row[None]])


def held(values: Tensor) -> StoredArray:
    return cast(StoredArray, HeldArray(values.numpy()))


class LiveDraws(StreamDraws):
    """One visit with no end, whose step n takes the stream's batch n."""

    def __init__(self, recent: RecentClips, shape: ClipShape) -> None:
        visit, task = Visit(LIVE, 0, sys.maxsize, 0), TrainingTask(LIVE, 0, [], shape)
        super().__init__([visit], [task], recent.batch_size, single_pass=True)
        self.recent = recent

    def windows(self, step: int) -> list[Window]:
        return self.recent.batch(step)
