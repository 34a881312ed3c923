from itertools import product

import pytest
import torch
from builders import random_clips, scrambled, tiny_recipe
from torch.nn import functional as F

from cplvid.data.clips import ClipShape
from cplvid.forecasting.models.layers.convolution import (
    DirectConvolution,
    WinogradConvolution,
    convolution,
    transforms,
)
from cplvid.forecasting.models.layers.st_lstm import SlimSTLSTMCell
from cplvid.speed.cases import relative_error
from cplvid.speed.reference import plain_twin

COLOUR = ClipShape(context=4, horizon=3, channels=3, size=16, action_size=2)
GREY = ClipShape(context=4, horizon=3, channels=1, size=32, action_size=0)


@pytest.mark.parametrize(
    ("kernel", "grid", "kind"),
    [
        (3, 4, WinogradConvolution),
        (3, 16, WinogradConvolution),
        (5, 4, WinogradConvolution),
        (5, 12, WinogradConvolution),
        (5, 6, DirectConvolution),
        (1, 8, DirectConvolution),
        (7, 8, DirectConvolution),
    ],
)
@pytest.mark.parametrize("batch", [1, 3])
def test_a_convolution_and_its_gradients_equal_torchs(kernel, grid, kind, batch):
    shapes = (batch, grid, grid, 2), (batch, grid, grid, 5), (6, 7, kernel, kernel), (6,)
    a, b, weight, bias = inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    convolve, upstream = convolution(weight, bias, (grid, grid)), torch.randn(batch, grid, grid, 6)
    assert type(convolve) is kind
    expected = F.conv2d(torch.cat([a, b], -1).movedim(-1, 1), weight, bias, padding="same").movedim(1, -1)
    results = [[maps, *torch.autograd.grad(maps, inputs, upstream)] for maps in (convolve(a, b), expected)]
    assert relative_error(zip(*results, strict=True)) < 2e-5


def test_a_convolution_trains_after_its_first_use_was_in_inference_mode():
    transforms.cache_clear()
    weight, bias, maps = torch.randn(2, 2, 3, 3, requires_grad=True), torch.zeros(2), torch.ones(1, 4, 4, 2)
    with torch.inference_mode():
        convolution(weight, bias, (4, 4))(maps)
    convolution(weight, bias, (4, 4))(maps).sum().backward()
    assert weight.grad[0, 0].round().tolist() == [[9, 12, 9], [12, 16, 12], [9, 12, 9]]


def everything(model, clips, context, horizon, training):
    """Return a rollout's frames, memories and losses, and the gradients of what it would be trained on."""
    targets = clips.frames[:, context : context + horizon] if training else None
    actions = None if clips.actions is None else clips.actions[:, : context + horizon - 1]
    rollout = model(clips.frames[:, :context], actions, clips.task, horizon, clips.noise, targets, 0.3)
    loss = sum(rollout.losses.values()).sum() if training else rollout.frames.square().sum()
    gradients = torch.autograd.grad(loss, list(model.parameters()), allow_unused=True)
    used = [gradient for gradient in gradients if gradient is not None]
    return [rollout.frames, *rollout.memories, *rollout.losses.values(), *used]


@pytest.mark.parametrize(
    ("size", "shape", "changes"),
    [
        ("fast", GREY, {}),
        ("paper", COLOUR, {}),
        ("fast", COLOUR, {"conditioning": "tiled", "kernel": 7, "teacher_forcing": 0.5}),
        ("paper", GREY, {"cell": "slim", "head": "flow", "kernel": 3}),
    ],
)
def test_the_tuned_model_equals_the_plain_one(size, shape, changes):
    settings = tiny_recipe({f"mixture.{key}": value for key, value in changes.items()}, size).settings
    strategy, clips = scrambled("cpl-full", shape, settings), random_clips(shape)
    clips.task.copy_(torch.tensor([2, 0, 1, 2]))
    models = strategy.model, plain_twin(strategy).model
    for (context, horizon), training in product([(4, 3), (1, 3), (3, 1)], [True, False]):
        results = [everything(model, clips, context, horizon, training) for model in models]
        assert relative_error(zip(*results, strict=True)) < 1e-3, (context, horizon, training)


@pytest.mark.parametrize("size", ["fast", "paper"])
def test_in_bf16_the_memory_stays_fp32_and_the_forecast_close(size):
    model, clips = (
        scrambled("cpl-full", COLOUR, tiny_recipe(size=size).settings).model,
        random_clips(COLOUR, 2),
    )
    exact = everything(model, clips, 2, 2, training=True)
    with torch.autocast("cpu", torch.bfloat16):
        rough = everything(model, clips, 2, 2, training=True)
    assert rough[1].dtype == torch.float32
    assert 1e-4 < relative_error(zip(rough[:5], exact[:5], strict=True)) < 0.05


def test_a_users_own_cell_is_called_as_it_is():
    class Forgetful(SlimSTLSTMCell):
        def forward(self, x, state, m, layers):
            return super().forward(x, state, m, layers)[0], torch.zeros_like(m)

    model, clips = scrambled("cpl-full", COLOUR, tiny_recipe().settings).model, random_clips(COLOUR)
    model.transition.cells[-1].__class__ = Forgetful
    assert not model(clips.frames[:, :4], clips.actions, clips.task, 3, clips.noise).memories[-1].any()
