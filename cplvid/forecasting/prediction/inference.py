"""Choosing the task label under which a clip is forecast, or a weight for each task."""

from typing import NamedTuple

import torch
from torch import Tensor

from cplvid.config.forecasting import EvaluationSettings
from cplvid.core.noise import Noise
from cplvid.data.clips import Context
from cplvid.data.missing import known_errors
from cplvid.forecasting.models.losses import log_error
from cplvid.forecasting.strategies.base import Strategy


class Belief(NamedTuple):
    label: Tensor  # (B,)
    weights: Tensor | None = None  # (seen, B), if all tasks share the forecast


def infer_task(strategy: Strategy, context: Context, seen: int, noise: Noise) -> Tensor:
    """Return, for each clip, the task that best predicts the context's second half. Shape (B,)."""
    first, second = context.halves()
    forecasts = strategy.predict_under_each_task(first, second.shape[1], seen, noise.fork("inference"))
    return known_errors(forecasts, second).sum(2).argmin(0)


def task_weights(
    strategy: Strategy, context: Context, seen: int, noise: Noise, options: EvaluationSettings
) -> Tensor:
    """Weigh each task by how well it forecasts the context's end from earlier parts. Shape (seen, B).

    A strategy that knows what its tasks look like adds that evidence, and can shortlist them by it.
    """
    if seen == 1:
        return context.frames.new_ones(1, len(context))
    evidence, noise, errors = strategy.task_evidence(context, seen), noise.fork("inference"), []
    choices = None
    if (shortlist := options.shortlist) and shortlist < seen and evidence.any():
        evidence, choices = evidence.topk(shortlist, dim=0)
    for start, rest in backtests_of(context, options.backtests, options.backtest_frames):
        if choices is None:
            forecasts = strategy.predict_under_each_task(start, rest.shape[1], seen, noise)
        else:
            forecasts = strategy.predict_under_choices(start, rest.shape[1], choices, noise)
        errors.append(log_error(known_errors(strategy.shape.bounded(forecasts), rest)).mean(2))
    weights = (evidence - options.sharpness * torch.stack(errors).mean(0)).softmax(0)
    return weights if choices is None else weights.new_zeros(seen, len(context)).scatter(0, choices, weights)


def drop_small_shares(weights: Tensor, least: float) -> Tensor:
    """Zero the weights under `least`, except for a clip's largest, and normalise the rest."""
    kept = weights * (weights >= weights.amax(0).clamp(max=least))
    return kept / kept.sum(0)


def backtests_of(context: Context, backtests: int, frames: int | None) -> list[tuple[Context, Tensor]]:
    """Return each backtest's context and target. With `frames`, there is one, on that many last frames."""
    if frames is None:
        return [context.cut(at) for at in backtest_cuts(context.frames.shape[1], backtests)]
    recent = context.last(frames)
    # An odd frame goes to the context, where it tells the tasks apart better than in the target.
    return [recent.cut((recent.frames.shape[1] + 1) // 2)]


def backtest_cuts(frames: int, backtests: int) -> list[int]:
    """Return evenly spaced cuts with a frame or more on either side. A short context has room for fewer."""
    cuts = (round(frames * part / (backtests + 1)) for part in range(1, backtests + 1))
    return sorted({min(max(cut, 1), frames - 1) for cut in cuts})


def least_uncertain_task(
    strategy: Strategy, context: Context, horizon: int, seen: int, noise: Noise, samples: int
) -> Tensor:
    """Return, for each clip, the task whose weight samples agree best on the forecast. Shape (B,)."""
    labels = [torch.full_like(noise.keys, task) for task in range(seen)]
    variances = [forecast_variance(strategy, context, horizon, task, noise, samples) for task in labels]
    return strategy.shape.cropped(torch.stack(variances)).flatten(2).mean(2).argmin(0)


def forecast_variance(
    strategy: Strategy, context: Context, horizon: int, task: Tensor, noise: Noise, samples: int
) -> Tensor:
    """Return each pixel's variance across weight samples, as a mean over channels. (B, horizon, H, W)."""
    forecasts = strategy.predict_with_samples(context, horizon, task, noise.fork("inference"), samples)
    return strategy.shape.bounded(forecasts).var(0).mean(2)
