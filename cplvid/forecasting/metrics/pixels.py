"""Metrics that compare pixels. The functions take frames (..., C, H, W), and score each frame."""

import math

import torch
from torch import Tensor

from cplvid.config.forecasting import EvaluationSettings
from cplvid.core.errors import UserError
from cplvid.data.clips import Context, to_uint8
from cplvid.data.value_range import ValueRange
from cplvid.forecasting.metrics.base import Metric

PEAK = 255
PSNR_CAP = 60.0
WINDOW = 7
C1, C2 = (0.01 * PEAK) ** 2, (0.03 * PEAK) ** 2  # SSIM's stabilisers
OVERSHOOT = 0.5  # a model's raw forecast leaves 0..1 by a little, and frames in -1..1 or 0..255 by more


def in_grey_levels(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Return both as uint8, as the leaderboard scores them. Floats are in 0..1, and integers in 0..255."""
    if a.ndim < 3 or a.shape[-3:] != b.shape[-3:]:
        raise UserError(
            f"Frames are (..., C, H, W) and of one size, not {tuple(a.shape)} and {tuple(b.shape)}."
        )
    return as_uint8(a), as_uint8(b)


def as_uint8(frames: Tensor) -> Tensor:
    if frames.dtype == torch.uint8:
        return frames
    values = frames.float()
    if not frames.is_floating_point():
        if frames.dtype != torch.bool and ((values >= 0) & (values <= PEAK)).all():
            return frames.to(torch.uint8)
    elif ((values >= -OVERSHOOT) & (values <= 1 + OVERSHOOT)).all():
        return to_uint8(values)
    elif values.max() > 1 + OVERSHOOT and torch.equal(values, values.round().clamp(0, PEAK)):
        return frames.to(torch.uint8)  # uint8 frames that were only cast
    raise UserError(
        f"Frames are floats in 0..1 or integers in 0..255, and these are {frames.dtype} from "
        f"{values.min():g} to {values.max():g}. Rescale them, or clip floats to 0..1 with api.to_uint8."
    )


def psnr(a: Tensor, b: Tensor) -> Tensor:
    """Score each frame (..., C, H, W) of integers in 0..255, or of floats in [0, 1] rounded to 8 bits."""
    a, b = in_grey_levels(a, b)
    squares = (a.int() - b).square_()
    # The sum of a row fits in 32 bits, which add much faster than 64.
    total = squares.sum(-1, dtype=torch.int32 if a.shape[-1] * PEAK**2 < 2**31 else None).sum((-2, -1))
    return decibels(total.double() / math.prod(a.shape[-3:]))


def psnr_of_levels(a: Tensor, b: Tensor) -> Tensor:
    return decibels((a.double() - b.double()).square_().nanmean(dim=(-3, -2, -1)))


def decibels(mse: Tensor) -> Tensor:
    return (10 * torch.log10(PEAK**2 / mse)).clamp(max=PSNR_CAP)


def ssim(a: Tensor, b: Tensor) -> Tensor:
    """Return scikit-image's default SSIM with `data_range=255`, averaged over channels."""
    a, b = (one.int() for one in in_grey_levels(a, b))
    n = WINDOW**2
    if min(a.shape[-2:]) < WINDOW:
        raise UserError(
            f"SSIM takes (..., C, H, W) frames of {WINDOW}x{WINDOW} or more, not {tuple(a.shape)}."
        )
    sum_a, sum_b, squares, products = map(window_sums, (a, b, a * a + b * b, a * b))
    # These are whole numbers below 2^31, so the variances lose nothing to cancellation.
    cross, power = sum_a * sum_b, sum_a * sum_a + sum_b * sum_b
    c1, c2 = C1 * n * n, C2 * n * (n - 1)
    return ssim_map(cross, power, n * products - cross, n * squares - power, c1, c2).mean(dim=(-3, -2, -1))


def ssim_of_known(a: Tensor, b: Tensor) -> Tensor:
    """Take float64 levels with NaN. Each window uses its known pixels, and is weighted by their number."""
    n = window_sums((~b.isnan()).double())
    a, b = a.nan_to_num(), b.nan_to_num()
    mean_a, mean_b, squares, products = (window_sums(one) / n for one in (a, b, a * a + b * b, a * b))
    cross, power, unbiased = mean_a * mean_b, mean_a * mean_a + mean_b * mean_b, n / (n - 1).clamp(min=1)
    scores = ssim_map(cross, power, unbiased * (products - cross), unbiased * (squares - power), C1, C2)
    return (n * scores).nansum(dim=(-3, -2, -1)) / n.sum(dim=(-3, -2, -1))


def ssim_map(cross: Tensor, power: Tensor, covar: Tensor, variance: Tensor, c1: float, c2: float) -> Tensor:
    """`cross` is the product of each window's two means, and `power` is the sum of their squares."""
    luminance = (2 * cross).double().add_(c1).div_(power.double().add_(c1))
    return luminance.mul_((2 * covar).double().add_(c2).div_(variance.double().add_(c2)))


def window_sums(image: Tensor) -> Tensor:
    """Sum every WINDOW x WINDOW square that lies wholly inside the image."""
    for dim in (-2, -1):
        places = image.shape[dim] - WINDOW + 1
        pairs = image.narrow(dim, 0, places + WINDOW - 3) + image.narrow(dim, 1, places + WINDOW - 3)
        image = image.narrow(dim, WINDOW - 1, places) + pairs.narrow(dim, 0, places)
        for shift in range(2, WINDOW - 1, 2):
            image += pairs.narrow(dim, shift, places)
    return image


class PSNR(Metric):
    higher_is_better, skips_missing, unit, digits = True, True, "dB", 1

    def __call__(self, forecast: Tensor, truth: Tensor, context: Context) -> Tensor:
        if self.value_range:
            return psnr_of_levels(PEAK * forecast.double(), PEAK * truth.double())
        return psnr(to_uint8(forecast), to_uint8(truth))


class SSIM(Metric):
    higher_is_better = skips_missing = True

    def __call__(self, forecast: Tensor, truth: Tensor, context: Context) -> Tensor:
        at_once = len(truth) if truth.is_cuda else 1  # a clip's many temporary maps then stay in the cache
        pairs = zip(forecast.split(at_once), truth.split(at_once), strict=True)
        if self.value_range:
            return torch.cat([ssim_of_known(PEAK * a.double(), PEAK * b.double()) for a, b in pairs])
        return torch.cat([ssim(to_uint8(ours), to_uint8(theirs)) for ours, theirs in pairs])


class Error(Metric):
    """In the data's own units. Channels may have different ones, so `mae@2` scores the second alone."""

    higher_is_better, takes_argument, skips_missing = False, True, True
    power: int

    def __init__(self, settings: EvaluationSettings, channel: str | None = None) -> None:
        super().__init__(settings)
        self.channel, own = None, type(self).__name__
        if channel is not None:
            if not (channel.isdecimal() and int(channel)):
                raise UserError(f"{own.lower()}@{channel} needs a channel's number, counted from 1.")
            self.channel = int(channel)
            self.name, self.label = f"{own.lower()}_{self.channel}", f"{own} of channel {self.channel}"

    def adopt_range(self, value_range: ValueRange | None) -> None:
        super().adopt_range(value_range)
        self.report_in_own_units(self.power, self.channel)

    def __call__(self, forecast: Tensor, truth: Tensor, context: Context) -> Tensor:
        errors = self.in_own_units(forecast - truth)
        if self.channel:
            if self.channel > errors.shape[2]:
                raise UserError(f"There is no {self.label}, as the data has {errors.shape[2]}.")
            errors = errors.narrow(2, self.channel - 1, 1)
        return errors.abs().pow(self.power).nanmean(dim=(2, 3, 4))


class MSE(Error):
    power, digits = 2, 4


class MAE(Error):
    power = 1
