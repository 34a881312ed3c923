"""Figure 3's comparison: one Gaussian posterior, which becomes the prior for the next task."""

import torch
from torch import Tensor, nn
from torch.func import vmap

from cplvid.config.posterior import PosteriorSettings
from cplvid.config.supervised import PriorFocusedSettings, SupervisedSettings
from cplvid.posterior.families import Explicit
from cplvid.posterior.target import Target
from cplvid.supervised.networks import main_network
from cplvid.supervised.problems import Points, Problem
from cplvid.supervised.solver import Solver


class PriorFocused(Solver):
    options: PriorFocusedSettings
    prior: Tensor

    def __init__(self, problem: Problem, settings: SupervisedSettings) -> None:
        super().__init__(problem, settings)
        self.options = settings.prior_focused
        self.network = main_network(problem.input_shape, self.output_size, settings.network)
        self.target = Target(self.network)
        origin = self.target.origin(self.network.requires_grad_(False))
        self.family = Explicit(origin, PosteriorSettings(initial_std=self.options.initial_std))
        self.raw = nn.Parameter(torch.zeros(self.family.size))
        self.register_buffer("prior", torch.zeros(self.family.size))

    def run(self, weights: Tensor, inputs: Tensor) -> Tensor:
        return vmap(lambda flat: self.target(self.network, flat, 0, inputs))(weights)

    def forward(self, batch: Points, index: int, task_size: int) -> dict[str, Tensor]:
        outputs = self.run(self.family.sample(self.raw, self.options.samples), batch.inputs)
        return {
            "nll": task_size * self.mean_nll(outputs, batch.targets),
            "prior": self.options.kl_scale * self.family.kl(self.raw, self.prior if index else None),
        }

    def end_task(self, index: int, points: Points) -> None:
        self.prior = self.raw.detach().clone()

    def outputs(self, inputs: Tensor, seen: int, seed: int) -> Tensor:
        generator = torch.Generator().manual_seed(seed)
        weights = self.family.sample(self.raw, self.settings.evaluation.samples, generator)
        return self.run(weights, inputs).expand(seen, -1, -1, -1)
