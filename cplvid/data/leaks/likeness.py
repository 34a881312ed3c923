"""Telling whether two sequences show the same footage: keys that propose a match, and tests of one.

Takes of one scene share their background, so only the way in which the picture changes counts as evidence.
"""

import math
from collections.abc import Iterable
from functools import cache
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

Frames = NDArray[np.uint8 | np.float32]  # (T, H, W, C) in grey levels
Thumbnails = NDArray[np.float32]  # (T, values)

SIDE = 16  # averaging down to this takes out most of a codec's noise
RUN = 8  # frames in a row that two videos must share
LAGS = (3, RUN - 1)
TABLES, BITS = 6, 32
VISIBLE = 6.0  # of 255, in any value of a thumbnail
PICTURES = 4  # fewer are a title, a blank and the cuts between them
STEPS = 5  # visible ones, which two encodings must share
MOST, LONG_RUN = 0.75, 20  # of those steps
SAME_MOTION = 0.4  # the error in a step, over its size
SAME_PICTURE, SAME_VALUES = 32.0, 2.0  # of 255, in any value of a thumbnail: after a codec, and rounded


def thumbnails(frames: Frames) -> Thumbnails:
    """Return frames of at most `SIDE` by `SIDE`. Shape (T, H, W, C)."""
    count, height, width, channels = frames.shape
    rows = averaging(height, 1).T @ frames.reshape(count, height, -1).astype(np.float32)
    return (rows @ averaging(width, channels)).reshape(count, rows.shape[1], -1, channels)


@cache
def averaging(pixels: int, channels: int) -> NDArray[np.float32]:
    """Return the matrix that averages a line of pixels by area, which a mirror does not change."""
    edges = np.linspace(0, pixels, min(SIDE, pixels) + 1)
    shares = np.diff((edges - np.arange(pixels)[:, None]).clip(0, 1))
    return np.kron(shares / shares.sum(0), np.eye(channels)).astype(np.float32)


@cache
def planes(values: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal((len(LAGS), values, TABLES * BITS), np.float32)


def motion_keys(small: Thumbnails) -> NDArray[np.uint32]:
    """Return a SimHash of the motion in each run of frames, or 0 where there is none. Shape (T, TABLES)."""
    keys = np.zeros((len(small), TABLES), np.uint32)
    if (runs := len(small) - RUN + 1) > 0:
        changes = [small[lag : lag + runs] - small[:runs] for lag in LAGS]
        # Small changes are mostly noise, which another encoding does not repeat.
        signs = sum(
            (moved * abs(moved)) @ each for moved, each in zip(changes, planes(small.shape[1]), strict=True)
        )
        moves = abs(changes[-1]).max(1) > VISIBLE
        keys[:runs] = np.packbits(np.asarray(signs) > 0, axis=1).view(np.uint32) * moves[:, None]
    return keys


def has_motion(frames: Iterable[NDArray[np.float32]], visible: float = VISIBLE) -> bool:
    seen: list[NDArray[np.float32]] = []
    for picture in frames:
        if all(change(before, picture) > visible for before in seen):
            seen.append(picture)
        if len(seen) == PICTURES:
            return True
    return False


def moving(small: Thumbnails) -> NDArray[np.bool_]:
    """Say of each frame whether it differs from the frame a run before it, or a run after."""
    numbers = np.arange(len(small))
    others = (numbers + lag for lag in (1 - RUN, RUN - 1))
    unlike = [(abs(small - small[other.clip(0, len(small) - 1)]).max(1) > VISIBLE / 2) for other in others]
    return unlike[0] | unlike[1]


def move_alike(one: Thumbnails, other: Thumbnails, tolerance: float) -> bool:
    """Say whether these aligned frames match and change alike, nearly throughout or for a long run.

    Two takes can match briefly, so a short match is not enough.
    """
    close = abs(one - other).max(1) <= tolerance
    last, errors = 0, []
    for now in range(1, len(one)):
        step, matched = one[now] - one[last], close[now] and close[last]
        if matched and change(one[last], one[now]) <= 2 * VISIBLE:
            continue
        weights = abs(step)  # so that noise in the background counts for little
        error = weights @ (other[now] - other[last] - step) ** 2
        errors.append(math.sqrt(error / (weights @ step**2 + 1)) if matched else math.inf)
        last = now
    # The fewer the steps, the more easily they agree by chance.
    agreed = [error <= SAME_MOTION * min(1, math.sqrt(len(errors) / LONG_RUN)) for error in errors]
    longest = max((len([*run]) for same, run in groupby(agreed) if same), default=0)
    return (sum(agreed) >= max(STEPS, MOST * len(agreed)) or longest >= LONG_RUN) and has_motion(one)


def differ_by_noise(one: Thumbnails, other: Thumbnails) -> bool:
    """Rounding errs anew in every frame. The difference between two like takes changes smoothly."""
    error = one - other
    return bool(np.diff(error, axis=0).var(0).sum() >= error.var(0).sum())


def change(before: NDArray[np.float32], after: NDArray[np.float32]) -> float:
    """Return the largest change that brightness and contrast do not explain. A fade is no motion."""
    step, picture = after - before, after + before
    step, picture = step - step.mean(), picture - picture.mean()
    return float(abs(step - picture * (step @ picture) / (picture @ picture + 1)).max())
