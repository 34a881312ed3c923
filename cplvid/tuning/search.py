"""Which settings to try next: those nearest to the best so far.

A few trials cannot cover a grid. This walk goes on until it has passed the peak, and then closes in on it.
A longer walk begins with the trials of a shorter one.

Built-in methods declare at most two keys, as eight trials cannot pass the peaks of more. They declare no
cost, such as a buffer's size: more nearly always scores higher, so the walk would only find the ladder's end.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any, Self, TypeGuard

from cplvid.config.keys import Keys
from cplvid.config.settings import Space

Point = tuple[int, ...]  # a place on each key's ladder of values
Scores = Mapping[Point, Any]  # in the order tried; higher is better


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool)


def ladder(values: Sequence[Any]) -> list[Any]:
    distinct = [value for place, value in enumerate(values) if value not in values[:place]]
    return sorted(distinct) if all(map(is_number, distinct)) else distinct


def half_steps(rungs: Sequence[Any]) -> list[float]:
    """Return a round number midway, by ratio, between each two positive neighbours."""
    pairs = [(low, high) for low, high in pairwise(rungs) if low > 0] if all(map(is_number, rungs)) else []
    return [middle for low, high in pairs if low < (middle := float(f"{math.sqrt(low * high):.2g}")) < high]


@dataclass(frozen=True)
class Search:
    ladders: dict[str, list[Any]]  # the most important key first
    halves: dict[str, list[float]]  # the values on those ladders that serve only to close in
    start: Point
    trials: int

    @classmethod
    def of(cls, space: Space, start: Keys, trials: int | None) -> Self:
        """A key with no value in `start` starts in the middle. Without `trials`, every point is tried."""
        rungs = {
            key: ladder([*values, start[key]] if key in start else values) for key, values in space.items()
        }
        halves = {key: half_steps(rungs[key]) if isinstance(start.get(key), float) else [] for key in space}
        ladders = {key: ladder(rungs[key] + halves[key]) for key in space}
        first = [one.index(start[key]) if key in start else len(one) // 2 for key, one in ladders.items()]
        size = math.prod(map(len, ladders.values()))
        return cls(ladders, halves, tuple(first), min(size, trials or size))

    def points(self) -> Iterator[Point]:
        return product(*(range(len(values)) for values in self.ladders.values()))

    def values(self, point: Point) -> Keys:
        return {key: values[place] for (key, values), place in zip(self.ladders.items(), point, strict=True)}

    def best(self, scores: Scores) -> Point:
        return max(self.ordered(scores), key=scores.__getitem__, default=self.start)

    def ordered(self, scores: Scores) -> list[Point]:
        """Return the points in an order that does not depend on which process finished first."""
        return sorted(scores, key=lambda point: remoteness(point, self.start)) if self.whole else list(scores)

    @property
    def size(self) -> int:
        return math.prod(map(len, self.ladders.values()))

    @property
    def whole(self) -> bool:
        return self.trials == self.size

    def pending(self, scores: Scores) -> list[Point]:
        """Return the points that can be tried now. A walk has one, and a whole grid has all that are left."""
        best, untried = self.best(scores), [point for point in self.points() if point not in scores]
        untried.sort(key=lambda point: remoteness(point, best))
        if self.whole:
            return untried
        # Passing the peak of every key comes first. A winner among the points within cannot be at an edge.
        untried.sort(key=lambda point: not is_within(point, scores, best))
        beyond = (self.moved(best, key, side) for key, side in self.open_sides(scores) if scores)
        return [*filter(untried.__contains__, beyond), *untried][: int(len(scores) < self.trials)]

    def moved(self, point: Point, key: str, side: int) -> Point:
        """Return the point at the next of the key's own rungs, which may be past the ladder's end."""
        axis, values = list(self.ladders).index(key), self.ladders[key]
        place = point[axis] + side
        if 0 <= place < len(values) and values[place] in self.halves[key]:
            place += side
        return (*point[:axis], place, *point[axis + 1 :])

    def open_sides(self, scores: Scores) -> Iterator[tuple[str, int]]:
        """Yield each number key with a side, 1 or -1, on which nothing beyond its best value was tried."""
        best = self.best(scores)
        for axis, (key, values) in enumerate(self.ladders.items()):
            if len(values) > 1 and all(map(is_number, values)):
                for side in (1, -1):
                    if not any(side * (point[axis] - best[axis]) > 0 for point in scores):
                        yield key, side


def is_within(point: Point, tried: Scores, best: Point) -> bool:
    """Say whether each key has either its best value, or one between two that were tried."""
    axes = zip(point, best, zip(best, *tried, strict=True), strict=True)
    return all(place == peak or min(places) < place < max(places) for place, peak, places in axes)


def remoteness(point: Point, centre: Point) -> tuple[int, list[tuple[bool, int]]]:
    """Order by distance, then by the first key that differs, and a higher value before a lower."""
    steps = [place - middle for place, middle in zip(point, centre, strict=True)]
    return sum(map(abs, steps)), [(not step, -step) for step in steps]
