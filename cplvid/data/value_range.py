"""Between the units of data that is not 8-bit video and the 0 to 1 that models work in."""

import math
from collections.abc import Sequence
from typing import Self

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


class Extremes(BaseModel, frozen=True):
    """Each channel's least and greatest values. A channel that is wholly missing has none."""

    low: tuple[FiniteFloat | None, ...]
    high: tuple[FiniteFloat | None, ...]

    @classmethod
    def of(cls, values: NDArray) -> Self:
        """Take values (..., C)."""
        axes = tuple(range(values.ndim - 1))
        ends = (pick.reduce(values, axes).astype(np.float64) for pick in (np.fmin, np.fmax))
        low, high = (tuple(None if math.isnan(one) else one for one in end.tolist()) for end in ends)
        return cls(low=low, high=high)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls.of(np.array([[part.low, part.high] for part in parts], np.float64))


def range_over(parts: Sequence[Extremes], unit: str) -> ValueRange:
    if not parts:
        raise UserError("No array trains, so the range of the values is not known. State it in --range.")
    whole = Extremes.joined(parts)
    low, high = (np.nan_to_num(np.array(end, np.float64)) for end in (whole.low, whole.high))
    # A channel that never changes has no span to divide by.
    high = np.where(high > low, high, low + np.maximum(1, abs(low)))
    return ValueRange(low=low.tolist(), high=high.tolist(), unit=unit)
