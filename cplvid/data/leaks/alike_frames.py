"""Finding another encoding of training frames. Their keys propose a few partners, which are read again."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from cplvid.data.leaks import likeness
from cplvid.data.leaks.frame_index import VIEWS, Hashes, Keys, Lookup, Marks, Match, Piece, located, spans_of
from cplvid.data.leaks.likeness import RUN, TABLES, Thumbnails

TRIES = 4  # partners that may prove to be other takes, for each sequence
REACH = 40  # frames compared on either side of a proposed match


def in_one_row(motion: NDArray[np.uint32]) -> Hashes:
    """Each table's keys are told apart by its number. Frames that do not move keep their 0."""
    return (motion.astype(np.uint64) * TABLES + np.arange(TABLES, dtype=np.uint64) * (motion > 0)).ravel()


def whole_of(piece: Piece) -> tuple[str, str]:
    """The name of a part of a series ends in its frames, as `rain.nc[0:480]` does."""
    return piece.task, re.sub(r"\[\d+:\d+\]$", "", piece.video)


class AlikeFrames:
    def __init__(self, pieces: Sequence[Piece], keys: Mapping[Piece, Keys], briefly: Sequence[Piece]) -> None:
        """Those that are sought only `briefly` are read a few times in all, and not for each task."""
        self.keys, self.tries_left = keys, dict.fromkeys(briefly, TRIES)
        self.rows = [(piece, view) for piece in pieces for view in range(len(keys[piece].motion))]
        self.lookup = Lookup([in_one_row(keys[piece].motion[view]) for piece, view in self.rows])

    def matches(
        self, training: Sequence[Piece], own: Container[Piece], known: Sequence[Match]
    ) -> Iterator[Match]:
        """The task's `own` training pieces are passed over, and so are frames that are `known` copies."""
        settled, failures = defaultdict[Piece, list[Marks]](list), Counter[int]()
        for match in known:
            settled[match.piece].append(match.marks)
        for row, frame, which, at in self.proposals(training, own):
            (piece, view), partner = self.rows[row], training[which]
            forwards = slice(None, None, -1 if 0 in VIEWS[view] else 1)
            if whole_of(piece) == whole_of(partner):
                continue  # one video has one encoding, and its actor may repeat a walk
            if failures[row] == TRIES or self.tries_left.get(piece) == 0:
                continue
            if any(marks[forwards][frame : frame + RUN].any() for marks in settled[piece]):
                continue
            if piece in self.tries_left:
                self.tries_left[piece] -= 1
            marks = shared_around(piece, view, frame, partner, at)[forwards]
            if marks.any():
                settled[piece].append(marks)
                first = int(marks.argmax())
                yield Match(piece, marks, partner, at - frame + int(np.arange(len(piece))[forwards][first]))
            else:
                failures[row] += 1

    def proposals(self, training: Sequence[Piece], own: Container[Piece]) -> list[list[int]]:
        """Return a row, its frame, a training piece and its frame for each alignment, the likeliest first."""
        motion = in_one_row(np.concatenate([self.keys[piece].motion[0] for piece in training]))
        # A key stands for the first frame that has it. All pairs would be quadratic.
        keys, firsts = np.unique(motion, return_index=True)
        rows, places, which = self.lookup.find(keys[keys > 0])
        starts, frames = np.cumsum([0, *map(len, training)]), places // TABLES
        partners, at = located(starts, firsts[keys > 0][which] // TABLES)
        wanted = np.isin(rows, [row for row in np.unique(rows) if self.rows[row][0] not in own])
        found = np.c_[rows, frames, partners, at][wanted]
        alignments = np.c_[rows, partners, at - frames][wanted]
        _, chosen, votes = np.unique(alignments, axis=0, return_index=True, return_counts=True)
        return found[chosen[np.argsort(-votes, kind="stable")]].tolist()


def shared_around(piece: Piece, view: int, frame: int, partner: Piece, at: int) -> Marks:
    """If the two move alike here, mark the piece's moving frames for as far as they keep matching."""
    # Only 8-bit frames pass through codecs. Other values are merely rounded.
    coded = all(one.frames.dtype == np.uint8 for one in (piece, partner))
    tolerance = likeness.SAME_PICTURE if coded else likeness.SAME_VALUES
    marks = np.zeros(len(piece), bool)

    def aligned(reach: int) -> tuple[Thumbnails, Thumbnails]:
        before, after = min(reach, frame, at), min(reach, len(piece) - frame, len(partner) - at)
        return piece.small(frame - before, frame + after, view), partner.small(at - before, at + after)

    near = aligned(REACH)
    # Arrays are often simulated, and like takes then come much closer than those of a camera.
    if likeness.move_alike(*near, tolerance) and (not piece.value_range or likeness.differ_by_noise(*near)):
        one, other = aligned(len(piece))
        for start, stop in spans_of(abs(one - other).max(1) <= tolerance):
            if stop - start > likeness.STEPS:
                marks[max(0, frame - at) :][start:stop] = likeness.moving(one[start:stop])
    return marks
