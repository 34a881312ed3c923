"""An array of sequences, wherever it lies, read a few frames at a time."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cplvid.core.errors import UserError
from cplvid.data.sources.arrays.axes import ORDER, lengths

Opener = Callable[[], AbstractContextManager[Any]]  # gives something that is indexed as an array is


@dataclass(frozen=True)
class Sequences:
    name: str
    shape: tuple[int, ...]
    axes: str
    open: Opener
    stamp: str | None = None  # changes if the values may have

    @property
    def sizes(self) -> list[int]:
        """N, T, H, W and C."""
        return lengths(self.shape, self.axes)

    def label(self, sequence: int) -> str:
        return f"[{sequence}]" * ("N" in self.axes)

    def frames(self, array: Any, sequence: int, span: range) -> NDArray:
        """Read from the opened `array`. Shape (T, H, W, C), in the type that it has."""
        places = {"N": slice(sequence, sequence + 1), "T": slice(span.start, span.stop)}
        values = np.asanyarray(array[tuple(places.get(axis, slice(None)) for axis in self.axes)])
        if values.dtype.kind not in "fiub":
            raise UserError(f"{self.name} holds {values.dtype}. Give whole or floating-point numbers.")
        axes = self.axes + "".join(axis for axis in ORDER if axis not in self.axes)
        values = values.reshape(*values.shape, *[1] * (len(ORDER) - values.ndim))
        values = values.transpose([axes.index(axis) for axis in ORDER])[0]
        frames = np.array(values, values.dtype.newbyteorder("="), order="C")
        if (missing := np.ma.getmaskarray(values) | ~np.isfinite(frames)).any():
            frame, row, column, _ = np.unravel_index(missing.argmax(), missing.shape)
            raise UserError(
                f"{self.name}{self.label(sequence)} has a NaN, an infinity or a missing value, in frame "
                f"{span.start + frame} at row {row}, column {column}, counted from 0. Fill such values in, "
                "as numpy.nan_to_num does, or cut those frames out."
            )
        return frames
