"""EWC, LwF and rehearsal."""

from copy import deepcopy

import pytest
import torch
from builders import CPU, counting_plan, random_clips, same_state, scrambled, tiny_recipe, written

from cplvid.data.clips import ClipShape, to_uint8
from cplvid.data.streams import sample_clips
from cplvid.forecasting.inputs import open_for
from cplvid.forecasting.models.base import Forecaster, Rollout
from cplvid.forecasting.strategies.ewc import EWC
from cplvid.forecasting.training.loop import TrainingLoop
from cplvid.nn.fisher import FisherPenalty

SHAPE = ClipShape(context=4, horizon=3, channels=1, size=16, action_size=0)


def after_first_task(data, method, overrides=None, size="fast"):
    settings = tiny_recipe(overrides, size).settings
    stream = open_for(settings, data)
    torch.manual_seed(0)
    strategy = scrambled(method, stream.shape, settings, tasks=1)
    strategy.end_task(stream.training[0])
    strategy.begin_task(stream.training[1])
    return strategy, stream, settings


class Slope(Forecaster):
    """A clip's gradient is its first pixel."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def forward(self, frames, actions, task, horizon, noise, targets=None, progress=1.0):
        return Rollout(targets, {"loss": self.weight * frames.flatten(1)[:, 0]})


def test_the_fisher_is_the_mean_of_squares_so_opposite_gradients_count():
    clips = random_clips(SHAPE)
    clips.frames[:, 0, 0, 0, 0] = torch.tensor([1.0, -1, 3, -3])
    assert EWC(Slope(), SHAPE, tiny_recipe().settings).fisher(clips) == [5]


def test_the_fisher_of_a_batch_is_that_of_its_clips_and_moves_no_statistics():
    strategy, clips = scrambled("svg+ewc", SHAPE, tiny_recipe(size="paper").settings), random_clips(SHAPE, 2)
    before = deepcopy(strategy.state_dict())
    together, first, second = (
        strategy.fisher(clips.part(part)) for part in (range(2), range(1), range(1, 2))
    )
    torch.testing.assert_close(together, [(a + b) / 2 for a, b in zip(first, second, strict=True)])
    assert any("running_mean" in name for name in before)
    assert same_state(strategy.state_dict(), before)
    assert strategy.training


def test_one_spring_pulls_as_each_tasks_own_would():
    spring, weight = FisherPenalty(), torch.randn(4, requires_grad=True)
    tasks = [(torch.tensor([0.0, 1, 2]), torch.randn(3)), (torch.tensor([0.0, 3, 0, 1]), torch.randn(4))]
    for fisher, old in tasks:
        spring.add(fisher, old)
    apart = sum((fisher * (weight[: len(old)] - old) ** 2).sum() for fisher, old in tasks)
    torch.testing.assert_close(*(torch.autograd.grad(pull, weight) for pull in (spring(weight), apart)))


@pytest.mark.parametrize(
    ("method", "term"),
    [
        ("predrnn-ewc", "ewc"),
        ("cpl-base-ewc", "ewc"),
        ("mixture+ewc", "ewc"),
        ("predrnn-lwf", "lwf"),
        ("phydnet+lwf", "lwf"),
    ],
)
def test_a_penalty_is_zero_until_the_weights_move(tiny_data, method, term):
    strategy, stream, _ = after_first_task(tiny_data, method)
    clips = sample_clips(stream.training[1:2], 2)
    # On some CPUs a pass with no gradient rounds otherwise, so LwF's teacher is not equal to the bit.
    assert strategy(clips, 0.5)[term] < 1e-9
    with torch.no_grad():
        for parameter in strategy.model.parameters():
            parameter += 0.01
    (penalty := strategy(clips, 0.5)[term]).backward()
    assert penalty > 1e-6
    assert any(
        parameter.grad is not None and parameter.grad.any() for parameter in strategy.model.parameters()
    )


@pytest.mark.parametrize(("method", "section"), [("predrnn-ewc", "ewc"), ("predrnn-lwf", "lwf")])
@pytest.mark.slow
def test_a_heavy_penalty_keeps_the_old_forecasts(tiny_data, method, section):
    drifts = []
    for weight in (0, 1e6):
        strategy, stream, settings = after_first_task(
            tiny_data, method, {f"{section}.weight": weight, "ewc.clips": 8}
        )
        clips = sample_clips(stream.training[:1], 4)
        inputs = clips.split(4)[0], 3, clips.task, clips.noise
        before = strategy.predict(*inputs).memories[-1]
        loop = TrainingLoop(
            strategy, stream.training[1:2], settings.training.model_copy(update={"steps": 15}), 0, CPU
        )
        for step in range(loop.steps):
            loop.step(step)
        drifts.append((strategy.predict(*inputs).memories[-1] - before).square().mean())
    assert drifts[1] < 0.2 * drifts[0]


def test_lwf_distils_nothing_on_the_first_task():
    assert "lwf" not in scrambled("predrnn-lwf", SHAPE, tiny_recipe().settings)(random_clips(SHAPE), 0.5)


def test_rehearsal_replays_its_few_real_clips_with_their_own_actions(tmp_path):
    strategy, stream, _ = after_first_task(written(counting_plan(), tmp_path), "rehearsal")
    real = sample_clips(stream.training[1:], 20)
    assert [len(list(strategy.batches(real, step))) for step in range(6)] == [1, 1, 2, 1, 1, 2]
    old, new = strategy.batches(real, 2)
    numbers = to_uint8(old.frames)[:, :, 0, 0, 0]
    assert new is real
    assert old.task.tolist() == [0] * 20
    assert set(numbers[:, 0].tolist()) == set(strategy.frames[0, :, 0, 0, 0, 0].tolist())
    assert torch.equal(old.actions[..., 0], numbers[:, :-1].float())
    assert strategy.frames.nbytes == 2 * 7 * 16 * 16
