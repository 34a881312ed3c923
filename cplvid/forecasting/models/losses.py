"""The frame loss and the scheduled sampling that all models share."""

import torch
from torch import Tensor
from torch.nn import functional as F

from cplvid.config.forecasting import ModelSettings
from cplvid.data.missing import frame_errors
from cplvid.forecasting.models.base import Progress

MSE_FLOOR = 1e-4  # errors below 40 dB count for little, or a still clip would outweigh its batch
CONTRAST_FLOOR = 0.03**2  # as in SSIM


def log_error(mse: Tensor) -> Tensor:
    return (mse / MSE_FLOOR).log1p()


def structure_errors(forecast: Tensor, truth: Tensor, valid: Tensor | None = None) -> Tensor:
    """Return, for each frame (..., C, H, W), 1 less SSIM's term for contrast and structure, in 4x4 windows.

    The squared error hardly sees faint grain on a plain surface, or a texture that has been washed out.
    """
    forecast = forecast if valid is None else torch.where(valid, forecast, truth)
    a, b = forecast.mean(-3), truth.mean(-3)
    moments = F.avg_pool2d(torch.stack([a, b, a * a + b * b, a * b], dim=-3).flatten(0, -4), 4, stride=2)
    mean_a, mean_b, squares, product = moments.unbind(1)
    covariance, variances = product - mean_a * mean_b, squares - mean_a**2 - mean_b**2
    likeness = (2 * covariance + CONTRAST_FLOOR) / (variances + CONTRAST_FLOOR)
    return 1 - likeness.mean((1, 2)).view(truth.shape[:-3])


def frame_loss(
    predicted: Tensor, known: Tensor, context: int, settings: ModelSettings, valid: Tensor | None = None
) -> Tensor:
    """Return each clip's loss, summed over steps. `predicted` starts at the second frame of `known`."""
    errors = frame_errors(predicted, known[:, 1:], None if valid is None else valid[:, 1:])
    if settings.loss == "log_mse":
        errors = log_error(errors)
    return settings.context_weight * errors[:, : context - 1].sum(1) + errors[:, context - 1 :].sum(1)


def forcing_chance(progress: Progress, span: float) -> Progress:
    """Return the chance that a forecast step is fed the true frame. It falls from 1 to 0 over `span`."""
    return (progress < span) * (1 - progress / span) if span else 0.0
