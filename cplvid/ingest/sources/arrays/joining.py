"""Making one sequence of several arrays: files of a few frames each, or a context and its future."""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import accumulate, repeat
from posixpath import basename, commonpath, dirname

import numpy as np
from numpy.typing import NDArray

from cplvid.core.errors import UserError
from cplvid.ingest.plan import stamp_of
from cplvid.ingest.sources.arrays.actions import IGNORE
from cplvid.ingest.sources.arrays.axes import described
from cplvid.ingest.sources.arrays.coordinates import Times
from cplvid.ingest.sources.arrays.files import reading
from cplvid.ingest.sources.arrays.gaps import in_order_of_time
from cplvid.ingest.sources.arrays.sequences import Sequences
from cplvid.ingest.sources.arrays.split import uses_of
from cplvid.ingest.video.frame_names import frame_numbers

# What data sets call the frames that a model sees, and those that it must forecast.
HALVES = (
    ("x", "y"),
    *((f"input{s}", f"{other}{s}") for s in ("", "s") for other in ("target", "output")),
    ("past", "future"),
    ("context", "future"),
    ("context", "target"),
)
KEPT_OPEN = 2  # so that both halves are, and a folder's many files are not


class Joined:
    """Indexed as (N, T, H, W, C) or (T, H, W, C), by one sequence and some of its frames."""

    def __init__(self, parts: Sequence[Sequences], stack: ExitStack) -> None:
        self.parts, self.starts = parts, [0, *accumulate(one.sizes[1] for one in parts)]
        self.opened = [stack.enter_context(one.open()) for one in parts if len(parts) <= KEPT_OPEN]

    def __getitem__(self, place: tuple[slice, ...]) -> NDArray:
        sequence, span, frames = place[0].start if len(place) == 5 else 0, place[-4], []
        for number in range(bisect(self.starts, span.start) - 1, bisect(self.starts, span.stop - 1)):
            part, start = self.parts[number], self.starts[number]
            own = range(part.sizes[1])[max(0, span.start - start) : span.stop - start]
            with reading(part.name), ExitStack() as stack:
                array = self.opened[number] if self.opened else stack.enter_context(part.open())
                frames.append(part.frames(array, sequence, own))
        return np.concatenate(frames)[(None,) * (len(place) - 4)]


@contextmanager
def opened(parts: Sequence[Sequences]) -> Iterator[Joined]:
    with ExitStack() as stack:
        yield Joined(parts, stack)


def joined(name: str, parts: Sequence[Sequences], times: Times | None = None) -> Sequences:
    first = parts[0]
    count, _, *frame = first.sizes
    for one in parts:
        if (one.sizes[0], *one.sizes[2:]) != (count, *frame):
            raise UserError(
                f"{one.name} has {described(one.sizes)}, and {first.name} has {described(first.sizes)}, "
                "so they cannot be joined."
            )
        if one.actions is not None:
            raise UserError(f"{one.name} is part of a sequence, whose actions must be one file. {IGNORE}")
        if one.states is not None or one.views:
            raise UserError(
                f"{one.name} is part of a sequence, whose states and views must be one file each."
            )
        if one.palette != first.palette:
            raise UserError(
                f"{one.name} and {first.name} have different palettes, so an index is not one value. "
                "Save the values, or convert the images to RGB."
            )
        if one.unit and first.unit and one.unit != first.unit:
            raise UserError(
                f"{one.name} is in {one.unit}, and {first.name} in {first.unit}. Give each a task."
            )
    shape, axes = (count, sum(one.sizes[1] for one in parts), *frame), "NTHWC"["N" not in first.axes :]
    stamp = first.stamp and stamp_of([], [one.stamp for one in parts])
    opener = partial(opened, parts)
    return Sequences(name, shape[-len(axes) :], axes, opener, stamp, times, unit=first.unit, use=first.use)


def series(pieces: Sequence[Sequences]) -> Iterator[Sequences]:
    """Each folder's files are one sequence. It goes on in the next folder if the files' dates do."""
    folders, uses = defaultdict(list), uses_of([one.name for one in pieces])
    for one, use in zip(pieces, uses if len({*uses}) > 1 else repeat(""), strict=False):
        folders[dirname(one.name), use, bool(one.times)].append(replace(one, use=use))
    runs: list[list[Sequences]] = []
    for (folder, *_), files in folders.items():
        times = times_across(files)
        if times is None or (len(files) > 1 and np.ptp(times.values) == 0):
            by_name = {basename(one.name): one for one in files}
            with reading(folder):
                ordered = [by_name[name] for name in frame_numbers(by_name)]
            yield joined(folder if len(files) > 1 else files[0].name, ordered)
        elif runs and continues(runs[-1][-1], files):
            runs[-1] += sorted(files, key=start_of)
        else:
            runs.append(sorted(files, key=start_of))
    for files in runs:
        name = dirname(files[0].name) if len(runs) > 1 else commonpath([dirname(one.name) for one in files])
        origins = [one.name for one in files for _ in range(one.sizes[1])]
        yield in_order_of_time(joined(name, files, times_across(files)), origins)


def times_across(files: Sequence[Sequences]) -> Times | None:
    if len(known := [one.times for one in files if one.times]) < len(files):
        return None
    return Times(np.concatenate([one.values for one in known]), all(one.dated for one in known))


def start_of(array: Sequences) -> float:
    return float(array.times.values[0]) if array.times else 0


def continues(last: Sequences, files: Sequence[Sequences]) -> bool:
    def kind(one: Sequences) -> object:
        dated = one.times and one.times.dated
        return re.sub("[0-9]+", "0", one.name), one.use, one.sizes[2:], dated

    later = last.times and last.times.dated and min(map(start_of, files)) > last.times.values[-1]
    return bool(later) and kind(last) == kind(files[0])


def halves_among(names: Iterable[str], words: Sequence[str]) -> dict[str, str]:
    """Pair each name with the one in which its last word `words[0]` is `words[1]`, whatever their case."""
    known, pairs = {name.lower(): name for name in names}, {}
    first = re.compile(rf"(.*)(?<![a-z]){re.escape(words[0].lower())}(?![a-z])(.*)")
    for name in known.values():
        found = first.fullmatch(re.sub(r"(?<=[a-z])(?=[A-Z])", "\0", name).lower())  # marks camel case
        if found and (other := (found[1] + words[1].lower() + found[2]).replace("\0", "")) in known:
            pairs[name] = known[other]
    return pairs


def refuse_halves(names: Sequence[str], within: str = "") -> None:
    for words in HALVES:
        if pairs := halves_among(names, words):
            first, second = next(iter(pairs.items()))
            raise UserError(
                f"{within}{first} and {within}{second} look like the two halves of each sequence. If the "
                f"second follows the first in time, add --join {','.join(words)} and set --clip-length. "
                "If not, choose one with --key, or rename it."
            )


def with_halves_joined(arrays: Sequence[Sequences], words: Sequence[str]) -> list[Sequences]:
    by_name = {one.name: one for one in arrays}
    pairs = halves_among(by_name, words)
    if alone := sorted(by_name.keys() - {*pairs, *pairs.values()}):
        raise UserError(f"{alone[0]} has no other half by --join {','.join(words)}. Leave it out with --key.")
    return [
        replace(joined(first, [by_name[first], by_name[second]]), unfinished=by_name[first].unfinished)
        for first, second in pairs.items()
    ]
