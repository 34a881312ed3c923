"""Reading losses back from the device only now and then, since each read makes the host wait for it."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from cplvid.core import ranks
from cplvid.core.errors import Diverged

UNREAD_STEPS = 32  # the most by which the host runs ahead of a GPU


class Launched(NamedTuple):
    """What a step leaves on the device."""

    names: list[list[str]]  # of each batch's losses
    numbers: Tensor  # those losses in turn, and then the sum of the gradients' norms

    @classmethod
    def of(cls, history: list[dict[str, Tensor]], norms: Tensor) -> "Launched":
        losses = [loss for batch in history for loss in batch.values()]
        return cls([list(batch) for batch in history], torch.stack([*losses, norms]))


class Readback:
    """The steps whose losses are still on the device."""

    def __init__(self, every: int, complaint: tuple[str, str]) -> None:
        """A diverged step's number, counted from 1, goes between the two parts of `complaint`."""
        self.every, self.complaint = every, complaint
        self.unread: list[tuple[int, Launched, list[dict[str, float]]]] = []

    def add(self, step: int, launched: Launched, **known: float) -> list[Mapping[str, float]]:
        """Return each batch's losses, after the values that are `known` already."""
        history = [dict(known) for _ in launched.names]
        self.unread.append((step, launched, history))
        if len(self.unread) >= self.every:
            self.read()
        return [LateLosses(self, losses) if self.unread else losses for losses in history]

    def read(self) -> None:
        """Wait for the device, and raise `Diverged` for the first step whose numbers are not finite."""
        if not self.unread:
            return
        numbers = iter(ranks.summed(torch.cat([launched.numbers for _, launched, _ in self.unread])).tolist())
        for step, launched, history in self.unread:
            read = [{name: next(numbers) for name in names} for names in launched.names]
            if not all(
                map(math.isfinite, [next(numbers), *(one for batch in read for one in batch.values())])
            ):
                raise Diverged(str(step + 1).join(self.complaint))
            for losses, values in zip(history, read, strict=True):
                losses.update(values)
        self.unread.clear()


class LateLosses(Mapping[str, float]):
    """A batch's losses. Looking at them reads those of all steps so far."""

    def __init__(self, readback: Readback, losses: dict[str, float]) -> None:
        self.readback, self.losses = readback, losses

    def read(self) -> dict[str, float]:
        self.readback.read()
        return self.losses

    def __getitem__(self, name: str) -> float:
        return self.read()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.read())

    def __len__(self) -> int:
        return len(self.read())
