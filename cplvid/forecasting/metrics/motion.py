"""Metrics that expose a forecast which only blurs: scores on moving pixels, and the use of actions."""

from torch import Tensor

from cplvid.data.clips import Context
from cplvid.forecasting.metrics.base import Metric
from cplvid.forecasting.metrics.pixels import PEAK, PSNR, PSNR_CAP

MOVES = 10  # grey levels, in any channel, from the last context frame


def moving(truth: Tensor, context: Context) -> Tensor:
    """Return which pixels move, judged by the truth alone. Shape (B, horizon, H, W)."""
    change = (truth - context.frames[:, -1:]).abs_().nan_to_num_().amax(2)
    return change > (MOVES + 0.5) / PEAK  # halfway to the next level, where rounding cannot tip it


class MovingPSNR(Metric):
    """A frame in which nothing moves has no score."""

    name, label, unit, digits = "moving_psnr", "Moving PSNR", "dB", 1
    higher_is_better = may_be_blank = skips_missing = True

    def __call__(self, forecast: Tensor, truth: Tensor, context: Context) -> Tensor:
        mask, errors = moving(truth, context).double(), (forecast - truth).square_().nanmean(2)
        mse = (errors * mask).nansum(dim=(2, 3)) / mask.sum(dim=(2, 3))
        return (-10 * mse.log10()).clamp(max=PSNR_CAP)


class MovingShare(Metric):
    label, digits = "Moving share", 1
    higher_is_better = diagnostic = skips_missing = True

    def __call__(self, forecast: Tensor, truth: Tensor, context: Context) -> Tensor:
        return moving(truth, context).double().sum(dim=(2, 3)) / (~truth.isnan()).any(2).sum(dim=(2, 3))


class ActionUse(PSNR):
    name, label = "action_use", "Action use"
    diagnostic = against_other_actions = may_be_blank = True


class MovingActionUse(MovingPSNR):
    name, label = "moving_action_use", "Action use, moving"
    diagnostic = against_other_actions = True
