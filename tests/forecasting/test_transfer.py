"""`cpl-transfer`: the image axes, the symmetries, and the experts that keep them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from builders import CPU, built, pushers_plan, random_clips, same_state, scrambled, tiny_recipe, written

from cplvid.core.errors import UserError
from cplvid.core.noise import Noise
from cplvid.data.clips import Clips, ClipShape, Context
from cplvid.data.streams import open_stream
from cplvid.envs.pushers_world import LABS
from cplvid.forecasting.models.image_axes import UNIT, ImageAxes, axes_of, flow_sums, image_jacobian
from cplvid.forecasting.prediction.imagination import Imagination
from cplvid.forecasting.prediction.inference import Belief
from cplvid.forecasting.start.loading import load_fitting


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return written(pushers_plan(("oak", "ice"), range(4), range(1)), tmp_path_factory.mktemp("labs") / "data")


def labs_in(folder, size=32):
    return open_stream(folder, context=2, horizon=3, actions=True, frame_size=size).training


def jacobian_of(task):
    return image_jacobian(sum(map(flow_sums, task.evenly(256))))


@pytest.mark.parametrize("size", [32, 64])
def test_the_jacobian_is_each_labs_true_travel_at_any_frame_size(folder, size):
    for task in labs_in(folder, size):
        jacobian, explained = jacobian_of(task)
        lab = LABS[task.name]
        assert jacobian.numpy() == pytest.approx(np.array([lab.x_action, lab.y_action]) / UNIT, abs=0.35)
        assert 0.8 < explained <= 1


@pytest.mark.parametrize("fault", ["unrelated", "one direction", "no actions", "still"])
def test_actions_that_do_not_span_the_motion_get_no_axes_and_no_symmetries(folder, fault):
    clips, axes = next(labs_in(folder)[0].evenly(256, 256)), ImageAxes()
    assert axes.fit([clips])
    changed = {
        "unrelated": {"actions": torch.randn_like(clips.actions)},
        "one direction": {"actions": clips.actions * torch.tensor([1, 0])},
        "no actions": {"actions": 0 * clips.actions},
        "still": {"frames": clips.frames[:, :1].expand_as(clips.frames)},
    }
    clips = replace(clips, **changed[fault], noise=Noise.fresh(len(clips)))
    assert not axes.fit([clips])
    assert torch.equal(axes.to_image, torch.eye(2))
    assert same_state(axes.turned(clips).named_tensors(), clips.named_tensors())


@pytest.mark.parametrize(("width", "symmetries"), [(9, 8), (11, 4)])
def test_a_turned_clip_moves_as_its_turned_actions_say(width, symmetries):
    axes, frames = ImageAxes(), torch.zeros(64, 2, 1, 9, width)
    axes.to_image = torch.tensor([[0.5, 1.0], [-2.0, 0.0]])
    axes.from_image, axes.found = axes.to_image.inverse(), torch.tensor(True)
    frames[:, 0, 0, 3, 2] = frames[:, 1, 0, 4, 4] = 1
    actions = (torch.tensor([2.0, 1.0]) @ axes.from_image).expand(64, 1, 2)
    turned = axes.turned(Clips(frames, actions, torch.zeros(64, dtype=torch.long), Noise.fresh(64)))
    moves = turned.frames.nonzero()[:, [4, 3]].view(64, 2, 2).diff(dim=1)
    assert torch.allclose(turned.actions @ axes.to_image, moves.float(), atol=1e-5)
    assert len(moves.unique(dim=0)) == symmetries


def test_each_expert_forecasts_and_plans_in_its_own_axes(folder):
    oak, ice = labs_in(folder)
    strategy, settings = (
        scrambled("cpl-transfer", oak.shape, tiny_recipe().settings, 1),
        tiny_recipe().settings,
    )
    plain = built("cpl-plus", oak.shape, settings)
    plain.model.load_state_dict(strategy.model.state_dict(), strict=False)
    for task in (oak, ice):
        strategy.begin_task(task)
        plain.begin_task(task)
    clip = next(oak.evenly(1))
    context, noise = clip.split(2)[0], clip.noise
    forecasts = strategy.eval().predict_under_each_task(context, 3, 2, noise)
    assert not torch.allclose(*forecasts, atol=1e-4)
    for task, forecast in zip((oak, ice), forecasts, strict=True):
        moves = Context(context.frames, context.actions @ jacobian_of(task)[0])
        label = torch.tensor([task.index], device=CPU)
        assert torch.allclose(plain.eval().predict(moves, 3, label, noise).frames, forecast, atol=1e-6)
        imagined = Imagination(
            strategy, Context(context.frames, context.actions[:, :1]), noise, Belief(label)
        )
        assert imagined.split is not None
        assert torch.allclose(imagined(context.actions[:, 1:]), forecast.clamp(0, 1), atol=1e-5)
        assert torch.allclose(imagined.advance(context.actions[:, 1]), forecast[:, 0].clamp(0, 1), atol=1e-5)


def test_the_control_starts_each_task_afresh_and_still_finds_its_axes(folder):
    oak, ice = labs_in(folder)
    strategy = built("fresh-transfer", oak.shape, tiny_recipe().settings)
    untrained = strategy.target.origin(strategy.model)
    strategy.begin_task(oak)
    with torch.no_grad():
        strategy.trainable()[0] += 1
    strategy.begin_task(ice)
    assert torch.equal(strategy.target.origin(strategy.model), untrained)
    assert torch.equal(axes_of(strategy.model).to_image, jacobian_of(ice)[0])


@pytest.mark.parametrize("actions", [0, 5])
def test_with_other_than_two_actions_it_is_cpl_plus(actions):
    shape = ClipShape(2, 3, 3, 16, actions)
    strategy, clips = built("cpl-transfer", shape, tiny_recipe().settings), random_clips(shape)
    assert (
        strategy.state_dict().keys() == built("cpl-plus", shape, tiny_recipe().settings).state_dict().keys()
    )
    assert next(iter(strategy.batches(clips, 0))) is clips


def test_with_hidden_boundaries_the_axes_are_fitted_to_the_tasks_batches_so_far(folder):
    settings = tiny_recipe({"schedule.boundaries": "hidden", "methods": ["cpl-transfer"]}).settings
    tasks = labs_in(folder)
    strategy = built("cpl-transfer", tasks[0].shape, settings)
    for task in tasks:
        strategy.begin_task(task)
        assert not axes_of(strategy.model).found
        for step, clips in enumerate(task.evenly(256)):
            list(strategy.batches(clips, step))
        assert torch.allclose(axes_of(strategy.model).to_image, jacobian_of(task)[0], atol=1e-4)


def test_a_start_in_other_axes_is_named_and_experts_are_never_merged(capsys):
    shape, settings = ClipShape(2, 3, 3, 16, 2), tiny_recipe().settings
    weights = built("finetune", shape, settings).model.state_dict()
    assert load_fitting(built("cpl-transfer", shape, settings), weights, "plain") == []
    assert "axes" in capsys.readouterr().err
    with pytest.raises(UserError, match=r"experts\.bytes would"):
        built("cpl-transfer", shape, tiny_recipe({"experts.bytes": 10**7, "appearance.weight": 1}).settings)
