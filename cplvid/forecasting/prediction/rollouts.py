"""Candidate actions in a robot's own units, and the frames that a trained model expects under them."""

from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from torch.nn import functional as F

from cplvid.core.console import warn
from cplvid.core.device import full_precision
from cplvid.core.errors import UserError
from cplvid.data.clips import Context
from cplvid.data.scales import ActionScale
from cplvid.data.windows import for_model, is_from_stream
from cplvid.forecasting.prediction.actions import OwnActions, warn_of_other_units
from cplvid.forecasting.prediction.array_context import read_array_context
from cplvid.forecasting.prediction.context import as_array, read_context
from cplvid.forecasting.prediction.inference import Belief
from cplvid.forecasting.prediction.loaded import LoadedModel
from cplvid.forecasting.prediction.units import in_own_units
from cplvid.ingest import limits

SAMPLE_ROWS = 16  # of actions, by whose width and range the robot is told
DEVIATIONS = 2.0  # of the default bounds, on either side of the training actions' mean
warn_once = cache(warn)  # a planner comes here at every step


class Rollouts:
    """Reads one context and infers its task. Call it on candidates as often as you like."""

    @full_precision()
    def __init__(
        self,
        model: LoadedModel,
        frames: ArrayLike,
        past_actions: ArrayLike | None = None,
        task: str | None = None,
        *,
        like: ArrayLike | None = None,
        standardised: bool = False,
        seed: int | None = None,
    ) -> None:
        """With no `past_actions`, any other actions (..., A) that are `like` the robot's tell which it is."""
        if not model.shape.action_size:
            raise UserError("This model was trained without actions, so it has none to try. Use `forecast`.")
        if sensors := " and ".join(model.strategy.shape.sensors):
            raise UserError(f"This model needs {sensors}, which a rollout does not take. Use `forecast`.")
        model.check_task(task)
        self.model, shape = model, model.shape
        marked = [frames] if shape.value_range else [past_actions, like]
        self.standardised = standardised or any(map(is_from_stream, marked))
        context = self.read(frames)
        past = None if past_actions is None else rows_of(past_actions, "past_actions")
        if past is not None:
            if len(past) < (needed := max(1, len(context) - 1)):
                raise UserError(
                    f"These frames need {needed} past_actions between them, and there are {len(past)}."
                )
            if len(past) > (most := max(1, len(as_clip(frames, shape.channels)[0]) - 1)):
                raise UserError(
                    f"There are {len(past)} past_actions, and these frames take {most}. "
                    "Give only those that led from each frame to the next."
                )
            # A lone frame is taken to be at rest under its action.
            context, past = context.expand(needed + 1, -1, -1, -1), past[-needed:]
        sample = past if past is not None or like is None else rows_of(like, "actions")
        predictor, noise = model.predictor_for(shape.horizon), model.noise(seed)

        def between(scale: ActionScale | None) -> Tensor:
            if past is None:  # the training actions' mean, which only task inference sees
                return context.new_zeros(1, len(context) - 1, shape.action_size)
            return self.for_model(past, scale)[None]

        def infer(scale: ActionScale | None, label: int | None) -> Belief:
            strategy, seen = model.strategy, len(model.labels)
            guesses = past is None and label is None and strategy.tells_tasks_apart and seen > 1
            if guesses and not strategy.task_evidence(Context(context[None], between(scale)), seen).any():
                warn_once("With no `past_actions` the task is often inferred wrongly. Give them, or `task`.")
            return predictor.infer_from_past(context[None], between(scale), noise, label)

        belief, self.task, self.scale = model.infer_task(self.scales_for(sample, task), task, infer)
        self.numbers = self.scale.numbers if self.scale else shape.action_size  # in one action
        if self.scale and sample is not None:
            warn_of_other_units(self.for_model(sample, self.scale)[None])
        # No guess suits both velocities and position targets, and a lone frame needs none.
        start = len(context) - 1 if past is None else 0
        actions = between(self.scale)[:, start:]
        self.imagination = predictor.imagine(context[None, start:], actions, noise, int(belief.label))
        self.unseen = shape.cropped(context.isnan().all(0))  # pixels that stay missing
        self.frame = self.for_user(context[-1])
        self.last_action = None if past is None else past[-1]

    def scales_for(self, sample: Tensor | None, task: str | None) -> dict[str, ActionScale]:
        """Return the statistics of the tasks that these actions can be of, the likeliest first."""
        model = self.model
        learned = {name: one for name, one in model.action_scales.items() if not self.standardised}
        if sample is not None:
            rows = sample[:: -(-len(sample) // SAMPLE_ROWS)].numpy()
            own = OwnActions(rows, range(len(rows) + 1), 1)
            return own.scales_that_fit(learned, model.shape.action_size, task)
        scales = {name: one for name, one in learned.items() if name in model.tasks and task in (None, name)}
        differ = any(one != other for one, other in pairwise(scales.values()))
        if differ and not model.strategy.tells_tasks_apart:
            raise UserError(
                "This method does not tell tasks apart, and their actions have different units. "
                f"Give `past_actions`, or a `task` from {', '.join(scales)}."
            )
        return scales

    @full_precision()
    def __call__(self, actions: ArrayLike, last: int | None = None) -> Tensor:
        """From `actions` (N, steps, A) to frames (N, steps or `last`, H, W, C). N may be left out."""
        given = numbers_of(actions, "actions")
        if given.ndim not in (2, 3) or given.shape[-1] != self.numbers:
            raise UserError(
                f"The actions have shape {tuple(given.shape)}. Give them as (N, steps, {self.numbers}), "
                f"or one as (steps, {self.numbers})."
            )
        if (steps := given.shape[-2]) > limits.HORIZON:
            raise UserError(f"The horizon is from 1 to {limits.HORIZON:,} frames, not {steps}.")
        if last is not None and not (isinstance(last, int | np.integer) and 1 <= last <= steps):
            raise UserError(f"`last` counts frames, from 1 to the actions' {steps} steps, and is {last}.")
        candidates = self.for_model(given, self.scale).reshape(-1, steps, self.model.shape.action_size)
        frames = self.for_user(self.imagination(candidates, last))
        return frames if given.ndim == 3 else frames[0]

    @full_precision()
    def advance(self, action: ArrayLike) -> None:
        """Take one action (A,), so that `frame` and later calls start from where it leads."""
        taken = self.for_model(numbers_of(action, "action"), self.scale)
        self.frame = self.for_user(self.imagination.advance(taken[None])[0])

    def bounds(self, given: tuple[ArrayLike, ArrayLike] | None, *steps: int) -> tuple[NDArray, NDArray]:
        """Return the least and the greatest actions in their own units, each of shape (*steps, A)."""
        ends, shape = self.usual_bounds() if given is None else given, (*steps, self.numbers)
        try:
            low, high = (np.broadcast_to(np.asarray(end, float), shape) for end in ends)
        except (TypeError, ValueError) as problem:
            raise UserError(f"`bounds` is (low, high), each one number or {self.numbers}.") from problem
        if not (np.isfinite(high - low) & (low <= high)).all():
            raise UserError("`bounds` must be finite, and no low can be above its high.")
        return low, high

    def usual_bounds(self) -> tuple[ArrayLike, ArrayLike]:
        if self.scale:
            # Of joined actions, the second half is a single action.
            mean, std = np.array([self.scale.mean, self.scale.deviation])[:, -self.numbers :]
            return mean - DEVIATIONS * std, mean + DEVIATIONS * std
        scales = self.model.action_scales.values()
        if any(one.numbers != self.numbers for one in scales):
            raise UserError(
                "A stream's actions are joined or padded for this model, so no robot could take a new one. "
                "Give actions, and the frames of arrays, in their own units."
            )
        return (-DEVIATIONS, DEVIATIONS) if scales else (-1, 1)

    def read(self, frames: Any) -> Tensor:
        """Return the last frames of a clip, or a lone frame, as the model takes them. Shape (T, C, H, W)."""
        shape, framing, (clip, axes) = (
            self.model.shape,
            self.model.framing,
            as_clip(frames, self.model.shape.channels),
        )
        wanted = replace(shape, context=min(len(clip), shape.context), action_size=0)
        if not shape.value_range:
            given = read_context(clip, framing, wanted, None, None)
        elif self.standardised:
            given = read_array_context(in_own_units(as_array(clip), shape), wanted, None, "THWC", None)
        else:
            given = read_array_context(clip, wanted, None, axes, None, framing.missing)
        return for_model(given.frames, shape).to(self.model.device)

    def for_model(self, actions: Tensor, scale: ActionScale | None) -> Tensor:
        """Do as `ActionScale.standardised` does, with gradients. An action lasts for a whole frame."""
        if scale:
            mean, std = torch.tensor([scale.mean, scale.std], dtype=torch.float64)
            actions = ((actions.tile(1 + scale.joined) - mean) / std).float()
        return F.pad(actions, (0, self.model.shape.action_size - actions.shape[-1])).to(self.model.device)

    def for_user(self, frames: Tensor) -> Tensor:
        """Shape (..., C, H, W) to (..., H, W, C), without padding and in the data's own units."""
        frames = self.model.shape.cropped(frames)
        if not (values := self.model.shape.value_range):
            return frames.movedim(-3, -1)
        # An offset may dwarf the span, so this is in float64 wherever the device has it.
        frames = frames.masked_fill(self.unseen, torch.nan).movedim(-3, -1)
        frames = frames if frames.is_mps else frames.double()
        return frames * frames.new_tensor(values.spans) + frames.new_tensor(values.low)


def as_clip(frames: Any, channels: int) -> tuple[Any, str | None]:
    """Return a clip or a lone frame with time as its first axis, and its axes unless it names them itself."""
    array: NDArray = as_array(frames)
    if array.ndim not in (2, 3, 4) or not array.size:
        raise UserError(
            f"Give an array of frames as (T, H, W, C), or one as (H, W, C), not shape {array.shape}."
        )
    if array.ndim == 2 or (
        array.ndim == 3 and (array.shape[2] in (1, 3, channels) or len(array) == channels > 1)
    ):
        frames = array = np.asanyarray(frames)[None] if isinstance(frames, np.ndarray) else array[None]
    if hasattr(frames, "dims"):
        return frames, None
    return frames, "THW" if array.ndim == 3 else "THWC" if array.shape[3] == channels else "TCHW"


def numbers_of(given: ArrayLike, name: str) -> Tensor:
    """Return float32 on the CPU, which keeps a tensor's gradient."""
    if not isinstance(given, Tensor):
        if (array := as_array(given)).dtype.kind not in "fiub":
            raise UserError(f"The {name} must be an array of numbers, and these are {array.dtype}.")
        given = torch.from_numpy(array.astype(np.float32))
    if not (given.ndim and given.numel() and given.isfinite().all()):
        raise UserError(f"The {name}, of shape {tuple(given.shape)}, must be one or more finite rows.")
    return given.cpu().float()


def rows_of(given: ArrayLike, name: str) -> Tensor:
    numbers = numbers_of(given, name).detach()
    return numbers.reshape(-1, numbers.shape[-1])
