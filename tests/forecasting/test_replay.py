from copy import deepcopy

import pytest
import torch
from builders import CPU, counting_plan, same_state, tiny_recipe, written
from tiers import tiered

from cplvid.data.streams import open_stream, sample_clips
from cplvid.forecasting.inputs import open_for
from cplvid.forecasting.learner import ForecastingLearner
from cplvid.forecasting.methods import find_method
from cplvid.forecasting.strategies.cpl.generative_replay import KeptActions
from cplvid.forecasting.strategies.cpl.predictive_replay import GeneratedClips


def learner_in_task(data, task, overrides=None, size="fast"):
    """Return a `cpl-full` learner that has learned the tasks before this one, and begun it."""
    settings = tiny_recipe(overrides, size).settings
    learner = ForecastingLearner(
        find_method("cpl-full", settings), open_for(settings, data), settings, 0, CPU
    )
    for segment in learner.schedule[:task]:
        learner.begin(segment)
        train(learner, segment)
        learner.end(segment)
    learner.begin(learner.schedule[task])
    return learner


def train(learner, segment):
    loop = learner.loop(segment)
    for step in range(loop.steps):
        loop.step(step)


@pytest.mark.parametrize(("task", "sizes"), [(0, [1, 1, 1]), (2, [1, 1, 2])])
def test_every_third_step_adds_a_batch_of_one_earlier_task(tiny_data, task, sizes):
    learner = learner_in_task(tiny_data, task)
    real = sample_clips([learner.stream.training[task]], 2)
    steps = [list(learner.state.batches(real, step)) for step in range(30)]
    assert [len(batches) for batches in steps] == sizes * 10
    assert all(batches[-1] is real for batches in steps)
    replayed = [batches[0] for batches in steps if len(batches) == 2]
    assert {tuple(clips.task.tolist()) for clips in replayed} == {(old, old) for old in range(task)}
    assert all(clips.frames.shape == real.frames.shape for clips in replayed)


@pytest.mark.parametrize("size", tiered(["fast", "paper"], quick=["fast"]))
def test_the_frozen_copies_are_the_last_tasks_and_never_change(tiny_data, size):
    learner = learner_in_task(tiny_data, 2, size=size)
    strategy = learner.state
    assert torch.equal(strategy.frozen_model.network.head.output.weight, strategy.model.head.output.weight)

    def dream():
        torch.manual_seed(1)
        return strategy.generate(task=1, clips=2).frames

    before, generated = deepcopy(strategy), dream()
    train(learner, learner.schedule[2])
    for name in ("frozen_model", "frozen_generator", "model", "generator"):
        unchanged = same_state(getattr(strategy, name).state_dict(), getattr(before, name).state_dict())
        assert unchanged == name.startswith("frozen")
    assert torch.equal(dream(), generated)
    assert not strategy.frozen_model.network.training


def test_a_replayed_batch_trains_the_world_model_and_the_generator(tiny_data):
    learner = learner_in_task(tiny_data, 1)
    train(learner, learner.schedule[1])
    strategy = learner.state
    clips = strategy.generate(task=0, clips=2)
    assert isinstance(clips, GeneratedClips)
    strategy.zero_grad()
    sum(strategy(clips, progress=0.5).values()).backward()
    assert strategy.model.head.output.weight.grad.any()
    assert strategy.generator.from_latent.weight.grad.any()


@pytest.mark.release
def test_generated_first_frames_keep_each_labs_colours(tiny_data):
    learner = learner_in_task(tiny_data, 2, {"training.steps": 40, "horizon": 1, "context": 2})
    real = torch.stack(
        [sample_clips([task], 8).frames.mean((0, 1, 3, 4)) for task in learner.stream.training]
    )
    generated = torch.stack([learner.state.generate(task, 8).frames[:, 0].mean((0, 2, 3)) for task in (0, 1)])
    torch.testing.assert_close(generated, real[:2], atol=0.08, rtol=0)


@pytest.mark.parametrize(("share", "sequences"), [(0.0, 1), (0.07, 1), (0.3, 3)])
def test_a_share_of_the_action_sequences_is_kept_and_at_least_one(tiny_data, share, sequences):
    stream = open_stream(tiny_data, context=2, horizon=3, actions=True)
    kept = KeptActions(stream.shape, share)
    kept.keep(stream.training[0])
    assert kept.actions.shape == (23 * sequences, 2)


def test_replayed_actions_are_unbroken_windows_of_the_task_asked_for(tmp_path, tiny_data):
    counting = open_stream(written(counting_plan(), tmp_path), context=4, horizon=3, actions=True)
    kept = KeptActions(counting.shape, share=1)
    kept.keep(open_stream(tiny_data, context=4, horizon=3, actions=True).training[0])
    kept.keep(counting.training[1])
    steps = kept.sample(task=1, clips=100)[..., 0]
    assert set(steps[:, 0].tolist()) == {0, 1, 2, 3, 4, 5, 40, 41, 42}
    assert (steps.diff() == 1).all()
