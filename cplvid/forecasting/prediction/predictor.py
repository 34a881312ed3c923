"""From a context to forecasts. The evaluator, `predict` and the pictures all come through here."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from cplvid.config.forecasting import ForecastingSettings
from cplvid.core.errors import Diverged
from cplvid.core.noise import Noise
from cplvid.data.clips import Context
from cplvid.forecasting.methods import Method
from cplvid.forecasting.prediction.adaptation import AdaptedCopies, adapted, clips_at_once
from cplvid.forecasting.prediction.imagination import Imagination
from cplvid.forecasting.prediction.inference import (
    Belief,
    drop_small_shares,
    forecast_variance,
    infer_task,
    least_uncertain_task,
    task_weights,
)
from cplvid.forecasting.strategies.base import Strategy

SHORTLIST = 4


class Prediction(NamedTuple):
    frames: Tensor  # (samples, B, horizon, C, H, W) as stored: uint8 for video
    task: Tensor  # (B,) the label under which each clip was forecast, or the one that weighed most


def last_label(labels: list[str], task: str) -> int:
    """A strategy that took a returning task for a new one has several labels for it."""
    return len(labels) - 1 - labels[::-1].index(task)


@dataclass(frozen=True)
class Predictor:
    strategy: Strategy
    seen: int  # how many tasks it has learned
    settings: ForecastingSettings
    adapts: bool = False
    pure: bool = False

    @classmethod
    def of(cls, method: Method, strategy: Strategy, seen: int, settings: ForecastingSettings) -> "Predictor":
        return cls(strategy, seen, method.at_test_time(settings), method.adapts, method.pure)

    def __call__(self, context: Context, noise: Noise, task: int | None = None) -> Prediction:
        """Forecast under `task` if it is given, and otherwise as the settings say."""
        return self.forecast(context, noise, self.infer(context, noise, task))

    @torch.no_grad()
    def infer(self, context: Context, noise: Noise, task: int | None = None) -> Belief:
        strategy, seen, options = self.strategy.eval(), self.seen, self.settings.evaluation
        if not strategy.tells_tasks_apart:
            return Belief(torch.zeros_like(noise.keys))
        if task is not None:
            return Belief(torch.full_like(noise.keys, task))
        if options.task_label == "random":
            return Belief((noise.uniform("random task") * seen).long())
        if options.inference == "weighted":
            weights = task_weights(strategy, context, seen, noise, options)
            weights = drop_small_shares(weights, options.least_weight) if options.least_weight else weights
            return Belief(weights.argmax(0), weights)
        if seen == 1:
            return Belief(torch.zeros_like(noise.keys))
        if options.inference == "uncertainty" and strategy.samples_weights:
            horizon, samples = self.settings.horizon, options.weight_samples
            return Belief(least_uncertain_task(strategy, context, horizon, seen, noise, samples))
        return Belief(infer_task(strategy, context, seen, noise))

    @torch.no_grad()
    def forecast(self, context: Context, noise: Noise, belief: Belief) -> Prediction:
        self.strategy.eval()
        label, weights = belief
        if self.adapts:
            forecasts = self.adapt_and_sample(context, label, noise)
        elif weights is not None:
            horizon, noises = self.settings.horizon, self.noise_per_sample(noise)
            samples = [self.strategy.predict_weighted(context, horizon, weights, one) for one in noises]
            forecasts = torch.stack(samples)
        else:
            forecasts = self.sample(self.strategy, context, label, noise)
        if not (forecasts.isfinite() | context.frames[:, -1:].isnan()).all():  # those pixels are not scored
            raise Diverged("Some forecasts are not numbers. Lower the learning rates.")
        return Prediction(self.strategy.shape.stored(forecasts), label)

    def imagine(
        self, frames: Tensor, actions: Tensor | None, noise: Noise, task: int | None = None, **sensors: Tensor
    ) -> Imagination:
        """Read one context: `frames` (1, T, C, H, W), and its standardised `actions` (1, T - 1, A)."""
        strategy, belief = self.strategy, self.infer_from_past(frames, actions, noise, task, **sensors)
        if self.adapts:
            context = self.as_context(frames, actions, **sensors)
            strategy = adapted(strategy, context, belief.label, noise, self.settings.adaptation)
        past = Context(frames, actions, **sensors)
        return Imagination(strategy, past, self.noise_per_sample(noise)[0], belief)

    def infer_from_past(
        self, frames: Tensor, actions: Tensor | None, noise: Noise, task: int | None, **sensors: Tensor
    ) -> Belief:
        """Where appearance ranks the tasks, only a few are backtested, so that the cost does not grow."""
        options = self.settings.evaluation
        options = options.model_copy(update={"shortlist": options.shortlist or SHORTLIST})
        brief = replace(self, settings=self.settings.model_copy(update={"evaluation": options}))
        return brief.infer(self.as_context(frames, actions, **sensors), noise, task)

    def as_context(self, frames: Tensor, actions: Tensor | None, **sensors: Tensor) -> Context:
        """Inference needs two frames, and one kind needs the actions to come. For those, the last is held."""
        if frames.shape[1] == 1:
            frames = torch.cat([frames, frames], dim=1)
            sensors = {name: torch.cat([one, one], dim=1) for name, one in sensors.items()}
        if actions is None:
            return Context(frames, None, **sensors)
        known = actions if actions.shape[1] else actions.new_zeros(1, 1, actions.shape[2])
        steps = torch.arange(frames.shape[1] + self.settings.horizon - 1)
        return Context(frames, known[:, steps.clamp(max=known.shape[1] - 1)], **sensors)

    @torch.no_grad()
    def uncertainty(self, context: Context, noise: Noise, label: Tensor) -> Tensor:
        """Return each pixel's standard deviation over weight samples, in grey levels. (B, horizon, H, W)."""
        horizon, samples = self.settings.horizon, self.settings.evaluation.weight_samples
        variance = forecast_variance(self.strategy.eval(), context, horizon, label, noise, samples)
        return 255 * self.strategy.shape.cropped(variance).sqrt()

    def adapt_and_sample(self, context: Context, label: Tensor, noise: Noise) -> Tensor:
        size, forecasts = clips_at_once(self.strategy) if self.pure else 1, []
        for group in (slice(start, start + size) for start in range(0, len(context), size)):
            inputs = context[group], label[group], noise[group]
            adapt = adapted if len(inputs[0]) == 1 else AdaptedCopies
            forecasts.append(self.sample(adapt(self.strategy, *inputs, self.settings.adaptation), *inputs))
        return torch.cat(forecasts, dim=1)

    def sample(
        self, strategy: Strategy | AdaptedCopies, context: Context, label: Tensor, noise: Noise
    ) -> Tensor:
        horizon, noises = self.settings.horizon, self.noise_per_sample(noise)
        return torch.stack([strategy.predict(context, horizon, label, one).frames for one in noises])

    def noise_per_sample(self, noise: Noise) -> list[Noise]:
        samples = self.settings.evaluation.samples if self.strategy.model.stochastic else 1
        return [noise.fork(f"sample {number}") for number in range(samples)]
