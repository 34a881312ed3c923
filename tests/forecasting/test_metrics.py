import math

import numpy as np
import pandas as pd
import pytest
import torch
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from cplvid.data.clips import to_uint8
from cplvid.forecasting.metrics.pixels import psnr, ssim
from cplvid.reports.matrices import backward_transfer, final, forgetting, forward_transfer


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
