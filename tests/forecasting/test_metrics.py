import math

import numpy as np
import pandas as pd
import pytest
import torch
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from cplvid import api
from cplvid.data.clips import to_uint8
from cplvid.forecasting.metrics.pixels import psnr, ssim
from cplvid.reports.analysis.matrices import backward_transfer, final, forgetting, forward_transfer


def frames(low, high, channels):
    return torch.randint(low, high, (channels, 20, 24), dtype=torch.uint8)


def test_psnr_of_constant_frames_in_either_order():
    black, dark = frames(0, 1, 1), frames(16, 17, 1)
    assert psnr(black, dark).item() == psnr(dark, black).item() == pytest.approx(24.05, abs=0.005)
    assert psnr(dark, dark).item() == 60


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("low", "high"), [(0, 256), (120, 126), (254, 256)])
def test_metrics_equal_scikit_image(channels, low, high):
    a, b = frames(low, high, channels), frames(low, high, channels)
    reference = structural_similarity(a.numpy(), b.numpy(), data_range=255, channel_axis=0)
    assert ssim(a, b).item() == pytest.approx(reference, abs=1e-9)
    assert psnr(a, b).item() == pytest.approx(peak_signal_noise_ratio(a.numpy(), b.numpy(), data_range=255))


def test_forecasts_are_clamped_and_rounded():
    assert to_uint8(torch.tensor([-0.2, 0.4 / 255, 0.6 / 255, 1.3])).tolist() == [0, 0, 1, 255]


R = pd.DataFrame([[30, 35, 12], [31, 28, 15], [24, 27, 26]], dtype=float)


def test_the_measures_of_a_matrix_worked_by_hand():
    assert final(R) == pytest.approx(77 / 3)
    assert forgetting(R) == ((31 - 24) + (28 - 27)) / 2  # the 35 came before its task was learned
    assert backward_transfer(R) == ((24 - 30) + (27 - 28)) / 2
    assert forward_transfer(R, pd.Series([0.0, 20, 10])) == ((35 - 20) + (15 - 10)) / 2


def test_a_blank_task_is_left_out():
    partial = R.copy()
    partial[1] = np.nan
    assert (final(partial), forgetting(partial), backward_transfer(partial)) == (25, 7, -6)


def test_a_final_row_alone_and_a_single_task_have_no_forgetting():
    final_only = R.copy()
    final_only.iloc[:2] = np.nan
    for r in (final_only, R.iloc[:1, :1]):
        assert all(map(math.isnan, (forgetting(r), backward_transfer(r), forward_transfer(r, r.iloc[-1]))))


@pytest.mark.parametrize("metric", [api.psnr, api.ssim])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_floats_are_scored_as_their_eight_bits_are(metric, dtype):
    a, b = torch.rand(2, 4, 3, 32, 32).to(dtype)
    whole = [api.to_uint8(one.float()) for one in (a, b)]
    for pair in ((a, b), (a, whole[1]), [one.to(dtype) for one in whole], [one.long() for one in whole]):
        assert torch.equal(metric(*pair), metric(*whole))
    assert metric(a, b).mean() == pytest.approx(7.8 if metric is api.psnr else 0, abs=0.1)


def test_a_forecast_that_overshoots_a_little_is_clipped():
    assert api.psnr(torch.full((1, 8, 8), -0.1), torch.full((1, 8, 8), 16 / 255)) == pytest.approx(
        24.05, abs=0.01
    )


@pytest.mark.parametrize("metric", [api.psnr, api.ssim])
@pytest.mark.parametrize(
    "change",
    [
        lambda frames: 2 * frames - 1,
        lambda frames: 255 * frames,
        lambda frames: (4095 * frames).int(),
        lambda frames: frames > 0.5,
        lambda frames: frames * torch.nan,
        lambda frames: frames[:, :1],
    ],
)
def test_frames_of_another_range_or_size_are_refused(metric, change):
    a, b = torch.rand(2, 4, 3, 32, 32)
    with pytest.raises(api.UserError, match="Frames are"):
        metric(change(a), b)
