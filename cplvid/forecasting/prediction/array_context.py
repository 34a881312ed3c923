"""The frames that a forecast starts from, for a model of arrays."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from cplvid.core.errors import UserError
from cplvid.data.clips import ClipShape
from cplvid.data.sources.arrays.axes import ORDER, lengths
from cplvid.data.sources.arrays.files import open_sequences, reading
from cplvid.data.sources.arrays.memory import as_numpy
from cplvid.data.sources.arrays.sequences import Sequences
from cplvid.forecasting.prediction.context import RATE_OF_IMAGES, VideoContext


def read_array_context(given: Any, shape: ClipShape, start: int | None) -> VideoContext:
    """Take one sequence in the data's own units. With no `start`, its last frames are the context."""
    choose = partial(axes_for, channels=shape.channels)
    if isinstance(given, str | Path):
        if not Path(given).exists():
            raise UserError(f"There is no {given}. Name a file of one array, or a folder of numbered frames.")
        array = open_sequences(Path(given), str(given), choose)
    elif hasattr(given, "shape"):
        values = as_numpy(given)
        array = Sequences(
            "this array", values.shape, choose("this array", values.shape), partial(nullcontext, values)
        )
    else:
        raise UserError("This model learned from arrays. Give it an array, a tensor or the path of one.")
    choose(array.name, array.shape)  # a folder of frames has not been asked for its channels
    frames = range(array.sizes[ORDER.index("T")])
    span = frames[-shape.context :] if start is None else frames[start : start + shape.context]
    if len(span) < shape.context:
        where = f" from frame {start} on" if start else ""
        raise UserError(
            f"The model starts from {shape.context} frames, and {array.name} gives {len(span)}{where}."
        )
    with reading(array.name), array.open() as opened:
        return VideoContext([*span], array.frames(opened, 0, span), None, RATE_OF_IMAGES)


def axes_for(name: str, shape: tuple[int, ...], channels: int) -> str:
    """The model's channels say where they are."""
    for axes in ("THW", "THWC", "TCHW"):
        if len(axes) == len(shape) and lengths(shape, axes)[-1] == channels:
            return axes
    raise UserError(
        f"{name} has shape {tuple(shape)}. Give one sequence, as (T, H, W, C) or (T, C, H, W), "
        f"where C is {channels}."
    )
