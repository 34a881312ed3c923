"""CUDA graphs: the thousands of small kernels of a rollout and its gradient, launched as one."""

from contextlib import suppress
from copy import deepcopy
from typing import NamedTuple

import torch
from torch import Tensor

from cplvid.nn.trials import GRAPHS, Batch, Eager, Kind, Outcome, Trials, kind_of

WARM_UP_PASSES = 2


class Recording(NamedTuple):
    """A graph reads and writes the same memory at every replay."""

    graph: torch.cuda.CUDAGraph
    clips: Batch
    progress: Tensor
    losses: dict[str, Tensor]
    gradients: list[Tensor | None]


class GraphedGradients:
    """Does as `eager` does, if that is pure. Each kind of batch is recorded and tried when it first comes."""

    def __init__(self, eager: Eager, trials: Trials) -> None:
        self.eager, self.trials = eager, trials
        self.strategy, self.parameters = eager.strategy, eager.strategy.trainable()
        self.recordings: dict[Kind, Recording] = {}
        self.warmed_up: set[Kind] = set()

    def __call__(self, clips: Batch, progress: float | Tensor) -> dict[str, Tensor]:
        if self.trials.allow(GRAPHS) and kind_of(clips) not in self.recordings:
            self.admit(clips, progress)
        if not self.trials.allow(GRAPHS):
            self.recordings.clear()
            return self.eager(clips, progress)
        recording = self.recordings[kind_of(clips)]
        for recorded, given in zip(recording.clips.tensors(), clips.tensors(), strict=True):
            recorded.copy_(given)
        recording.progress.fill_(progress)
        recording.graph.replay()
        for parameter, gradient in zip(self.parameters, recording.gradients, strict=True):
            parameter.grad = gradient
        return {name: loss.clone() for name, loss in recording.losses.items()}

    def admit(self, clips: Batch, progress: float | Tensor) -> None:
        expected = None if kind_of(clips) in self.warmed_up else self.warm_up(clips, progress)

        def error() -> float:
            self.recordings[kind_of(clips)] = self.record(clips)
            return Outcome.of(self, clips, progress).error(expected) if expected else 0.0

        self.trials.judge(GRAPHS, error)

    def warm_up(self, clips: Batch, progress: float | Tensor) -> Outcome:
        """cuDNN and cuBLAS choose kernels and take workspace on first use, which a graph cannot hold."""
        # Eager work cannot borrow the graphs' memory, so they give it up and are recorded again.
        self.recordings.clear()
        # They can share it, because what one leaves is used up before another runs.
        self.pool = torch.cuda.graph_pool_handle()
        (aside := torch.cuda.Stream()).wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(aside):
            for _ in range(WARM_UP_PASSES):
                outcome = Outcome.of(self.eager, clips, clips.frames.new_zeros(()) + progress)
        torch.cuda.current_stream().wait_stream(aside)
        self.warmed_up.add(kind_of(clips))
        return outcome

    def record(self, clips: Batch) -> Recording:
        (clips := deepcopy(clips)).frames.zero_()  # so that a graph that ignores its input fails its trial
        progress, graph = clips.frames.new_zeros(()), torch.cuda.CUDAGraph()
        self.strategy.zero_grad()
        try:
            # A capture that fails does not leave its own stream, so this does it.
            with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph, pool=self.pool):
                losses = self.eager(clips, progress)
        except RuntimeError:
            release_generator(progress)
            raise
        return Recording(graph, clips, progress, losses, [parameter.grad for parameter in self.parameters])


def release_generator(scratch: Tensor) -> None:
    """After a failed capture, the GPU's generator refuses to draw until another capture has ended well."""
    with suppress(RuntimeError), torch.cuda.graph(torch.cuda.CUDAGraph()):
        scratch.zero_()
