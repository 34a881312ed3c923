"""CRPS, sharpness and CSI."""

import math

import pytest
import torch
from builders import read_results, run_tiny
from torch.nn import functional as F

from cplvid.config.forecasting import EvaluationSettings
from cplvid.core.errors import UserError
from cplvid.forecasting.metrics.choice import chosen_metrics
from cplvid.forecasting.metrics.spread import fair_crps
from cplvid.records.run import RunFolder
from cplvid.records.scores import read_table
from cplvid.reports.figures.trade_offs import sharpness_against_error

pytestmark = pytest.mark.usefixtures("no_flops")


def metric(given, **keys):
    return list(chosen_metrics(EvaluationSettings(metrics=[given], **keys)).values())[-1]


def test_crps_is_the_fair_one():
    assert float(fair_crps(torch.tensor([3.0, 0, 1]), torch.tensor(2.0))) == pytest.approx(1 / 3)


def test_crps_equals_the_sum_over_all_pairs():
    samples, truth = torch.rand(4, 2, 3, 1, 5, 5).double(), torch.rand(2, 3, 1, 5, 5).double()
    expected = (samples - truth).abs().mean(0) - (samples[:, None] - samples).abs().sum((0, 1)) / 24
    torch.testing.assert_close(metric("crps")(samples, truth, None), expected.mean((2, 3, 4)))


def test_blur_is_less_sharp_than_the_truth_and_a_flat_frame_has_no_score():
    truth = torch.zeros(2, 1, 1, 8, 8)
    truth[0, ..., 4:] = 1
    blurred = F.avg_pool2d(truth[:, 0], (1, 3), 1, (0, 1), count_include_pad=False)[:, None]
    edge, flat = metric("sharpness")(blurred, truth, None).flatten().tolist()
    assert edge == pytest.approx(3**-0.5) and math.isnan(flat)


def test_csi_pools_the_pixels_of_all_clips_and_counts_the_threshold_itself():
    ours, true = (
        torch.tensor(levels).view(2, 1, 1, 1, 4) / 255
        for levels in ([[51, 51, 0, 0], [99, 0, 0, 0]], [[51, 50, 200, 0], [99, 0, 0, 0]])
    )
    csi = metric("csi@0.2")
    assert (csi.record().name, csi.summarise(csi(ours, true, None))) == ("csi_0_2", 2 / 4)
    assert math.isnan(csi.summarise(csi(ours, 0 * true, None)))


@pytest.mark.parametrize(
    ("given", "cause"),
    [("crps", "samples to 2"), ("csi@128", "up to 1"), ("csi@rain", "csi@0.5"), ("ssim@1", "no metric")],
)
def test_a_metric_that_cannot_be_scored_is_refused(given, cause):
    with pytest.raises(UserError, match=cause):
        metric(given, samples=1)


@pytest.mark.slow
def test_they_join_the_tables_and_a_figure(tiny_data, tmp_path):
    metrics = ["mae", "crps", "sharpness", "csi", "csi@1"]
    run_tiny(tiny_data, tmp_path, {"methods": ["svg"], "evaluation": {"metrics": metrics, "samples": 3}})
    board = read_table(tmp_path / "leaderboard.csv").set_index("method")
    assert board.loc["persistence", "crps"] == pytest.approx(board.loc["persistence", "mae"])
    assert board.loc["svg", "crps"] < board.loc["svg", "mae"]
    assert board.loc["persistence", "sharpness"] == pytest.approx(1, abs=0.1)
    assert 0 < board.loc["persistence", "csi_0_5"] < 1 and board["csi_1"].isna().all()
    assert sharpness_against_error(read_results(RunFolder.all_in(tmp_path))).axes[0].has_data()
