"""Which held-out frames each task trains on.

The search takes about linear time, and finds:
- a copy or a part of one, if 8 frames in a row are equal, or all of a shorter video's. They may be mirrored,
  turned by right angles, or reversed in time;
- overlapping windows of one series, if the end of one equals the start of the other, even in a single frame;
- single equal frames that change in more detail than a plain shape on a grid does;
- another encoding, if the frames match at 16x16 and change alike in 5 visible steps;
- an array's rounded values, if they also differ only by noise of under 1% of the range, or by a codec's.

Where over 5% of a task's training pictures recur, as in a small grid world, an overlap needs 4 frames, and
single frames do not count. A movement that one video repeats is no leak, unless its frames are equal.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

import numpy as np
from threadpoolctl import threadpool_limits

from cplvid.core.console import Meter
from cplvid.data.leaks.alike_frames import AlikeFrames
from cplvid.data.leaks.equal_frames import EqualFrames
from cplvid.data.leaks.frame_index import Keys, Match, Piece, spans_of
from cplvid.data.manifest import Shared
from cplvid.data.shards import StoredSequence
from cplvid.data.splits import Sides
from cplvid.data.value_range import ValueRange

SAME_FRAMES = "The same frames are in"  # starts a manifest's note on them


class Search:
    """Each frame is read once, for all the splits that are searched."""

    def __init__(
        self,
        splits: Iterable[Mapping[str, Sides]],
        value_range: ValueRange | None,
        heads: Iterable[Piece] = (),
        meter: Meter | None = None,
    ) -> None:
        self.pieces: dict[StoredSequence, Piece] = {}
        held_out = set[tuple[str, str]]()
        for task, sides in chain.from_iterable(split.items() for split in splits):
            for one in chain(*sides):
                self.pieces[one] = Piece(one.source, task, one.frames, one.first_frame, value_range)
            held_out.update((task, one.source) for one in sides.held_out)
        pieces = [*self.pieces.values(), *heads]
        precision = np.float32 if any(one.frames.dtype == np.float32 for one in pieces) else np.float64
        if meter:
            meter.show("compare", "sequences", 0, len(pieces))
        with threadpool_limits(1, "blas"):  # each of many small products would wait for a busy core
            self.keys = {
                piece: Keys.of(piece, (piece.task, piece.video) in held_out, precision)
                for piece in (meter.counting(pieces) if meter else pieces)
            }

    def shared(self, split: Mapping[str, Sides]) -> list[Shared]:
        places = {
            self.pieces[one]: place for sides in split.values() for place, one in enumerate(sides.held_out)
        }
        training = {task: [self.pieces[one] for one in sides.training] for task, sides in split.items()}
        return [
            Shared(piece.task, places[piece], partner.task, spans_of(marks))
            for piece, marks, partner, _ in self.matches([*places], training)
        ]

    def matches(self, held_out: list[Piece], training: Mapping[str, list[Piece]]) -> Iterator[Match]:
        finder = Finder(held_out, self.keys)
        for own in training.values():
            yield from finder.matches(own, own)


class Finder:
    """An index of the pieces that are sought. Those sought only `briefly` get few tries as re-encodings."""

    def __init__(
        self, sought: Sequence[Piece], keys: Mapping[Piece, Keys], briefly: Sequence[Piece] = ()
    ) -> None:
        self.equal = EqualFrames([*sought, *briefly], keys)
        self.alike = AlikeFrames([*sought, *briefly], keys, briefly)

    def matches(self, training: Sequence[Piece], own: Sequence[Piece]) -> list[Match]:
        """The task's `own` training pieces are passed over."""
        if not training:
            return []
        exact = [*self.equal.matches(training, {*own})]
        return [*exact, *self.alike.matches(training, {*own}, exact)]
