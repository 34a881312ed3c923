"""Any network, with a posterior over its weights for every task."""

from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.func import vmap

from cplvid.config.posterior import PosteriorSettings
from cplvid.posterior.meta import MetaPosterior
from cplvid.posterior.target import Target


class PosteriorNetwork(nn.Module):
    """Wraps a copy of `network`, whose output is a tensor. Outputs gain a first axis of K weight samples.

    `vectorise` runs the samples together, which is faster for a small network that `vmap` can follow.
    """

    def __init__(self, network: nn.Module, settings: PosteriorSettings, vectorise: bool = False) -> None:
        super().__init__()
        self.target, self.vectorise = Target(network), vectorise
        self.posterior = MetaPosterior(self.target.origin(network), settings)
        self.network = deepcopy(network).requires_grad_(False)

    def trainable(self) -> list[nn.Parameter]:
        return list(self.posterior.hypernetwork.parameters())

    def begin_task(self) -> None:
        """Add a task. Make a new optimiser afterwards."""
        self.posterior.begin_task()
        self.target.add_task(self.network)

    def end_task(self) -> None:
        self.posterior.end_task()

    def forward(self, *inputs: Tensor, samples: int = 1) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the newest task's outputs, and the penalties to add to N_train times their mean NLL."""
        weights, penalties = self.posterior.training_terms(samples)
        return self.run(weights, -1, *inputs), penalties

    def under_each_task(self, *inputs: Tensor, samples: int = 10, seed: int = 0) -> Tensor:
        """Return the outputs (tasks, K, B, ...). A seed gives the same weights to any batch."""
        outputs = []
        for task, raw in enumerate(self.posterior.hypernetwork()):
            weights = self.posterior.family.sample(raw, samples, torch.Generator().manual_seed(seed))
            outputs.append(self.run(weights, task, *inputs))
        return torch.stack(outputs)

    def run(self, weights: Tensor, task: int, *inputs: Tensor) -> Tensor:
        def with_one(flat: Tensor) -> Tensor:
            return self.target(self.network, flat, task, *inputs)

        if self.vectorise and len(weights) > 1:
            return vmap(with_one)(weights)
        return torch.stack([with_one(flat) for flat in weights])
