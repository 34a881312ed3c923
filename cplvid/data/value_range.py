"""Between the units of data that is not 8-bit video and the 0 to 1 that models work in."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, FiniteFloat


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
