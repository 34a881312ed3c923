"""Missing pixels and padding are left out of training and of every score."""

import numpy as np
import pytest
import torch
from builders import CPU, NARROW_PAPER, random_clips, run_recipe, scrambled, tiny_recipe
from skimage.metrics import structural_similarity
from tiers import tiered
from torch import nn

from cplvid import api
from cplvid.core.errors import UserError
from cplvid.data.clips import ClipShape
from cplvid.data.missing import filled
from cplvid.data.resizing import resize
from cplvid.data.value_range import ValueRange
from cplvid.experiment import load_recipe
from cplvid.forecasting.catalogue import MODELS
from cplvid.forecasting.inputs import open_for
from cplvid.forecasting.metrics.pixels import ssim_of_known
from cplvid.forecasting.models.masking import masking
from cplvid.records.run import RunFolder
from cplvid.records.scores import read_table

pytestmark = pytest.mark.usefixtures("no_flops")
MASKED = ClipShape(4, 3, 1, 16, 0, value_range=ValueRange(low=(0,), high=(1,)), masked=True)
BRIEF = {"budget": "smoke", "training.steps": 2, "evaluation.samples": 2}


def prepared(folder, **tasks):
    return api.prepare_arrays(tasks, folder / "data", axes="NTHW" + "C" * (tasks["a"].ndim - 4))


def scores_of(data, out, keys):
    run_recipe(load_recipe("arrays", BRIEF | {"methods": ["persistence"]} | keys), data, out, CPU)
    return read_table(out / "persistence/seed0/scores.csv").iloc[-1]


def with_holes(shape, seed=0):
    random = np.random.default_rng(seed)
    rain = random.gamma(2, 2, shape).astype(np.float32)
    rain[:, :, :5, :4] = rain[random.random(shape) < 0.1] = np.nan
    return rain


def test_persistence_scores_as_numpys_masked_arrays_do_on_the_datas_own_grid(tmp_path):
    rain = with_holes((10, 20, 20, 27, 2))
    rain[8, 7, :15], rain[9, 6, ..., 1] = np.nan, np.nan  # so that a mean of frames is not one of pixels
    metrics = ["mae", "mse", "mae@2", "crps", "csi@3", "sharpness", "moving_psnr", "moving_share"]
    scores = scores_of(prepared(tmp_path, a=rain), tmp_path / "runs", {"evaluation.metrics": metrics})
    clips = np.ma.masked_invalid(rain[8:].reshape(4, 10, 20, 27, 2).astype(float))
    last, truth = clips[:, 4:5], clips[:, 5:]
    errors = last - truth
    assert [*scores[["mae", "crps"]]] == pytest.approx([abs(errors).mean()] * 2, rel=1e-6)
    assert scores["mse"] == pytest.approx((errors**2).mean(), rel=1e-6)
    assert scores["mae_2"] == pytest.approx(abs(errors[..., 1]).mean(), rel=1e-6)
    assert scores["csi_3"] == pytest.approx(
        ((last >= 3) & (truth >= 3)).sum() / ((last >= 3) | (truth >= 3)).sum()
    )
    scaled = errors / (np.nanmax(rain[:8], (0, 1, 2, 3)) - np.nanmin(rain[:8], (0, 1, 2, 3)))
    psnr = -10 * np.log10((scaled**2).mean((2, 3, 4)))
    assert scores["psnr"] == pytest.approx(np.average(psnr, weights=errors.count((2, 3, 4))))
    assert np.isfinite([*scores[["ssim", "sharpness", "moving_psnr", "moving_share"]]]).all()


def test_ssim_is_scikit_images_where_nothing_is_missing_and_gains_nothing_from_a_mask():
    a, b = 255 * torch.rand(2, 1, 40, 40, dtype=torch.float64)
    whole = structural_similarity(a[0].numpy(), b[0].numpy(), data_range=255)
    assert ssim_of_known(a, b).item() == pytest.approx(whole)
    a[..., 20:] = b[..., 20:] = torch.nan
    assert abs(ssim_of_known(a, b).item()) < 0.1  # equal fillings would give a half
    assert ssim_of_known(a, a).item() == pytest.approx(1)


class Own(api.Forecaster):
    """It knows nothing of masks."""

    def __init__(self):
        super().__init__()
        self.picture = nn.Parameter(torch.zeros(1, 16, 16))

    def forward(self, frames, actions, task, horizon, noise, targets=None, progress=1.0):
        forecast = (frames[:, -1:] + self.picture).expand(-1, horizon, -1, -1, -1)
        return api.Rollout(forecast, {} if targets is None else {"l1": (forecast - targets).abs().sum()})


def test_a_users_model_learns_nothing_from_missing_pixels():
    model, clips = masking(Own(), MASKED), random_clips(MASKED)
    clips.frames[:, 4:, :, :8] = clips.frames[:, 1, :, 9] = torch.nan
    model(clips.frames[:, :4], None, clips.task, 3, clips.noise, targets=clips.frames[:, 4:]).losses[
        "l1"
    ].backward()
    assert not model.picture.grad[:, :8].any() and model.picture.grad[:, 8:].isfinite().all()
    assert model.picture.grad[:, 8:].any()


@pytest.mark.parametrize("model", [name for name in MODELS if name != "persistence"])
def test_a_models_loss_does_not_depend_on_what_fills_a_missing_target(model):
    settings = tiny_recipe(
        NARROW_PAPER | {"actions": False, "action_flow.frames_per_clip": 3, "unet.frames_per_clip": 3},
        "paper",
    ).settings
    network, clips = scrambled(model, MASKED, settings).model.eval(), random_clips(MASKED)
    for name, weight in network.named_parameters():
        if name.startswith("posterior"):  # it reads the targets, as it is meant to
            weight.data.zero_()
    valid = torch.ones_like(clips.frames, dtype=torch.bool)
    valid[:, -1] = False

    def loss(filling, mask):
        targets = clips.frames.masked_fill(~valid, filling)[:, 4:]
        rollout = network.forward(clips.frames[:, :4], None, clips.task, 3, clips.noise, targets, 1.0, mask)
        return rollout.losses["frames"].sum().item()

    assert loss(0, None) != pytest.approx(loss(1, None), rel=1e-5)
    assert loss(0, valid) == pytest.approx(loss(1, valid), rel=1e-5)


@pytest.mark.parametrize(
    "method",
    tiered(
        ["cpl-plus", "cpl-full-adapt", "cpl-clips", "fade", "rehearsal", "der++", "agem", "cpl-base+lwf+ewc"],
        slow=["cpl-plus"],
    ),
)
def test_every_method_learns_and_forecasts_around_holes(tmp_path, method):
    data = prepared(tmp_path, a=with_holes((5, 10, 12, 20)), b=with_holes((5, 10, 12, 20), 1))
    keys = {
        "methods": [method],
        "training.jitter": 1,
        "replay.every": 1,
        "evaluation.samples": 1,
    }
    run_recipe(load_recipe("arrays", BRIEF | keys), data, tmp_path / "runs", CPU)
    assert np.isfinite(api.load(tmp_path / "runs").scores[["psnr", "ssim", "mae"]]).all(axis=None)
    seen = with_holes((1, 5, 12, 20))[0]
    forecast = api.TrainedModel(RunFolder.of(tmp_path / "runs", method, 0).path).forecast(seen).frames
    assert forecast.shape == (5, 12, 20, 1)
    assert (np.isnan(forecast[..., 0]) == np.isnan(seen).all(0)).all()


def test_a_streams_scaled_frames_are_never_taken_for_the_datas_units(tmp_path):
    kelvin = 280 + with_holes((5, 10, 12, 20))
    scores_of(data := prepared(tmp_path, a=kelvin), tmp_path / "runs", {})
    model = api.TrainedModel(tmp_path / "runs/persistence/seed0")
    seen = api.stream("arrays", data=data).scored[0][0]["frames"][:5]
    with pytest.raises(UserError, match="standardised=True"):
        model.forecast(seen.numpy())
    own = model.forecast(kelvin[4, :5, None]).frames
    np.testing.assert_allclose(model.forecast(seen).frames, own, rtol=1e-6)
    known = ~np.isnan(kelvin[4, 4])
    np.testing.assert_allclose(own[0, ..., 0][known], kelvin[4, 4][known], rtol=1e-6)


class Wet(api.Metric):
    higher_is_better = True

    def __call__(self, forecast, truth, context):
        return ((forecast > 0.5) == (truth > 0.5)).double().mean((2, 3, 4))


def test_a_metric_that_would_count_missing_pixels_is_refused_but_never_sees_padding(tmp_path):
    keys = {"evaluation.metrics": [f"{__name__}:Wet"]}
    with pytest.raises(UserError, match="skips_missing"):
        scores_of(prepared(tmp_path / "holes", a=with_holes((5, 10, 20, 20))), tmp_path / "runs", keys)
    whole = np.random.default_rng(0).integers(2, size=(5, 10, 20, 20))
    scores = scores_of(prepared(tmp_path, a=whole), tmp_path / "runs", keys)
    assert scores["wet"] == pytest.approx((whole[4, 4] == whole[4, 5:]).mean())


def test_filling_takes_the_last_known_value_or_else_the_first():
    frames = torch.tensor([[np.nan, 2, np.nan, 4], [np.nan] * 4])
    assert filled(frames).tolist() == [[2, 2, 2, 4], [0, 0, 0, 0]]


def test_resizing_averages_the_known_pixels():
    frames = np.full((1, 32, 32, 1), 7, np.float32)
    frames[:, :16], frames[:, 21, 21] = np.nan, np.nan
    small = resize(frames, antialias=True, size=8)
    assert np.isnan(small[:, :4]).all() and small[:, 4:] == pytest.approx(7)


@pytest.mark.parametrize("size", [16, 32])
def test_arrays_are_never_scored_against_resized_truth(tmp_path, size):
    values = np.random.default_rng(0).random((5, 10, 20, 20))
    with pytest.raises(UserError, match="frame_size"):
        scores_of(data := prepared(tmp_path, a=values), tmp_path / "runs", {"frame_size": size})
    clip = api.stream("arrays", data=data, overrides={"budget": "demo"}).scored[0][0]["frames"]
    assert (~clip[0].isnan()).sum() == 400


def test_video_is_padded_to_any_size_and_never_enlarged(tiny_data):
    def stream(size):
        return open_for(tiny_recipe({"frame_size": size}).settings, tiny_data)

    padded = stream(20)
    assert padded.shape.frame == (3, 32, 32)
    plain = open_for(tiny_recipe({"frame_size": 20}).settings, tiny_data, padded=False)
    assert torch.equal(padded.shape.cropped(padded.scored[0][0]["frames"]), plain.scored[0][0]["frames"])
    with pytest.raises(UserError, match="never enlarged"):
        stream(128)
