import pytest
import torch
from builders import TINY

from cplvid import api
from cplvid.core.errors import UserError

SHAPE = api.ClipShape(context=3, horizon=2, channels=1, size=1, action_size=1)


class Summing(api.FixedWindow):
    """The next frame is the sum of the window."""

    def predict_window(self, frames, actions, task, noise):
        self.actions.append(actions.flatten().tolist())
        return frames.sum(1, keepdim=True)


@pytest.mark.parametrize(
    ("context", "forecast", "first_actions"),
    [
        ([1], [3, 5, 9], [0, 0, 1, 2]),
        ([1, 2, 4], [7, 13, 24], [1, 2, 3, 4]),
        ([9, 1, 2, 4], [7, 13, 24], [2, 3, 4, 5]),
    ],
)
def test_any_context_reaches_any_horizon_with_its_actions_in_step(context, forecast, first_actions):
    model, frames = Summing(SHAPE, None), torch.tensor(context).view(1, -1, 1, 1, 1)
    model.actions, actions = [], torch.arange(1, len(context) + 3).view(1, -1, 1)
    assert model(frames, actions, torch.zeros(1), 3, api.Noise.fresh(1)).frames.flatten().tolist() == forecast
    assert model.actions[0] == first_actions
    assert model.actions[-1][-2:] == [len(context) + 2, 0]


class Wrapped(api.FixedWindow):
    def __init__(self, shape, settings):
        super().__init__(shape, settings)
        self.net = torch.nn.Conv3d(shape.context, shape.horizon, 1)

    def predict_window(self, frames, actions, task, noise):
        return self.net(frames)


class Rigid(Wrapped):
    def forward(self, frames, actions, task, horizon, noise, targets=None, progress=1.0):
        forecast = self.net(frames)
        return api.Rollout(forecast, {} if targets is None else self.losses(forecast, targets))


@pytest.mark.parametrize("strategy", ["replay", "experts", "meta-replay"])
def test_a_fixed_window_needs_the_wrapper_and_is_told_so_in_one_message(tiny_data, strategy):
    options = {"data": tiny_data, "overrides": TINY, "device": "cpu"}
    api.check((Wrapped, strategy), **options)
    message = (
        r"^[^\n]*RuntimeError[^\n]*\(test_fixed_window.py, line \d+\)[^\n]*from \d frames[^\n]*FixedWindow\.$"
    )
    with pytest.raises(UserError, match=message):
        api.check((Rigid, strategy), **options)


class TrainingOnly(api.Strategy):
    def forward(self, clips, progress):
        losses = super().forward(clips, progress)
        torch.autograd.grad(losses["frames"], self.trainable(), retain_graph=True, allow_unused=True)
        return losses


def test_a_failure_outside_training_says_so(tiny_data):
    with pytest.raises(UserError, match="outside training"):
        api.check(TrainingOnly, data=tiny_data, overrides=TINY, device="cpu")
