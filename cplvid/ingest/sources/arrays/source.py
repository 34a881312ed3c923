"""From each task's arrays, in a subfolder or in memory, to a plan."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cplvid.core.errors import UserError
from cplvid.core.sizes import FrameSize, enlarges, size_of, spelled
from cplvid.data.manifest import Framing, Levels, Side
from cplvid.data.resizing import resize
from cplvid.ingest import limits
from cplvid.ingest.plan import FrameSequence, Plan, Recording, Values
from cplvid.ingest.sources.arrays.actions import action_widths, actions_in
from cplvid.ingest.sources.arrays.axes import LEAST_SIDE, checked, described
from cplvid.ingest.sources.arrays.contents import Choices, sequences_among, unread_among
from cplvid.ingest.sources.arrays.files import FORMATS, reading
from cplvid.ingest.sources.arrays.gaps import jumps, runs_of, shown
from cplvid.ingest.sources.arrays.sensors import Sensors, states_in
from cplvid.ingest.sources.arrays.sequences import Sequences
from cplvid.ingest.sources.arrays.split import Part, split, uses_of
from cplvid.ingest.sources.catalogue import VIDEO_CLIP
from cplvid.ingest.sources.folder.split import task_among
from cplvid.ingest.sources.listing import asked_tasks, files_in, folder_of_tasks, name_within
from cplvid.ingest.video.images import natural_order
from cplvid.ingest.wording import counted, some

CLIP_LENGTH = VIDEO_CLIP.length
PIECE_VALUES = 4 * 2**20  # of a stored sequence, unless two clips have more
Tasks = dict[str, list[tuple[str, Sequences]]]  # each array with its use, which may be empty


@dataclass(frozen=True)
class ArrayOptions:
    size: FrameSize | None = None  # by default, frames keep their own
    levels: Levels | None = None  # by default, they follow from the training values
    unit: str = ""
    clip_length: int = CLIP_LENGTH
    missing: Sequence[float] = ()  # marks that the files do not declare
    sensors: Sensors = field(default_factory=Sensors)


def plan(
    source: Path | None,
    tasks: Sequence[str] | None = None,
    *,
    size: FrameSize | None = None,
    levels: Levels | None = None,
    unit: str = "",
    axes: str | None = None,
    key: str | None = None,
    join: Sequence[str] = (),
    missing: Sequence[float] = (),
    clip_length: int = CLIP_LENGTH,
    no_actions: bool = False,
    states: bool = False,
    views: Sequence[str] = (),
) -> Plan:
    source = folder_of_tasks(source, "arrays", "arrays")
    if join and len(join) != 2:
        raise UserError("--join takes the two words that tell a sequence's halves apart, as in X,Y.")
    choices = Choices(
        axes and checked(axes), key, join, not no_actions, clip_length, sensors=Sensors(states, views)
    )
    files: dict[str | None, dict[str, Path]] = defaultdict(dict)
    for path in files_in(source):
        name = name_within(source, path)
        folder = task_among(name.split("/")[:-1])
        files[folder and folder.replace("\\", "_")][name] = path
    skipped = dict.fromkeys(unread_among(files.pop(None, {})), "it lies in no task's folder")
    known = sorted(map(str, files), key=natural_order)
    found: Tasks = {}
    for task in asked_tasks(source, tasks, known) or known:
        if arrays := sequences_among(files[task], choices, skipped):
            names = [one.name for one in arrays]
            found[task] = [(one.use or use, one) for use, one in zip(uses_of(names), arrays, strict=True)]
        else:
            skipped[task] = "it holds no array or numbered frames"
    if not found:
        raise refusal(f"{source} has no task. Give each task a subfolder of {FORMATS}.", skipped)
    return plan_of(found, ArrayOptions(size, levels, unit, clip_length, missing, choices.sensors), skipped)


def plan_of(tasks: Tasks, options: ArrayOptions, skipped: dict[str, str]) -> Plan:
    length, recordings, skipped = options.clip_length, [], dict(skipped)
    for task, arrays in tasks.items():
        if not (isinstance(task, str) and re.fullmatch(r"[^./\\][^/\\]*", task)):
            raise UserError(f"{task!r} cannot name a task's folder. Use text with no slash or leading dot.")
        short = {one.name: one.sizes[1] for _, one in arrays if one.sizes[1] < length}
        skipped |= {name: f"it has {n} frames, and --clip-length is {length}" for name, n in short.items()}
    tasks = {task: [pair for pair in arrays if pair[1].sizes[1] >= length] for task, arrays in tasks.items()}
    every = [one for arrays in tasks.values() for _, one in arrays]
    require_alike(every, options)
    by_task = {task: [one for _, one in arrays] for task, arrays in tasks.items()}
    widths, notes = action_widths(by_task), options.sensors.check(by_task)
    remarks, warnings = readings(every), list[str]()
    for task, arrays in tasks.items():
        whole = [part for use, one in arrays for part in unbroken(one, use, options, skipped, warnings)]
        parts = split(whole, length)
        if tested := [part for part in parts if part.use == "test"]:
            remarks.append(f"{task} is tested on {some([part.name for part in tested], 2)}.")
        if 2 * sum(len(part.frames) for part in tested) > sum(len(part.frames) for part in parts):
            warnings.append(
                f"Most frames of {task} are for testing. To choose, call a file or a folder test."
            )
        for (array, use), group in groupby(parts, key=lambda part: (part.array, part.use)):
            own = [*group]
            side: Side = "test" if use == "test" else "train"
            stamp = array.stamp and repr((array.stamp, [part.label for part in own], bool(widths)))
            read = partial(read_parts, own, options)
            recording = Recording(task, side, array.name, read, stamp, validation=use == "val", part=use)
            recordings.append(recording)
    if not recordings:
        raise refusal(" ".join([f"No array has {length} frames in a row.", *warnings[:1]]), skipped)
    chosen: dict[str, Any] = {
        "size": options.size,
        "range": options.levels and [*options.levels],
        "unit": options.unit,
        "missing": [*filter(math.isfinite, options.missing)],
        "states": options.sensors.states,
        "views": [*options.sensors.views],
    }
    return Plan(
        "arrays",
        dict.fromkeys(tasks, length),
        recordings,
        {"clip_length": length, **{key: value for key, value in chosen.items() if value}},
        skipped,
        notes,
        standardise=bool(widths),
        warnings=warnings,
        remarks=remarks,
        # No file names its robot, and statistics of a task's own would tell a model which task it is.
        robots={task: counted(width, "action") for task, width in widths.items()},
        framing=Framing(missing=tuple(chosen["missing"])),
        values=Values(options.levels, options.unit),
    )


def refusal(message: str, skipped: Mapping[str, str]) -> UserError:
    return UserError(" ".join([message, *(f"Skipped {name}: {skipped[name]}." for name in [*skipped][:3])]))


def unbroken(
    array: Sequences, use: str, options: ArrayOptions, skipped: dict[str, str], warnings: list[str]
) -> list[Part]:
    """Return the parts between the gaps that hold a clip, and enter what is left out."""
    parts, missing, short = [], [], 0
    for sequence, frames, is_missing in runs_of(array, options.missing):
        part = Part(array, sequence, frames, use or "train")
        if is_missing:
            missing.append(part.name)
        elif len(frames) < options.clip_length:
            short += len(frames)
        else:
            parts.append(part)
    if missing:
        skipped[some(missing)] = "those frames are wholly missing, or were never written"
    if array.times and (cuts := jumps(array)):
        places = [f"from {shown(array.times, cut - 1)} to {shown(array.times, cut)}" for cut in cuts]
        warnings.append(
            f"{array.name} is cut where its time does not take the usual step: {some(places, 2)}."
        )
    if short:
        warnings.append(
            f"{array.name} has {counted(short, 'frame')} in runs that gaps make shorter than a clip. "
            "They are left out."
        )
    return parts


def require_alike(arrays: Sequence[Sequences], options: ArrayOptions) -> None:
    size, units = options.size, {one.unit: one.name for one in arrays if one.unit}
    if len(units) > 1 and not options.unit:
        said = some([f"{name} is in {unit}" for unit, name in units.items()])
        raise UserError(f"{said}. Convert them, or if those are one unit, state it in --unit.")
    for one in arrays:
        (height, width, channels), first = one.sizes[2:], arrays[0]
        own = f"{one.name} has {described(one.sizes)}"
        both = f"{own}, and {first.name} has {described(first.sizes)}."
        if min(height, width) < LEAST_SIDE:
            raise UserError(f"{own}. A side takes {LEAST_SIDE} pixels or more.")
        if channels != first.sizes[4]:
            raise UserError(f"{both} All arrays must have the same channels.")
        if not size and [height, width] != first.sizes[2:4]:
            raise UserError(f"{both} Bring them to one size with --frame-size.")
        if not size and max(height, width) > limits.FRAME_SIZE:
            raise UserError(
                f"{own}, and the limit is {limits.FRAME_SIZE} a side. Shrink them with --frame-size."
            )
        if size and enlarges((height, width), size):
            raise UserError(
                f"{own}, which --frame-size {spelled(size)} would enlarge. Scores would then be on invented "
                f"pixels. Leave it out, or give at most {height}x{width}."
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


def read_parts(parts: Sequence[Part], options: ArrayOptions) -> Iterator[FrameSequence]:
    """A long sequence comes in pieces, which overlap so that each of its clips lies in exactly one."""
    array, length = parts[0].array, options.clip_length
    step = length * max(1, PIECE_VALUES // (length * math.prod(array.sizes[2:])))
    cameras = [array, *options.sensors.views_of(array)]
    with reading(array.name), ExitStack() as stack:
        opened = [stack.enter_context(one.open()) for one in cameras]
        for part in parts:
            for start in range(0, len(part.frames) - length + 1, step):
                span = part.frames[start : start + step + length - 1]
                blocks = (
                    one.blocks(values, part.sequence, span, options.missing)
                    for one, values in zip(cameras, opened, strict=True)
                )
                frames, *views = (
                    np.concatenate([resized(one, options.size) for one in own]) for own in blocks
                )
                for camera, view in zip(cameras[1:], views, strict=True):
                    if np.isnan(view).any():
                        raise UserError(
                            f"{camera.name} has missing pixels, which a view may not. Fill them in."
                        )
                yield FrameSequence(
                    frames,
                    actions_in(array, part.sequence, span),
                    first_frame=span.start,
                    view=part.label,
                    states=states_in(array, part.sequence, span),
                    views=np.stack(views, 1) if views else None,
                )


def resized(frames: NDArray, size: FrameSize | None) -> NDArray:
    if size in (None, size_of(*frames.shape[1:3])):
        return frames
    return resize(frames.astype(np.result_type(frames, np.float32)), antialias=True, size=size)
