"""Between the units of data that is not 8-bit video and the 0 to 1 that models work in."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, FiniteFloat

from cplvid.core.errors import UserError


class ValueRange(BaseModel, frozen=True):
    """The values of each channel that become 0 and 1. Those beyond them are kept."""

    low: tuple[FiniteFloat, ...]
    high: tuple[FiniteFloat, ...]
    unit: str = ""

    @property
    def spans(self) -> list[float]:
        return [high - low for low, high in zip(self.low, self.high, strict=True)]

    def scaled(self, values: ArrayLike) -> NDArray[np.float32]:
        """Take values (..., C). The offset goes first, in float64, as it may dwarf the span."""
        return ((np.asarray(values, np.float64) - self.low) / self.spans).astype(np.float32)

    def unscaled(self, frames: ArrayLike) -> NDArray[np.float64]:
        return np.asarray(frames, np.float64) * self.spans + self.low


class Extremes:
    """Each channel's least and greatest values among the frames that pass."""

    def __init__(self) -> None:
        self.low, self.high = np.array(np.inf), np.array(-np.inf)

    def add(self, frames: NDArray) -> None:
        self.low = np.minimum(self.low, frames.min((0, 1, 2)), dtype=np.float64)
        self.high = np.maximum(self.high, frames.max((0, 1, 2)), dtype=np.float64)

    def value_range(self, channels: int, stated: tuple[float, float] | None, unit: str) -> ValueRange:
        if stated:
            return ValueRange(low=(stated[0],) * channels, high=(stated[1],) * channels, unit=unit)
        if not self.low.ndim:
            raise UserError("No array trains, so the range of the values is not known. State it in --range.")
        # A channel that never changes has no span to divide by.
        high = np.where(self.high > self.low, self.high, self.low + np.maximum(1, abs(self.low)))
        return ValueRange(low=self.low.tolist(), high=high.tolist(), unit=unit)
