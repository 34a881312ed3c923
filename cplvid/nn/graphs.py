"""CUDA graphs: the thousands of small kernels of a rollout and its gradient, launched as one."""

from copy import deepcopy
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

WARM_UP_PASSES = 2
Kind = tuple[type, torch.Size]


class Batch(Protocol):
    """Clips, or an agent's experience."""

    @property
    def frames(self) -> Tensor: ...
    def tensors(self) -> list[Tensor]: ...


class Eager(Protocol):
    """Sets the gradients of its strategy or agent for a batch, and returns the losses."""

    strategy: Any

    def __call__(self, clips: Any, progress: Tensor, /) -> dict[str, Tensor]: ...


class Recording(NamedTuple):
    """A graph reads and writes the same memory at every replay."""

    graph: torch.cuda.CUDAGraph
    clips: Batch
    progress: Tensor
    losses: dict[str, Tensor]
    gradients: list[Tensor | None]


class GraphedGradients:
    """Does as `eager` does, if that is pure. Each kind of batch is recorded when it first comes."""

    def __init__(self, eager: Eager) -> None:
        self.eager, self.parameters = eager, eager.strategy.trainable()
        self.recordings: dict[Kind, Recording] = {}
        self.warmed_up: set[Kind] = set()

    def __call__(self, clips: Batch, progress: float) -> dict[str, Tensor]:
        if (kind := (type(clips), clips.frames.shape)) not in self.warmed_up:
            self.warm_up(clips)
            self.warmed_up.add(kind)
        if kind not in self.recordings:
            self.recordings[kind] = self.record(deepcopy(clips))
        recording = self.recordings[kind]
        for recorded, given in zip(recording.clips.tensors(), clips.tensors(), strict=True):
            recorded.copy_(given)
        recording.progress.fill_(progress)
        recording.graph.replay()
        for parameter, gradient in zip(self.parameters, recording.gradients, strict=True):
            parameter.grad = gradient
        return {name: loss.clone() for name, loss in recording.losses.items()}

    def warm_up(self, clips: Batch) -> None:
        """cuDNN and cuBLAS choose kernels and take workspace on first use, which a graph cannot hold."""
        # Eager work cannot borrow the graphs' memory, so they give it up and are recorded again.
        self.recordings.clear()
        # They can share it, because what one leaves is used up before another runs.
        self.pool = torch.cuda.graph_pool_handle()
        device = clips.frames.device
        (aside := torch.cuda.Stream()).wait_stream(torch.cuda.current_stream())
        # The step's own draws must not depend on whether it had to warm up.
        with torch.cuda.stream(aside), torch.random.fork_rng([device] if device.type == "cuda" else []):
            for _ in range(WARM_UP_PASSES):
                self.eager(clips, clips.frames.new_zeros(()))
        torch.cuda.current_stream().wait_stream(aside)

    def record(self, clips: Batch) -> Recording:
        progress, graph = clips.frames.new_zeros(()), torch.cuda.CUDAGraph()
        self.eager.strategy.zero_grad()
        with torch.cuda.graph(graph, pool=self.pool):
            losses = self.eager(clips, progress)
        return Recording(graph, clips, progress, losses, [parameter.grad for parameter in self.parameters])
