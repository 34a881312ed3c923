"""The action-flow model."""

from dataclasses import replace

import pytest
import torch
from builders import CPU, built, random_clips, scrambled, tiny_recipe
from tiers import tiered

from cplvid.core.noise import Noise
from cplvid.data.clips import Clips, ClipShape
from cplvid.forecasting.contract import Contract
from cplvid.forecasting.inputs import open_for
from cplvid.forecasting.models.action_flow.direct import spread_steps
from cplvid.forecasting.models.layers.warping import pixel_centres, warp

SHAPE = ClipShape(context=2, horizon=4, channels=3, size=16, action_size=2)


def settings_with(**keys):
    return tiny_recipe({f"action_flow.{key}": value for key, value in keys.items()}, "action-flow").settings


def forecast(strategy, clips, horizon=4, context=2):
    return strategy.eval().predict(clips.split(context)[0], horizon, clips.task, clips.noise).frames


@pytest.mark.parametrize(
    "method", ["action-flow-by-task+replay-adapt", "cpl-plus", "single", "action-flow+ewc+lwf"]
)
@pytest.mark.parametrize("actions", [True, False])
@pytest.mark.release
def test_it_keeps_the_contract(tiny_data, method, actions):
    settings = tiny_recipe({"actions": actions, "appearance.weight": 1}, "action-flow").settings
    Contract(method, settings, open_for(settings, tiny_data), CPU).check()


def test_a_flow_of_one_pixel_shifts_by_one_pixel():
    frames, sources = torch.rand(1, 3, 8, 8), pixel_centres((8, 8)).repeat(1, 2, 1, 1, 1)
    sources[:, 1, 0] += 2 / 8
    still, moved = warp(frames, sources).unbind(1)
    torch.testing.assert_close(still, frames)
    torch.testing.assert_close(moved[..., :-1], frames[..., 1:])


def test_an_action_changes_the_frame_that_it_leads_to_and_none_before():
    strategy, clips = scrambled("finetune", SHAPE, settings_with()), random_clips(replace(SHAPE, horizon=10))
    whole = forecast(strategy, clips, 10)
    torch.testing.assert_close(forecast(strategy, clips, 6), whole[:, :6])
    for action in (1, 4, 5, 10):
        other = clips.actions.clone()
        other[:, action] += 1
        changed = (forecast(strategy, replace(clips, actions=other), 10) != whole).any(dim=(0, 2, 3, 4))
        assert changed.tolist().index(True) == action - 1


@pytest.mark.parametrize("lone", [False, True])
def test_the_training_loss_is_that_of_the_forecast_from_the_context_or_its_first_frame(lone):
    strategy = scrambled("finetune", SHAPE, settings_with(frames_per_clip=4, one_frame=float(lone)))
    clips, context = random_clips(SHAPE), 1 if lone else 2
    errors = forecast(strategy, clips, 4, context) - clips.frames[:, context : context + 4]
    wanted = (errors.square().mean(dim=(2, 3, 4)) / 1e-4).log1p().sum(1).mean()
    torch.testing.assert_close(strategy(clips, 0.0)["frames"], wanted)


def test_every_step_is_trained_on_equally_often():
    steps = spread_steps(10, 3, Noise.fresh(5000))
    assert all(len(set(clip)) == 3 for clip in steps.tolist())
    assert (steps.flatten().bincount() / 5000).tolist() == pytest.approx([0.3] * 10, abs=0.03)


def spots(clips, targets):
    """A spot on a walk, with its steps or its next places as the actions."""
    places = (0.15 * torch.randn(clips, 6, 2)).cumsum(1)
    frames = (-(pixel_centres((16, 16)) - places[..., None, None]).square().sum(2, keepdim=True) / 0.1).exp()
    actions = places[:, 1:] / 0.3 if targets else places.diff(dim=1) / 0.15
    return Clips(frames, actions, torch.zeros(clips, dtype=torch.long), Noise.fresh(clips))


@pytest.mark.parametrize("targets", tiered([False, True], slow=[False]))
def test_it_learns_to_move_a_spot_by_velocities_or_by_targets(targets):
    strategy = built("finetune", replace(SHAPE, channels=1), settings_with())
    optimiser = torch.optim.Adam(strategy.trainable(), 0.01)
    for _ in range(120):
        optimiser.zero_grad()
        strategy(spots(8, targets), 0.0)["frames"].backward()
        optimiser.step()
    clips = spots(32, targets)
    own, misled = (
        forecast(strategy, one) for one in (clips, replace(clips, actions=clips.actions.roll(1, 0)))
    )
    own, misled, still = (
        (one - clips.frames[:, 2:]).square().mean() for one in (own, misled, clips.frames[:, 1:2])
    )
    assert own < still / 4 and misled > still
