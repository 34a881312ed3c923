"""Metrics that expose a forecast which only blurs: scores on moving pixels, and the use of actions."""

import torch
from torch import Tensor

from cplvid.data.clips import Context, to_uint8
from cplvid.forecasting.metrics.base import Metric
from cplvid.forecasting.metrics.pixels import PEAK, PSNR, PSNR_CAP

MOVES = 10  # grey levels, in any channel, from the last context frame


def moving(truth: Tensor, context: Context) -> Tensor:
    """Return which true pixels move. No forecast has a say. Shape (B, horizon, 1, H, W)."""
    change = to_uint8(truth).short() - to_uint8(context.frames[:, -1:])
    return change.abs().amax(2, keepdim=True) > MOVES


class MovingPSNR(Metric):
    """A frame in which nothing moves has no score."""

    name, label, unit, digits = "moving_psnr", "Moving PSNR", "dB", 1
    higher_is_better = may_be_blank = True

    def __call__(self, forecast: Tensor, truth: Tensor, context: Context) -> Tensor:
        mask, errors = moving(truth, context), to_uint8(forecast).int() - to_uint8(truth)
        squares, pixels = (one.sum(dim=(2, 3, 4)).double() for one in (errors.square() * mask, mask))
        return (10 * torch.log10(PEAK**2 * pixels * truth.shape[2] / squares)).clamp(max=PSNR_CAP)


class MovingShare(Metric):
    label, digits = "Moving share", 1
    higher_is_better = diagnostic = True

    def __call__(self, forecast: Tensor, truth: Tensor, context: Context) -> Tensor:
        return moving(truth, context).double().mean(dim=(2, 3, 4))


class ActionUse(PSNR):
    name, label = "action_use", "Action use"
    diagnostic = against_other_actions = may_be_blank = True


class MovingActionUse(MovingPSNR):
    name, label = "moving_action_use", "Action use, moving"
    diagnostic = against_other_actions = True
