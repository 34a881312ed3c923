import pytest
import torch
from builders import built, random_clips, scrambled, tiny_recipe
from torch.distributions import Normal, kl_divergence
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

from cplvid.data.clips import ClipShape
from cplvid.experiment import load_recipe
from cplvid.forecasting.models.layers.st_lstm import CellState, SlimSTLSTMCell, STLSTMCell
from cplvid.forecasting.models.mixture.conditioning import TiledConditioning
from cplvid.forecasting.models.mixture.settings import MixtureSettings
from cplvid.nn import gaussian
from cplvid.nn.task_table import grow_task_tables
from cplvid.speed.reference import plain_twin

COLOUR = ClipShape(context=4, horizon=3, channels=3, size=16, action_size=2)
GREY = ClipShape(context=4, horizon=3, channels=1, size=16, action_size=0)
KTH = ClipShape(context=10, horizon=10, channels=1, size=64, action_size=0)
both_sizes = pytest.mark.parametrize("size", ["fast", "paper"])


def model_of(size, method="cpl-full", shape=COLOUR, overrides=None):
    return scrambled(method, shape, tiny_recipe(overrides, size).settings).model


def forecast(model, clips, **changes):
    inputs = {
        "frames": clips.frames[:, :4],
        "actions": clips.actions,
        "task": clips.task,
        "noise": clips.noise,
    }
    return model(horizon=3, **inputs | changes)


@pytest.mark.parametrize("kind", [STLSTMCell, SlimSTLSTMCell])
def test_a_cell_changes_every_state_and_reads_every_input(kind):
    x, h, c, m = inputs = [torch.randn(2, 4, 8, 8, requires_grad=True) for _ in range(4)]
    cell = kind(4, 4, 3, (8, 8))
    state, memory = cell(x, CellState(h, c), m, cell.prepare())
    assert not any(torch.allclose(new, old) for new, old in ((state.h, h), (state.c, c), (memory, m)))
    assert all(gradient.any() for gradient in torch.autograd.grad(state.h.sum(), inputs))


def test_the_published_cell_follows_its_equations():
    cell, (x, h, c, m) = STLSTMCell(4, 4, 5, (8, 8)), torch.randn(4, 2, 4, 8, 8)
    xi, xf, xg, xo, xi2, xf2, xg2 = cell.from_x(x).chunk(7, 1)
    hi, hf, hg, ho = cell.from_h(h).chunk(4, 1)
    mi, mf, mg = cell.from_m(m).chunk(3, 1)
    new_c = (xf + hf + 1).sigmoid() * c + (xi + hi).sigmoid() * (xg + hg).tanh()
    new_m = (xf2 + mf + 1).sigmoid() * m + (xi2 + mi).sigmoid() * (xg2 + mg).tanh()
    both = torch.cat([new_c, new_m], 1)
    new_h = (xo + ho + cell.from_memories(both)).sigmoid() * cell.fuse(both).tanh()
    torch.testing.assert_close(
        cell(x, CellState(h, c), m, cell.prepare()), ((new_h, new_c), new_m), atol=1e-4, rtol=0
    )


def test_task_kernels_equal_a_convolution_of_the_tiled_one_hot_label():
    conditioning = TiledConditioning(3, (8, 8), MixtureSettings(hidden=4, latent_size=3))
    grow_task_tables(conditioning, 2)
    kernels = torch.nn.init.normal_(conditioning.task_kernels.rows).view(2, 4, 5, 5).transpose(0, 1)
    code, task = torch.randn(3, 3), torch.tensor([1, 0, 1])
    tiled = torch.cat([code, F.one_hot(task)], 1)[..., None, None].expand(-1, -1, 8, 8)
    weight = torch.cat([conditioning.convolution.weight, kernels], 1)
    expected = conditioning.norm(F.conv2d(tiled, weight, conditioning.convolution.bias, padding=2))
    torch.testing.assert_close(conditioning(code, task), expected, atol=1e-4, rtol=1e-4)


def test_the_kl_divergence_equals_torchs():
    q, p = (gaussian.Gaussian(*torch.randn(2, 5, 3)) for _ in range(2))
    expected = kl_divergence(*(Normal(one.mean, (one.log_variance / 2).exp()) for one in (q, p))).sum(-1)
    torch.testing.assert_close(gaussian.kl_divergence(q, p), expected)


@both_sizes
@pytest.mark.parametrize("shape", [COLOUR, GREY])
@pytest.mark.parametrize("method", ["cpl-base", "cpl-full"])
def test_every_parameter_gets_a_gradient_but_those_of_other_tasks(size, shape, method):
    strategy = scrambled(method, shape, tiny_recipe(size=size).settings)
    task = int(strategy.model.uses_task)
    sum(strategy(random_clips(shape, task=task), progress=0.5).values()).backward()
    for name, parameter in strategy.named_parameters():
        if name.startswith("frozen"):
            assert parameter.grad is None, name
        elif name.endswith(".rows"):
            assert parameter.grad.flatten(1).any(1).tolist() == [row == task for row in range(3)], name
        else:
            assert parameter.grad.any(), name


@both_sizes
def test_the_forecast_follows_the_task_the_noise_and_only_the_actions_so_far(size):
    model, clips = model_of(size), random_clips(COLOUR)
    frames = forecast(model, clips).frames
    assert frames.shape == (4, 3, 3, 16, 16)
    assert not torch.allclose(forecast(model, clips, task=clips.task + 1).frames, frames)
    assert not torch.allclose(forecast(model, clips, noise=clips.noise.fork("other")).frames, frames)
    actions = clips.actions.clone()
    actions[:, 4] += 1  # leads from frame 4 to frame 5, the second one forecast
    changed = (forecast(model, clips, actions=actions).frames != frames).transpose(0, 1).flatten(1).any(1)
    assert changed.tolist() == [False, True, True]


@both_sizes
def test_cpl_base_takes_no_task(size):
    model, clips = model_of(size, "cpl-base"), random_clips(COLOUR)
    assert torch.equal(forecast(model, clips, task=clips.task + 1).frames, forecast(model, clips).frames)


@both_sizes
def test_the_loss_compares_each_prediction_with_the_next_frame(size):
    plain_loss = {"mixture.loss": "mse", "mixture.context_weight": 0}
    model, clips = model_of(size, overrides=plain_loss), random_clips(COLOUR)
    rollout = forecast(model, clips, targets=clips.frames[:, 4:])
    expected = (rollout.frames - clips.frames[:, 4:]).square().mean((2, 3, 4)).sum(1)
    torch.testing.assert_close(rollout.losses["frames"], expected)


@pytest.mark.parametrize(("progress", "share"), [(0, 1), (1 / 3, 0.5), (2 / 3, 0), (1, 0)])
def test_scheduled_sampling_feeds_ever_fewer_true_frames(progress, share):
    model = plain_twin(scrambled("cpl-full", COLOUR, tiny_recipe(size="paper").settings)).model
    clips, fed = random_clips(COLOUR, clips=60), []
    model.prior.register_forward_pre_hook(lambda _, inputs: fed.append(inputs[0]))
    forecast(model, clips, targets=clips.frames[:, 4:], progress=progress)
    true = (torch.stack(fed, 1) == clips.frames[:, :-1]).flatten(2).all(2)
    assert true[:, :4].all()
    assert true[:, 4:].float().mean().item() == pytest.approx(share, abs=0.12 if share == 0.5 else 0)


def test_free_nats_drop_a_small_kl():
    clips = random_clips(COLOUR)
    for free_nats, counted in ((0, True), (1e6, False)):
        model = model_of("paper", overrides={"mixture.free_nats": free_nats})
        assert forecast(model, clips, targets=clips.frames[:, 4:]).losses["kl"].any() == counted


def test_an_untrained_fast_model_is_persistence():
    model, clips = built("cpl-full", COLOUR, tiny_recipe().settings).model, random_clips(COLOUR)
    expected = clips.frames[:, 3:4].expand(-1, 3, -1, -1, -1)
    torch.testing.assert_close(forecast(model, clips).frames, expected, atol=1e-4, rtol=0)


@both_sizes
def test_growing_keeps_the_earlier_tasks_and_starts_from_the_last(size):
    model, clips = model_of(size), random_clips(COLOUR, task=2)
    before = forecast(model, clips).frames
    grow_task_tables(model, 5)
    assert torch.equal(forecast(model, clips).frames, before)
    assert torch.equal(forecast(model, clips, task=clips.task + 2).frames, before)


def on_kth(budget):
    with torch.device("meta"):
        strategy = plain_twin(built("cpl-full", KTH, load_recipe("kth", {"budget": budget}).settings))
        grow_task_tables(strategy, 6)
    return strategy


def test_the_paper_model_has_the_published_size():
    parameters = sum(parameter.numel() for parameter in on_kth("paper").trainable())
    assert parameters == pytest.approx(27.07e6, rel=0.02)


@pytest.mark.release
@pytest.mark.parametrize(("budget", "gflop", "tolerance"), [("paper", 273.6, 2.7), ("fast", 3, 0.5)])
def test_a_training_clip_costs_what_the_docs_say(budget, gflop, tolerance):
    strategy = on_kth(budget)
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        sum(strategy(random_clips(KTH, clips=1), progress=0.5).values()).backward()
    assert counter.get_total_flops() / 1e9 == pytest.approx(gflop, abs=tolerance)
