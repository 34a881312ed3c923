"""Metrics that do not reward a forecast for fading to the mean: CRPS, sharpness and CSI."""

import math

import numpy as np
import torch
from torch import Tensor

from cplvid.config.forecasting import EvaluationSettings
from cplvid.core.errors import UserError
from cplvid.data.clips import Context
from cplvid.data.value_range import ValueRange
from cplvid.forecasting.metrics.base import EnsembleMetric, Metric, SetMetric

SCALING_ERROR = 1e-6  # of the range: scaling must not tip a value that lies at a threshold


def fair_crps(samples: Tensor, truth: Tensor) -> Tensor:
    """Score each value's samples, which lie along the first axis (Ferro, 2014). One sample gives MAE."""
    count, error = len(samples), (samples - truth).abs().mean(0)
    if count == 1:
        return error
    ranks = 2 * torch.arange(1, count + 1).to(samples) - count - 1
    return error - torch.tensordot(ranks, samples.sort(0).values, 1) / (count * (count - 1))


class CRPS(EnsembleMetric):
    higher_is_better, skips_missing, digits = False, True, 4

    def __init__(self, settings: EvaluationSettings) -> None:
        super().__init__(settings)
        if settings.samples < 2:
            raise UserError("crps judges the spread of forecasts. Set evaluation.samples to 2 or more.")

    def adopt_range(self, value_range: ValueRange | None) -> None:
        super().adopt_range(value_range)
        self.report_in_own_units()

    def __call__(self, forecast: Tensor, truth: Tensor, context: Context) -> Tensor:
        clips = zip(forecast.unbind(1), truth, strict=True)  # one at a time, as sorting takes much memory
        scores = (self.in_own_units(fair_crps(ours.double(), true)) for ours, true in clips)
        return torch.stack([each.nanmean(dim=(1, 2, 3)) for each in scores])


class Sharpness(Metric):
    """The strength of a forecast's edges, as a share of the truth's. Blur is under 1, and noise over it."""

    higher_is_better = diagnostic = may_be_blank = skips_missing = True
    digits = 2

    def __call__(self, forecast: Tensor, truth: Tensor, context: Context) -> Tensor:
        ours, true = edge_strength(forecast), edge_strength(truth)
        return (ours / true).where(true > 0, math.nan)


def edge_strength(frames: Tensor) -> Tensor:
    """Use the L2 norm of the gradient, as blurring an edge does not change the L1 norm."""
    down, across = (frames.diff(dim=axis).square().nansum(dim=(2, 3, 4)) for axis in (3, 4))
    return (down + across).sqrt()


class CSI(SetMetric):
    """The critical success index: hits over hits, misses and false alarms, pooled over a task's pixels."""

    higher_is_better = may_be_blank = takes_argument = skips_missing = True

    def __init__(self, settings: EvaluationSettings, threshold: str = "0.5") -> None:
        super().__init__(settings)
        try:
            self.threshold = float(threshold)
        except ValueError:
            self.threshold = math.nan
        self.refusal = f"csi@{threshold} needs a pixel value above 0 and up to 1, as in csi@0.5."
        self.label = f"CSI at {self.threshold:g}"
        written = np.format_float_positional(self.threshold, trim="-")
        self.name = f"csi_{written}".replace(".", "_").replace("-", "minus_")

    def adopt_range(self, value_range: ValueRange | None) -> None:
        super().adopt_range(value_range)
        if value_range and not math.isfinite(self.threshold):
            raise UserError("csi@ needs a value in the data's own units, as in csi@10.")
        if not value_range and not 0 < self.threshold <= 1:
            raise UserError(self.refusal)

    def __call__(self, forecast: Tensor, truth: Tensor, context: Context) -> Tensor:
        least: float | Tensor = self.threshold
        if self.value_range:
            least = truth.new_tensor(self.value_range.scaled(self.threshold))[:, None, None] - SCALING_ERROR
        ours, true = ((frames >= least).flatten(1) for frames in (forecast, truth))
        return torch.stack([(ours & true).sum(1), (ours | true).sum(1), true.sum(1)], dim=1)

    def summarise(self, features: Tensor) -> float:
        hits, either, true = features.sum(0)
        # The truth alone decides what is blank, so that all methods are averaged over the same tasks.
        return float(hits / either) if true else math.nan
