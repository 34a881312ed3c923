"""Elastic weight consolidation (Kirkpatrick et al., 2017)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cplvid.config.settings import Settings
from cplvid.data.clips import Clips, ClipShape
from cplvid.data.streams import TrainingTask, sample_clips
from cplvid.forecasting.models.base import Forecaster, Progress
from cplvid.forecasting.strategies.base import Strategy


class FisherPenalty(nn.Module):
    """All earlier tasks' pull on one parameter. A sum of quadratics is one, about their weighted mean."""

    fisher: Tensor
    anchor: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("fisher", torch.empty(0))
        self.register_buffer("anchor", torch.empty(0))

    def add(self, fisher: Tensor, weight: Tensor) -> None:
        grown = (0, len(weight) - len(self.anchor))  # a new task's rows come last
        earlier, anchor = F.pad(self.fisher, grown), F.pad(self.anchor, grown)
        self.fisher = earlier + fisher
        self.anchor = torch.lerp(anchor, weight, (fisher / self.fisher).nan_to_num(1.0))

    def forward(self, weight: Tensor) -> Tensor:
        return (self.fisher * (weight[: len(self.anchor)] - self.anchor).square()).sum()


class EWC(Strategy):
    def __init__(self, model: Forecaster, shape: ClipShape, settings: Settings) -> None:
        super().__init__(model, shape, settings)
        self.settings = settings.ewc
        self.springs = nn.ModuleList(FisherPenalty() for _ in self.weights())

    def weights(self) -> list[nn.Parameter]:
        return [weight for weight in self.model.parameters() if weight.requires_grad]

    def forward(self, clips: Clips, progress: Progress) -> dict[str, Tensor]:
        pulls = [
            spring(weight.flatten()) for spring, weight in zip(self.springs, self.weights(), strict=True)
        ]
        return super().forward(clips, progress) | {"ewc": self.settings.weight / 2 * torch.stack(pulls).sum()}

    def end_task(self, task: TrainingTask) -> None:
        clips = sample_clips([task], self.settings.clips).to(self.weights()[0].device)
        for spring, fisher, weight in zip(self.springs, self.fisher(clips), self.weights(), strict=True):
            assert isinstance(spring, FisherPenalty)
            spring.add(fisher.flatten(), weight.detach().flatten())

    def fisher(self, clips: Clips) -> list[Tensor]:
        """Return the mean square of each clip's own gradient. The square of their mean would cancel."""
        weights, was_training = self.weights(), self.training
        totals = [torch.zeros_like(weight) for weight in weights]
        for module in self.modules():
            # BatchNorm's statistics must not move, and cuDNN's LSTM has a gradient only in training.
            module.training = isinstance(module, nn.RNNBase)
        for clip in range(len(clips)):
            loss = torch.stack(list(super().forward(clips.part(range(clip, clip + 1)), 1.0).values())).sum()
            for total, gradient in zip(
                totals, torch.autograd.grad(loss, weights, materialize_grads=True), strict=True
            ):
                total += gradient.square() / len(clips)
        self.train(was_training)
        return totals
