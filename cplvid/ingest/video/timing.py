"""From a video's timestamps to its frames as played at one rate. Times are in seconds, and in order."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from cplvid.core.errors import UnusableFile
from cplvid.ingest import limits

SAME_RATE = 1.02  # 29.97 and 30 are one rate
SAME_GIF_RATE = 1.15  # at most, as a GIF stores both 30 and 33.3 as 0.03 s
PAUSE_STEPS = 10  # a shorter wait is no pause, however slow the video
LATE = 0.75  # steps by which a frame must be late or early to count; less is jitter
BURST_SECONDS = 0.003  # frames this close may have been stamped on arrival, and not when taken
REACH = 8  # frames on each side over which lateness may add up
Floats = NDArray[np.float64]


class Timeline(NamedTuple):
    """One entry for each frame as played."""

    sources: NDArray[np.int64]  # the stored frame that it shows
    middles: Floats  # half a step after its start, where the step may be a shorter one of its own
    cut: bool  # whether a pause was left out

    def ticks(self, rate: float, fps: float | None) -> Floats:
        """Return the frame of the output in which each falls."""
        lowest = fps if fps and rate > SAME_RATE * fps else rate
        return np.maximum.accumulate(np.floor(self.middles * lowest))

    def kept(self, rate: float, fps: float | None) -> NDArray[np.bool_]:
        """The first frame of each tick is kept."""
        return np.diff(self.ticks(rate, fps), prepend=-1) > 0

    def without_repeats(self) -> "Timeline":
        first = np.diff(self.sources, prepend=-1) > 0
        return Timeline(self.sources[first], self.middles[first], self.cut)


def usual_rate(times: Floats, percentile: int = 50) -> float:
    """Return the rate of most frames, which no pause lowers, or 0 if there is no step."""
    if not len(steps := np.diff(np.unique(times))):
        return 0
    usual = np.percentile(steps, percentile, method="lower")
    # The mean of those near it, since WebM rounds times to a millisecond.
    step = (near := steps[abs(steps - usual) < 0.4 * usual]).mean()
    if np.ptp(local := sliding_window_view(near, min(len(near), 2 * REACH)).mean(1)) > 0.1 * step:
        step = np.percentile(local, 50, method="lower")  # of two near rates, such as 24 and 30
    on_grid = abs(steps / step - (steps / step).round()).max() < 0.1
    if not on_grid and np.ptp(lateness(times / steps.mean())[1:-1]) < LATE:  # all that varies is jitter
        step = steps.mean()
    elif not on_grid or step < BURST_SECONDS:
        paces = sliding_window_view(short := steps[steps < step + 1], min(len(short), 12)).mean(1)
        step = np.median(paces) if np.median(paces) > 4 * step else step  # frames were stamped in bursts
    return float(1 / step)


def gif_slack(rate: float) -> float:
    """Return the factor by which cutting its delays to hundredths of a second may have sped a GIF up."""
    return min(max(1 + 0.9 * rate / 100, SAME_RATE), SAME_GIF_RATE)


def lateness(positions: Floats) -> Floats:
    """Return how many steps each frame is behind an even pace. A median drops jitter and keeps trends."""
    late = np.pad(positions - np.arange(len(positions)), REACH // 2, "edge")
    return np.median(sliding_window_view(late, REACH + 1), 1)


def steps_between(positions: Floats) -> Floats:
    """Return the steps from each frame to the next: exactly 1, unless the pace really changes.

    Jitter, and a drift of less than about 5%, are no change.
    """
    late = lateness(positions)
    extra, padded = np.diff(late), np.pad(late, REACH, "edge")
    trend = padded[2 * REACH + 1 :] - padded[: -2 * REACH - 1]
    changing = (abs(trend) >= LATE) | (abs(extra) >= LATE)
    steps = np.ones(len(extra))
    for start, stop in np.flatnonzero(np.diff(changing, prepend=False, append=False)).reshape(-1, 2):
        gained = np.cumsum(extra[start:stop])
        if abs(gained).max() >= LATE:
            steps[start:stop] += extra[start:stop]
            if stop < len(steps):  # the steady frames that follow stay on whole steps
                steps[stop - 1] += gained[-1].round() - gained[-1]
    return steps.clip(0)


def timeline(times: Floats, rate: float, longest_hold: float, end: float | None = None) -> Timeline:
    """A frame is held until the next is due, or until `end`. A wait of over `longest_hold` seconds is cut."""
    since = np.append(times, [] if end is None else end) - times[0]
    # A GIF, which has an end, was timed by a program, and so has no jitter.
    steps = steps_between(since * rate) if end is None else (np.diff(since) * rate).round().clip(1)
    pauses = steps > max(longest_hold * rate, PAUSE_STEPS) + 0.01
    cut = bool(pauses.any())
    steps = np.where(pauses, 1, steps).round(6)
    starts = np.append(0, steps.cumsum())
    halves = np.minimum(np.append(steps, steps[-1:] if len(steps) else 1), 1) / 2
    slots = np.floor(starts + halves + 1e-6)
    counts = np.append(np.diff(slots), 1).clip(1).astype(np.int64)[: len(times)]
    if counts.sum() > limits.VIDEO_FRAMES:
        raise UnusableFile(f"it plays as {counts.sum():,} frames, and the limit is {limits.VIDEO_FRAMES:,}")
    sources = np.repeat(np.arange(len(times)), counts)
    repeats = np.arange(len(sources)) - (counts.cumsum() - counts)[sources]
    middles = np.where(repeats, slots[sources] + repeats + 0.5, (starts + halves + 2e-6)[sources]) / rate
    # Where the timestamps are even anyway, they decide which of two equally near frames is kept.
    if len(sources) == len(times) and abs(since[: len(times)] * rate - sources).max() < 0.05:
        middles = since[: len(times)] + 0.5 / rate
    return Timeline(sources, middles, cut)


def with_count(times: Floats, end: float | None, rate: float, counts: tuple[int, ...]) -> Timeline | None:
    """Return the timeline with no pause cut, if it has one of these counts."""
    if ((end or times[-1]) - times[0]) * rate > 2 * max(counts):
        return None
    rates = [rate, *(unrounded_rate(times, end, rate, count) for count in counts if end is not None)]
    for one in filter(None, rates):
        if len((line := timeline(times, one, np.inf, end)).sources) in counts:
            return line._replace(middles=line.middles * one / rate)
    return None


def unrounded_rate(times: Floats, end: float, rate: float, frames: int) -> float:
    """Return a rate at which a GIF has this many frames, if its delays were cut to hundredths from that one.

    At 30 frames a second, one frame is stored as 0.03 s, but twenty merged ones as 0.66 s.
    """
    delays = (100 * np.diff(times, append=end)).round()
    for step in np.floor(100 / rate + 0.01) + np.arange(1, 60) / 60:
        counts = (delays / step).round()
        if counts.sum() == frames and (np.floor(counts * step + 1e-6) == delays).all():
            return float(100 / step)
    return 0
