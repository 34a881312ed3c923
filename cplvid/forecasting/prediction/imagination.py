"""What a model expects after one context, under each of many candidate action sequences."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from cplvid.core.noise import Noise
from cplvid.data.clips import Context
from cplvid.data.missing import filled
from cplvid.forecasting.models.split import LatentForecaster
from cplvid.forecasting.prediction.inference import Belief
from cplvid.forecasting.strategies.base import Strategy, model_label
from cplvid.posterior.target import slots_of

CPU_PIXELS, GPU_PIXELS = 2**16, 2**21  # of the frames that are made at once; on a CPU they fit its cache


class Imagination:
    """The likeliest task alone forecasts, so the cost does not grow with the tasks.

    It is good until the strategy's weights change.
    """

    @torch.no_grad()
    def __init__(self, strategy: Strategy, context: Context, noise: Noise, belief: Belief) -> None:
        """`context` is one clip, with the actions between its frames."""
        self.strategy, self.context, self.noise, self.belief = strategy, context, noise, belief
        self.model, self.state = None, None
        if covers(strategy, ["replaced_weights"], ["predict", "predict_under_each_task"]):
            self.model = TaskModel(strategy.model, strategy.replaced_weights(int(belief.label)))
        self.label = model_label(strategy, belief.label)
        self.split = strategy.model if self.model and is_split(strategy.model) else None
        if self.model and self.split:
            frames = filled(context.frames) if strategy.shape.value_range else context.frames
            self.state = self.model.run(self.split.encode, frames, context.actions, self.label, noise)

    def __call__(self, candidates: Tensor, last: int | None = None) -> Tensor:
        """From standardised `candidates` (N, steps, A) to their `last` frames (N, last, C, H, W), or all."""
        shape, steps = self.strategy.shape, candidates.shape[1]
        candidates, last = candidates.to(self.context.frames), min(last or steps, steps)
        at_once = max(1, (CPU_PIXELS if candidates.is_cpu else GPU_PIXELS) // (shape.height * shape.width))

        def forecasts() -> list[Tensor]:
            parts = candidates.tensor_split(-(-len(candidates) // at_once))
            return [shape.bounded(self.forecast(part, last)) for part in parts]

        return torch.cat(self.model.run(forecasts) if self.model else forecasts())

    def forecast(self, candidates: Tensor, last: int) -> Tensor:
        if isinstance(self.split, LatentForecaster):
            return self.split.unroll_candidates(self.state, candidates, last)
        copies, steps = self.label.new_zeros(len(candidates)), candidates.shape[1]
        context, noise = self.context[copies], self.noise[copies]
        actions = None if context.actions is None else torch.cat([context.actions, candidates], dim=1)
        if self.model:
            made = self.strategy.model(context.frames, actions, self.label[copies], steps, noise)
        else:
            made = self.strategy.predict(
                Context(context.frames, actions), steps, self.belief.label[copies], noise
            )
        return made.frames[:, -last:]


class TaskModel(nn.Module):
    """A model with one task's weights, which take no gradient."""

    def __init__(self, model: nn.Module, replaced: dict[str, Tensor]) -> None:
        super().__init__()
        self.model, weights = model, dict(model.named_parameters()) | replaced
        slots = slots_of(model).items()
        self.placed = {f"model.{slot}": weights[name].detach() for slot, name in slots if name in weights}

    def forward(self, function: Callable[..., Any], *inputs: Any) -> Any:
        return function(*inputs)

    def run(self, function: Callable[..., Any], *inputs: Any) -> Any:
        """Call a function while the model has these weights."""
        return functional_call(self, self.placed, (function, *inputs), tie_weights=False)


def is_split(model: nn.Module) -> bool:
    """Whether it has a split that stands for its `forward`, whose output no hook changes."""
    stands = covers(model, ["encode", "step", "decode"], ["forward"])
    return isinstance(model, LatentForecaster) and stands and not model._forward_hooks


def covers(module: nn.Module, shortcuts: list[str], methods: list[str]) -> bool:
    """Whether no subclass has overridden one of `methods` since the last that defined one of `shortcuts`."""
    own = (vars(one).keys() for one in type(module).__mro__)
    return bool(next(names for names in own if names & {*shortcuts, *methods}) & {*shortcuts})
