"""From a user's frames and actions to those that the model learns from."""

from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel

from cplvid.config.forecasting import ForecastingSettings
from cplvid.core.errors import UserError
from cplvid.core.sizes import enlarges, sides, size_of
from cplvid.data.clips import ClipShape
from cplvid.data.manifest import FRAME_SIZE, Framing
from cplvid.data.scales import ActionScale
from cplvid.data.windows import padded_shape
from cplvid.forecasting.prediction.actions import FAR
from cplvid.forecasting.prediction.context import as_array, as_frames, read_context
from cplvid.forecasting.prediction.rollouts import DEVIATIONS, numbers_of, warn_once

Bounds = tuple[ArrayLike, ArrayLike]
PAIRING = "An action goes with the frame at which it is taken, and leads to the next frame."


class Inputs(BaseModel, frozen=True):
    """The first frame and action fix these."""

    camera: tuple[int, int, int]  # the frames as they come: (H, W, C)
    shape: ClipShape
    scale: ActionScale | None

    @classmethod
    def of(
        cls, frame: ArrayLike, action: ArrayLike | None, bounds: Bounds | None, settings: ForecastingSettings
    ) -> Self:
        rows, columns, channels = one_frame(frame).shape
        if settings.actions and action is None:
            raise UserError(
                f"The first frame needs its action. {PAIRING} "
                'For video with no actions, pass overrides={"actions": False}.'
            )
        numbers = len(one_action(action)) if settings.actions and action is not None else 0
        size = settings.frame_size or FRAME_SIZE
        height, width = sides(size_of(rows, columns) if enlarges((rows, columns), size) else size)
        other_width = None if width == height else width
        shape = ClipShape(settings.context, settings.horizon, channels, height, numbers, other_width)
        return cls(
            camera=(rows, columns, channels), shape=padded_shape(shape), scale=scale_of(bounds, numbers)
        )

    @property
    def framing(self) -> Framing:
        return Framing(size=self.shape.frame_size, grey=self.shape.channels == 1)

    def frame(self, given: ArrayLike) -> NDArray[np.uint8]:
        """Resize it as `forecast` would. Shape (H, W, C)."""
        if (frame := one_frame(given)).shape != self.camera:
            raise UserError(f"This frame has shape {frame.shape}, and the first one had {self.camera}.")
        alone = replace(self.shape, context=1, action_size=0)
        return read_context(frame[None], self.framing, alone, None, None).frames[0]

    def action(self, given: ArrayLike | None) -> NDArray[np.float32] | None:
        """Return it as the model takes it. Shape (A,), which is (0,) for a model that takes none."""
        if not (numbers := self.shape.action_size):
            if given is not None:
                raise UserError("This learner has `actions` set to false, so it takes none.")
            return np.empty(0, np.float32)
        if given is None:
            return None
        if len(action := one_action(given)) != numbers:
            raise UserError(f"This action has {len(action)} numbers, and the first one had {numbers}.")
        action = self.scale.standardised(action) if self.scale else action
        if abs(action).max() > FAR:
            warn_once("Some actions are far too large for a network. Pass their range in `action_bounds`.")
        return action


def one_frame(given: ArrayLike) -> NDArray[np.uint8]:
    frame = as_array(given)
    wide = [side > 4 for side in frame.shape]  # as `as_frames` tells a side from the channels
    channels = [side for side in frame.shape if side <= 4]
    if wide not in ([True, True], [True, True, False], [False, True, True]) or {*channels} - {1, 3}:
        raise UserError(
            f"The frame has shape {frame.shape}. Give one as (H, W, C), (C, H, W) or (H, W), "
            "with 1 channel or 3."
        )
    if frame.dtype.kind == "f" and not np.isfinite(frame).all():
        raise UserError("Some of the frame's pixels are NaN or infinite. Fill them in, or end the episode.")
    return as_frames(frame[None])[0]


def one_action(given: ArrayLike) -> NDArray[np.float32]:
    if (action := np.atleast_1d(as_array(given))).ndim != 1:
        raise UserError(f"The action has shape {action.shape}. Give one as a row of numbers.")
    return numbers_of(action, "action's numbers").numpy()


def scale_of(bounds: Bounds | None, numbers: int) -> ActionScale | None:
    """A stream has no statistics in advance. With these, the planner's usual bounds are the given ones."""
    if bounds is None:
        return None
    try:
        low, high = (np.broadcast_to(np.asarray(end, float), numbers) for end in bounds)
        std = (high - low) / (2 * DEVIATIONS)
        # A deviation of exactly 1 would mark a column that never changes.
        std = np.where(std == 1, np.nextafter(1, 0), std)
        return ActionScale(numbers=numbers, mean=((low + high) / 2).tolist(), std=std.tolist())
    except (TypeError, ValueError) as problem:
        raise UserError(
            f"`action_bounds` is (low, high) for actions of {numbers} numbers. Each is one finite number or "
            "as many as an action has, and every low is below its high."
        ) from problem
