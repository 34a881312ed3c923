"""Footage that lies on two sides of a split, or in two tasks."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest

from scipy.cluster.hierarchy import DisjointSet

from cplvid.core.console import Meter
from cplvid.data.decoded import Decoded
from cplvid.data.frame_index import Index, Piece
from cplvid.data.plan import Recording
from cplvid.data.shards import index_shard
from cplvid.data.value_range import ValueRange
from cplvid.data.wording import some

ADVICE = "Scores on footage that was trained on are too good, so keep only one of them."


@dataclass(frozen=True)
class Leak:
    videos: list[str]  # each with its use

    @property
    def brief(self) -> str:
        return f"The same frames are in {some(self.videos, 8)}."

    @property
    def whole(self) -> str:
        return f"The same frames are in {some(self.videos, len(self.videos))}."


def find_leaks(
    decoded: Decoded, recordings: Sequence[Recording], meter: Meter, value_range: ValueRange | None = None
) -> list[Leak]:
    # Openings come first, so that a frame is paired with them and a run is not split between two pieces.
    pieces = [piece for find in (openings, stretches) for one in recordings for piece in find(decoded, one)]
    pieces = [replace(piece, value_range=value_range) for piece in pieces] if value_range else pieces
    meter.show("compare", "stretches", 0, len(pieces))
    index, linked = Index(pieces, meter), DisjointSet(range(len(pieces)))
    for one, other in chain(index.copies(), index.exact_runs(), index.alike_runs(linked)):
        linked.merge(one, other)
    return gathered(pieces, linked)


def use_of(recording: Recording, validation: bool = False) -> str:
    if recording.side == "test":
        return "test"
    return "validation" if validation or recording.validation else "training"


def stretches(decoded: Decoded, recording: Recording) -> Iterator[Piece]:
    for one in index_shard(decoded.path(recording)):
        video = one.source if decoded.plan.values else recording.file or recording.source
        name = video + f" image {one.first_frame}" * (len(one.frames) == 1)
        yield Piece(name, recording.task, use_of(recording, one.validation), one.frames)


def openings(decoded: Decoded, recording: Recording) -> Iterator[Piece]:
    """Yield the opening whole, and then with the frames that a cut at each later frame would have kept."""
    if recording.opening:
        frames = decoded.opening(recording)
        stride, count = recording.opening.stride, len(frames)
        phases = [
            [phase + round(step * stride) for step in range(int((count - 1 - phase) / stride) + 1)]
            for phase in range(1, min(math.ceil(stride), count))
        ]
        for picked in (range(count), *phases):
            yield Piece(recording.file or recording.source, recording.task, use_of(recording), frames, picked)


def gathered(pieces: Sequence[Piece], linked: DisjointSet) -> list[Leak]:
    """Return one leak for each set of videos that share footage, with one video of each use first."""
    shared = [place for place in range(len(pieces)) if linked.subset_size(place) > 1]
    firsts: dict[tuple[str, str], int] = {}
    for place in shared:
        linked.merge(place, firsts.setdefault((pieces[place].task, pieces[place].video), place))
    sets: dict[int, dict[str, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
    for place in shared:
        piece = pieces[place]
        use = piece.use if piece.video.startswith(f"{piece.task}/") else f"{piece.task}, {piece.use}"
        sets[linked[place]][f"{piece.task}/{piece.use}"][f"{piece.video} ({use})"] = None
    return [Leak([*filter(None, chain(*zip_longest(*uses.values())))]) for uses in sets.values()]
