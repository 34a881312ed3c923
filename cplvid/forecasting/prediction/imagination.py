"""What a model expects after one context, under each of many candidate action sequences."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from cplvid.core.noise import Noise
from cplvid.data.clips import Context
from cplvid.data.missing import filled
from cplvid.forecasting.models.image_axes import axes_of, in_image_axes, with_image_axes
from cplvid.forecasting.models.masking import with_masks, with_whole_context
from cplvid.forecasting.models.sensors import asked_by
from cplvid.forecasting.models.split import LatentForecaster
from cplvid.forecasting.prediction.inference import Belief
from cplvid.forecasting.strategies.base import Strategy, model_label
from cplvid.posterior.target import slots_of

CPU_PIXELS, GPU_PIXELS = 2**18, 2**22  # of the frames that are made in one step


class Imagination:
    """The likeliest task alone forecasts, so the cost does not grow with the tasks.

    It is good until the strategy's weights change.
    """

    @torch.no_grad()
    def __init__(self, strategy: Strategy, context: Context, noise: Noise, belief: Belief) -> None:
        """`context` is one clip, with the actions between its frames."""
        self.strategy, self.context, self.noise, self.belief = strategy, context, noise, belief
        self.model, self.label = None, model_label(strategy, belief.label)
        if covers(strategy, ["replaced_weights"], ["predict", "predict_under_each_task"]):
            self.model = TaskModel(strategy.model, strategy.replaced_weights(int(belief.label)))
        self.split = None if is_hooked(strategy.model) or not self.model else split_of(strategy.model)
        if self.split is not None:
            frames = filled(context.frames) if strategy.shape.value_range else context.frames
            self.state = self.run(self.split.encode, frames, self.moves(context.actions), self.label, noise)

    def __call__(self, candidates: Tensor, last: int | None = None) -> Tensor:
        """From standardised `candidates` (N, steps, A) to their `last` frames (N, last, C, H, W), or all."""
        shape, steps = self.strategy.shape, candidates.shape[1]
        candidates, last = candidates.to(self.context.frames), min(last or steps, steps)
        at_once = max(1, (CPU_PIXELS if candidates.is_cpu else GPU_PIXELS) // (shape.height * shape.width))

        def forecasts() -> Tensor:
            # Fresh memory costs as much as the model does, so each part is written into its place.
            frames, done = candidates.new_empty(len(candidates), last, *shape.frame), 0
            for part in candidates.tensor_split(-(-len(candidates) // at_once)):
                frames[done : done + len(part)] = shape.bounded(self.forecast(part, last))
                done += len(part)
            return frames

        return self.run(forecasts)

    @torch.no_grad()
    def advance(self, action: Tensor) -> Tensor:
        """Take an action (1, A), and return the frame (1, C, H, W) that later calls start from.

        A model with no split reads its latest frames again, as many as the recipe's context has.
        """
        shape = self.strategy.shape
        if self.split is not None:
            self.state = self.run(self.split.step, self.state, self.moves(action))
            return shape.bounded(self.run(self.split.decode, self.state))
        assert self.context.actions is not None
        frames = torch.cat([self.context.frames, self(action[:, None])], dim=1)
        self.context = Context(frames, torch.cat([self.context.actions, action[:, None]], dim=1)).last(
            shape.context
        )
        self.noise = self.noise.fork("next")
        return frames[:, -1]

    def run(self, function: Callable[..., Any], *inputs: Any) -> Any:
        return self.model.run(function, *inputs) if self.model else function(*inputs)

    def moves(self, actions: Tensor | None) -> Any:
        model = self.strategy.model
        return self.run(in_image_axes, model, actions) if axes_of(model) else actions

    def forecast(self, candidates: Tensor, last: int) -> Tensor:
        if self.split is not None:
            return self.split.unroll_candidates(self.state, in_image_axes(self.split, candidates), last)
        copies, steps = self.label.new_zeros(len(candidates)), candidates.shape[1]
        context, noise = self.context[copies], self.noise[copies]
        actions = None if context.actions is None else torch.cat([context.actions, candidates], dim=1)
        context = replace(context, actions=actions)
        if self.model:
            made = self.strategy.run_model(self.strategy.model, context, self.label[copies], steps, noise)
        else:
            made = self.strategy.predict(context, steps, self.belief.label[copies], noise)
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


def split_of(model: nn.Module) -> LatentForecaster | None:
    """Return the model if it has a split that stands for its `forward`. `encode` takes no sensors."""
    stands = covers(model, ["encode", "step", "decode"], ["forward"]) and not asked_by(type(model))
    return model if isinstance(model, LatentForecaster) and stands else None


def is_hooked(model: nn.Module) -> bool:
    """Whether a hook, other than cplvid's own, may change what `forward` takes or gives."""
    hooks = {*model._forward_pre_hooks.values(), *model._forward_hooks.values()}
    return bool(hooks - {with_masks, with_whole_context, with_image_axes})


def covers(module: nn.Module, shortcuts: list[str], methods: list[str]) -> bool:
    """Whether no subclass has overridden one of `methods` since the last that defined one of `shortcuts`."""
    own = (vars(one).keys() for one in type(module).__mro__)
    return bool(next(names for names in own if names & {*shortcuts, *methods}) & {*shortcuts})
