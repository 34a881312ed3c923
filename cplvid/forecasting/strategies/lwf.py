"""Learning without forgetting (Li and Hoiem, 2017), on a forecaster's recurrent memory."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import ClassVar

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from cplvid.config.forecasting import ForecastingSettings
from cplvid.config.settings import Section
from cplvid.data.clips import Clips, ClipShape
from cplvid.data.streams import TrainingTask
from cplvid.forecasting.models.base import Forecaster, Progress, Rollout
from cplvid.forecasting.strategies.base import Strategy, model_label
from cplvid.nn.frozen import Frozen


class LwFSettings(Section):
    key = "lwf"

    weight: NonNegativeFloat = 0.01


class LwF(Strategy):
    pure, sections = True, (LwFSettings,)
    search: ClassVar = {"lwf.weight": [10.0**power for power in range(-3, 8)]}
    learned: Tensor  # the tasks so far: a buffer, so that a resumed run knows of them

    def __init__(self, model: Forecaster, shape: ClipShape, settings: ForecastingSettings) -> None:
        super().__init__(model, shape, settings)
        self.lwf, self.teacher = LwFSettings.of(settings), Frozen(model)
        self.register_buffer("learned", torch.empty(0, dtype=torch.long))

    def begin_task(self, task: TrainingTask) -> None:
        super().begin_task(task)
        self.teacher = Frozen(self.model)

    def training_rollout(self, model: Callable[..., Rollout], clips: Clips, progress: Progress) -> Rollout:
        """The term joins the rollout's own, so that the model is rolled out once, even in a stack."""
        live = super().training_rollout(model, clips, progress)
        if not (self.training and model is self.model and len(self.learned)):
            return live
        new, rollout_of = live, partial(super().training_rollout, clips=clips, progress=progress)
        if not self.model.forecasts_in_training:
            rollout_of = partial(self.next_frame, clips=clips)
            new = rollout_of(model)
        with torch.no_grad():
            old = rollout_of(self.teacher.network)
        distances = [(a - b).square().mean() for a, b in zip(distilled(new), distilled(old), strict=True)]
        return replace(live, losses=live.losses | {"lwf": self.lwf.weight * torch.stack(distances).sum()})

    def next_frame(self, model: Callable[..., Rollout], clips: Clips) -> Rollout:
        context = clips.split(self.shape.context)[0]
        return self.run_model(model, context, model_label(self, clips.task), 1, clips.noise)

    def end_task(self, task: TrainingTask) -> None:
        self.learned = torch.arange(task.index + 1, device=self.learned.device)


def distilled(rollout: Rollout) -> list[Tensor]:
    """Return the memory at each step, or for a model with none, the forecast."""
    return rollout.memories or list(rollout.frames.unbind(1))
