from copy import deepcopy

import pytest
import torch
from builders import SIZES, same_state
from test_strategies import learn, learner_of

from cplvid import api
from cplvid.core.errors import UserError
from cplvid.core.noise import Noise
from cplvid.data.clips import ClipShape
from cplvid.data.streams import sample_clips
from cplvid.forecasting.methods import find_method
from cplvid.forecasting.strategies.cpl.clip_replay import sample_moving_frames
from cplvid.forecasting.strategies.cpl.initial_frames import CodePriors, InitialFrameGenerator
from cplvid.forecasting.strategies.cpl.settings import InitialFrameSettings
from cplvid.runner.checkpoint import Checkpoint, Position, save_checkpoint

OPENINGS = {"openings": {"steps": 2, "clips": 8, "widths": [4, 4], "components": 3}}


@pytest.fixture(scope="module")
def on_third_task(tiny_data):
    learner = learner_of("cpl-clips", tiny_data, OPENINGS)
    learn(learner, 0, 1)
    learner.begin(learner.schedule[2])
    return learner


def test_the_prior_draws_each_cluster_as_often_as_it_was_seen_and_nothing_between():
    torch.manual_seed(0)
    priors = CodePriors(components=4, size=2)
    priors.add_task(torch.cat([0.1 * torch.randn(300, 2) - 2, 0.1 * torch.randn(100, 2) + 2]))
    drawn = priors.sample(0, Noise.fresh(4000))
    assert (drawn[:, 0] > 0).float().mean() == pytest.approx(0.25, abs=0.03)
    assert (drawn.abs() - 2).abs().max() < 0.6
    assert drawn[drawn[:, 0] < 0].std(0).tolist() == pytest.approx([0.1, 0.1], abs=0.02)


def test_an_opening_shows_one_figure_in_motion_and_a_later_task_changes_none():
    torch.manual_seed(0)
    bars, places = torch.zeros(2, 2, 1, 16, 16), [(2, 4), (12, 10)]
    for clip, columns in enumerate(places):
        for frame, column in enumerate(columns):
            bars[clip, frame, :, :, column : column + 2] = 1
    settings = InitialFrameSettings(steps=60, widths=[8, 8], components=2, latent_size=2)
    generator, noise = InitialFrameGenerator(ClipShape(2, 1, 1, 16, 0), settings), Noise.fresh(12)
    generator.add_task(bars)
    drawn = generator.sample(0, noise)
    errors, nearest = (drawn[:, None] - bars).abs().flatten(2).amax(2).min(1)
    assert errors.max() < 0.45 and set(nearest.tolist()) == {0, 1}
    generator.add_task(torch.full((1, 2, 1, 16, 16), 0.5))
    assert torch.equal(generator.sample(0, noise), drawn)
    torch.testing.assert_close(generator.sample(1, noise), torch.full_like(drawn, 0.5), atol=0.01, rtol=0)


def test_an_opening_is_drawn_from_where_its_clip_moves():
    torch.manual_seed(0)
    frames = torch.tensor([[0, 0, 0, 1, 1], [0, 2, 2, 2, 2], [3, 3, 3, 3, 3.0]])[..., None, None, None]
    assert sample_moving_frames(frames, 2).flatten(1).tolist() == [[0, 1], [0, 2], [3, 3]]
    assert sample_moving_frames(frames, 1).flatten().tolist() == [0, 0, 3]


def test_every_batch_is_joined_by_the_earlier_tasks_in_turn(on_third_task):
    real = sample_clips([on_third_task.stream.training[2]], 3)
    batches = [batch for step in range(2) for batch in on_third_task.state.batches(real, step)]
    assert [batch.task.tolist() for batch in batches] == [[2, 2, 2, 0, 0, 1], [2, 2, 2, 1, 1, 0]]
    assert all(torch.equal(batch.frames[:3], real.frames) for batch in batches)


def test_dreams_are_as_hard_to_forecast_as_real_clips_and_their_context_stays_clean(on_third_task):
    torch.manual_seed(0)
    strategy, context = on_third_task.state, on_third_task.settings.context
    generated = strategy.generate(1, 16)
    added = strategy.with_error_noise(generated).frames - generated.frames
    assert not added[:, :context].any()
    start, future = (real := next(on_third_task.stream.training[1].evenly(32, 32))).split(context)
    forecast = strategy.frozen_model(start.frames, start.actions, real.task, future.shape[1], real.noise)
    typical = (forecast.frames - future).square().mean((2, 3, 4)).log().mean(0).exp().sqrt()
    torch.testing.assert_close(added[:, context:].std((0, 2, 3, 4)), typical, rtol=0.2, atol=0)


@pytest.mark.parametrize("keys", [{}, {"actions": False, "training.mirror": True}], ids=["actions", "none"])
def test_it_resumes_exactly_within_a_task(tiny_data, tmp_path, keys):
    whole, resumed = (learner_of("cpl-clips", tiny_data, OPENINGS | keys) for _ in range(2))
    learn(whole, 0)
    whole.begin(segment := whole.schedule[1])
    (loop := whole.loop(segment)).step(0)
    save_checkpoint(tmp_path / "saved", Position(), whole.state, loop.optimiser)
    resumed.restore(checkpoint := Checkpoint.read(tmp_path / "saved"), segment)
    checkpoint.restore_optimiser((again := resumed.loop(segment)).optimiser)
    for learner, one in ((whole, loop), (resumed, again)):
        one.step(1)
        learner.end(segment)
    assert same_state(whole.state.state_dict(), resumed.state.state_dict())
    assert whole.state.generator.frames == (2 if keys else 1)


def test_the_generators_training_counts_among_the_flops(on_third_task):
    learner = deepcopy(on_third_task.state)
    flops = learner.end_task_flops()
    learner.generator.settings = learner.generator.settings.model_copy(update={"steps": 6})
    assert learner.end_task_flops() == 3 * flops > 0


@pytest.mark.parametrize("method", ["cpl-clips-adapt", "clip-replay+ewc", "replay+ewc"])
@pytest.mark.release
def test_it_keeps_the_contract(tiny_data, method):
    keys = SIZES["action-flow"] | OPENINGS
    api.check(method, data=tiny_data, overrides=keys, device="cpu")


def test_what_is_tuned_and_what_it_stacks_with(on_third_task):
    settings = on_third_task.settings
    assert list(find_method("mixture+clip-replay", settings).search) == [
        "openings.noise",
        "training.learning_rate",
    ]
    with pytest.raises(UserError, match="cannot stack with er"):
        find_method("er+clip-replay", settings)
