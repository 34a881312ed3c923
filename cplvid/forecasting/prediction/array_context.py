"""The frames that a forecast starts from, for a model of arrays."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cplvid.core.console import warn
from cplvid.core.errors import UserError
from cplvid.core.sizes import enlarges
from cplvid.data.clips import ClipShape
from cplvid.forecasting.prediction.context import RATE_OF_IMAGES, VideoContext
from cplvid.ingest.sources.arrays.axes import checked, described
from cplvid.ingest.sources.arrays.contents import Choices, sequences_among, sequences_in
from cplvid.ingest.sources.arrays.files import FORMATS, is_readable, reading, variables_in
from cplvid.ingest.sources.arrays.gaps import is_missing, jumps
from cplvid.ingest.sources.arrays.memory import array_in, holds_frames
from cplvid.ingest.sources.arrays.sequences import Sequences
from cplvid.ingest.sources.listing import find_all


def read_array_context(
    given: Any,
    shape: ClipShape,
    start: int | None,
    axes: str | None,
    key: str | None,
    missing: Sequence[float] = (),
) -> VideoContext:
    """Take one sequence in the data's own units. With no `start`, its last frames are the context."""
    choices = Choices(
        axes and checked(axes), key, actions=False, clip_length=shape.context, channels=shape.channels
    )
    arrays = sequences_of(given, choices)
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
    rows, columns = shape.scored_grid
    if enlarges((height, width), shape.frame_size):
        raise UserError(
            f"{array.name} is read as {described(array.sizes)}, and the model takes {rows}x{columns}. "
            "Frames are never enlarged. If the axes were misread, state --axes."
        )
    if (height, width) != (rows, columns):
        warn(
            f"{array.name} is read as {described(array.sizes)}. They are resized to the model's "
            f"{rows}x{columns}, and the forecast has that size."
        )
    with reading(array.name), array.open() as opened:
        values = array.frames(opened, 0, span, missing)
    if {*jumps(array)} & {*span[1:]} or is_missing(values, array.unfinished).any():
        raise UserError(
            f"Frames {span[0]} to {span[-1]} of {array.name} have a gap: a jump in time, or a frame that is "
            "wholly missing. Choose others with --start."
        )
    return VideoContext([*span], values, None, RATE_OF_IMAGES)


def sequences_of(given: Any, choices: Choices) -> list[Sequences]:
    if holds_frames(given):
        return [array_in("this array", given, choices)]
    if not (isinstance(given, str | Path) and (path := Path(given)).exists()):
        raise UserError("This model takes an array, or a file or a folder of frames that exists.")
    if path.is_dir():
        files = {one.as_posix(): one for one in find_all(path, "*") if not one.is_dir()}
        found = sequences_among(files, choices, skipped := dict[str, str]())
        for name, reason in skipped.items():
            warn(f"Skipped {name}: {reason}.")
        return found
    with reading(str(path)):
        if not is_readable(path):
            raise UserError(f"{path} is not read as an array. Only {FORMATS} are.")
        return sequences_in(str(path), variables_in(path, choices.key), choices, path)
