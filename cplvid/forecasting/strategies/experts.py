"""An expert for each task: the weights that fine-tuning had reached when that task ended."""

from collections.abc import Iterable

import torch
from torch import Tensor

from cplvid.config.forecasting import ForecastingSettings
from cplvid.core.errors import UserError
from cplvid.core.noise import Noise
from cplvid.data.clips import ClipShape, Context
from cplvid.data.streams import TrainingTask
from cplvid.forecasting.models.base import Forecaster, Rollout
from cplvid.forecasting.strategies.base import Strategy, predict_by_picking, weighted_mean
from cplvid.nn.appearance import Appearance
from cplvid.nn.packed import PackedWeights
from cplvid.posterior.target import Target


class Experts(Strategy):
    """The model is the newest task's expert, and learns as under plain fine-tuning. The others are packed."""

    weights_by_task = one_label = pure = True

    def __init__(self, model: Forecaster, shape: ClipShape, settings: ForecastingSettings) -> None:
        super().__init__(model, shape, settings)
        require_real_weights(model)
        self.target = Target(model)
        self.earlier = PackedWeights(self.target.shapes.values())
        self.appearance_settings = settings.appearance
        if settings.appearance.weight:
            self.appearance = Appearance(shape.channels)

    def forecast_weights(self) -> int:
        return super().forecast_weights() + len(self.earlier) * sum(self.earlier.sizes)

    def begin_task(self, task: TrainingTask) -> None:
        if task.index:
            self.earlier.append(self.target.origin(self.model))
            self.target.add_task(self.model)
        if self.appearance_settings.weight:
            clips = task.evenly(self.appearance_settings.clips)
            self.appearance.add_task(one.frames for one in clips)

    def task_evidence(self, context: Context, seen: int) -> Tensor:
        if not (weight := self.appearance_settings.weight):
            return super().task_evidence(context, seen)
        return weight * self.appearance(context.frames[:, -1])[:seen]

    def predict(self, context: Context, horizon: int, task: Tensor, noise: Noise) -> Rollout:
        return predict_by_picking(self, context, horizon, len(self.earlier) + 1, task, noise)

    def predict_under_each_task(self, context: Context, horizon: int, seen: int, noise: Noise) -> Tensor:
        return self.predict_under(range(seen), context, horizon, noise)

    def predict_weighted(self, context: Context, horizon: int, weights: Tensor, noise: Noise) -> Tensor:
        """An expert with no weight in any clip is not run."""
        tasks = weights.count_nonzero(1).nonzero()[:, 0].tolist()
        return weighted_mean(self.predict_under(tasks, context, horizon, noise), weights[tasks])

    def predict_under(self, tasks: Iterable[int], context: Context, horizon: int, noise: Noise) -> Tensor:
        inputs = (context.frames, context.actions, torch.zeros_like(noise.keys), horizon, noise)
        rollouts = (
            self.target(self.model, self.earlier.unpacked(task), task, *inputs)
            if task < len(self.earlier)
            else self.model(*inputs)
            for task in tasks
        )
        return torch.stack([rollout.frames for rollout in rollouts])


def require_real_weights(model: Forecaster) -> None:
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    if not weights or any(weight.is_complex() for weight in weights):
        raise UserError(
            f"experts and meta-replay keep real weights for each task, and {type(model).__name__} has "
            f"{'complex ones' if weights else 'none that learn'}. Choose another strategy."
        )
