"""Checking the gradient under a shortcut, such as bf16, against the plain one, before a run relies on it."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from cplvid.core import ranks
from cplvid.core.console import warn

BatchSignature = tuple[type, torch.Size]
STATISTICS = ("running_mean", "running_var", "num_batches_tracked")


class Batch(Protocol):
    """Clips, or an agent's experience."""

    @property
    def frames(self) -> Tensor: ...
    def tensors(self) -> list[Tensor]: ...


class Eager(Protocol):
    """Sets the gradients of its strategy or agent for a batch, and returns the losses."""

    strategy: Any

    def __call__(self, clips: Any, progress: float | Tensor, /) -> dict[str, Tensor]: ...


def signature_of(clips: Batch) -> BatchSignature:
    return type(clips), clips.frames.shape


@contextmanager
def leaving_no_trace(strategy: torch.nn.Module, device: torch.device) -> Iterator[None]:
    """Put back what a forward pass moves, which is the generators and BatchNorm's statistics."""
    moved = [(one, one.clone()) for name, one in strategy.named_buffers() if name.endswith(STATISTICS)]
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
    finally:
        for buffer, before in moved:
            buffer.copy_(before)


class StepResult(NamedTuple):
    losses: Tensor
    gradient: Tensor

    @classmethod
    def of(cls, run: Eager, clips: Batch, progress: float | Tensor) -> "StepResult":
        with leaving_no_trace(run.strategy, clips.frames.device):
            losses = run(clips, progress)
        parts = [torch.zeros_like(one) if one.grad is None else one.grad for one in run.strategy.trainable()]
        return cls(torch.stack(list(losses.values())).float(), torch.cat([part.flatten() for part in parts]))

    def error(self, plain: "StepResult") -> float:
        """Return the larger relative difference from `plain`, ignoring what is not finite in `plain`."""
        errors = [
            float((ours - theirs).norm() / theirs.norm().clamp(min=1e-30))
            for ours, theirs in zip(self, plain, strict=True)
            if theirs.isfinite().all()
        ]
        return math.inf if any(map(math.isnan, errors)) else max(errors, default=0.0)


class Shortcut(NamedTuple):
    key: str  # under `speed`
    name: str
    tolerance: float  # well above its rounding, and well below what a wrong kernel gives


# On an H200, bf16 differs by up to 1.8%, and a graph of the gradient not at all.
BF16 = Shortcut("bf16", "bf16", 0.5)
GRAPHS = Shortcut("cuda_graphs", "CUDA graphs", 0.05)
COMPILE = Shortcut("compile", "compiling", 0.5)  # as for bf16, which it rounds in other places


@dataclass
class Trials:
    """One run's results. A shortcut that has failed is not tried again.

    Checkpoints hold `failed` and `choices`, so that a resumed run computes as it did before.
    """

    failed: dict[str, str] = field(default_factory=dict)  # by key: why
    choices: dict[str, str] = field(default_factory=dict)  # by key: what the machine or a timing decided
    errors: dict[str, float] = field(default_factory=dict)  # by key: the largest that was measured

    def allow(self, shortcut: Shortcut) -> bool:
        return shortcut.key not in self.failed

    def judge(self, shortcut: Shortcut, measure_error: Callable[[], float]) -> None:
        try:
            error = measure_error()
        except RuntimeError as failure:
            cause = f"it failed with {type(failure).__name__}: {failure}".splitlines()[0].rstrip(".")
        else:
            self.errors[shortcut.key] = max(error, self.errors.get(shortcut.key, 0.0))
            cause = f"it differs from the plain step by {error:.0%}" if error > shortcut.tolerance else ""
        if ranks.anyone(bool(cause)):
            self.failed[shortcut.key] = cause = cause or "it failed in another process"
            warn(
                f"Training goes on without {shortcut.name}, more slowly. A step was tried, and {cause}. "
                f"--set speed.{shortcut.key}=false skips the trial, and `cplvid doctor` prints a bug report."
            )


class TriedInBf16:
    """Calls `fast` if it agrees with `plain` on the first batch of each signature, and otherwise `plain`."""

    def __init__(self, fast: Eager, plain: Eager, trials: Trials) -> None:
        self.strategy, self.fast, self.plain, self.trials = plain.strategy, fast, plain, trials
        self.tried: set[BatchSignature] = set()

    def __call__(self, clips: Batch, progress: float | Tensor) -> dict[str, Tensor]:
        if self.trials.allow(BF16) and signature_of(clips) not in self.tried:
            self.tried.add(signature_of(clips))
            expected = StepResult.of(self.plain, clips, progress)
            self.trials.judge(BF16, lambda: StepResult.of(self.fast, clips, progress).error(expected))
        return (self.fast if self.trials.allow(BF16) else self.plain)(clips, progress)
