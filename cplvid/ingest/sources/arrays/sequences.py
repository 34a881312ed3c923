"""An array of sequences, wherever it lies, read a few frames at a time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cplvid.core.errors import UserError
from cplvid.ingest.sources.arrays.axes import ORDER, Shape, lengths
from cplvid.ingest.sources.arrays.calibration import with_missing
from cplvid.ingest.sources.arrays.coordinates import Times
from cplvid.ingest.sources.arrays.variables import Decoder, Opener

BLOCK_VALUES = 2**17  # that are read at once, unless a frame has more


@dataclass(frozen=True, eq=False)
class Sequences:
    name: str
    shape: Shape
    axes: str
    open: Opener
    stamp: str | None = None  # changes if the values may have
    times: Times | None = None
    decode: Decoder = np.asanyarray
    order: NDArray[np.intp] | None = None  # of the stored frames, where that is not the order of time
    actions: NDArray | None = None  # (N, T - 1, A)
    states: NDArray | None = None  # (N, T, S)
    views: Mapping[str, "Sequences"] = field(default_factory=dict)  # further cameras, by name
    unit: str = ""  # as the file declares it
    palette: int | None = None  # a checksum of the colours that its values stand for
    unfinished: bool = False
    fill: float = math.nan
    variable: str = ""  # its key, if its file has no other frames
    rising: Mapping[str, bool] = field(default_factory=dict)  # the coordinates of H and W, if it has them
    use: str = ""  # that the names of its files give it

    @property
    def sizes(self) -> list[int]:
        """N, T, H, W and C."""
        count, frames, *frame = lengths(self.shape, self.axes)
        return [count, frames if self.order is None else len(self.order), *frame]

    def label(self, sequence: int) -> str:
        return f"[{sequence}]" * ("N" in self.axes)

    def blocks(
        self, array: Any, sequence: int, span: range, marks: Sequence[float] = ()
    ) -> Iterator[NDArray]:
        """Read from the opened `array`. Each block is (T, H, W, C), with NaN where a value is missing."""
        step = max(1, BLOCK_VALUES // math.prod(self.sizes[2:]))
        places = np.arange(span.start, span.stop)
        places = places if self.order is None else self.order[places]
        for run in np.split(places, np.flatnonzero(np.diff(places) != 1) + 1):
            for start in range(run[0], run[-1] + 1, step):
                yield self.block(array, sequence, slice(start, min(start + step, int(run[-1]) + 1)), marks)

    def block(self, array: Any, sequence: int, stored: slice, marks: Sequence[float]) -> NDArray:
        places = {"N": slice(sequence, sequence + 1), "T": stored}
        values = self.decode(np.asanyarray(array[tuple(places.get(axis, slice(None)) for axis in self.axes)]))
        if values.dtype.kind not in "fiub":
            raise UserError(f"{self.name} holds {values.dtype}. Give whole or floating-point numbers.")
        values = with_missing(values.astype(values.dtype.newbyteorder("="), copy=False), marks)
        values = values.transpose(np.argsort([ORDER.index(axis) for axis in self.axes], kind="stable"))
        return np.array(values, order="C").reshape(-1, *self.sizes[2:])

    def frames(self, array: Any, sequence: int, span: range, marks: Sequence[float] = ()) -> NDArray:
        return np.concatenate([*self.blocks(array, sequence, span, marks)])
