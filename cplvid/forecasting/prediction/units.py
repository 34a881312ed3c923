"""Deciding whether arrays are in the data's own units or standardised. Their values alone cannot tell."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cplvid.core.errors import UserError
from cplvid.data.clips import ClipShape
from cplvid.data.scales import ActionScale
from cplvid.data.windows import is_from_stream
from cplvid.forecasting.prediction.context import Actions, Video, as_array

TOLERANCE = 0.001  # of the range; if the two readings differ by less, either will do
MAX_SCALED_MEDIAN = 2.0  # values with a larger median cannot be standardised ones
AMBIGUOUS = (
    "These {} could be a stream's, which are scaled for the model. Pass standardised=True if they are, or "
    "standardised=False if they are in {} own units."
)


def is_standardised(
    video: Video, actions: Actions, stated: bool | None, shape: ClipShape, scales: Mapping[str, ActionScale]
) -> bool:
    if (shape.value_range or scales) and is_from_stream(video if shape.value_range else actions):
        if stated is False:
            raise UserError("This is a stream's clip, which is standardised. Leave that argument out.")
        return True
    if stated is not None or isinstance(video, str | Path | Mapping):
        return bool(stated)
    # Refuse what could have come from a stream, unless both readings mean the same.
    rows = None if actions is None or isinstance(actions, str | Path) else as_array(actions)
    frames = as_array(video)
    on_grid = {*shape.scored_grid} <= {*frames.shape[1:]}
    if on_grid and scales and rows is not None and rows.shape[1:] == (shape.action_size,):
        raise UserError(AMBIGUOUS.format("actions", "the robot's"))
    if shape.value_range and frames.shape[1:] == (shape.channels, *shape.scored_grid):
        values = np.ma.masked_invalid(np.moveaxis(frames, 1, -1))
        differs = (abs(shape.value_range.scaled(values) - values) > TOLERANCE).any()
        if frames.dtype.kind == "f" and differs and np.ma.median(abs(values)) <= MAX_SCALED_MEDIAN:
            raise UserError(AMBIGUOUS.format("frames", "the data's"))
    return False


def in_own_units(frames: NDArray, shape: ClipShape) -> NDArray:
    """Take the frames of a stream of arrays. Shape (T, C, H, W) to (T, H, W, C)."""
    assert shape.value_range
    if frames.shape[1:] != (wanted := (shape.channels, *shape.scored_grid)):
        raise UserError(f"A stream's frames have shape (T, *{wanted}), and these have {frames.shape}.")
    return shape.value_range.unscaled(np.moveaxis(frames, 1, -1))
