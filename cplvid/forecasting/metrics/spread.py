"""Metrics that do not reward a forecast for fading to the mean: CRPS, sharpness and CSI."""

import math

import torch
from torch import Tensor

from cplvid.config.forecasting import EvaluationSettings
from cplvid.core.errors import UserError
from cplvid.data.clips import Context
from cplvid.forecasting.metrics.base import EnsembleMetric, Metric, SetMetric


def fair_crps(samples: Tensor, truth: Tensor) -> Tensor:
    """Score each value's samples, which lie along the first axis (Ferro, 2014). One gives its error."""
    count, error = len(samples), (samples - truth).abs().mean(0)
    if count == 1:
        return error
    ranks = 2 * torch.arange(1, count + 1).to(samples) - count - 1
    return error - torch.tensordot(ranks, samples.sort(0).values, 1) / (count * (count - 1))


class CRPS(EnsembleMetric):
    higher_is_better, digits = False, 4

    def __init__(self, settings: EvaluationSettings) -> None:
        super().__init__(settings)
        if settings.samples < 2:
            raise UserError("crps judges the spread of forecasts. Set evaluation.samples to 2 or more.")

    def __call__(self, forecast: Tensor, truth: Tensor, context: Context) -> Tensor:
        clips = zip(forecast.unbind(1), truth, strict=True)  # one at a time, as sorting takes much memory
        return torch.stack([fair_crps(ours.double(), true).mean(dim=(1, 2, 3)) for ours, true in clips])


class Sharpness(Metric):
    """The strength of a forecast's edges, as a share of the truth's. Blur is under 1, and noise over it."""

    higher_is_better = diagnostic = may_be_blank = True
    digits = 2

    def __call__(self, forecast: Tensor, truth: Tensor, context: Context) -> Tensor:
        ours, true = edge_strength(forecast), edge_strength(truth)
        return (ours / true).where(true > 0, math.nan)


def edge_strength(frames: Tensor) -> Tensor:
    """Neighbours' differences are squared, as their plain sum is the same for a blurred edge."""
    down, across = (frames.diff(dim=axis).square().sum(dim=(2, 3, 4)) for axis in (3, 4))
    return (down + across).sqrt()


class CSI(SetMetric):
    """The critical success index: hits over hits, misses and false alarms, pooled over a task's pixels."""

    higher_is_better = may_be_blank = True

    def __init__(self, settings: EvaluationSettings, threshold: str = "0.5") -> None:
        super().__init__(settings)
        try:
            self.threshold = float(threshold)
        except ValueError:
            self.threshold = math.nan
        if not 0 < self.threshold <= 1:
            raise UserError(f"csi@{threshold} needs a pixel value above 0 and up to 1, as in csi@0.5.")
        self.label = f"CSI at {self.threshold:g}"
        self.name = f"csi_{self.threshold:f}".rstrip("0").rstrip(".").replace(".", "_")

    def __call__(self, forecast: Tensor, truth: Tensor, context: Context) -> Tensor:
        ours, true = (frames.flatten(1) >= self.threshold for frames in (forecast, truth))
        return torch.stack([(ours & true).sum(1), (ours | true).sum(1), true.sum(1)], dim=1)

    def summarise(self, features: Tensor) -> float:
        hits, either, true = features.sum(0)
        # The truth alone decides what is blank, so that all methods are averaged over the same tasks.
        return float(hits / either) if true else math.nan
