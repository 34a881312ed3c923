"""A baseline that only blurs: the last frame, blended into a task's mean frame.

Each forecast step has the blend that gives the training clips the best PSNR. One mean for all tasks would be
a weaker floor.
"""

import torch
from torch import Tensor

from cplvid.config.forecasting import ForecastingSettings
from cplvid.core.noise import Noise
from cplvid.data.clips import Clips, ClipShape, Context
from cplvid.data.missing import filled
from cplvid.data.streams import TrainingTask
from cplvid.forecasting.metrics.pixels import PSNR_CAP
from cplvid.forecasting.models.base import Forecaster, Rollout
from cplvid.forecasting.strategies.base import Strategy
from cplvid.forecasting.strategies.experts.appearance import Appearance

CLIPS = 256  # of a task, to which its mean and weights are fitted
BLENDS = torch.linspace(0, 1, 101)


class Fade(Strategy):
    """It needs no task label: a clip fades into the mean of the task that its last frame looks most like."""

    means: Tensor  # (tasks, C, H, W)
    weights: Tensor  # (tasks, horizon): the mean's share of each forecast frame

    def __init__(self, model: Forecaster, shape: ClipShape, settings: ForecastingSettings) -> None:
        super().__init__(model, shape, settings)
        self.register_buffer("means", torch.empty(0, *shape.frame))
        self.register_buffer("weights", torch.empty(0, shape.horizon))
        self.appearance = Appearance(shape)

    def forecast_weights(self) -> int:
        return self.means.numel() + self.weights.numel()

    def begin_task(self, task: TrainingTask) -> None:
        if not len(task):
            return
        mean = torch.cat([clips.frames.nanmean(1) for clips in task.evenly(CLIPS)]).nanmean(0).nan_to_num()
        log_errors = torch.cat([self.log_errors(clips, mean) for clips in task.evenly(CLIPS)]).nanmean(0)
        self.appearance.add_task(clips.frames for clips in task.evenly(CLIPS))
        self.means = torch.cat([self.means, mean.to(self.means)[None]])
        self.weights = torch.cat([self.weights, BLENDS[log_errors.argmin(1)].to(self.weights)[None]])

    def log_errors(self, clips: Clips, mean: Tensor) -> Tensor:
        """Return the log of each frame's MSE, as PSNR has it, under each blend. (B, horizon, blends)."""
        context, future = clips.split(self.shape.context)
        last = context.frames[:, -1:]
        change = (future - last).flatten(2)
        gap = (mean - last).flatten(2).where(~change.isnan(), torch.nan)
        a, b, c = (one.nanmean(2, keepdim=True) for one in (change * change, change * gap, gap * gap))
        return (a - 2 * b * BLENDS + c * BLENDS**2).clamp(min=10 ** (-PSNR_CAP / 10)).log()

    def predict(self, context: Context, horizon: int, task: Tensor, noise: Noise) -> Rollout:
        if not len(self.means):
            return super().predict(context, horizon, task, noise)
        last = filled(context.frames)[:, -1:]
        nearest = self.appearance(last).argmax(0)
        steps = torch.arange(horizon, device=last.device).clamp(max=self.shape.horizon - 1)
        weights = self.weights[nearest][:, steps, None, None, None]
        return Rollout(last + weights * (self.means[nearest, None] - last))
