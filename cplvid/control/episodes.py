"""Whole episodes, and batches of sequences cut from them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import ClassVar, Self

import torch
from torch import Tensor

from cplvid.core.device import to_device


@dataclass(frozen=True)
class Batch:
    """What one update learns from. Its type says what kind of update that is."""

    log_prefix: ClassVar[str] = ""  # of its losses' names

    frames: Tensor  # uint8
    task: Tensor  # (B,)

    def __len__(self) -> int:
        return len(self.task)

    def tensors(self) -> list[Tensor]:
        return [getattr(self, field.name) for field in fields(self)]

    def to(self, device: torch.device) -> Self:
        return type(self)(*(to_device(tensor, device) for tensor in self.tensors()))

    @classmethod
    def joined(cls, batches: Sequence[Self]) -> Self:
        return cls(*map(torch.cat, zip(*(batch.tensors() for batch in batches), strict=True)))


@dataclass(frozen=True)
class Sequences(Batch):
    """Frames are (B, T, C, H, W). Action t and reward t led to frame t, so an episode's first are zero."""

    actions: Tensor  # (B, T, A)
    rewards: Tensor  # (B, T)


@dataclass(frozen=True)
class Episodes(Sequences):
    success: Tensor  # (B,): 1 if any step succeeded, and NaN for a task that does not say

    @property
    def returns(self) -> Tensor:
        return self.rewards.double().sum(1)


def to_unit(frames: Tensor) -> Tensor:
    return frames.float().div_(255)
