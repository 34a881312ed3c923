"""Held-out frames that are also trained on, and footage that two tasks train on."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, zip_longest

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from cplvid.core.console import Meter
from cplvid.data.alike_frames import AlikeFrames
from cplvid.data.equal_frames import EqualFrames
from cplvid.data.frame_index import Keys, Match, Piece, spans_of
from cplvid.data.manifest import Shared
from cplvid.data.shards import StoredArray, StoredSequence
from cplvid.data.splits import Sides
from cplvid.data.value_range import ValueRange
from cplvid.data.wording import some

SAME_FRAMES = "The same frames are in"
Openings = Mapping[tuple[str, str], tuple[StoredArray, float]]  # by task and source, each with its stride
Video = tuple[str, str, str]  # its task, its use and its name


class Search:
    """Each frame is read once, for all the splits that are searched."""

    def __init__(
        self,
        splits: Iterable[Mapping[str, Sides]],
        value_range: ValueRange | None,
        openings: Openings | None = None,
        meter: Meter | None = None,
    ) -> None:
        self.pieces: dict[StoredSequence, Piece] = {}
        held_out = set[tuple[str, str]]()
        for task, sides in chain.from_iterable(split.items() for split in splits):
            for one in chain(*sides):
                self.pieces[one] = Piece(one.source, task, one.frames, one.first_frame, value_range)
            held_out.update((task, one.source) for one in sides.held_out)
        self.openings = {video: [*phases(*video, *opening)] for video, opening in (openings or {}).items()}
        pieces = [*self.pieces.values(), *chain(*self.openings.values())]
        precision = np.float32 if any(one.frames.dtype == np.float32 for one in pieces) else np.float64
        if meter:
            meter.show("compare", "sequences", 0, len(pieces))
        self.keys = {
            piece: Keys.of(piece, (piece.task, piece.video) in held_out, precision)
            for piece in (meter.counting(pieces) if meter else pieces)
        }
        self.linked = DisjointSet()

    def shared(self, split: Mapping[str, Sides], use: str = "test", tasks_too: bool = False) -> list[Shared]:
        """Return the held-out frames that each task trains on, and note the videos for `groups`.

        With `tasks_too`, footage that two tasks train on is noted as well.
        """
        places = {
            self.pieces[one]: place for sides in split.values() for place, one in enumerate(sides.held_out)
        }
        training = {task: [self.pieces[one] for one in sides.training] for task, sides in split.items()}
        videos = by_video(places) | by_video(chain(*training.values()))
        found = []
        for task, matches in self.matches([*places], training, tasks_too):
            for piece, marks, partner, _ in across_rates(matches, videos):
                if piece in places:
                    found.append(Shared(piece.task, places[piece], task, spans_of(marks)))
                pair = named(piece, use if piece in places else "training"), named(partner, "training")
                for video in pair:
                    self.linked.add(video)
                self.linked.merge(*pair)
        return found

    def matches(
        self, held_out: list[Piece], training: Mapping[str, list[Piece]], tasks_too: bool
    ) -> Iterator[tuple[str, list[Match]]]:
        sought = [*held_out, *chain(*self.openings_of(held_out))]
        others = [*chain(*training.values())] if tasks_too else []
        sought += others
        equal, alike = EqualFrames(sought, self.keys), AlikeFrames(sought, self.keys, others)
        for task, own in training.items():
            openings, found, trained = self.openings_of(own), [], set(own)
            wholes, parts = [one[0] for one in openings], [part for one in openings for part in one[1:]]
            # At each rate a picture has other neighbours, so the three are searched apart.
            for pieces in filter(None, (own, wholes, parts)):
                exact = [*equal.matches(pieces, trained)]
                found += [*exact, *alike.matches(pieces, trained, exact)]
            yield task, found

    def openings_of(self, pieces: Iterable[Piece]) -> list[list[Piece]]:
        return [self.openings[video] for video in by_video(pieces) if video in self.openings]

    def groups(self) -> list[list[str]]:
        """Name each set of videos that share footage, with one video of each use first."""
        sets: dict[Video, dict[tuple[str, str], list[str]]] = defaultdict(lambda: defaultdict(list))
        for video in sorted(self.linked, key=lambda one: (one[1] != "test", one)):
            task, use, name = video
            label = use if name.startswith(f"{task}/") else f"{task}, {use}"
            sets[self.linked[video]][task, use].append(f"{name} ({label})")
        return [[*filter(None, chain(*zip_longest(*uses.values())))] for uses in sets.values()]


def sentence(videos: Sequence[str], most: int | None = None) -> str:
    return f"{SAME_FRAMES} {some(videos, most or len(videos))}."


def named(piece: Piece, use: str) -> Video:
    return piece.task, use, piece.video + f" image {piece.first_frame}" * (len(piece) == 1)


def by_video(pieces: Iterable[Piece]) -> dict[tuple[str, str], list[Piece]]:
    videos = defaultdict(list)
    for piece in pieces:
        videos[piece.task, piece.video].append(piece)
    return videos


def phases(task: str, video: str, frames: StoredArray, stride: float) -> Iterator[Piece]:
    """Yield the opening whole, and then with the frames that a cut at each later frame would have kept."""
    count = len(frames)
    yield Piece(video, task, frames, picked=range(count), stride=stride)
    for phase in range(1, min(math.ceil(stride), count)):
        picked = [phase + round(step * stride) for step in range(int((count - 1 - phase) / stride) + 1)]
        yield Piece(video, task, frames, picked=picked, stride=stride)


def across_rates(matches: Sequence[Match], videos: Mapping[tuple[str, str], list[Piece]]) -> Iterator[Match]:
    """Where only an opening shows an overlap, it is taken to last until one of the two videos ends."""
    direct = [match for match in matches if not (match.piece.picked or match.partner.picked)]
    yield from direct
    seen = {(match.piece.task, match.piece.video, match.partner.video) for match in direct}
    for piece, marks, partner, at in (one for one in matches if one.piece.picked or one.partner.picked):
        ours, theirs = (videos[one.task, one.video] for one in (piece, partner))
        pace = kept_per_frame(piece) / kept_per_frame(partner)
        start = kept_before(piece, int(marks.argmax()), ours) - pace * kept_before(partner, at, theirs)
        stop = start + pace * sum(map(len, theirs))
        if (
            pace == 1
            and abs(start - round(start)) < 0.01
            and (piece.task, piece.video, partner.video) in seen
        ):
            continue  # both kept the same frames, which show how far it lasts
        for one in ours:
            numbers = np.arange(len(one))
            if (marks := (start - 1 <= numbers) & (numbers <= stop)).any():
                yield Match(one, marks, theirs[0], 0)
            start, stop = start - len(one), stop - len(one)


def kept_before(piece: Piece, frame: int, video: list[Piece]) -> float:
    """Return how many of a video's kept frames come before this one of a piece."""
    if piece.picked:
        return piece.picked[frame] / piece.stride
    return frame + sum(map(len, video[: video.index(piece)]))


def kept_per_frame(piece: Piece) -> float:
    return 1 / piece.stride if isinstance(piece.picked, range) else 1
