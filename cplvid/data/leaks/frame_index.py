"""The keys of every frame, by which sequences that share footage are found without comparing all pairs."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cplvid.data.leaks import likeness
from cplvid.data.leaks.likeness import Thumbnails
from cplvid.data.shards import StoredArray
from cplvid.data.value_range import ValueRange

BATCH_VALUES = 2**18
FAR = 1e4  # grey levels; the squares of larger values would overflow
# Of frames (T, H, W, C), the axes along which a copy may be flipped.
MIRRORS = ((), (2,), (1,), (1, 2))
VIEWS = ((), (2,), (1,), (0,))
Numbers = NDArray[np.int64]
Hashes = NDArray[np.uint64]
Marks = NDArray[np.bool_]


@dataclass(frozen=True, slots=True, eq=False)
class Piece:
    """A sequence, or some of a video's head: its first frames, with none dropped."""

    video: str
    task: str
    frames: StoredArray
    first_frame: int = 0
    value_range: ValueRange | None = None
    picked: Sequence[int] | None = None  # of a head
    stride: float = 1  # between the frames that the head's video has kept

    def __len__(self) -> int:
        return len(self.picked or self.frames)

    def batches(self, start: int, stop: int) -> Iterator[NDArray]:
        size = max(1, BATCH_VALUES // math.prod(self.frames.shape[1:]))
        for first in range(start, stop, size):
            end = min(first + size, stop)
            if self.picked:
                yield np.concatenate([self.frames.rows(number, 1) for number in self.picked[first:end]])
            else:
                yield self.frames.rows(first, end - first)

    def each(self, start: int, stop: int) -> Iterator[NDArray]:
        """Yield those frames of this span that exist, each as a row of values."""
        for batch in self.batches(max(0, start), min(stop, len(self))):
            yield from batch.reshape(len(batch), -1)

    def thumbnails(self, batch: NDArray) -> Thumbnails:
        if self.value_range:  # likeness is judged in grey levels, and a few channels show a copy
            with np.errstate(over="ignore"):
                batch = np.nan_to_num(255 * self.value_range.scaled(batch)[..., :3]).clip(-FAR, FAR)
        return likeness.thumbnails(batch)

    def small(self, start: int, stop: int, view: int = 0) -> Thumbnails:
        """Return a span of the piece as it is once flipped. Shape (T, values)."""
        if 0 in VIEWS[view]:
            start, stop = len(self) - stop, len(self) - start
        return viewed(np.concatenate([*map(self.thumbnails, self.batches(start, stop))]), view)


def viewed(small: Thumbnails, view: int) -> Thumbnails:
    return np.flip(small, VIEWS[view]).reshape(len(small), -1)


class Keys(NamedTuple):
    exact: Hashes  # (turns, T), first as the frames are stored
    motion: NDArray[np.uint32]  # (views, T, tables)
    blank: Marks  # (T,) of one value in each channel, or missing

    @classmethod
    def of(cls, piece: Piece, turned: bool, precision: type[np.floating]) -> "Keys":
        """Only one of two sequences need be `turned`. An array's values are compared in this `precision`."""
        exact, small, blank = [], [], []
        for batch in piece.batches(0, len(piece)):
            small.append(piece.thumbnails(batch))
            planes = np.ascontiguousarray(np.moveaxis(batch, 3, 1)).reshape(len(batch), batch.shape[3], -1)
            blank.append(~(np.fmin.reduce(planes, 2) < np.fmax.reduce(planes, 2)).any(1))
            if piece.value_range:  # NaN and zero each have several forms
                with np.errstate(over="ignore"):
                    batch = np.where(np.isnan(batch), precision("nan"), batch.astype(precision) + 0)
            exact.append([hashes(one) for one in (turns(batch) if turned else [batch])])
        whole = np.concatenate(small)
        motion = [likeness.motion_keys(viewed(whole, view)) for view in range(len(VIEWS) if turned else 1)]
        return cls(np.concatenate(exact, 1), np.stack(motion), np.concatenate(blank))


def turns(frames: NDArray) -> list[NDArray]:
    """Return the frames in every mirror and after every quarter turn that keeps their shape."""
    bases = [frames, frames.swapaxes(1, 2)] if frames.shape[1] == frames.shape[2] else [frames]
    return [np.flip(base, axes) for base in bases for axes in MIRRORS]


def hashes(frames: NDArray) -> Hashes:
    planes = np.ascontiguousarray(np.moveaxis(frames, 3, 1))  # flipped planes copy faster than pixels
    return np.frombuffer(b"".join(hashlib.sha256(frame).digest()[:8] for frame in planes), np.uint64)


class Match(NamedTuple):
    piece: Piece
    marks: Marks  # (T,) its frames that are shared
    partner: Piece
    at: int  # the partner's frame that the first of them shows


class Lookup:
    """The keys of many rows, sorted once, so that a search costs only as much as what is sought and found."""

    def __init__(self, rows: Sequence[Hashes]) -> None:
        self.starts = np.cumsum([0, *map(len, rows)])
        keys = np.concatenate([np.zeros(0, np.uint64), *rows])
        self.order = np.argsort(keys, kind="stable")
        self.keys = keys[self.order]

    def find(self, sought: Hashes) -> tuple[Numbers, Numbers, Numbers]:
        """Return the row and the place of each equal key, and which of the `sought` it equals."""
        firsts = np.searchsorted(self.keys, sought)
        counts = np.searchsorted(self.keys, sought, "right") - firsts
        which = np.repeat(np.arange(len(sought)), counts)
        found = self.order[np.arange(len(which)) + (firsts - (np.cumsum(counts) - counts))[which]]
        return *located(self.starts, found), which


def located(starts: Numbers, numbers: Numbers) -> tuple[Numbers, Numbers]:
    """Return the row and the place of items that are numbered through rows which begin at `starts`."""
    rows = np.searchsorted(starts, numbers, "right") - 1
    return rows, numbers - starts[rows]


def spans_of(marks: Marks) -> list[tuple[int, int]]:
    edges = np.flatnonzero(np.diff(marks, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))
