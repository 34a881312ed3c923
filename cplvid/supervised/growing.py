"""Table 1's baselines: one network, whose softmax grows by two classes a task."""

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils import parameters_to_vector

from cplvid.config.supervised import ExperienceReplaySettings, GrowingEWCSettings, SupervisedSettings
from cplvid.nn.fisher import FisherPenalty
from cplvid.posterior.coresets import Coreset
from cplvid.supervised.networks import main_network
from cplvid.supervised.problems import Points, Problem
from cplvid.supervised.solver import Solver


class GrowingSoftmax(Solver):
    takes_task = False

    def __init__(self, problem: Problem, settings: SupervisedSettings) -> None:
        super().__init__(problem, settings)
        self.network = main_network(problem.input_shape, 2 * len(problem.tasks), settings.network)
        self.criteria = ["softmax"]

    def logits(self, inputs: Tensor, seen: int) -> Tensor:
        return self.network(inputs)[:, : 2 * seen]

    def nll(self, batch: Points, index: int) -> Tensor:
        return F.cross_entropy(self.logits(batch.inputs, index + 1), 2 * index + batch.targets)

    def outputs(self, inputs: Tensor, seen: int, seed: int) -> Tensor:
        return self.logits(inputs, seen).unflatten(1, (seen, 2)).transpose(0, 1)[:, None]

    def infer_task(self, outputs: Tensor, criterion: str) -> Tensor:
        return outputs.amax((1, 3)).argmax(0)


class GrowingEWC(GrowingSoftmax):
    """Online EWC with no decay: the tasks' Fishers add up, and the latest weights are the anchor."""

    options: GrowingEWCSettings

    def __init__(self, problem: Problem, settings: SupervisedSettings) -> None:
        super().__init__(problem, settings)
        self.options, self.spring = settings.ewc, FisherPenalty()

    def forward(self, batch: Points, index: int, task_size: int) -> dict[str, Tensor]:
        penalty = self.spring(parameters_to_vector(self.trainable()))
        return {
            "nll": task_size * self.nll(batch, index),
            "ewc": task_size * self.options.weight / 2 * penalty,
        }

    def end_task(self, index: int, points: Points) -> None:
        points, weights = points[: self.options.examples], parameters_to_vector(self.trainable()).detach()
        fisher = torch.zeros_like(weights)
        self.eval()
        for example in range(len(points)):
            gradient = torch.autograd.grad(self.nll(points[example : example + 1], index), self.trainable())
            fisher += torch.cat([part.flatten() for part in gradient]).square() / len(points)
        self.spring.add(fisher, weights)
        self.spring.anchor = weights


class ExperienceReplay(GrowingSoftmax):
    """Kept inputs are replayed with the previous model's logits as targets."""

    options: ExperienceReplaySettings
    taught: Tensor  # (kept, all classes): that model's probabilities at the temperature

    def __init__(self, problem: Problem, settings: SupervisedSettings) -> None:
        super().__init__(problem, settings)
        self.options = settings.replay
        self.coreset = Coreset(problem.input_shape, problem.training[0].inputs.dtype)
        self.register_buffer("taught", torch.empty(0, 2 * len(problem.tasks)))

    def forward(self, batch: Points, index: int, task_size: int) -> dict[str, Tensor]:
        if not index:
            return {"nll": task_size * self.nll(batch, index)}
        own, temperature = self.options, self.options.temperature
        kept = torch.cat([self.coreset.draw(self.coreset.tasks == t, own.replayed) for t in range(index)])
        # One pass, so that BatchNorm's statistics are those of old and new classes together.
        logits = self.logits(torch.cat([batch.inputs, self.coreset.inputs[kept]]), index + 1)
        new, old = logits.split([len(batch), len(kept)])
        distillation = temperature**2 * F.cross_entropy(old / temperature, self.taught[kept, : old.shape[1]])
        return {
            "nll": task_size * F.cross_entropy(new, 2 * index + batch.targets),
            "replay": own.weight * distillation,
        }

    @torch.no_grad()
    def end_task(self, index: int, points: Points) -> None:
        kept = points[: self.options.examples]
        self.coreset.add(kept.inputs, kept.targets, index)
        taught = (self.eval().logits(self.coreset.inputs, index + 1) / self.options.temperature).softmax(1)
        self.taught = F.pad(taught, (0, self.taught.shape[1] - taught.shape[1]))
