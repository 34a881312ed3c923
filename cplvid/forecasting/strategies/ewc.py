"""Elastic weight consolidation (Kirkpatrick et al., 2017)."""

from typing import ClassVar

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from cplvid.config.forecasting import ForecastingSettings
from cplvid.config.settings import Section
from cplvid.data.clips import Clips, ClipShape
from cplvid.data.streams import TrainingTask, sample_clips
from cplvid.forecasting.models.base import Forecaster, Progress
from cplvid.forecasting.strategies.base import Strategy
from cplvid.nn.fisher import FisherPenalty


class EWCSettings(Section):
    key = "ewc"

    weight: NonNegativeFloat = 1000.0
    clips: PositiveInt = 1024  # from which a task's Fisher is estimated


class EWC(Strategy):
    pure, sections = True, (EWCSettings,)
    search: ClassVar = {"ewc.weight": (1, 3, 10, 30, 100, 300, 1000, 3000, 10_000, 30_000, 100_000, 300_000)}

    def __init__(self, model: Forecaster, shape: ClipShape, settings: ForecastingSettings) -> None:
        super().__init__(model, shape, settings)
        self.ewc = EWCSettings.of(settings)
        self.springs = nn.ModuleList(FisherPenalty() for _ in self.penalised_weights())

    def penalised_weights(self) -> list[nn.Parameter]:
        return [weight for weight in self.model.parameters() if weight.requires_grad]

    def forward(self, clips: Clips, progress: Progress) -> dict[str, Tensor]:
        # Unlike `flatten`, this never hands a module a leaf, which torch's FLOP counter cannot follow.
        weights = (weight.reshape(-1) for weight in self.penalised_weights())
        penalties = [penalty(weight) for penalty, weight in zip(self.springs, weights, strict=True)]
        return super().forward(clips, progress) | {"ewc": self.ewc.weight / 2 * torch.stack(penalties).sum()}

    def end_task(self, task: TrainingTask) -> None:
        weights = self.penalised_weights()
        fishers = self.fisher(sample_clips([task], self.ewc.clips).to(weights[0].device))
        for penalty, fisher, weight in zip(self.springs, fishers, weights, strict=True):
            assert isinstance(penalty, FisherPenalty)
            penalty.add(fisher.flatten(), weight.detach().flatten())

    def fisher(self, clips: Clips) -> list[Tensor]:
        """Return the empirical Fisher: the mean square of each clip's own gradient."""
        weights, was_training = self.penalised_weights(), self.training
        totals = [torch.zeros_like(weight) for weight in weights]
        for module in self.modules():
            # BatchNorm's statistics must not move, and cuDNN's LSTM has a gradient only in training.
            module.training = isinstance(module, nn.RNNBase)
        for clip in range(len(clips)):
            terms = self.training_rollout(self.model, clips.part(range(clip, clip + 1)), 1.0).losses
            loss = torch.stack([term.mean() for term in terms.values()]).sum()
            gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
            for total, gradient in zip(totals, gradients, strict=True):
                total += gradient.square() / len(clips)
        self.train(was_training)
        return totals
