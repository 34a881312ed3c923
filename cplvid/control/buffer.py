"""The replay buffer: the newest episodes of the current task, as bytes."""

from typing import Self

import torch
from torch import Tensor, nn

from cplvid.control.episodes import Sequences
from cplvid.core.tape import drawn, sent

PARTS = ("frames", "task", "actions", "rewards")


class EpisodeBuffer(nn.Module):
    """A ring of equally long episodes in host memory. It is a module so that checkpoints hold it."""

    frames: Tensor
    task: Tensor
    actions: Tensor
    rewards: Tensor
    added: Tensor
    capacity: Tensor

    def __init__(self, length: int, size: int, action_size: int, capacity: int = 0) -> None:
        super().__init__()
        self.register_buffer("frames", torch.zeros(0, length, 3, size, size, dtype=torch.uint8))
        self.register_buffer("task", torch.zeros(0, dtype=torch.int64))
        self.register_buffer("actions", torch.zeros(0, length, action_size))
        self.register_buffer("rewards", torch.zeros(0, length))
        self.register_buffer("added", torch.tensor(0))
        self.register_buffer("capacity", torch.tensor(capacity))

    def _apply(self, fn: object, recurse: bool = True) -> Self:
        """Stay on the host when an agent that holds it moves to a device."""
        return self

    def __len__(self) -> int:
        return min(int(self.added), len(self.task))

    @property
    def episode_bytes(self) -> int:
        return sum(part.shape[1:].numel() * part.itemsize for part in (getattr(self, name) for name in PARTS))

    def clear(self, capacity: int = 0) -> None:
        """Forget every episode. From now on, hold at most `capacity`."""
        self.added.zero_()
        self.capacity.fill_(capacity)
        self.resize(0)

    def resize(self, episodes: int) -> None:
        for name in PARTS:
            old = getattr(self, name)
            setattr(self, name, new := old.new_zeros(episodes, *old.shape[1:]))
            new[: len(old)] = old[:episodes]

    def add(self, episodes: Sequences) -> None:
        if not self.capacity:
            raise ValueError("This EpisodeBuffer has a capacity of 0.")
        for episode in range(len(episodes)):
            if self.added == len(self.task) < self.capacity:  # it grows lazily, to keep checkpoints small
                self.resize(min(int(self.capacity), len(self.task) * 3 // 2 + 1))
            for name in PARTS:
                getattr(self, name)[int(self.added) % len(self.task)] = getattr(episodes, name)[episode]
            self.added += 1

    def sample(self, count: int, length: int, lead: int = 0, within: int | None = None) -> Sequences:
        """Sample uniformly, `within` so many of the episodes' first frames if that is given.

        A sequence may begin up to `lead` steps early, padded with its first step.
        """
        return self.read(self.draw_places(count, length, lead, within))

    def episodes(self, slots: Tensor) -> Sequences:
        return Sequences(*(getattr(self, name)[slots] for name in PARTS))

    def draw_places(self, count: int, length: int, lead: int, within: int | None) -> Tensor:
        """Return each sequence's steps, numbered through all episodes. Shape (count, length)."""
        episode = torch.randint(len(self), (count,))
        start = torch.randint(-lead, self.frames[:, :within].shape[1] - length + 1, (count, 1))
        return episode[:, None] * self.frames.shape[1] + (start + torch.arange(length)).clamp(min=0)

    def read(self, places: Tensor) -> Sequences:
        frames, actions, rewards = (
            part.flatten(0, 1).index_select(0, places.ravel()).unflatten(0, places.shape)
            for part in (self.frames, self.actions, self.rewards)
        )
        return Sequences(frames, self.task[places[:, 0] // self.frames.shape[1]], actions, rewards)


class DeviceEpisodes(EpisodeBuffer):
    """Samples as `host` does, onto a device. If `limit` bytes hold its capacity, the episodes stay there."""

    def __init__(self, host: EpisodeBuffer, device: torch.device, limit: int) -> None:
        super().__init__(host.frames.shape[1], host.frames.shape[-1], host.actions.shape[2])
        self.host, self.device, capacity = host, device, int(host.capacity)
        self.resident = capacity * host.episode_bytes <= limit
        for name in PARTS if self.resident else ():
            part = getattr(host, name)
            setattr(self, name, part.new_empty(capacity, *part.shape[1:], device=device))

    def __len__(self) -> int:
        return len(self.host)

    def catch_up(self) -> None:
        """Copy the episodes that the host has gained."""
        added = int(self.host.added)
        for number in range(max(int(self.added), added - len(self.task)), added):
            slot = number % len(self.task)
            for name in PARTS:
                getattr(self, name)[slot].copy_(getattr(self.host, name)[slot])
        self.added.fill_(added)

    def sample(self, count: int, length: int, lead: int = 0, within: int | None = None) -> Sequences:
        asked = count, length, lead, within
        if self.resident:
            return self.read(drawn(lambda: self.host.draw_places(*asked), self.device))
        return Sequences(*sent(lambda _: self.host.sample(*asked).tensors(), 0, self.device))
