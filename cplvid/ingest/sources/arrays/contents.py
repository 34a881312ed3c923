"""From a file's variables, or a folder's files, to arrays of sequences."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from posixpath import basename, splitext

from cplvid.core.errors import UserError
from cplvid.ingest import limits
from cplvid.ingest.actions.files import ACTION_SUFFIXES, read_actions
from cplvid.ingest.plan import stamp_of
from cplvid.ingest.sources.arrays.actions import IGNORE, paired, with_actions
from cplvid.ingest.sources.arrays.axes import (
    LEAST_FRAMES,
    LEAST_SIDE,
    READINGS,
    RIVALS,
    axes_of,
    described,
    is_whole,
    lengths,
)
from cplvid.ingest.sources.arrays.coordinates import named_axes, rising_axes, times_of
from cplvid.ingest.sources.arrays.files import FORMATS, IMAGES, SUFFIXES, is_readable, reading, variables_in
from cplvid.ingest.sources.arrays.gaps import in_order_of_time
from cplvid.ingest.sources.arrays.joining import refuse_halves, series, start_of, with_halves_joined
from cplvid.ingest.sources.arrays.sensors import Sensors
from cplvid.ingest.sources.arrays.sequences import Sequences
from cplvid.ingest.sources.arrays.variables import Variable, Variables, frame_keys, is_actions, listed
from cplvid.ingest.sources.folder.split import side_named
from cplvid.ingest.video.images import natural_order, numbers_in
from cplvid.ingest.wording import some

MOST_FRAMES, MOST_CHANNELS, MOST_VALUES = 20_000_000, 4096, 2**27  # of an array, a pixel and a frame
NOT_DATA = re.compile(r"\.(md|rst|pdf|html|xml|ya?ml|toml|ini|log|py|ipynb|sh|db|prj|tfw|md5|sha256)")
NOT_DATA_NAMES = ("readme", "license", "licence", "citation", "makefile")


@dataclass(frozen=True)
class Choices:
    """What the user has said about how to read the arrays."""

    axes: str | None = None
    key: str | None = None
    join: Sequence[str] = ()
    actions: bool = True
    clip_length: int = LEAST_FRAMES
    one_sequence: bool = False  # in each array
    channels: int | None = None  # where a model has set them
    sensors: Sensors = field(default_factory=Sensors)


def sequences_in(
    name: str, variables: Variables, choices: Choices, path: Path | None = None
) -> list[Sequences]:
    """Return the arrays of frames. Where there are several, each is named by its key."""
    sensed = {
        key: one for key, one in variables.items() if key != choices.key and choices.sensors.kind_of(key)
    }
    variables = {key: one for key, one in variables.items() if key not in sensed}
    keys = frame_keys(name, variables, choices.key)
    if len(keys) > 1 and not choices.join:
        if len(variables[keys[0]].shape) > 3:  # x and y of fewer axes are coordinates or components
            refuse_halves(keys, f"{name}/")
        if not (choices.key or all(map(side_named, keys))):
            raise UserError(
                f"{name} holds {listed(variables)}. Which has the frames? Name it in --key, where * matches "
                "any text."
            )
    labels = {key: f"{name}/{key}" if len(keys) > 1 else name for key in keys}
    found = {key: array_of(label, variables, key, choices, path) for key, label in labels.items()}
    if len(keys) == 1 and not choices.key:
        found[keys[0]] = replace(found[keys[0]], variable=keys[0])
    given = [key for key in variables if choices.actions and keys and is_actions(key) and key not in found]
    for key, own in (pairs := paired(keys, given, f"{name}/")).items():
        found[key] = with_actions(found[key], variables[own].whole(), f"{name}/{own}")
    if given and not pairs:
        raise UserError(f"{name} has actions in {given[0]}, which fits no array by its name. {IGNORE}")
    return [*choices.sensors.attach(found, sensed, f"{name}/").values()]


def array_of(name: str, variables: Variables, key: str, choices: Choices, path: Path | None) -> Sequences:
    own = variables[key]
    axes = axes_for(name, own.shape, named_axes(variables, key), choices, path)
    count, frames, height, width, channels = sizes = lengths(own.shape, axes)
    if count * frames > MOST_FRAMES or channels > MOST_CHANNELS or height * width * channels > MOST_VALUES:
        raise UserError(
            f"{name} has {described(sizes)}. The limits are {MOST_FRAMES:,} frames in an array, "
            f"{MOST_CHANNELS:,} channels and {MOST_VALUES:,} values in a frame."
        )
    if max(height, width) > limits.SOURCE_SIDE or not height * width * channels:
        raise UserError(f"{name} has {described(sizes)}. A side takes up to {limits.SOURCE_SIDE} pixels.")
    times = times_of(variables, key, axes)
    if "T" not in axes and channels >= LEAST_SIDE and not (choices.axes or times):
        raise UserError(
            f"{name} has shape {own.shape}, and calls no axis time. Say with --axes whether it is one frame, "
            f"as {axes}, or several, as {axes.replace('C', 'T', 1)}."
        )
    stamp = stamp_of({path, *own.files}, key, axes, "calibrated") if path else None
    array = Sequences(name, own.shape, axes, own.open, stamp, times, own.decode, unit=own.text("units"))
    array = replace(array, palette=own.attrs.get("palette"), unfinished=own.unfinished, fill=own.fill)
    return in_order_of_time(replace(array, rising=rising_axes(variables, key, axes)))


def axes_for(name: str, shape: tuple[int, ...], named: str, choices: Choices, path: Path | None) -> str:
    stated = choices.axes.replace("N", "") if choices.axes and choices.one_sequence else choices.axes
    if len(shape) == 2:
        return named if is_whole(named) else stated if stated == "WH" else "HW"
    is_picture = path and path.suffix.lower() in IMAGES and is_whole(named) and "T" not in named
    may_be_a_stack = named.startswith("C") or shape[-1] >= LEAST_SIDE
    if is_picture and not (stated and "T" in stated and may_be_a_stack):
        return named  # it says itself where its channels are
    if path and numbers_in(path.name) and not (stated or named) and len(shape) == 3 and shape[2] < LEAST_SIDE:
        return "HWC"
    orders = [axes for axes in (*READINGS, *RIVALS) if not (choices.one_sequence and "N" in axes)]
    if choices.join:  # halves come a sequence at a time
        orders = [axes for axes in READINGS if "N" in axes or len(axes) == 3]
    if choices.channels:
        orders = [one for one in READINGS[:3] if len(one) == len(shape)]
        orders = [one for one in orders if lengths(shape, one)[4] == choices.channels]
        if len(orders) == 1 and not (stated or named):
            return orders[0]
        if not (orders or stated or is_whole(named)):
            raise UserError(
                f"{name} has shape {shape}. Give one sequence, as (T, H, W, C) or (T, C, H, W), "
                f"where C is {choices.channels}, or state --axes."
            )
    least_frames = 1 if choices.join else choices.clip_length
    return axes_of(name, shape, stated, named, least_frames, orders)


def sequences_among(files: Mapping[str, Path], choices: Choices, skipped: dict[str, str]) -> list[Sequences]:
    """Every file that may hold data is read, or is entered in `skipped`."""
    arrays, pieces, tables, unread = list[Sequences](), [], dict[str, str](), {}
    sensed: dict[str, Variable] = {}
    # In a data set of human actions, every file may have that word in its name.
    has_others = any(not is_actions(path.stem) for path in files.values() if path.suffix.lower() in SUFFIXES)
    for name in sorted(files, key=natural_order):
        path = files[name]
        with reading(name):
            if choices.sensors.kind_of(path.stem) and (own := lone_array(path)):
                if sensed.setdefault(splitext(name)[0], own) is not own:
                    raise UserError(f"Another file has the name of {name}, but for its suffix. Keep one.")
            elif is_table(path, has_others):
                if tables.setdefault(stem := splitext(name)[0], name) != name and choices.actions:
                    raise UserError(f"{name} and {tables[stem]} may both be actions. Keep one. {IGNORE}")
            elif not is_readable(path):
                unread[name] = path
            elif not (found := sequences_in(name, variables_in(path, choices.key), choices, path)):
                skipped[name] = "it holds no array of frames"
            elif not any(is_piece(one, choices) for one in found):
                arrays += found
            elif len(found) > 1:
                raise UserError(f"{name} must give one frame, not {len(found)} arrays. Choose by --key.")
            elif not (found[0].times or numbers_in(path.name)):
                skipped[name] = "it is a single frame, and has neither a time nor a number"
            else:
                pieces += found
    refuse_flipped([*arrays, *pieces])
    if choices.join:
        arrays = with_halves_joined(arrays, choices.join)
    else:
        refuse_halves([one.name for one in arrays if "N" in one.axes])
        refuse_several_variables(arrays)
    arrays = sorted([*arrays, *series(pieces)], key=lambda one: natural_order(one.name))
    stems = [splitext(one.name)[0] if one.name in files else one.name for one in arrays]
    known = {*stems}
    actions = {stem: name for stem, name in tables.items() if stem in known or is_actions(basename(stem))}
    unread |= {name: files[name] for stem, name in tables.items() if stem not in actions}
    if choices.actions:
        arrays = with_action_files(arrays, stems, actions, files)
    if sensed:
        stamp = stamp_of(path for one in sensed.values() for path in one.files)
        if len(known) < len(stems):
            raise UserError(f"{max(stems, key=stems.count)} names two files of frames. Rename one.")
        attached = choices.sensors.attach(dict(zip(stems, arrays, strict=True)), sensed)
        arrays = [replace(one, stamp=stamp_of([], one.stamp, stamp)) for one in attached.values()]
    skipped |= unread_among(unread)
    # The last are held out, and names such as jan and feb do not say which those are.
    return sorted(arrays, key=start_of) if all(one.times and one.times.dated for one in arrays) else arrays


def refuse_flipped(arrays: Sequence[Sequences]) -> None:
    """A model would learn the wind one way, and be tested on its mirror image."""
    for axis, lines in (("H", "rows"), ("W", "columns")):
        if len(ways := {one.rising[axis]: one.name for one in arrays if axis in one.rising}) > 1:
            raise UserError(
                f"The coordinate of the {lines} rises in {ways[True]} and falls in {ways[False]}, so one is "
                "the other's mirror image. Sort them one way, as xarray's `sortby` does."
            )


def refuse_several_variables(arrays: Sequence[Sequences]) -> None:
    """Weather archives give each variable a file. A model would train on one and be tested on another."""
    firsts: dict[float, Sequences] = {}
    for one in (one for one in arrays if one.variable and one.times and one.times.dated):
        if (first := firsts.setdefault(start_of(one), one)).variable != one.variable:
            raise UserError(
                f"{first.name} holds {first.variable}, and {one.name} holds {one.variable} for the same "
                "dates. Give each variable a task, or stack them as the channels of one array. "
                "If they are one quantity, add --key '*'."
            )


def lone_array(path: Path) -> Variable | None:
    """Return a file's table, or its array if it has only one."""
    if is_readable(path):
        found = [*variables_in(path).values()]
    else:
        found = [Variable.of(read_actions(path))] if path.suffix.lower() in ACTION_SUFFIXES else []
    return replace(found[0], files=(path, *found[0].files)) if len(found) == 1 else None


def is_table(path: Path, has_others: bool) -> bool:
    """A file of arrays holds actions alone if its name says so, and its one array could not be frames."""
    if not is_readable(path):
        return path.suffix.lower() in ACTION_SUFFIXES
    if not (has_others and is_actions(path.stem)) or path.suffix.lower() in IMAGES:
        return False
    shapes = [one.shape for one in variables_in(path).values()]
    return len(shapes) == 1 and len(shapes[0]) <= 3


def is_piece(array: Sequences, choices: Choices) -> bool:
    """Say whether an array is one frame, or a few dated ones, of its folder's sequence."""
    count, frames, *_ = array.sizes
    few = frames == 1 or (array.times and array.times.dated and frames < choices.clip_length)
    return "T" not in array.axes or bool(few and count == 1 and not choices.join)


def with_action_files(
    arrays: Sequence[Sequences], stems: Sequence[str], tables: Mapping[str, str], files: Mapping[str, Path]
) -> list[Sequences]:
    """`stems` are the arrays' names with no suffix, and `tables` has the files of actions by theirs."""
    pairs, found = paired(stems, tables), []
    if unused := sorted(tables.keys() - pairs.values()):
        raise UserError(
            f"{tables[unused[0]]} fits no array by its name. Name it as its frames are, with _actions added. "
            f"{IGNORE}"
        )
    for stem, array in zip(stems, arrays, strict=True):
        if stem in pairs:
            path = files[name := tables[pairs[stem]]]
            if array.actions is not None:
                raise UserError(f"{array.name} has actions of its own, and others in {name}. Keep one.")
            with reading(name):
                variables = [*variables_in(path).values()] if is_readable(path) else []
                rows = variables[0].whole() if variables else read_actions(path)
            array = replace(with_actions(array, rows, name), stamp=stamp_of([path], array.stamp))
        found.append(array)
    return found


def unread_among(files: Mapping[str, Path]) -> dict[str, str]:
    """Return why files are skipped, with one entry for each type. Notes and scripts are not data."""
    types: dict[str, dict[str, None]] = defaultdict(dict)
    for name, path in sorted(files.items()):
        store, zarr, _ = name.partition(".zarr/")
        suffix = ".zarr" if zarr else path.suffix.lower()
        is_note = suffix in (".txt", ".json") and not numbers_in(path.name)
        if not (NOT_DATA.fullmatch(suffix) or is_note or path.name.lower().startswith(NOT_DATA_NAMES)):
            types[suffix if suffix[1:2].isalpha() else "such"][store + zarr[:-1]] = None
    return {
        some([*names], 2): f"{suffix} files are not read as arrays, and only {FORMATS} are"
        for suffix, names in types.items()
    }
