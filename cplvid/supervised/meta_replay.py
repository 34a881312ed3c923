"""The PR rows: posterior meta-replay, plain, batch-wise and with coresets."""

from copy import deepcopy
from typing import Self

import torch
from torch import Tensor

from cplvid.config.supervised import FamilySettings, SupervisedSettings
from cplvid.core.errors import UserError
from cplvid.posterior.coresets import Coreset, coreset_losses
from cplvid.posterior.network import PosteriorNetwork
from cplvid.posterior.uncertainty import least_uncertain
from cplvid.supervised.loop import AdamSteps
from cplvid.supervised.networks import main_network
from cplvid.supervised.problems import Points, Problem
from cplvid.supervised.solver import Solver


class MetaReplay(Solver):
    options: FamilySettings

    def __init__(self, problem: Problem, settings: SupervisedSettings, family: str) -> None:
        super().__init__(problem, settings)
        self.options = getattr(settings, family)
        main = main_network(problem.input_shape, self.output_size, settings.network)
        self.network = PosteriorNetwork(main, self.options, vectorise=len(problem.input_shape) == 1)
        criteria = ["entropy", "confidence", "agreement"] if self.classifies else ["spread"]
        if (asked := settings.evaluation.criterion) not in criteria:
            raise UserError(
                f"On {problem.name}, evaluation.criterion is {' or '.join(criteria)}, not {asked}."
            )
        if family == "dirac":
            criteria = criteria[:-1]  # its one sample has no spread
        if not criteria:
            raise UserError(
                "A regression's task comes from the spread of weight samples, and Dirac has none."
            )
        self.criteria = sorted(criteria, key=lambda criterion: criterion != asked)

    def begin_task(self) -> None:
        self.network.begin_task()

    def forward(self, batch: Points, index: int, task_size: int) -> dict[str, Tensor]:
        outputs, penalties = self.network(batch.inputs, samples=self.options.samples)
        return {"nll": task_size * self.mean_nll(outputs, batch.targets), **penalties}

    def end_task(self, index: int, points: Points) -> None:
        self.network.end_task()

    def outputs(self, inputs: Tensor, seen: int, seed: int) -> Tensor:
        return self.network.under_each_task(inputs, samples=self.settings.evaluation.samples, seed=seed)

    def infer_task(self, outputs: Tensor, criterion: str) -> Tensor:
        together = self.settings.evaluation.together if self.batch_wise else 1
        return least_uncertain(outputs, criterion, together)


class BatchWise(MetaReplay):
    batch_wise = True


class WithCoresets(MetaReplay):
    """The fine-tuning is done to a copy, so a checkpoint holds the posteriors from before it."""

    def __init__(self, problem: Problem, settings: SupervisedSettings, family: str) -> None:
        super().__init__(problem, settings, family)
        self.held_out, smallest = settings.coreset.examples, min(map(len, problem.training))
        if self.held_out >= smallest:
            raise UserError(f"A task has only {smallest} examples, so coreset.examples must be fewer.")
        self.coreset = Coreset(problem.input_shape, problem.training[0].inputs.dtype)

    def end_task(self, index: int, points: Points) -> None:
        super().end_task(index, points)
        self.coreset.add(points.inputs[: self.held_out], points.targets[: self.held_out], index)

    @torch.enable_grad()
    def after_last_task(self) -> Self:
        if self.network.posterior.tasks == 1:  # fine-tuning needs another task's examples
            return self
        tuned, own = deepcopy(self).train(), self.settings.coreset
        before = tuned.network.posterior.hypernetwork().detach()
        adam = AdamSteps(tuned.trainable(), own, len(self.coreset.labels), self.settings.training.max_steps)
        for step in range(adam.steps):
            losses = coreset_losses(tuned.network, tuned.coreset, before, own.batch_size, own.samples)
            adam.update(step, losses)
        return tuned
