"""Learning without forgetting (Li and Hoiem, 2017), on a forecaster's recurrent memory."""

import torch
from torch import Tensor

from cplvid.config.settings import Settings
from cplvid.data.clips import Clips, ClipShape
from cplvid.data.streams import TrainingTask
from cplvid.forecasting.models.base import Forecaster, Progress, Rollout
from cplvid.forecasting.strategies.base import Strategy
from cplvid.nn.frozen import Frozen


class LwF(Strategy):
    learned: Tensor  # the tasks so far: a buffer, so that a resumed run knows of them

    def __init__(self, model: Forecaster, shape: ClipShape, settings: Settings) -> None:
        super().__init__(model, shape, settings)
        self.weight, self.teacher = settings.lwf.weight, Frozen(model)
        self.register_buffer("learned", torch.empty(0, dtype=torch.long))

    def begin_task(self, task: TrainingTask) -> None:
        super().begin_task(task)
        self.teacher = Frozen(self.model)

    def forward(self, clips: Clips, progress: Progress) -> dict[str, Tensor]:
        live = self.training_rollout(self.model, clips, progress)
        losses = {name: term.mean() for name, term in live.losses.items()}
        if len(self.learned):
            with torch.no_grad():
                old = self.training_rollout(self.teacher.network, clips, progress)
            distances = [
                (a - b).square().mean() for a, b in zip(distilled(live), distilled(old), strict=True)
            ]
            losses["lwf"] = self.weight * torch.stack(distances).sum()
        return losses

    def end_task(self, task: TrainingTask) -> None:
        self.learned = torch.arange(task.index + 1, device=self.learned.device)


def distilled(rollout: Rollout) -> list[Tensor]:
    """Return the memory at each step, or for a model with none, the forecast."""
    return rollout.memories or list(rollout.frames.unbind(1))
