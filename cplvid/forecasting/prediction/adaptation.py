"""Test-time adaptation: a few steps on one clip's own context, discarded after its forecast."""

from contextlib import ExitStack
from copy import deepcopy
from functools import partial

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from cplvid.config.forecasting import AdaptationSettings
from cplvid.core.noise import Noise
from cplvid.data.clips import SENSORS, Context
from cplvid.data.missing import known_errors
from cplvid.forecasting.models.base import Rollout
from cplvid.forecasting.strategies.base import Strategy

WEIGHT_BYTES = 32 * 2**20  # for all copies together; batching them does not speed up a large model
MOST_CLIPS = 16  # their activations are kept for the gradient


@torch.enable_grad()
def adapted(
    strategy: Strategy, clip: Context, task: Tensor, noise: Noise, settings: AdaptationSettings
) -> Strategy:
    """Return a copy that has learned to forecast the second half of this one context from its first."""
    copy = deepcopy(strategy)
    optimiser = torch.optim.Adam(copy.trainable(), settings.learning_rate)
    first, second = clip.halves()
    for step in range(settings.steps):
        forecast = copy.predict(first, second.shape[1], task, noise.fork(f"adaptation {step}")).frames
        optimiser.zero_grad()
        known_errors(forecast, second).mean().backward()
        optimiser.step()
    return copy


def clips_at_once(strategy: Strategy) -> int:
    return max(1, min(MOST_CLIPS, WEIGHT_BYTES // sum(weight.nbytes for weight in strategy.trainable())))


class AdaptedCopies:
    """What `adapted` gives for each clip, with `vmap` running all at once. `predict` takes the same clips."""

    @torch.enable_grad()
    def __init__(
        self, strategy: Strategy, context: Context, task: Tensor, noise: Noise, settings: AdaptationSettings
    ) -> None:
        self.module = PredictAsForward(strategy)
        self.weights = {
            name: torch.stack([weight.detach()] * len(context)).requires_grad_()
            for name, weight in self.module.named_parameters()
            if weight.requires_grad
        }
        # Adam is elementwise, so one optimiser acts as a separate one for each clip.
        optimiser = torch.optim.Adam(self.weights.values(), settings.learning_rate, fused=True)
        first, second = context.halves()
        for step in range(settings.steps):
            forecast = self.predict(first, second.shape[1], task, noise.fork(f"adaptation {step}")).frames
            optimiser.zero_grad()
            known_errors(forecast, second).mean(1).sum().backward()
            optimiser.step()

    def predict(self, context: Context, horizon: int, task: Tensor, noise: Noise) -> Rollout:
        inputs = {"frames": context.frames, "actions": context.actions, "task": task, "keys": noise.keys}
        alone = {
            name: tensor[:, None] for name, tensor in (inputs | context.sensors).items() if tensor is not None
        }
        with ExitStack() as hooks:
            # Before torch 2.14, GroupNorm fails on channels-last maps under vmap.
            for norm in (one for one in self.module.modules() if isinstance(one, nn.GroupNorm)):
                hooks.enter_context(norm.register_forward_pre_hook(lambda _, maps: maps[0].contiguous()))
            return Rollout(vmap(partial(self.predict_one, horizon))(self.weights, alone)[:, 0])

    def predict_one(self, horizon: int, weights: dict[str, Tensor], inputs: dict[str, Tensor]) -> Tensor:
        sensors = {name: inputs.get(name) for name in SENSORS}
        context, noise = Context(inputs["frames"], inputs.get("actions"), **sensors), Noise(inputs["keys"])
        return functional_call(self.module, weights, (context, horizon, inputs["task"], noise))


class PredictAsForward(nn.Module):
    """Exposes `predict` as `forward`, the only method that `functional_call` can call."""

    def __init__(self, strategy: Strategy) -> None:
        super().__init__()
        self.strategy = strategy

    def forward(self, context: Context, horizon: int, task: Tensor, noise: Noise) -> Tensor:
        return self.strategy.predict(context, horizon, task, noise).frames
