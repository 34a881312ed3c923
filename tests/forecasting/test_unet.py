"""The U-Net model. The tests that run over all models cover its contract, its split and odd frames."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from builders import CPU, built, random_clips, run_recipe, scrambled, tiny_recipe
from tiers import tiered

from cplvid import api
from cplvid.core.noise import Noise
from cplvid.data.clips import Clips, ClipShape
from cplvid.forecasting.catalogue import STRATEGIES
from cplvid.forecasting.contract import Contract
from cplvid.forecasting.inputs import open_for
from cplvid.forecasting.models.losses import structure_errors
from cplvid.forecasting.models.unet import model as module
from cplvid.records.run import RunFolder

SHAPE = ClipShape(context=2, horizon=4, channels=3, size=16, action_size=2)
FORMS = ["unet", "unet-sample"]
SMALL = {"unet": {"hidden": 4, "code_size": 8}}


def settings_with(keys=None):
    return tiny_recipe(SMALL | (keys or {})).settings


def forecast(strategy, clips, horizon=4):
    return strategy.eval().predict(clips.split(2)[0], horizon, clips.task, clips.noise).frames


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("strategy", [*STRATEGIES, "replay-adapt"])
@pytest.mark.release
def test_it_keeps_the_contract_under_every_strategy(tiny_data, form, strategy):
    settings = settings_with()
    Contract(f"{form}+{strategy}", settings, open_for(settings, tiny_data), CPU).check()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [SHAPE, replace(SHAPE, channels=1, action_size=0)])
def test_every_parameter_gets_a_gradient(form, shape):
    strategy = scrambled(form, shape, settings_with(), tasks=1)
    strategy(random_clips(shape), 0.5)["frames"].backward()
    assert [name for name, weight in strategy.named_parameters() if not weight.grad.any()] == []


@pytest.mark.parametrize("form", FORMS)
def test_beyond_its_horizon_a_frame_follows_only_the_actions_so_far(form, monkeypatch):
    strategy, clips = scrambled(form, SHAPE, settings_with()), random_clips(replace(SHAPE, horizon=6), 2)
    whole, other = forecast(strategy, clips, 6), clips.actions.clone()
    other[:, 5] += 1
    changed = forecast(strategy, replace(clips, actions=other), 6) != whole
    assert changed.any(dim=(0, 2, 3, 4)).tolist() == [False] * 4 + [True] * 2
    monkeypatch.setattr(module, "CPU_PIXELS", 3 * 2 * 16**2)  # three frames of each clip at once
    torch.testing.assert_close(forecast(strategy, clips, 6), whole, atol=1e-4, rtol=0)


def test_a_clips_frames_share_one_noise():
    model, clips = scrambled("unet-sample", SHAPE, settings_with()).model, random_clips(SHAPE, 1)
    scene = model.encode(clips.frames[[0, 0], :2], None, clips.task.repeat(2), Noise.fresh(2)).scene
    frames = model.draw(scene, torch.zeros(2, 3, 8))
    torch.testing.assert_close(frames, frames[:, :1].expand_as(frames))
    assert (frames[0] - frames[1]).abs().max() > 0.01


def test_the_sampling_form_hands_on_no_frame_that_has_seen_its_target():
    strategy, clips = scrambled("unet-sample", SHAPE, settings_with()), random_clips(SHAPE)
    frames = strategy.training_rollout(strategy.model, clips, 0.0).frames
    assert torch.equal(frames, clips.frames[:, 1:2].expand_as(frames))


def test_the_structure_error_sees_lost_texture_and_not_brightness_or_missing_pixels():
    truth = torch.rand(2, 3, 16, 16)
    assert structure_errors(truth + 0.2, truth).abs().max() < 1e-4
    assert structure_errors(torch.full_like(truth, 0.5), truth).min() > 0.9
    valid = torch.rand_like(truth) < 0.5
    assert structure_errors(truth * valid, truth, valid).abs().max() < 1e-4


def coin_flips(clips):
    """A grey frame turns dark or bright, at random."""
    frames = torch.full((clips, 3, 1, 16, 16), 0.5)
    frames[:, 2] = torch.where(torch.rand(clips, 1, 1, 1) < 0.5, 0.1, 0.9)
    return Clips(frames, None, torch.zeros(clips, dtype=torch.long), Noise.fresh(clips))


@pytest.mark.release
def test_the_sampling_form_learns_to_draw_one_of_two_futures_and_not_their_mean():
    strategy = built("unet-sample", ClipShape(2, 1, 1, 16, 0), settings_with({"unet.one_frame": 0}))
    optimiser = torch.optim.Adam(strategy.trainable(), 0.005)
    for _ in range(150):
        optimiser.zero_grad()
        strategy(coin_flips(8), 0.0)["frames"].backward()
        optimiser.step()
    clips = coin_flips(32)
    assert (forecast(strategy, clips, 1).flatten(1).mean(1) - 0.5).abs().mean() > 0.25


@pytest.mark.parametrize("method", tiered(["unet+experts", "unet-sample+er"], slow=["unet-sample+er"]))
@pytest.mark.usefixtures("no_flops")
def test_an_export_forecasts_as_its_run_does(tiny_data, tmp_path, method):
    brief = {"methods": [method], "tasks": ["oak", "ice"], "training.steps": 2, "evaluation.max_clips": 1}
    run_recipe(tiny_recipe(SMALL | brief), tiny_data, tmp_path / "runs", CPU)
    model = api.TrainedModel(RunFolder.of(tmp_path / "runs", method, 0).path)
    model.save_pretrained(tmp_path / "model")
    frames, actions = torch.rand(4, 3, 16, 16), torch.rand(6, 2)
    loaded = api.TrainedModel.from_pretrained(tmp_path / "model")
    np.testing.assert_equal(*(vars(one.forecast(frames, actions=actions)) for one in (model, loaded)))
