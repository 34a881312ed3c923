"""Values that lie far from all others in a task, such as hot pixels. One would set the range of all."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cplvid.core.errors import UserError
from cplvid.data.shards import StoredArray

SAMPLE = 2**18  # values of a channel, beside each frame's least and greatest
GAP = 10  # times the span of the others; the tail of rain has no such gap in it
# A glitch is in few frames and few pixels. What is commoner is a stuck pixel, a mark, or the data itself.
RARE_FRAMES, RARE_VALUES, FEW_VALUES = 0.05, 0.001, 0.01
MARK = re.compile(r"-?9{2,}(\.9+)?|-?3276[78]|65535|-?[\d.]+e\+[2-9]\d")  # usual ones for "no data"


class Bounds(NamedTuple):
    """Of each channel. A value beyond them is a glitch."""

    low: NDArray[np.float64]
    high: NDArray[np.float64]

    def masked(self, frames: NDArray) -> tuple[NDArray, NDArray]:
        """Return the frames with NaN for each glitch, and the glitches."""
        if not (far := (frames < self.low) | (frames > self.high)).any():
            return frames, frames[far]
        return np.where(far, np.nan, frames.astype(np.result_type(frames, np.float32))), frames[far]


def bounds_of(task: str, stretches: Sequence[StoredArray]) -> Bounds:
    """Test frames count too, or a storm in them would pass for a glitch after dry training frames."""
    bounds = Bounds(*np.outer([-np.inf, np.inf], np.ones(stretches[0].shape[-1])))
    while not np.array_equal(closer := narrowed(task, stretches, bounds), bounds):
        bounds = closer  # a glitch may have hidden a lesser one in its frame
    return bounds


def narrowed(task: str, stretches: Sequence[StoredArray], before: Bounds) -> Bounds:
    random, each = np.random.default_rng(0), 1 + SAMPLE // sum(map(len, stretches))
    samples, least, greatest = [], [], []
    for stretch in stretches:
        pixels = before.masked(stretch.whole())[0].reshape(len(stretch), -1, stretch.shape[-1])
        samples.append(pixels[:, random.integers(pixels.shape[1], size=min(each, pixels.shape[1]))])
        least.append(np.fmin.reduce(pixels, 1))
        greatest.append(np.fmax.reduce(pixels, 1))
    sample = np.concatenate([one.reshape(-1, one.shape[-1]) for one in samples], dtype=np.float64)
    lows, highs = (np.concatenate(ends, dtype=np.float64) for ends in (least, greatest))
    bounds = [channel_bounds(task, *channel) for channel in zip(sample.T, lows.T, highs.T, strict=True)]
    low, high = np.array(bounds).T
    return Bounds(np.maximum(low, before.low), np.minimum(high, before.high))


def channel_bounds(task: str, sample: NDArray, least: NDArray, greatest: NDArray) -> tuple[float, float]:
    values = np.unique(np.concatenate([sample, least, greatest]))
    if len(values := values[~np.isnan(values)]) < 3:
        return -np.inf, np.inf
    # The middle of the distinct values, so that neither a dry background nor a common mark is the bulk.
    low, high = values[[len(values) // 4, (3 * len(values) - 2) // 4]]
    high = last_near(values, low, high)
    low = -last_near(-values[::-1], -high, -low)
    below, above = values[values < low], values[values > high]
    share = np.mean((sample < low) | (sample > high))
    frames = np.count_nonzero((least < low) | (greatest > high))
    if frames <= max(1, RARE_FRAMES * len(least)) and share <= RARE_VALUES:
        # Halfway to the glitches, as the true ends of the frames that have them were not seen.
        return (low + below.max(initial=-np.inf)) / 2, (high + above.min(initial=np.inf)) / 2
    far = np.concatenate([below, above])
    if share <= FEW_VALUES or all(map(is_mark, far)):
        worst = far[abs(far - low).argmax()]
        raise UserError(
            f"{task} holds {worst:g}, far from its other values, {low:g} to {high:g}. Such values are in "
            f"{frames:,} frames, and would hide every error by setting the range. If they mean no data, "
            f"add --missing={worst:g}. If they are real, state the range in --range."
        )
    return -np.inf, np.inf


def last_near(values: NDArray, low: float, high: float) -> float:
    """Go up the sorted values from `high`, as far as the first gap."""
    rest = values[values >= high]
    spans, steps = rest[:-1] - low, np.diff(rest)
    gaps = steps > GAP * spans
    gaps[-1:] |= is_mark(rest[-1]) & (steps[-1:] > spans[-1:])
    return rest[np.argmax([*(gaps & (spans > 0)), True])]


def is_mark(value: float) -> bool:
    return bool(MARK.fullmatch(f"{value:g}"))
