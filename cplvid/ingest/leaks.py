"""`prepare`'s search for shared footage. It also finds cuts at other rates, and names the videos."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, zip_longest

import numpy as np
import scipy  # which loads each subpackage at its first use

from cplvid.core.console import Meter
from cplvid.data.leaks.frame_index import Match, Piece
from cplvid.data.leaks.search import SAME_FRAMES, Finder, Search
from cplvid.data.manifest import Shared, Split
from cplvid.data.shards import StoredArray
from cplvid.data.splits import Splits
from cplvid.ingest.wording import some

Heads = Mapping[tuple[str, str], tuple[StoredArray, float]]  # by task and source, each with its stride
Video = tuple[str, str, str]  # its task, its use and its name


class FullSearch(Search):
    """`found` has the frames that each split shares with its training."""

    def __init__(self, splits: Splits, heads: Heads, meter: Meter) -> None:
        test, val = (splits.of(splits.entries, split) for split in ("test", "val"))
        self.heads = {video: [*phases(*video, *head)] for video, head in heads.items()}
        super().__init__([test, val], splits.manifest.value_range, chain(*self.heads.values()), meter)
        self.linked = scipy.cluster.hierarchy.DisjointSet()
        self.found: dict[Split, list[Shared]] = {}
        self.use = "test"
        self.found["test"] = self.shared(test)
        self.use = "validation"
        self.found["val"] = self.shared(val)

    def matches(self, held_out: list[Piece], training: Mapping[str, list[Piece]]) -> Iterator[Match]:
        """Link the videos for `groups`. The test split's search also links those that two tasks train on."""
        trained, scored = [*chain(*training.values())], {*held_out}
        sought = [*held_out, *chain(*self.heads_of(held_out))]
        finder = Finder(sought, self.keys, trained if self.use == "test" else ())
        videos = by_video(held_out) | by_video(trained)
        for own in training.values():
            heads = self.heads_of(own)
            wholes, parts = [one[0] for one in heads], [part for one in heads for part in one[1:]]
            # At each rate a picture has other neighbours, so the three are searched apart.
            found = [match for pieces in (own, wholes, parts) for match in finder.matches(pieces, own)]
            for match in across_rates(found, videos):
                use = self.use if match.piece in scored else "training"
                pair = named(match.piece, use), named(match.partner, "training")
                for video in pair:
                    self.linked.add(video)
                self.linked.merge(*pair)
                if match.piece in scored:
                    yield match

    def heads_of(self, pieces: Iterable[Piece]) -> list[list[Piece]]:
        return [self.heads[video] for video in by_video(pieces) if video in self.heads]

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
    """Yield the head whole, and then with the frames that a cut at each later frame would have kept."""
    count = len(frames)
    yield Piece(video, task, frames, picked=range(count), stride=stride)
    for phase in range(1, min(math.ceil(stride), count)):
        picked = [phase + round(step * stride) for step in range(int((count - 1 - phase) / stride) + 1)]
        yield Piece(video, task, frames, picked=picked, stride=stride)


def across_rates(matches: Sequence[Match], videos: Mapping[tuple[str, str], list[Piece]]) -> Iterator[Match]:
    """Where only a head shows an overlap, it is taken to last until one of the two videos ends."""
    direct = [match for match in matches if not (match.piece.picked or match.partner.picked)]
    yield from direct
    seen = {(match.piece.task, match.piece.video, match.partner.video) for match in direct}
    for piece, marks, partner, at in (one for one in matches if one.piece.picked or one.partner.picked):
        ours, theirs = (videos[one.task, one.video] for one in (piece, partner))
        pace = kept_per_frame(piece) / kept_per_frame(partner)
        start = kept_before(piece, int(marks.argmax()), ours) - pace * kept_before(partner, at, theirs)
        stop = start + pace * sum(map(len, theirs))
        in_step = pace == 1 and abs(start - round(start)) < 0.01
        if in_step and (piece.task, piece.video, partner.video) in seen:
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
