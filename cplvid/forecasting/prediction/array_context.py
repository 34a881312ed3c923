"""The frames that a forecast starts from, for a model of arrays."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from cplvid.core.console import warn
from cplvid.core.errors import UserError
from cplvid.data.clips import ClipShape
from cplvid.data.sources.arrays.axes import axes_of, checked, described, lengths
from cplvid.data.sources.arrays.files import Shape, open_sequences, reading
from cplvid.data.sources.arrays.frames import folder_of_frames, is_frame
from cplvid.data.sources.arrays.memory import as_numpy
from cplvid.data.sources.arrays.sequences import Sequences
from cplvid.data.sources.listing import find_all
from cplvid.forecasting.prediction.context import RATE_OF_IMAGES, VideoContext


def read_array_context(
    given: Any, shape: ClipShape, start: int | None, axes: str | None, key: str | None
) -> VideoContext:
    """Take one sequence in the data's own units. With no `start`, its last frames are the context."""
    axes = axes and checked(axes)
    choose = partial(axes_of, stated=axes) if axes else partial(axes_for, channels=shape.channels)
    arrays = sequences_of(given, choose, axes, key)
    if len(arrays) != 1:
        raise UserError(f"{given} gives {len(arrays)} arrays of frames, and a forecast takes one. See --key.")
    [array] = arrays
    count, frames, height, width, channels = array.sizes
    if (count, channels) != (1, shape.channels):
        raise UserError(
            f"{array.name} has {described(array.sizes)}. Give one sequence, where C is {shape.channels}."
        )
    span = range(frames)[-shape.context :] if start is None else range(frames)[start : start + shape.context]
    if len(span) < shape.context:
        where = f" from frame {start} on" if start else ""
        raise UserError(
            f"The model starts from {shape.context} frames, and {array.name} gives {len(span)}{where}."
        )
    if (height, width) != (shape.height, shape.width):
        warn(
            f"{array.name} is read as {described(array.sizes)}. They are resized to the model's "
            f"{shape.height}x{shape.width}, and the forecast has that size."
        )
    with reading(array.name), array.open() as opened:
        return VideoContext([*span], array.frames(opened, 0, span), None, RATE_OF_IMAGES)


def sequences_of(
    given: Any, choose: Callable[[str, Shape], str], axes: str | None, key: str | None
) -> list[Sequences]:
    if hasattr(given, "shape"):
        values, name = as_numpy(given), "this array"
        return [Sequences(name, values.shape, choose(name, values.shape), partial(nullcontext, values))]
    if not (isinstance(given, str | Path) and (path := Path(given)).exists()):
        raise UserError("This model takes an array, or a file or a folder of frames that exists.")
    if not path.is_dir():
        return open_sequences(path, str(path), choose, key)
    frames = [one for one in find_all(path, "*") if one.parent == path and is_frame(one, str(one), axes)]
    return [folder_of_frames(frames, str(path), axes, key)]


def axes_for(name: str, shape: Shape, channels: int) -> str:
    """The model's channels say where they are."""
    for axes in ("THW", "THWC", "TCHW"):
        if len(axes) == len(shape) and lengths(shape, axes)[-1] == channels:
            return axes
    raise UserError(
        f"{name} has shape {tuple(shape)}. Give one sequence, as (T, H, W, C) or (T, C, H, W), "
        f"where C is {channels}, or state --axes."
    )
