"""Many candidates from one context give what a forecast gives, for every model and strategy."""

from dataclasses import replace

import pytest
import torch
from builders import CPU, TINY, built, random_clips, scrambled, tiny_recipe
from tiers import tiered

from cplvid import api
from cplvid.core.errors import UserError
from cplvid.data.clips import ClipShape, Context
from cplvid.data.value_range import ValueRange
from cplvid.forecasting.catalogue import MODELS
from cplvid.forecasting.inputs import open_for
from cplvid.forecasting.methods import find_method
from cplvid.forecasting.models.action_flow.model import ActionFlow
from cplvid.forecasting.prediction import imagination as module
from cplvid.forecasting.prediction.predictor import Predictor
from cplvid.forecasting.strategies.base import add_modules_for
from cplvid.forecasting.strategies.experts.strategy import Experts
from cplvid.speed.timing import perturb

SHAPE = ClipShape(context=4, horizon=3, channels=3, size=16, action_size=2)
STEPS = 7  # more than twice the horizon of training
NOISE = api.Noise(torch.tensor([5]))


def assert_agrees(strategy, settings, context=4, task=1, frames=None):
    """Compare with each candidate's own forecast. Return the imagination, the candidates and their frames."""
    clip, candidates = random_clips(strategy.shape, 1), torch.randn(3, STEPS, 2)
    frames, past = clip.frames[:, :context] if frames is None else frames, clip.actions[:, : context - 1]
    imagination = Predictor(strategy, 3, settings).imagine(frames, past, NOISE, task)
    label, noise = imagination.belief.label, NOISE.fork("sample 0")
    with torch.no_grad():
        contexts = [Context(frames, torch.cat([past, one[None]], dim=1)) for one in candidates]
        expected = torch.cat([strategy.predict(one, STEPS, label, noise).frames for one in contexts])
    expected = strategy.shape.bounded(expected)
    torch.testing.assert_close(imagination(candidates), expected, atol=5e-4, rtol=0)
    torch.testing.assert_close(imagination(candidates, last=2), expected[:, -2:], atol=5e-4, rtol=0)
    return imagination, candidates, expected


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("context", [1, 4])
@pytest.mark.parametrize("size", tiered(["fast", "paper"], quick=["fast"], slow=["paper"]))
def test_each_model_imagines_what_it_forecasts(model, context, size, monkeypatch):
    monkeypatch.setattr(module, "CPU_PIXELS", 2 * 16**2)  # so that the candidates come in two parts
    settings = tiny_recipe({"diffusion.rounds": False}, size).settings
    strategy = scrambled(model, SHAPE, settings)
    imagination, candidates, expected = assert_agrees(strategy, settings, context)
    assert (imagination.split is None) == (model == "simvp")
    assert not torch.equal(expected[0], expected[1])
    imagination(candidates.requires_grad_(), last=1).sum().backward()
    assert candidates.grad.flatten(1).any(1).all()
    assert all(weight.grad is None for weight in strategy.parameters())
    if imagination.split is not None:
        steps = torch.cat([imagination.advance(action[None]) for action in candidates[0, :2]])
        rest = imagination(candidates[:1, 2:])[0]
        torch.testing.assert_close(torch.cat([steps, rest]), expected[0], atol=5e-4, rtol=0)


def after_three_tasks(name, data, settings):
    stream = open_for(settings, data)
    strategy = built(name, stream.shape, settings)
    for task in stream.training:
        add_modules_for(strategy, task.index + 1, CPU)
        strategy.begin_task(task)
        perturb(one for one in strategy.trainable() if one.numel())
        if name != "experts+ewc":  # whose Fisher information no forecast reads
            strategy.end_task(task)
    return strategy


@pytest.mark.parametrize(
    "name", ["experts", "experts+ewc", "fresh", "packnet", "lora", "meta-replay", "fade"]
)
def test_each_strategy_imagines_with_the_tasks_own_weights(name, tiny_data):
    settings = tiny_recipe({"meta_replay.hidden": [4]}, "action-flow").settings
    strategy = after_three_tasks(name, tiny_data, settings)
    made = []
    for task in range(3):
        torch.manual_seed(0)
        imagination, _, frames = assert_agrees(strategy, settings, task=task)
        made.append(frames)
    assert (imagination.split is None) == torch.equal(made[0], made[1]) == (name == "fade")


def test_only_the_likeliest_expert_is_unpacked_and_the_context_is_read_once(tiny_data, monkeypatch):
    settings = tiny_recipe(size="action-flow").settings
    strategy, clip = after_three_tasks("cpl-plus", tiny_data, settings), random_clips(SHAPE, 1)
    monkeypatch.setattr(strategy, "task_evidence", lambda *_: torch.tensor([[0.0], [50.0], [0.0]]))
    predictor = Predictor.of(find_method("cpl-plus", settings), strategy, 3, settings)
    inputs, candidates = (clip.frames[:, :4], clip.actions[:, :3], NOISE), torch.randn(5, 3, 2)
    imagination, expected = predictor.imagine(*inputs), predictor.imagine(*inputs, 1)(candidates)
    monkeypatch.setattr(strategy.earlier, "unpacked", None)
    monkeypatch.setattr(strategy.model.scene, "forward", None)
    assert torch.equal(imagination(candidates), expected)


class Dimmed(ActionFlow):
    def forward(self, *inputs):
        return api.Rollout(super().forward(*inputs).frames / 2)


class DimmedExperts(Experts):
    def predict(self, *inputs):
        return api.Rollout(super().predict(*inputs).frames / 2)


class Hooking(api.Strategy):
    def __init__(self, model, shape, settings):
        super().__init__(model, shape, settings)
        model.register_forward_pre_hook(lambda _, inputs: (inputs[0] / 2, *inputs[1:]))


class Drifting(api.Forecaster):
    """Its submodule has the name of a method of the split."""

    def __init__(self, shape, settings):
        super().__init__()
        self.encode = torch.nn.Linear(2, 1)

    def forward(self, frames, actions, task, horizon, noise, targets=None, progress=1.0):
        drift = self.encode(actions[:, -horizon:]).cumsum(1)
        return api.Rollout(frames[:, -1:] + drift[..., None, None] / 20)


@pytest.mark.parametrize("name", ["Dimmed", "DimmedExperts", "Hooking", "Drifting", "Drifting+experts"])
def test_a_users_class_imagines_what_it_forecasts(name, tiny_data):
    settings = tiny_recipe(size="action-flow").settings
    strategy = after_three_tasks(f"test_imagination:{name}", tiny_data, settings)
    imagination, candidates, expected = assert_agrees(strategy, settings)
    torch.testing.assert_close(imagination.advance(candidates[:1, 0]), expected[:1, 0], atol=5e-4, rtol=0)
    assert imagination.context.frames.shape[1] == SHAPE.context


@pytest.mark.parametrize("masked", [False, True])
def test_missing_pixels_are_filled_in(masked):
    shape = replace(SHAPE, value_range=ValueRange(low=[0] * 3, high=[1] * 3), masked=masked)
    settings, frames = tiny_recipe().settings, torch.rand(1, 4, *SHAPE.frame)
    frames[:, 2:, :, :5] = torch.nan
    assert assert_agrees(scrambled("mixture", shape, settings), settings, frames=frames)[0].split is not None


class Sliding(api.LatentForecaster):
    def __init__(self, shape, settings):
        super().__init__()
        self.push = torch.nn.Linear(2, 1)

    def encode(self, frames, actions, task, noise):
        return {"frame": frames[:, -1], "shade": frames.new_zeros(len(frames), 1)}

    def step(self, state, action):
        return state | {"shade": state["shade"] + self.push(action) / 20}

    def decode(self, state):
        return state["frame"] + state["shade"][..., None, None]


class Disagreeing(Sliding):
    def forward(self, *inputs):
        made = super().forward(*inputs)
        return replace(made, frames=0.9 * made.frames)

    def decode(self, state):
        return super().decode(state)


class Counting(Sliding):
    def encode(self, *inputs):
        return super().encode(*inputs) | {"steps": set()}

    def step(self, state, action):
        state["steps"].add(len(state["steps"]))
        return super().step(state, len(state["steps"]) * action)


def test_the_contract_takes_a_model_that_has_only_the_split(tiny_data):
    assert api.check(Sliding, data=tiny_data, overrides=TINY, device="cpu") is None


@pytest.mark.parametrize(
    ("faulty", "fault"), [(Disagreeing, "another forecast"), (Counting, "changes the state")]
)
def test_the_contract_refuses_a_split_that_is_not_the_forward(tiny_data, faulty, fault):
    with pytest.raises(UserError, match=fault):
        api.check(faulty, data=tiny_data, overrides=TINY, device="cpu")
