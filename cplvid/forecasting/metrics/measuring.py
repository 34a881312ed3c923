"""Applying metrics to a batch of forecasts, on the data's own grid and over its known pixels."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cplvid.core.errors import UserError
from cplvid.data.clips import Clips, ClipShape, Context, from_stored, to_uint8
from cplvid.forecasting.metrics.actions import ActionMetric
from cplvid.forecasting.metrics.base import EnsembleMetric, Metric, SetMetric
from cplvid.forecasting.metrics.pixels import Error


class Scored(NamedTuple):
    """One metric's values. Each is weighted by its share of known pixels, so means are over those pixels."""

    values: NDArray[np.float64]  # (samples, clips), and then any steps or features
    weights: NDArray[np.float64]  # of that shape; 1 for a whole frame

    @classmethod
    def joined(cls, batches: Sequence[Self]) -> Self:
        return cls(*(np.concatenate(parts, axis=1) for parts in zip(*batches, strict=True)))

    def mean(self, axes: int | tuple[int, ...] | None = None) -> NDArray[np.float64]:
        """Leave blanks out. Where all are blank, so is the mean."""
        with np.errstate(invalid="ignore"):
            weights = np.where(np.isnan(self.values), 0, self.weights)
            return np.nansum(self.values * weights, axes) / weights.sum(axes)

    def over_clips(self, by_clip: NDArray[np.float64]) -> float:
        return float(Scored(by_clip, self.weights[0].reshape(len(by_clip), -1).mean(1)).mean())


@torch.no_grad()
def measure(
    metrics: Mapping[str, Metric], forecasts: Tensor, clips: Clips, shape: ClipShape
) -> dict[str, Scored]:
    """Score stored `forecasts` (samples, B, horizon, C, H, W) of the clips' last frames."""
    forecasts = shape.cropped(forecasts if forecasts.is_cuda else forecasts.cpu())  # MPS has no float64
    batch, horizon, channels = forecasts.shape[1:4]
    clips = clips.to(forecasts.device)
    before, future = shape.cropped(clips.frames).split([clips.frames.shape[1] - horizon, horizon], dim=1)
    truth, shares = future if shape.value_range else to_uint8(future), np.ones((batch, horizon, channels))
    if shape.masked:
        # The data alone decides, so all methods are scored on the same pixels, `persistence` included.
        missing = future.isnan() | before[:, -1:].isnan()
        truth, forecasts = (one.masked_fill(missing, torch.nan) for one in (future, forecasts))
        shares = (~missing).double().mean(dim=(3, 4)).cpu().numpy()
    scores = {}
    for name, metric in metrics.items():
        if isinstance(metric, ActionMetric):  # it scores no forecast
            continue
        samples = forecasts[:1] if metric.first_sample_only else forecasts
        each = []
        for sample in samples[None] if isinstance(metric, EnsembleMetric) else samples:
            # Each call gets new tensors, so that no metric can change what another scores.
            context = Context(before.clone(), None if clips.actions is None else clips.actions.clone())
            each.append(torch.as_tensor(metric(from_stored(sample), from_stored(truth), context)))
        require_shape(name, metric, tuple(each[0].shape), batch, horizon)
        values = torch.stack(each).cpu().double().numpy()
        channel = metric.channel if isinstance(metric, Error) else None
        known = shares[..., channel - 1] if channel else shares.mean(2)
        weights = np.ones(1) if isinstance(metric, SetMetric) else known
        weights = np.broadcast_to(weights.mean(1) if values.ndim == 2 else weights, values.shape)
        require_numbers(name, metric, values[weights > 0])
        scores[name] = Scored(np.where(weights > 0, values, np.nan), weights)
    return scores


def require_shape(name: str, metric: Metric, shape: tuple[int, ...], batch: int, horizon: int) -> None:
    if isinstance(metric, SetMetric) and (len(shape), *shape[:1]) != (2, batch):
        raise UserError(f"The metric {name} returns shape {shape}, and (B, features) is ({batch}, any).")
    if not isinstance(metric, SetMetric) and shape not in ((batch, horizon), (batch,)):
        raise UserError(
            f"The metric {name} returns shape {shape}. It must be (B, horizon) or (B,): "
            f"here {(batch, horizon)} or {(batch,)}."
        )


def require_numbers(name: str, metric: Metric, values: NDArray[np.float64]) -> None:
    if not np.isfinite(values[~np.isnan(values)] if metric.may_be_blank else values).all():
        raise UserError(
            f"The metric {name} gave NaN or infinity. Make it finite for every clip, a perfect forecast and "
            "a still clip included. The run then resumes."
        )
