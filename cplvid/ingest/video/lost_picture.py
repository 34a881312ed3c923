"""Files whose picture would not survive as 8-bit RGB, so that scores on them would be too high."""

import numpy as np
from numpy.typing import NDArray

from cplvid.core.errors import UnusableFile


class PictureLost(UnusableFile):
    """It is seldom true of one file alone, so `prepare folder` stops where it would otherwise skip."""


class Depth:
    """One file's deep values, which may be those of a sensor with fewer bits."""

    def __init__(self) -> None:
        self.counts = np.zeros(0, np.int64)  # of each value, once there are any

    def add(self, samples: NDArray, bits: int) -> None:
        counts = np.bincount(samples.ravel(), minlength=2**bits)
        self.counts = self.counts + counts if self.counts.size else counts

    def check(self) -> None:
        """Black, white and the outer hundredths do not count: they may be background, gaps or hot pixels."""
        if not self.counts.size or (self.counts[-1] and not self.counts[1:-1].any()):
            return
        between = np.append(0, self.counts[1:-1]).cumsum()
        low, high = np.searchsorted(between, between[-1] * np.array([0.01, 0.99])).tolist()
        quarter = len(self.counts) // 4  # which two bits fewer fill
        if high < quarter or 0 < high - low < quarter:
            advice = f"0,{2 ** max(8, high.bit_length()) - 1}" if high < quarter else f"{low},{high}"
            raise PictureLost(
                f"its {quarter.bit_length() + 1}-bit values lie mostly between {low} and {high}, so 8 bits "
                "would hold few of them. "
                f"State the values for black and white, as in `prepare folder --range {advice}`, "
                "or keep every bit with `prepare arrays`"
            )


class Transparency:
    """One file's alpha, which is dropped. That is harmless if it stands still, or the colours show it too."""

    def __init__(self) -> None:
        self.first: NDArray | None = None
        self.moves = self.hidden = False

    def add(self, colours: NDArray, alpha: NDArray, opaque: float = 255) -> None:
        """Take (H, W, C) and (H, W)."""
        self.first = alpha if self.first is None else self.first
        if (clear := alpha != opaque).any() or (self.first != opaque).any():
            self.moves |= not np.array_equal(alpha, self.first)
        if clear.any() and not self.hidden:
            # A figure on a clear background of one colour, which the figure itself hardly has.
            background = (colours == colours[clear][0]).all(2)
            plain = background[clear].all() and not alpha[clear].any()
            self.hidden = not plain or background[~clear].sum() > 0.1 * (~clear).sum()
        if self.moves and self.hidden:
            raise PictureLost(
                "its transparency changes from frame to frame, so a part of the picture is in the alpha "
                "channel. Flatten the frames onto a background, or save the alpha as frames of its own"
            )
