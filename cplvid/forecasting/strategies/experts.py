"""An expert for each task: the weights that fine-tuning had reached when that task ended."""

from dataclasses import replace

import torch
from torch import Tensor

from cplvid.config.settings import Settings
from cplvid.data.clips import Clips, ClipShape, Context
from cplvid.data.streams import TrainingTask
from cplvid.forecasting.models.base import Forecaster, Progress, Rollout
from cplvid.core.noise import Noise
from cplvid.posterior.target import Target
from cplvid.forecasting.strategies.base import Strategy
from cplvid.nn.packed import PackedWeights


class Experts(Strategy):
    """The model is the newest task's expert, and learns as under plain fine-tuning. The others are packed.

    Every task has all the weights to itself, so a model that reads a task label is always given the first.
    """

    weights_by_task = True

    def __init__(self, model: Forecaster, shape: ClipShape, settings: Settings) -> None:
        super().__init__(model, shape, settings)
        self.target = Target(model)
        self.earlier = PackedWeights(self.target.shapes.values())

    def begin_task(self, task: TrainingTask) -> None:
        if task.index:
            self.earlier.append(self.target.origin(self.model))
            self.target.add_task(self.model)

    def training_rollout(self, model: Forecaster, clips: Clips, progress: Progress) -> Rollout:
        return super().training_rollout(model, replace(clips, task=torch.zeros_like(clips.task)), progress)

    def predict(self, context: Context, horizon: int, task: Tensor, noise: Noise) -> Rollout:
        # Sorting the clips by task would cost less, but would read the labels back, which `pure` forbids.
        forecasts = self.predict_under_each_task(context, horizon, len(self.earlier) + 1, noise)
        return Rollout(forecasts[task, torch.arange(len(task), device=task.device)])

    def predict_under_each_task(self, context: Context, horizon: int, seen: int, noise: Noise) -> Tensor:
        inputs = (context.frames, context.actions, torch.zeros_like(noise.keys), horizon, noise)
        rollouts = (
            self.target(self.model, self.earlier.unpacked(task), task, *inputs)
            if task < len(self.earlier)
            else self.model(*inputs)
            for task in range(seen)
        )
        return torch.stack([rollout.frames for rollout in rollouts])
