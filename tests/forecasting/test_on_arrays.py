"""Training, scoring and forecasting in an array's own units."""

import numpy as np
import pytest
import torch
import xarray as xr
from builders import CPU, run_recipe
from PIL import Image
from skimage.metrics import structural_similarity
from tiers import tiered

from cplvid import api
from cplvid.core.errors import UserError
from cplvid.experiment import load_recipe
from cplvid.records.scores import read_table

pytestmark = pytest.mark.usefixtures("no_flops")
BRIEF = {"budget": "smoke", "training.steps": 2, "evaluation.samples": 2}


def scores_of(data, out, method, metrics):
    run_recipe(
        load_recipe("arrays", BRIEF | {"methods": [method], "evaluation.metrics": metrics}), data, out, CPU
    )
    return read_table(out / method / "seed0/scores.csv").iloc[-1]


def test_persistence_scores_as_numpy_does_in_the_datas_units(tmp_path):
    rain = np.random.default_rng(0).gamma(0.5, 8, (10, 20, 32, 48)).round(1).astype(np.float32)
    data = api.prepare_arrays({"a": rain}, tmp_path / "data", value_range=(-3, 20), unit="mm/h", axes="NTHW")
    scores = scores_of(data, tmp_path / "runs", "persistence", ["mae", "mse", "crps", "csi@0.7"])
    clips = rain[8:].reshape(4, 10, 32, 48)
    last, truth = np.broadcast_arrays(clips[:, 4:5], clips[:, 5:])
    errors = last.astype(float) - truth
    assert rain.max() > 40  # so clipping to the range would show
    assert [*scores[["mae", "crps"]]] == pytest.approx([abs(errors).mean()] * 2, rel=1e-6)
    assert scores["mse"] == pytest.approx((errors**2).mean(), rel=1e-6)
    assert scores["psnr"] == pytest.approx(10 * np.log10(23**2 / (errors**2).mean((2, 3))).mean())
    assert scores["csi_0_7"] == pytest.approx(
        (np.minimum(last, truth) >= 0.7).sum() / (np.maximum(last, truth) >= 0.7).sum()
    )
    pairs = zip(*(one.reshape(-1, 32, 48).astype(float) + 3 for one in (last, truth)), strict=True)
    assert scores["ssim"] == pytest.approx(
        np.mean([structural_similarity(*two, data_range=23) for two in pairs]), 1e-4
    )


@pytest.fixture(scope="module")
def weather():
    return np.random.default_rng(0).normal([280, 1e5, 0, 0, 5], [10, 500, 1, 1, 1e-3], (2, 5, 10, 16, 32, 5))


@pytest.fixture(scope="module")
def data(weather, tmp_path_factory):
    return api.prepare_arrays(dict(zip("ab", weather, strict=True)), tmp_path_factory.mktemp("weather"))


def test_tiny_errors_keep_their_digits(weather, cplvid):
    api.prepare_arrays({"a": (humidity := 1e-9 * weather[0, ..., 2])})
    printed = cplvid("run", "arrays", "--methods", "persistence", "--device=cpu")[1]
    assert f"{abs(humidity[4, 5:] - humidity[4, 4]).mean():.12f}" in printed


def test_a_channel_is_scored_alone_in_its_own_units(weather, data, tmp_path):
    scores = scores_of(data, tmp_path, "persistence", ["mae@2", "mse@5"])
    errors = weather[1, 4, 5:] - weather[1, 4, 4]
    assert scores["mae_2"] == pytest.approx(abs(errors[..., 1]).mean(), rel=1e-6)
    assert scores["mse_5"] == pytest.approx((errors[..., 4] ** 2).mean(), rel=1e-6)


@pytest.mark.parametrize(
    ("metric", "cause"),
    [
        ("mae@6", "has 5"),
        ("mae@x", "channel's number"),
        ("psnr@1", "nothing after @"),
        ("lpips", "1 channel or 3"),
    ],
)
def test_a_metric_that_cannot_take_the_data_is_refused(data, tmp_path, metric, cause):
    with pytest.raises(UserError, match=cause):
        scores_of(data, tmp_path, "persistence", [metric])


@pytest.mark.parametrize("method", tiered(["er", "der++", "rehearsal"], quick=["er"]))
def test_kept_clips_are_not_rounded(data, tmp_path, method):
    scores_of(data, tmp_path, method, [])
    state = api.TrainedModel(tmp_path / method / "seed0").strategy.state_dict()
    [kept] = [table for name, table in state.items() if name.endswith("frames")]
    real = torch.cat([clip["frames"] for task in api.stream("arrays", data=data).training for clip in task])
    assert (real == kept.flatten(0, -4)[0]).flatten(1).all(1).any()


@pytest.mark.slow
def test_a_run_draws_its_pictures_and_forecasts_in_the_datas_units(weather, data, cplvid, tmp_path):
    api.run("arrays", ["cpl-full"], data=data, out="runs", overrides=BRIEF, device="cpu")
    assert "--aspect: 2.0" in (tmp_path / "runs/index.html").read_text(encoding="utf-8")
    np.save("seen.npy", seen := 2 * weather[0, 0])
    assert not cplvid("predict", "runs/persistence/seed0", "seen.npy", "--out", "next.npy", "--start", 2)[0]
    np.testing.assert_allclose(np.load("next.npy"), seen[[6] * 5], rtol=1e-6, atol=1e-5)
    np.savez("both.npz", seen=seen.T, other=seen)
    options = ["--out", "same.npy", "--start", 2, "--key", "seen", "--axes", "CWHT"]
    assert not cplvid("predict", "runs/persistence/seed0", "both.npz", *options)[0]
    assert np.array_equal(np.load("same.npy"), np.load("next.npy"))
    forecast = api.TrainedModel("runs/cpl-full/seed0").forecast(torch.from_numpy(seen).movedim(-1, 1))
    forecast.save("next.gif")
    assert Image.open("next.gif").size == (32, 16)
    with pytest.raises(UserError, match="where C is 5"):
        api.TrainedModel("runs/cpl-full/seed0").forecast(seen[..., :2])
    persistence = api.TrainedModel("runs/persistence/seed0")
    named = xr.Dataset({"seen": (("time", "y", "x", "band"), seen)})
    np.testing.assert_allclose(persistence.forecast(named).frames, seen[[-1] * 5], rtol=1e-6, atol=1e-5)
    with pytest.raises(UserError, match="from 0"):
        persistence.forecast(seen, start=-7)


def test_other_data_is_scaled_as_the_runs_own_was(weather, data, tiny_data, cplvid, tmp_path):
    own = scores_of(data, tmp_path, "persistence", ["mae"])
    wider = api.prepare_arrays(dict(zip("ab", weather, strict=True)), "wider", value_range=(-1e6, 1e6))
    assert not cplvid("evaluate", "persistence/seed0", "--data", wider, "--out", "again")[0]
    assert read_table(tmp_path / "again/scores.csv").iloc[-1].equals(own)
    assert "learned from arrays" in cplvid("evaluate", "persistence/seed0", "--data", tiny_data)[2]
