"""Finding stretches that share footage, without comparing all pairs.

Each frame gets a few keys. Sorting them proposes a few partners for each stretch, which are read again.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet

from cplvid.core.console import Meter
from cplvid.data import likeness
from cplvid.data.likeness import RUN, Thumbnails
from cplvid.data.shards import StoredArray
from cplvid.data.value_range import ValueRange

BATCH_BYTES = 2**18
TRIES = 4  # partners compared for each stretch
REACH = 40  # frames compared on either side of a proposed match
Numbers = NDArray[np.int64]


@dataclass(frozen=True, slots=True)
class Piece:
    """A stretch. Those of one video may overlap, as KTH's ranges and the parts of a long video do."""

    video: str
    task: str
    use: str
    frames: StoredArray
    picked: Sequence[int] | None = None  # of an opening, the frames that make this piece
    value_range: ValueRange | None = None

    def __len__(self) -> int:
        return len(self.picked or self.frames)

    def small(self, start: int, stop: int) -> Thumbnails:
        return np.concatenate([likeness.thumbnails(batch) for batch in self.batches(start, stop)])

    def batches(self, start: int, stop: int) -> Iterator[likeness.Frames]:
        size = max(1, BATCH_BYTES // int(np.prod(self.frames.shape[1:])))
        for first in range(start, stop, size):
            end = min(first + size, stop)
            if self.picked:
                yield np.concatenate([self.frames.rows(number, 1) for number in self.picked[first:end]])
            elif self.value_range:  # likeness is judged in grey levels, and a few channels show a copy
                yield 255 * self.value_range.scaled(self.frames.rows(first, end - first))[..., :3]
            else:
                yield self.frames.rows(first, end - first)


class Index:
    """The keys of every frame, in 32 bytes for each. Frames are numbered through all pieces."""

    def __init__(self, pieces: Sequence[Piece], meter: Meter) -> None:
        self.pieces = pieces
        lengths = [len(piece) for piece in pieces]
        self.starts = np.cumsum([0, *lengths])
        self.owners = np.repeat(np.arange(len(pieces)), lengths)
        self.uses = codes([(piece.task, piece.use) for piece in pieces])
        self.videos = codes([(piece.task, piece.video) for piece in pieces])
        self.exact = np.zeros(self.starts[-1], np.uint64)
        self.motion = np.zeros((self.starts[-1], likeness.TABLES), np.uint32)
        for start, piece in zip(self.starts, meter.counting(pieces), strict=False):
            tail = None  # a run may begin in the batch before
            for batch in piece.batches(0, len(piece)):
                small, stop = likeness.thumbnails(batch), start + len(batch)
                small = small if tail is None else np.concatenate([tail, small])
                self.exact[start:stop] = likeness.exact_keys(batch)
                self.motion[stop - len(small) : stop] = likeness.motion_keys(small)
                start, tail = stop, small[1 - RUN :]

    def partners(self, keys: NDArray, frames: Numbers) -> tuple[Numbers, Numbers]:
        """Pair each frame with the first of its key that has another use. All pairs would be quadratic."""
        order = np.argsort(keys, kind="stable")
        keys, frames = keys[order], frames[order]
        _, firsts, buckets = np.unique(keys, return_index=True, return_inverse=True)
        uses = self.uses[self.owners[frames]]
        strangers = np.flatnonzero(uses != uses[firsts[buckets]])
        first_strangers = np.full(len(firsts), -1)
        mixed, places = np.unique(buckets[strangers], return_index=True)
        first_strangers[mixed] = strangers[places]
        partners = first_strangers[buckets]
        partners[strangers] = firsts[buckets[strangers]]
        ones, others = frames[partners >= 0], frames[partners[partners >= 0]]
        apart = self.videos[self.owners[ones]] != self.videos[self.owners[others]]
        return ones[apart], others[apart]

    def copies(self) -> Iterator[tuple[int, int]]:
        """Yield pieces that are equal in every frame. These need no motion, so still images count too."""
        wholes = codes([self.exact[start:stop].tobytes() for start, stop in pairwise(self.starts)])
        ones, others = self.partners(wholes, self.starts[:-1])
        for one, other in zip(self.owners[ones].tolist(), self.owners[others].tolist(), strict=True):
            piece = self.pieces[one]
            if not (
                piece.picked or self.pieces[other].picked or likeness.is_blank(piece.small(0, len(piece)))
            ):
                yield one, other

    def exact_runs(self) -> Iterator[tuple[int, int]]:
        """Yield pieces with a run of equal frames, of which one may have dropped some for its rate."""
        new = np.ones(len(self.exact), bool)  # a frame that is held counts once
        new[1:] = self.exact[1:] != self.exact[:-1]
        new[self.starts[:-1]] = True
        frames, counts = np.flatnonzero(new), np.cumsum(new)
        ones, others = self.partners(self.exact[frames], frames)
        order = np.argsort(ones)
        ones, others = ones[order], others[order]
        steps = np.diff(counts[others])
        goes_on = (np.diff(counts[ones]) == 1) & (steps > 0)
        goes_on &= (np.diff(self.owners[ones]) == 0) & (np.diff(self.owners[others]) == 0)
        goes_on[1:] &= ~goes_on[:-1] | (abs(np.diff(steps)) <= 1)
        for first, end in pairwise([0, *(np.flatnonzero(~goes_on) + 1), len(ones)]):
            if end - first >= RUN:
                one = int(self.owners[ones[first]])
                start, last = ones[[first, end - 1]] - self.starts[one]
                if likeness.has_motion(self.pieces[one].small(start, last + 1)):
                    yield one, int(self.owners[others[first]])

    def alike_runs(self, linked: DisjointSet) -> Iterator[tuple[int, int]]:
        """Yield pieces that move alike, as a video and another encoding of it do."""
        moving = np.flatnonzero(self.motion.any(1))
        ones, others = np.concatenate([self.partners(keys, moving) for keys in self.motion[moving].T], 1)
        proposals = np.stack([self.owners[ones], self.owners[others], others - ones], 1)
        proposals, places, votes = np.unique(proposals, axis=0, return_index=True, return_counts=True)
        order = np.lexsort((-votes, proposals[:, 0]))
        ranks = np.arange(len(order)) - np.searchsorted(proposals[order, 0], proposals[order, 0])
        for place in places[order[ranks < TRIES]]:
            one, other = int(self.owners[ones[place]]), int(self.owners[others[place]])
            if not linked.connected(one, other) and likeness.move_alike(
                *self.around(ones[place], others[place])
            ):
                yield one, other

    def around(self, *frames: int) -> list[Thumbnails]:
        """Return as many frames before and after each of these as all of their pieces have."""
        owners = self.owners[[*frames]]
        offsets = np.array(frames) - self.starts[owners]
        before, after = min(REACH, *offsets), min(REACH, *(self.starts[owners + 1] - frames))
        return [
            self.pieces[owner].small(at - before, at + after)
            for owner, at in zip(owners, offsets, strict=True)
        ]


def codes(items: Sequence[Hashable]) -> Numbers:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(item, len(numbers)) for item in items], np.int64)
