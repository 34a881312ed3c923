"""Standardising a robot's actions, so that robots with other units and widths can share a model."""

from collections.abc import Iterable
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    BaseModel,
    JsonValue,
    PositiveFloat,
    PositiveInt,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

CONSTANT = 1e-6  # a column that deviates less is only centred


class ActionScale(BaseModel, frozen=True, allow_inf_nan=False):
    """The mean and the standard deviation of each column, over one task's training episodes."""

    numbers: PositiveInt  # in one of the robot's own actions
    mean: list[float]
    std: list[PositiveFloat]
    names: list[str] = []  # of the numbers, where the action files have a header

    @model_serializer(mode="wrap")
    def without_empty_names(self, dump: SerializerFunctionWrapHandler) -> dict[str, JsonValue]:
        return {key: value for key, value in dump(self).items() if key != "names" or value}

    @property
    def joined(self) -> bool:
        """Whether its columns are those of `actions.joined`, two for each number."""
        return len(self.mean) > self.numbers

    @property
    def deviation(self) -> list[float]:
        """`std`, but with 0 for a column that never changed, which is stored as exactly 1."""
        return [0.0 if one == 1 else one for one in self.std]

    @classmethod
    def of(cls, numbers: int, sequences: Iterable[NDArray[np.float32]]) -> Self:
        """Read the sequences (steps, columns) one at a time. With none, actions stay as they are."""
        count, mean, squares = 0, np.zeros(1), np.zeros(1)
        for rows in (sequence.astype(np.float64) for sequence in sequences if len(sequence)):
            # Sums of raw squares would cancel where a joint moves little around a large value.
            shift, total = rows.mean(0) - mean, count + len(rows)
            squares = squares + len(rows) * (rows.var(0) + shift**2 * count / total)
            count, mean = total, mean + shift * len(rows) / total
        if not count:
            return cls(numbers=numbers, mean=[0.0] * numbers, std=[1.0] * numbers)
        std = np.sqrt(squares / count)
        return cls(numbers=numbers, mean=mean.tolist(), std=np.where(std < CONSTANT, 1, std).tolist())

    def doubled(self) -> "ActionScale":
        """Make room for joined actions. Where no frame was dropped, both halves are the action itself."""
        return self if self.joined else self.model_copy(update={"mean": 2 * self.mean, "std": 2 * self.std})

    def within(self, width: int) -> "ActionScale":
        """Give up the second half of joined actions, if a model of this width has no room for it."""
        if len(self.mean) <= width:
            return self
        return self.model_copy(update={"mean": self.mean[: self.numbers], "std": self.std[: self.numbers]})

    def standardised(self, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        return ((rows - np.array(self.mean)) / np.array(self.std)).astype(np.float32)

    def surprise(self, rows: NDArray[np.float32]) -> float:
        """Return how unlikely the rows are under a Gaussian with these statistics, in nats a number."""
        return float(np.mean(self.standardised(rows).astype(np.float64) ** 2 / 2 + np.log(self.std)))

    @model_validator(mode="after")
    def check_lengths(self) -> Self:
        if len(self.mean) != len(self.std) or len(self.mean) not in (self.numbers, 2 * self.numbers):
            raise ValueError("The statistics do not fit the action's width.")
        return self


def padded(rows: NDArray[np.float32], width: int) -> NDArray[np.float32]:
    return np.pad(rows, ((0, 0), (0, width - rows.shape[1]))) if rows.shape[1] < width else rows
