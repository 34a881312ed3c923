"""The frame loss and the scheduled sampling that all models share."""

from torch import Tensor

from cplvid.config.forecasting import ModelSettings
from cplvid.data.missing import frame_errors
from cplvid.forecasting.models.base import Progress

MSE_FLOOR = 1e-4  # errors below 40 dB count for little, or a still clip would outweigh its batch


def log_error(mse: Tensor) -> Tensor:
    return (mse / MSE_FLOOR).log1p()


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
