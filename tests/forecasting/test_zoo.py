"""The baseline models."""

import pytest
import torch
from builders import CPU, built, pushers_plan, random_clips, scrambled, tiny_recipe, written
from tiers import tiered
from torch.nn import functional as F

from cplvid.data.clips import ClipShape
from cplvid.data.streams import sample_clips
from cplvid.experiment import load_recipe
from cplvid.forecasting.inputs import open_for
from cplvid.forecasting.models.layers.st_lstm import CellState, STLSTMCell
from cplvid.forecasting.models.phydnet import PhyCell
from cplvid.forecasting.training.loop import TrainingLoop
from cplvid.speed.reference import ReferenceCell

COLOUR = ClipShape(context=4, horizon=3, channels=3, size=16, action_size=2)
GREY = ClipShape(context=4, horizon=3, channels=1, size=16, action_size=0)
every_model = pytest.mark.parametrize("method", ["predrnn", "svg", "phydnet", "simvp", "diffusion"])
both_sizes = pytest.mark.parametrize("size", tiered(["fast", "paper"], quick=["fast"], slow=["paper"]))


@every_model
@both_sizes
@pytest.mark.parametrize("shape", [COLOUR, GREY])
def test_every_parameter_gets_a_gradient(method, size, shape):
    strategy = scrambled(method, shape, tiny_recipe(size=size).settings)
    sum(strategy(random_clips(shape), progress=0.5).values()).backward()
    assert [name for name, parameter in strategy.named_parameters() if not parameter.grad.any()] == []


@pytest.mark.parametrize("method", ["predrnn", "svg", "phydnet", "diffusion"])
@both_sizes
def test_a_forecast_follows_the_first_frame_and_only_the_actions_so_far(method, size):
    model, clips = (
        scrambled(method, COLOUR, tiny_recipe(size=size).settings).model.eval(),
        random_clips(COLOUR),
    )

    def forecast(frames=clips.frames[:, :4], actions=clips.actions):
        return model(frames, actions, clips.task, 3, clips.noise).frames

    actions, frames = clips.actions.clone(), clips.frames[:, :4].clone()
    actions[:, 4] += 1  # leads from frame 4 to frame 5, the second one forecast
    frames[:, 0] = 0
    assert (forecast(actions=actions) != forecast()).transpose(0, 1).flatten(1).any(1).tolist() == [0, 1, 1]
    assert not torch.equal(forecast(frames), forecast())


@pytest.mark.parametrize(
    ("method", "progress", "fed"),
    [("predrnn", 0, True), ("predrnn", 1, False), ("phydnet", 0, True), ("svg", 1, True)],
)
def test_training_feeds_true_frames_as_published(method, progress, fed):
    model, clips = (
        scrambled(method, GREY, tiny_recipe(size="paper").settings).model.eval(),
        random_clips(GREY),
    )
    future = clips.frames[:, 4:]
    if method == "svg":  # whose posterior reads the future in any case
        model.posterior.input.weight.data.zero_()
    a, b = (
        model(clips.frames[:, :4], None, clips.task, 3, clips.noise, one, progress)
        for one in (future, 1 - future)
    )
    assert (a.frames != b.frames).transpose(0, 1).flatten(1).any(1).tolist() == [False, fed, fed]


@pytest.fixture(scope="module")
def one_lab(tmp_path_factory):
    return written(pushers_plan(["oak"], train=range(24), test=range(1)), tmp_path_factory.mktemp("oak"))


@pytest.mark.parametrize("method", ["cpl-base", "predrnn", "svg", "phydnet", "simvp", "diffusion"])
@pytest.mark.parametrize(("size", "share"), tiered([("fast", 0.9), ("paper", 0.5)], slow=[("fast", 0.9)]))
def test_it_learns(one_lab, method, size, share):
    """At `fast` a new model is persistence, so it must beat that."""
    brief = {"context": 2, "horizon": 2, "training.steps": 50, "training.batch_size": 8}
    settings = tiny_recipe(brief | {"training.learning_rate": 0.01}, size).settings
    stream = open_for(settings, one_lab)
    strategy, clips = built(method, stream.shape, settings), sample_clips(stream.training, 64)
    context, future = clips.split(2)

    def error():
        return F.mse_loss(strategy.eval().predict(context, 2, clips.task, clips.noise).frames, future).item()

    before, loop = error(), TrainingLoop(strategy, stream.training, settings.training, 0, CPU)
    for step in range(loop.steps):
        loop.step(step)
    assert error() < share * before


def test_an_action_multiplies_the_maps_made_from_h():
    cell, (x, h, c, m), gains = (
        STLSTMCell(4, 4, 5, (8, 8)),
        torch.randn(4, 2, 4, 8, 8),
        torch.randn(2, 16, 1, 1),
    )
    gated = cell(x, CellState(h, c), m, cell.prepare(), gains)
    cell.from_h.register_forward_hook(lambda _, inputs, maps: gains * maps)
    torch.testing.assert_close(
        ReferenceCell.forward(cell, x, CellState(h, c), m, ()), gated, atol=1e-4, rtol=0
    )


def test_the_moment_loss_is_zero_for_finite_differences_alone():
    cell = PhyCell(hidden=2, order=3)
    differences = torch.tensor([[0, 1, 0], [-0.5, 0, 0.5], [1, -2, 1]])
    cell.derivatives.weight.data[:] = torch.einsum("iu,jv->ijuv", differences, differences).view(9, 1, 3, 3)
    assert cell.moment_loss() == 0
    cell.derivatives.weight.data.zero_()
    assert cell.moment_loss().item() == pytest.approx(2 * 9 / 81)


@pytest.mark.parametrize(
    ("method", "parameters"),
    [
        ("predrnn", 8_019_968),
        ("svg", 12_632_033),
        ("phydnet", 3_091_732),
        ("simvp", 15_632_961),
        ("diffusion", 2_731_200),
    ],
)
def test_the_paper_sizes_are_those_in_the_docs(method, parameters):
    with torch.device("meta"):
        strategy = built(
            method, ClipShape(10, 10, 1, 64, 0), load_recipe("kth", {"budget": "paper"}).settings
        )
    assert sum(parameter.numel() for parameter in strategy.parameters()) == parameters
