"""SimVP and the diffusion forecaster."""

from unittest.mock import Mock

import pytest
import torch
from builders import CPU, random_clips, scrambled, tiny_recipe
from torch import nn

from cplvid.data.clips import ClipShape
from cplvid.forecasting.catalogue import STRATEGIES
from cplvid.forecasting.contract import Contract
from cplvid.forecasting.evaluation.cost import pass_flops
from cplvid.forecasting.inputs import open_for
from cplvid.forecasting.models.denoiser import Preconditioning
from cplvid.forecasting.models.diffusion import euler, noise_levels
from cplvid.forecasting.models.fixed_window import ActionCode
from cplvid.forecasting.models.layers.gsta import DilatedDepthwise

SHAPE = ClipShape(context=2, horizon=5, channels=3, size=16, action_size=2)
both_sizes = pytest.mark.parametrize("size", ["fast", "paper"])


def model_of(name, size="fast", keys=None):
    return scrambled(name, SHAPE, tiny_recipe(keys, size).settings).model.eval()


def forecast(model, clips, horizon=5, actions=None):
    actions = clips.actions if actions is None else actions
    return model(clips.frames[:, :2], actions[:, : horizon + 1], clips.task, horizon, clips.noise).frames


def changed_steps(a, b):
    return (a != b).transpose(0, 1).flatten(1).any(1).tolist()


@both_sizes
@pytest.mark.parametrize("name", ["simvp", "diffusion"])
def test_a_longer_horizon_extends_a_shorter_one(name, size):
    model, clips = model_of(name, size), random_clips(SHAPE)
    assert torch.equal(forecast(model, clips)[:, :4], forecast(model, clips, 4))


@both_sizes
@pytest.mark.parametrize(
    ("name", "action", "changed"),
    [("simvp", 5, [0, 0, 0, 0, 1]), ("simvp", 4, [0, 0, 1, 1, 1]), ("diffusion", 4, [0, 0, 0, 1, 1])],
)
def test_an_action_reaches_the_frame_that_it_leads_to_and_no_earlier_block(name, action, changed, size):
    model, clips = model_of(name, size), random_clips(SHAPE)
    (actions := clips.actions.clone())[:, action] += 1
    assert changed_steps(forecast(model, clips), forecast(model, clips, actions=actions)) == changed


def test_a_missing_action_is_no_change():
    code = ActionCode(rows=2, action_size=1, code_size=1)
    code.linear = nn.Identity()
    assert code(torch.tensor([[[0.0], [3]], [[1], [3]]]))[:, 2].sinh().tolist() == pytest.approx([0, 8])


@pytest.mark.parametrize("grid", [(8, 8), (4, 11), (32, 25)])
def test_the_dilated_convolution_is_torchs_own(grid):
    layer, maps = DilatedDepthwise(5, 7, 3), torch.randn(2, 5, *grid)
    torch.testing.assert_close(layer(maps), nn.Conv2d.forward(layer, maps))


@pytest.mark.parametrize("groups", [1, 6])
def test_a_convolutions_two_gradients_count_as_two_convolutions(groups):
    layer, strategy = nn.Conv2d(6, 6, 3, 2, 1, groups=groups), Mock()
    strategy.side_effect = lambda *_: {"loss": layer(torch.ones(1, 6, 8, 8, requires_grad=True)).sum()}
    assert pass_flops(strategy, None) == 3 * 2 * layer.weight.numel() * 4 * 4


def test_simvp_drops_paths_in_training_alone():
    model, clips = model_of("simvp", keys={"simvp.drop_path": 0.5}), random_clips(SHAPE, 8)
    other = type(clips)(clips.frames, clips.actions, clips.task, clips.noise.fork("other"))
    assert torch.equal(forecast(model, clips), forecast(model, other))
    assert not torch.equal(forecast(model.train(), clips), forecast(model, other))


def test_the_preconditioning_counts_the_offset_noise():
    coefficients = torch.stack(Preconditioning.of(torch.tensor(0.4), 0.3))
    assert coefficients.tolist() == pytest.approx([1.414, 0.5, 0.354, -0.173], abs=1e-3)


def test_the_sampler_takes_three_euler_steps():
    assert noise_levels(3) == pytest.approx([5, 0.283, 0.002, 0], abs=1e-3)
    assert euler(torch.tensor(1.0), lambda x, sigma: x / 2, noise_levels(3)) == pytest.approx(0.133, abs=1e-3)


def test_the_published_sampler_ends_on_grey_levels():
    levels = 255 * forecast(model_of("diffusion", "paper"), random_clips(SHAPE))
    torch.testing.assert_close(levels, levels.round().clamp(0, 255), atol=1e-3, rtol=0)


def test_training_pairs_each_noisy_frame_with_the_frames_and_actions_before_it():
    model, seen = model_of("diffusion", keys={"diffusion.log_sigma": -20}), []
    model.denoiser.register_forward_hook(lambda _, inputs, made: seen.append((*inputs, made)))
    numbers = torch.arange(7.0).expand(64, -1)
    frames = (numbers / 8)[..., None, None, None].expand(-1, -1, 3, 16, 16)
    actions, clips = numbers[:, :-1, None].expand(-1, -1, 2), random_clips(SHAPE, 64)
    rollout = model(frames[:, :2], actions, clips.task, 5, clips.noise, frames[:, 2:])
    (noisy, _, before, moves, estimate), (_, _, then, later_moves, _) = seen
    target = (4 * (noisy.mean((1, 2, 3)) + 1)).round()
    assert {*target.tolist()} == {2, 3, 4, 5}
    assert torch.equal(4 * (before[:, -1, 0, 0, 0] + 1), target - 1)
    assert torch.equal(moves[:, -1, 0], target - 1)
    assert torch.equal(later_moves[:, -1, 0], target)
    assert torch.equal(then[:, -1], estimate.clamp(-1, 1))
    assert not then.requires_grad
    assert torch.equal(rollout.frames, frames[:, [1] * 5])


@both_sizes
def test_lwf_distils_a_diffusion_models_forecast_and_never_its_denoised_target(tiny_data, size):
    settings = tiny_recipe(size=size).settings
    stream = open_for(settings, tiny_data)
    strategy, clips = scrambled("diffusion+lwf", stream.shape, settings), random_clips(stream.shape)
    strategy.end_task(stream.training[0])
    (term := strategy(clips, 0.5)["lwf"]).backward()
    assert any(weight.grad is not None and weight.grad.any() for weight in strategy.trainable())
    clips.frames[:, 4:] = 0
    assert strategy(clips, 0.5)["lwf"] == term > 0


@pytest.mark.parametrize("name", ["simvp", "diffusion"])
@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.release
def test_it_keeps_the_contract_under_every_strategy(tiny_data, name, strategy):
    settings = tiny_recipe().settings
    Contract(f"{name}+{strategy}", settings, open_for(settings, tiny_data), CPU).check()
