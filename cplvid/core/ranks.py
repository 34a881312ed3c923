"""The processes that `torchrun` starts. Outside `joined` there is one, and nothing here communicates."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

from cplvid.core.console import stdout
from cplvid.core.errors import UserError

Result = TypeVar("Result")
Failure = UserError | OSError

# Not read from torch: a user's own process group must not make cplvid wait for its other members.
rank, count = 0, 1


def launched() -> bool:
    return dist.is_available() and dist.is_torchelastic_launched()


@contextmanager
def joined(device: torch.device) -> Iterator[None]:
    """Work together with torchrun's other processes, if there are any. Only the leader prints."""
    global rank, count
    if not launched():
        yield
        return
    dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    rank, count = dist.get_rank(), dist.get_world_size()
    stdout.quiet = not is_leader()
    try:
        yield
    finally:
        rank, count, stdout.quiet = 0, 1, False
    # Not after an error: NCCL would wait for processes that are waiting for this one.
    gc.collect()  # a DDP wrapper in a cycle keeps the group's threads alive, which then abort the exit
    dist.destroy_process_group()


def is_leader() -> bool:
    """Whether this is the one process that touches the output folder."""
    return rank == 0


def share(items: int) -> range:
    """Return this process's part of `range(items)`. The leader's is the last to be empty."""
    return range(-(-items * rank // count), -(-items * (rank + 1) // count))


def on_leader(work: Callable[[], Result]) -> Result:
    """Do `work` once. Every process gets its result, or its error."""
    if count == 1:
        return work()
    outcomes = [attempt(work) if is_leader() else None]
    dist.broadcast_object_list(outcomes)
    return unwrapped(outcomes)[0]


def on_each(work: Callable[[], Result]) -> list[Result]:
    """Do `work` everywhere. Every process gets all results in order of rank, or the first error."""
    if count == 1:
        return [work()]
    outcomes: list[Result | Failure | None] = [None] * count
    dist.all_gather_object(outcomes, attempt(work))
    return unwrapped(outcomes)


def attempt(work: Callable[[], Result]) -> Result | Failure:
    try:
        return work()
    except (UserError, OSError) as failure:
        return failure


def unwrapped(outcomes: list[Result | Failure | None]) -> list[Result]:
    for outcome in outcomes:
        if isinstance(outcome, Failure):
            raise outcome
    return cast(list[Result], outcomes)


def summed(values: Tensor) -> Tensor:
    """Add up `values` over the processes, in place."""
    if count > 1:
        dist.all_reduce(values)
    return values


def anyone(condition: bool) -> bool:
    return bool(summed(torch.tensor(int(condition))))


def copy_from_leader(values: Tensor) -> None:
    if count > 1:
        dist.broadcast(values, src=0)
