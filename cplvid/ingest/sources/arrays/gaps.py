"""Where a sequence breaks: at a jump in its times, and at frames that are wholly missing."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import median_low

import numpy as np
from numpy.typing import NDArray

from cplvid.core.errors import UserError
from cplvid.ingest.sources.arrays.coordinates import Times
from cplvid.ingest.sources.arrays.files import reading
from cplvid.ingest.sources.arrays.sequences import Sequences

UNEVEN = 1.5  # a step this many times longer or shorter than usual is a gap; months and jitter are less


def in_order_of_time(array: Sequences, origins: Sequence[str] = ()) -> Sequences:
    """Sort the frames, and keep one of each that is repeated. `origins` names each frame's file."""
    if not array.times or (np.diff(array.times.values) > 0).all():
        return array
    times = array.times.values
    order = np.argsort(times, kind="stable")
    repeats = np.flatnonzero(np.diff(times[order]) == 0)
    with reading(array.name), array.open() as opened:
        for places in (order[repeat : repeat + 2] for repeat in repeats):
            for sequence in range(array.sizes[0]):
                one, other = (array.frames(opened, sequence, range(place, place + 1)) for place in places)
                if not np.array_equal(one, other, equal_nan=True):
                    names = [origins[p] if origins else f"frame {p} of {array.name}" for p in places]
                    raise UserError(
                        f"Two different frames have the time {shown(array.times, places[0])}: {names[0]} and "
                        f"{names[1]}. Give each series a file or a folder of its own, or correct the times."
                    )
    order = np.delete(order, repeats + 1)
    return replace(array, order=order, times=array.times._replace(values=times[order]))


def shown(times: Times, place: int) -> str:
    value = times.values[place]
    return str(np.datetime64(round(value), "s")) if times.dated else f"{value:.13g}"


def jumps(array: Sequences) -> list[int]:
    """Return the frames that do not follow the one before them by the usual step."""
    steps = np.diff(array.times.values) if array.times else np.empty(0)
    if not (known := steps[np.isfinite(steps)].tolist()):
        return []
    usual = median_low(known)
    return (np.flatnonzero((steps >= usual * UNEVEN) | (steps <= usual / UNEVEN)) + 1).tolist()


def runs_of(array: Sequences, marks: Sequence[float]) -> Iterator[tuple[int, range, bool]]:
    """Yield each run's sequence, its frames and whether they are missing. This reads the whole array."""
    cuts, (count, frames, *_) = jumps(array), array.sizes
    if not count:
        return
    lost, filled = [], []
    with reading(array.name), array.open() as opened:
        for sequence in range(count):
            for block in array.blocks(opened, sequence, range(frames), marks):
                lost.append(is_missing(block, array.unfinished))
                filled.append((block == array.fill).mean((1, 2, 3)))
    every = np.concatenate(lost) | never_written(np.concatenate(filled), frames)
    for sequence, missing in enumerate(every.reshape(count, frames)):
        if array.times:
            missing |= np.isnan(array.times.values)
        changes = (np.flatnonzero(np.diff(missing)) + 1).tolist()
        for start, stop in pairwise(sorted({0, *cuts, *changes, frames})):
            yield sequence, range(start, stop), bool(missing[start])


def never_written(filled: NDArray, length: int) -> NDArray[np.bool_]:
    """Find where a writer stopped, from the share of each frame that has HDF5's fill value.

    Blank frames are data if others come after them, or if they only end a sequence that was nearly blank.
    """
    written = np.count_nonzero(~(blank := filled == 1))
    stopped = written and blank[written:].all() and (blank.sum() >= length or filled[written - 1] < 0.5)
    return blank & bool(stopped)


def is_missing(frames: NDArray, unfinished: bool = False) -> NDArray[np.bool_]:
    """HDF5 stores whole chunks, so in an unfinished array a frame of zeros may be the rest of one."""
    return (np.isnan(frames) | (unfinished and frames == 0)).all((1, 2, 3))
