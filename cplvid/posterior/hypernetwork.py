"""The task-conditioned hypernetwork, which generates a long vector in chunks."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from cplvid.config.posterior import PosteriorSettings

ACTIVATIONS = {"relu": nn.ReLU, "sigmoid": nn.Sigmoid, "tanh": nn.Tanh}
RIDGE = 1e-6  # of the features' mean square


class ChunkedMLP(nn.Module):
    """One MLP maps [chunk embedding, condition] to each chunk, so it can be smaller than its output."""

    def __init__(
        self, inputs: int, outputs: int, hidden: Sequence[int], chunk: int | None, settings: PosteriorSettings
    ) -> None:
        super().__init__()
        self.outputs, chunk = outputs, min(chunk or outputs, outputs)
        self.chunk_embeddings = None
        if (chunks := math.ceil(outputs / chunk)) > 1:
            embeddings = settings.embedding_std * torch.randn(chunks, settings.chunk_embedding)
            self.chunk_embeddings = nn.Parameter(embeddings)
            inputs += settings.chunk_embedding
        widths = [inputs, *hidden]
        self.body = nn.Sequential()
        for in_size, out_size in pairwise(widths):
            nn.init.kaiming_normal_((layer := nn.Linear(in_size, out_size)).weight)
            self.body.extend([layer, ACTIVATIONS[settings.activation]()])
        self.last = nn.Linear(widths[-1], chunk)
        nn.init.zeros_(self.last.bias)

    def features(self, conditions: Tensor) -> Tensor:
        """Return what the last layer reads for `conditions` (N, inputs). Shape (N, chunks, width)."""
        inputs = conditions[:, None]
        if self.chunk_embeddings is not None:
            chunks = self.chunk_embeddings.expand(len(conditions), -1, -1)
            inputs = torch.cat([chunks, inputs.expand(-1, chunks.shape[1], -1)], dim=2)
        return self.body(inputs)

    def forward(self, conditions: Tensor) -> Tensor:
        return self.last(self.features(conditions)).flatten(1)[:, : self.outputs]


class Hypernetwork(nn.Module):
    """Its outputs start at zero, and are added to an ordinary initialisation of the target weights."""

    def __init__(self, outputs: int, settings: PosteriorSettings) -> None:
        super().__init__()
        self.settings = settings
        self.task_embeddings = nn.Parameter(torch.empty(0, settings.task_embedding))
        self.mlp = ChunkedMLP(settings.task_embedding, outputs, settings.hidden, settings.chunk, settings)
        nn.init.zeros_(self.mlp.last.weight)

    def add_task(self) -> None:
        earlier = self.task_embeddings.detach()
        new = self.settings.embedding_std * torch.randn(1, self.settings.task_embedding)
        self.task_embeddings = nn.Parameter(torch.cat([earlier, new.to(earlier)]))

    def forward(self, tasks: slice = slice(None)) -> Tensor:
        """Return the outputs for these tasks. Shape (tasks, outputs)."""
        return self.settings.gain * self.mlp(self.task_embeddings[tasks])

    @torch.no_grad()
    def fit(self, wanted: Tensor) -> None:
        """Bring all tasks' outputs nearest to `wanted`, by least squares on the last layer."""
        features, last = self.mlp.features(self.task_embeddings), self.mlp.last
        padding = features.shape[1] * last.out_features - wanted.shape[1]
        missing = nn.functional.pad((wanted - self()) / self.settings.gain, (0, padding))
        rows = features.flatten(0, 1).cpu().double()  # MPS has no float64
        gram = rows.T @ rows
        gram += RIDGE * gram.diagonal().mean() * torch.eye(len(gram))
        change = torch.linalg.solve(gram, rows.T @ missing.view(len(rows), -1).cpu().double())
        last.weight += change.T.to(last.weight)
