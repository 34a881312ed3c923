"""From each task's arrays to a plan."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from cplvid.core.errors import UserError
from cplvid.core.sizes import FrameSize, size_of
from cplvid.data import limits
from cplvid.data.manifest import Levels
from cplvid.data.plan import Plan, Recording, Stretch, Values
from cplvid.data.resizing import resize
from cplvid.data.sources.arrays.axes import LEAST_SIDE, described
from cplvid.data.sources.arrays.files import reading
from cplvid.data.sources.arrays.sequences import Sequences
from cplvid.data.sources.arrays.split import Part, split
from cplvid.data.wording import some

CLIP_LENGTH = 10  # as in recipes/arrays.yaml
PIECE_VALUES = 4 * 2**20  # that are read at once, unless two clips have more
Tasks = dict[str, list[tuple[str, Sequences]]]  # each array with its use, which may be empty


@dataclass(frozen=True)
class ArrayOptions:
    size: FrameSize | None = None  # by default, frames keep their own
    levels: Levels | None = None  # by default, each channel's least and greatest training values
    unit: str = ""
    clip_length: int = CLIP_LENGTH


def plan_of(tasks: Tasks, options: ArrayOptions, skipped: dict[str, str]) -> Plan:
    length, recordings, skipped = options.clip_length, [], dict(skipped)
    every, remarks, warnings = list[Sequences](), [], []
    for task, arrays in tasks.items():
        if not (isinstance(task, str) and re.fullmatch(r"[^./\\][^/\\]*", task)):
            raise UserError(f"{task!r} cannot name a task's folder. Use text with no slash or leading dot.")
        short = {one.name: one.sizes[1] for _, one in arrays if one.sizes[1] < length}
        skipped |= {name: f"it has {n} frames, and --clip-length is {length}" for name, n in short.items()}
        parts = split(long := [pair for pair in arrays if pair[1].name not in short], length)
        every += [one for _, one in long]
        if tested := [part for part in parts if part.use == "test"]:
            remarks.append(
                f"{task} is tested on {some([part.array.name + part.label for part in tested], 2)}."
            )
        if 2 * sum(len(part.frames) for part in tested) > sum(len(part.frames) for part in parts):
            warnings.append(
                f"Most frames of {task} are for testing. To choose, call a file or a folder test."
            )
        for (array, use), group in groupby(parts, key=lambda part: (part.array, part.use)):
            own = [*group]
            recordings.append(
                Recording(
                    task,
                    "test" if use == "test" else "train",
                    array.name,
                    partial(read_parts, own, options),
                    stamp=array.stamp and repr((array.stamp, [part.label for part in own])),
                    validation=use == "val",
                    part=use,
                )
            )
    require_alike(every, options.size)
    chosen: dict[str, Any] = {
        "size": options.size,
        "range": options.levels and [*options.levels],
        "unit": options.unit,
    }
    return Plan(
        "arrays",
        dict.fromkeys(tasks, length),
        recordings,
        {"clip_length": length, **{key: value for key, value in chosen.items() if value}},
        skipped,
        warnings=warnings,
        remarks=[*readings(every), *remarks],
        values=Values(options.levels, options.unit),
    )


def require_alike(arrays: Sequence[Sequences], size: FrameSize | None) -> None:
    for one in arrays:
        (*sides, channels), first = one.sizes[2:], arrays[0]
        both = f"{one.name} has {described(one.sizes)}, and {first.name} has {described(first.sizes)}."
        if min(sides) < LEAST_SIDE or not channels:
            raise UserError(
                f"{one.name} has {described(one.sizes)}. A side takes {LEAST_SIDE} pixels or more."
            )
        if channels != first.sizes[4]:
            raise UserError(f"{both} All arrays must have the same channels.")
        if not size and sides != first.sizes[2:4]:
            raise UserError(f"{both} Bring them to one size with --frame-size.")
        if max(sides) > (most := limits.SOURCE_SIDE if size else limits.FRAME_SIZE):
            raise UserError(
                f"{one.name} has frames of {size_of(*sides)}, and the limit is {most} a side. "
                f"{'Crop them.' if size else 'Shrink them with --frame-size.'}"
            )


def readings(arrays: Sequence[Sequences]) -> list[str]:
    """Show how the axes were taken, since no shape can prove it."""
    counts, firsts = Counter(one.axes for one in arrays), {one.axes: one for one in reversed(arrays)}
    return [
        f"{one.name} is read as {axes}: {described(one.sizes)}."
        + f" {counts[axes] - 1:,} more have those axes." * (counts[axes] > 1)
        + " If that is wrong, state --axes."
        for axes, one in firsts.items()
    ]


def read_parts(parts: Sequence[Part], options: ArrayOptions) -> Iterator[Stretch]:
    """A long sequence comes in pieces, which overlap so that each of its clips lies in exactly one."""
    array, length = parts[0].array, options.clip_length
    step = length * max(1, PIECE_VALUES // (length * math.prod(array.sizes[2:])))
    with reading(array.name), array.open() as opened:
        for part in parts:
            for start in range(0, len(part.frames) - length + 1, step):
                frames = array.frames(
                    opened, part.sequence, span := part.frames[start : start + step + length - 1]
                )
                if options.size and options.size != size_of(*frames.shape[1:3]):
                    exact = frames.astype(np.result_type(frames, np.float32))
                    frames = resize(exact, antialias=True, size=options.size)
                yield Stretch(frames, first_frame=span.start, view=part.label)
