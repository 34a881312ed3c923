"""CUDA graphs: the thousands of small kernels of a rollout and its gradient, launched as one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from cplvid.nn.trials import GRAPHS, Batch, BatchSignature, Eager, StepResult, Trials, signature_of

Result = TypeVar("Result")
WARM_UP_PASSES = 2


def captured(
    work: Callable[[], Result], device: torch.device, pool: Any = None
) -> tuple[torch.cuda.CUDAGraph, Result]:
    """Record `work`, which has been warmed up. Each replay writes the result anew."""
    graph, mark = torch.cuda.CUDAGraph(), torch.empty((), device=device)
    try:
        # A failed capture does not restore the current stream, so the outer context does.
        with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph, pool=pool):
            return graph, work()
    except RuntimeError:
        # After a failed capture, the GPU's generator raises until another capture has succeeded.
        with suppress(RuntimeError), torch.cuda.graph(torch.cuda.CUDAGraph()):
            mark.zero_()
        raise


@contextmanager
def on_side_stream() -> Iterator[None]:
    """cuDNN and cuBLAS choose kernels and take workspace on first use, so a capture needs a warm-up here."""
    (side_stream := torch.cuda.Stream()).wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(side_stream):
            yield
    finally:
        torch.cuda.current_stream().wait_stream(side_stream)


class Capture(NamedTuple):
    """A graph reads and writes the same memory at every replay."""

    graph: torch.cuda.CUDAGraph
    clips: Batch
    progress: Tensor
    losses: dict[str, Tensor]
    gradients: list[Tensor | None]


class GraphedGradients:
    """Replays `eager`, which must be pure. A graph is captured and checked for each new batch signature."""

    def __init__(self, eager: Eager, trials: Trials) -> None:
        self.eager, self.trials = eager, trials
        self.strategy, self.parameters = eager.strategy, eager.strategy.trainable()
        self.captures: dict[BatchSignature, Capture] = {}
        self.warmed_up: set[BatchSignature] = set()

    def __call__(self, clips: Batch, progress: float | Tensor) -> dict[str, Tensor]:
        if self.trials.allow(GRAPHS) and signature_of(clips) not in self.captures:
            self.record_and_check(clips, progress)
        if not self.trials.allow(GRAPHS):
            self.captures.clear()
            return self.eager(clips, progress)
        capture = self.captures[signature_of(clips)]
        for recorded, given in zip(capture.clips.tensors(), clips.tensors(), strict=True):
            recorded.copy_(given)
        capture.progress.fill_(progress)
        capture.graph.replay()
        for parameter, gradient in zip(self.parameters, capture.gradients, strict=True):
            parameter.grad = gradient
        return {name: loss.clone() for name, loss in capture.losses.items()}

    def release(self) -> None:
        """Free the graphs. Their pool goes with them, so any later one is warmed up again."""
        self.captures.clear()
        self.warmed_up.clear()

    def record_and_check(self, clips: Batch, progress: float | Tensor) -> None:
        expected = None if signature_of(clips) in self.warmed_up else self.warm_up(clips, progress)

        def error() -> float:
            self.captures[signature_of(clips)] = self.record(clips)
            return StepResult.of(self, clips, progress).error(expected) if expected else 0.0

        self.trials.judge(GRAPHS, error)

    def warm_up(self, clips: Batch, progress: float | Tensor) -> StepResult:
        # Eager passes cannot use the graphs' memory pool, so the graphs are freed and captured again.
        self.captures.clear()
        # The graphs can share a pool, because each one's outputs are consumed before the next runs.
        self.pool = torch.cuda.graph_pool_handle()
        with on_side_stream():
            for _ in range(WARM_UP_PASSES):
                result = StepResult.of(self.eager, clips, clips.frames.new_zeros(()) + progress)
        self.warmed_up.add(signature_of(clips))
        return result

    def record(self, clips: Batch) -> Capture:
        (clips := deepcopy(clips)).frames.zero_()  # so that a graph that ignores its input fails its trial
        progress = clips.frames.new_zeros(())
        self.strategy.zero_grad()
        graph, losses = captured(lambda: self.eager(clips, progress), progress.device, self.pool)
        return Capture(graph, clips, progress, losses, [parameter.grad for parameter in self.parameters])
