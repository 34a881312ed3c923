"""Telling a copy of training frames from pictures that merely repeat, as a robot's home pose does."""

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from cplvid.data.leaks import likeness
from cplvid.data.leaks.frame_index import Hashes, Keys, Lookup, Marks, Match, Piece, located, spans_of
from cplvid.data.leaks.likeness import PICTURES, RUN

WEIGHTS = np.random.default_rng(0).integers(2**63, size=RUN, dtype=np.uint64) * np.uint64(2) + np.uint64(1)
RECURRING = 0.05  # with a greater share of its pictures, a world is so small that takes meet by chance
DETAIL = 16  # different values in a step, which a plain shape on a grid never has
REPEATS = 3  # frames for which footage may show most of its pictures, after its rate was raised
SAME_START = 2  # pictures for which takes from one pose may agree


class Shots(NamedTuple):
    """A sequence's pictures. One that is held for several frames counts once."""

    keys: Hashes
    starts: NDArray[np.int64]  # their first frames
    lengths: NDArray[np.int64]
    blank: Marks

    @classmethod
    def of(cls, keys: Keys, turn: int = 0) -> "Shots":
        exact = keys.exact[turn]
        starts = np.flatnonzero(np.r_[True, exact[1:] != exact[:-1]])
        return cls(exact[starts], starts, np.diff(starts, append=len(exact)), keys.blank[starts])


def runs_of(keys: Hashes, length: int) -> Hashes:
    """Return a key for each run of so many pictures."""
    return sliding_window_view(keys, length) @ WEIGHTS[:length] if len(keys) >= length else keys[:0]


def among(ordered: Hashes, keys: Hashes) -> Marks:
    return np.searchsorted(ordered, keys) < np.searchsorted(ordered, keys, "right")


class Pictures:
    """What some training sequences show, and in which order."""

    def __init__(self, pieces: Sequence[Piece], keys: Mapping[Piece, Keys]) -> None:
        self.pieces, self.shots = pieces, [Shots.of(keys[piece]) for piece in pieces]
        self.starts = np.cumsum([0, *(len(one.keys) for one in self.shots)])
        shown, _, lengths, blank = map(np.concatenate, zip(*self.shots, strict=True))
        self.keys, self.firsts, numbers = np.unique(shown, return_index=True, return_inverse=True)
        steps = np.delete(np.c_[numbers[:-1], numbers[1:]], self.starts[1:-1] - 1, 0)
        pairs = np.unique(steps.min(1) * len(self.keys) + steps.max(1))
        # However a series is cut or repeated, each of its moments has only two neighbours.
        neighbours = np.bincount(np.concatenate(np.divmod(pairs, len(self.keys))), minlength=len(self.keys))
        self.usual_length = min(REPEATS, np.quantile(lengths, 0.75, method="lower"))
        self.recurring, self.held = self.keys[neighbours > 2], np.unique(shown[lengths > self.usual_length])
        self.small_world = len(self.recurring) > max(2, RECURRING * len(self.keys))
        self.telling = np.unique(shown[~blank])
        self.runs: dict[tuple[int, str], Hashes] = {}

    def has(self, keys: Hashes, length: int, where: Literal["anywhere", "first", "last"]) -> Marks:
        """Say for each run of these pictures whether a training sequence has it there."""
        if (length, where) not in self.runs:
            part = {"anywhere": slice(None), "first": slice(length), "last": slice(-length, None)}[where]
            own = [runs_of(one.keys[part], length) for one in self.shots]
            self.runs[length, where] = np.sort(np.concatenate(own))
        return among(self.runs[length, where], runs_of(keys, length))

    def in_runs(self, keys: Hashes, length: int) -> Marks:
        marks = np.zeros(len(keys), bool)
        for start, stop in spans_of(self.has(keys, length, "anywhere")):
            marks[start : stop + length - 1] = True
        return marks

    def origin(self, key: np.uint64) -> tuple[Piece, int]:
        [which], [shot] = located(self.starts, self.firsts[np.searchsorted(self.keys, [key])])
        return self.pieces[which], int(self.shots[which].starts[shot])

    def copied(self, piece: Piece, shots: Shots, turned: bool) -> Marks:
        """Mark the pictures that chance cannot explain. Shorter overlaps need stronger evidence."""
        keys, count = shots.keys, len(shots.keys)
        marks = np.zeros(count, bool)
        if count == 1 and len(piece) > 1:
            return marks
        for order in (1,) if turned else (1, -1):
            marks |= self.in_runs(keys[::order], min(RUN, count))[::order]
        rare = among(self.telling, keys) & ~among(self.recurring, keys)
        passing = rare & (shots.lengths <= self.usual_length) & ~among(self.held, keys)
        for length in () if turned else range(PICTURES if self.small_world else 1, min(RUN, count)):
            # Takes may match briefly. Windows of one series agree until one of them ends.
            if length >= PICTURES or passing[:length].any():
                marks[:length] |= self.has(keys[:length], length, "last")
            if length >= PICTURES or passing[-length:].any():
                marks[-length:] |= self.has(keys[-length:], length, "first")
        if self.small_world:
            return marks
        for length in range(1, RUN if among(self.recurring, keys[:1])[0] else SAME_START + 1):
            rare[:length] &= not self.has(keys[:length], length, "first").any()
        if turned:  # a symmetrical shape meets its own mirror
            rare &= self.in_runs(keys, 2) | self.in_runs(keys[::-1], RUN)[::-1]
        elif rare.sum() >= max(RUN, count / RUN):  # as when one has dropped frames for its rate
            marks |= rare
        else:
            marks |= rare & self.in_runs(keys, 3)
        for shot in np.flatnonzero(rare & passing & ~marks):
            marks[shot] = has_detail(piece, shots.starts[shot])
        return marks


def has_detail(piece: Piece, frame: int) -> bool:
    steps = np.diff(np.array([*piece.each(frame - 1, frame + 2)], np.float64), axis=0)
    return any(len(np.unique(step)) >= DETAIL for step in steps)


def moving_frames(piece: Piece, shots: Shots, copied: Marks) -> Marks:
    """Return the frames of the copied pictures, without blanks, stills, and a video's titles and fades."""
    marks = np.repeat(copied, shots.lengths)
    for first, end in () if piece.value_range or copied.all() else spans_of(copied):
        margin = RUN * (end - first < PICTURES)  # too few to show motion by themselves
        start, stop = shots.starts[first], shots.starts[end - 1] + shots.lengths[end - 1]
        frames = (frame.astype(np.float32) for frame in piece.each(start - margin, stop + margin))
        marks[start:stop] = likeness.has_motion(frames, 2 * likeness.VISIBLE)  # single pixels are noisier
    changes = np.zeros(len(piece), bool)
    changes[shots.starts[1:]] = changes[shots.starts[1:] - 1] = True
    return marks & ~np.repeat(shots.blank, shots.lengths) & (changes | (len(piece) == 1))


class EqualFrames:
    """Finds which of some pieces have frames of a task's training, as they are, mirrored or reversed."""

    def __init__(self, pieces: Sequence[Piece], keys: Mapping[Piece, Keys]) -> None:
        self.keys = keys
        self.rows = [(piece, turn) for piece in pieces for turn in range(len(keys[piece].exact))]
        self.lookup = Lookup([keys[piece].exact[turn] for piece, turn in self.rows])

    def matches(self, training: Sequence[Piece], own: Container[Piece]) -> Iterator[Match]:
        """The task's `own` training pieces are passed over."""
        pictures = Pictures(training, self.keys)
        for piece, turn in (self.rows[row] for row in np.unique(self.lookup.find(pictures.telling)[0])):
            if piece in own:
                continue
            shots = Shots.of(self.keys[piece], turn)
            marks = moving_frames(piece, shots, pictures.copied(piece, shots, turn > 0))
            if marks.any():
                yield Match(piece, marks, *pictures.origin(self.keys[piece].exact[turn][marks][0]))
