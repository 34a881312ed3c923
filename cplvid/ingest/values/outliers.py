"""Values that lie far from all others in a task, such as hot pixels. One would set the range of all."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy  # which loads each subpackage at its first use
from numpy.typing import NDArray

from cplvid.core.errors import UserError
from cplvid.data.shards import StoredArray
from cplvid.ingest.wording import counted

SAMPLE = 2**18  # values of a channel, beside each frame's least and greatest
GAP = 10  # times the span of the others; the tail of rain has no such gap in it
# A glitch is in few frames and few pixels. What is commoner is a stuck pixel, a mark, or the data itself.
RARE_FRAMES, RARE_VALUES, FEW_VALUES = 0.05, 0.001, 0.01
# A small bright thing covers this many times its own area in all, and goes up to so many pixels a frame.
SWEEP, SPEED, CLIP = 4, 4, 20
# Usual marks for "no data", as six digits show them.
MARK = re.compile(r"-?9{2,}(\.9+)?|-8{3,}|-?3276[78]|65535|-?2\.14748e\+09|-?[\d.]+e\+[2-9]\d")


class Bounds(NamedTuple):
    """Of each channel. A value beyond them is a glitch."""

    low: NDArray[np.float64]
    high: NDArray[np.float64]

    def masked(self, frames: NDArray) -> tuple[NDArray, NDArray]:
        """Return the frames with NaN for each glitch, and the glitches."""
        if not (far := (frames < self.low) | (frames > self.high)).any():
            return frames, frames[far]
        return np.where(far, np.nan, frames.astype(np.result_type(frames, np.float32))), frames[far]


def bounds_of(task: str, sequences: Sequence[StoredArray]) -> Bounds:
    """Test frames count too, or a storm in them would pass for a glitch after dry training frames."""
    bounds = Bounds(*np.outer([-np.inf, np.inf], np.ones(sequences[0].shape[-1])))
    while not np.array_equal(closer := narrowed(task, sequences, bounds), bounds):
        bounds = closer  # a glitch may have hidden a lesser one in its frame
    return bounds


def narrowed(task: str, sequences: Sequence[StoredArray], before: Bounds) -> Bounds:
    random, each = np.random.default_rng(0), 1 + SAMPLE // sum(map(len, sequences))
    samples, frames, places = [], [], list[NDArray]()
    for sequence in sequences:
        pixels = before.masked(sequence.whole())[0].reshape(len(sequence), -1, sequence.shape[-1])
        chosen = pixels[:, random.integers(pixels.shape[1], size=min(each, pixels.shape[1]))]
        samples.append(chosen.reshape(-1, sequence.shape[-1]))
        frames.append(ends(pixels, 1))
        places = [*ends(np.stack([*places, *ends(pixels, 0)]), 0)]
    clip = before.masked(sequences[0].rows(0, min(CLIP, len(sequences[0]))))[0]
    seen = (np.concatenate(samples), np.concatenate(frames, 1), np.stack(places), clip)
    channels = zip(*(np.moveaxis(one.astype(np.float64), -1, 0) for one in seen), strict=True)
    low, high = np.array([channel_bounds(task, *channel) for channel in channels]).T
    return Bounds(np.maximum(low, before.low), np.minimum(high, before.high))


def ends(values: NDArray, axis: int) -> NDArray:
    return np.stack([np.fmin.reduce(values, axis), np.fmax.reduce(values, axis)])


def channel_bounds(
    task: str, sample: NDArray, frames: NDArray, places: NDArray, clip: NDArray
) -> tuple[float, float]:
    """`frames` has the least and the greatest value of each frame, and `places` those of each pixel."""
    values = np.unique(np.concatenate([sample, *frames]))
    if len(values := values[~np.isnan(values)]) < 3:
        return -np.inf, np.inf
    # The middle of the distinct values, so that neither a dry background nor a common mark is the bulk.
    low, high = values[[len(values) // 4, (3 * len(values) - 2) // 4]]
    while True:
        high = last_near(values, low, high)
        low = -last_near(-values[::-1], -high, -low)
        below, above = values[values < low].max(initial=-np.inf), values[values > high].min(initial=np.inf)
        far = values[(values < low) | (values > high)]
        share = np.mean((sample < low) | (sample > high))
        count = int(((frames[0] < low) | (frames[1] > high)).sum())
        rare = count <= max(1, RARE_FRAMES * frames.shape[1])
        if rare and share <= RARE_VALUES:
            # Halfway to the glitches, as the true ends of the frames that have them were not seen.
            return (low + below) / 2, (high + above) / 2
        ever, always = (places[0] < low) | (places[1] > high), (places[1] < low) | (places[0] > high)
        stuck = (ever & ~always).sum() < 0.1 * np.minimum(always.sum(), (~ever).sum())
        sweeps = ever.sum() > SWEEP * max(1, float(share) * len(ever))
        thing = sweeps and travels((clip < low) | (clip > high))
        if rare or stuck or (share <= FEW_VALUES and not thing) or all(map(is_mark, far)):
            worst = far[abs(far - low).argmax()]
            raise UserError(
                f"{task} holds {worst:g}, far from its other values, {low:g} to {high:g}. Such values are in "
                f"{counted(count, 'frame')}, and would hide every error by setting the range. If they "
                f"mean no data, add --missing={worst:g}. If they are real, state the range in --range."
            )
        # The nearest are data, and a glitch may lie beyond them.
        low, high = (below, high) if low - below < above - high else (low, above)


def travels(far: NDArray[np.bool_]) -> bool:
    """Say whether most far pixels (T, H, W) have one near them a frame before, which noise has not."""
    near = scipy.ndimage.maximum_filter(far[:-1], 2 * SPEED + 1, mode="wrap", axes=(1, 2))
    return bool(near[far[1:]].sum() > 0.75 * far[1:].sum())


def last_near(values: NDArray, low: float, high: float) -> float:
    """Go up the sorted values from `high`, as far as the first gap."""
    rest = values[values >= high]
    spans, steps = rest[:-1] - low, np.diff(rest)
    gaps = steps > GAP * spans
    gaps[-1:] |= is_mark(rest[-1]) & (steps[-1:] > spans[-1:])
    return rest[np.argmax([*(gaps & (spans > 0)), True])]


def is_mark(value: float) -> bool:
    return bool(MARK.fullmatch(f"{value:g}"))
