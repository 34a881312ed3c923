"""What the host contributes to a training step: its draws, its numbers and its branches.

A CUDA graph repeats kernels, and none of the Python around them. So a step gets whatever changes from one
step to the next through these functions. In a plain step they only compute it. A `Tape` also notes how, and
before each replay computes it anew, in the same order, into the memory that the graph reads.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
from torch import Tensor

from cplvid.core.device import to_device

Choice = TypeVar("Choice", bound=Hashable)
Source = Callable[[int], Sequence[Tensor]]  # of the step's number


class Tape:
    def __init__(self) -> None:
        self.branches: list[tuple[Callable[[int], Hashable], Hashable]] = []
        self.inputs: list[tuple[Source, list[Tensor]]] = []
        self.unread: Iterator[tuple[Source, list[Tensor]]] | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        """The first step under it is noted. A later one, which is captured, is handed the same memory."""
        token = TAPE.set(self)
        try:
            yield
        finally:
            TAPE.reset(token)
            self.unread = iter(self.inputs)

    def fits(self, step: int) -> bool:
        return all(decide(step) == choice for decide, choice in self.branches)

    def zero_inputs(self) -> None:
        for buffer in (buffer for _, buffers in self.inputs for buffer in buffers):
            buffer.zero_()

    def load(self, step: int) -> None:
        for source, buffers in self.inputs:
            for buffer, value in zip(buffers, source(step), strict=True):
                buffer.copy_(to_device(value, buffer.device).view_as(buffer))


TAPE: ContextVar[Tape | None] = ContextVar("tape", default=None)


def is_taped() -> bool:
    """Whether the step will be replayed, so that no shape in it may depend on a draw."""
    return TAPE.get() is not None


def sent(source: Source, step: int, device: torch.device) -> list[Tensor]:
    """Return `source(step)` on the device. Do not change the tensors in place."""
    if (tape := TAPE.get()) and tape.unread:
        return next(tape.unread)[1]
    values = [to_device(value, device) for value in source(step)]
    if tape:
        tape.inputs.append((source, values := [value.clone() for value in values]))
    return values


def drawn(draw: Callable[[], Tensor], device: torch.device) -> Tensor:
    """Return `draw()` on the device. It may use torch's global generator."""
    return sent(lambda _: [draw()], 0, device)[0]


def scheduled(number: Callable[[int], float], step: int, device: torch.device) -> Any:
    """Return `number(step)`: a float in a plain step, and otherwise a tensor."""
    return sent(lambda at: [torch.tensor(float(number(at)))], step, device)[0] if is_taped() else number(step)


def decided(decide: Callable[[int], Choice], step: int) -> Choice:
    """Return `decide(step)`, which must draw nothing. Each value that it takes has a graph of its own."""
    choice = decide(step)
    if (tape := TAPE.get()) and not tape.unread:
        tape.branches.append((decide, choice))
    return choice
