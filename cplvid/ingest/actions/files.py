"""A user's action file: `.npy` or `.csv`, in which row t leads from frame t to frame t + 1."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cplvid.core.errors import UnusableFile
from cplvid.ingest.actions.names import is_bookkeeping
from cplvid.ingest.actions.tables import Column, read_table

ACTION_SUFFIXES = (".npy", ".csv", ".tsv")
Choice = Sequence[str] | None  # names of columns, or their numbers from 1


@dataclass(frozen=True)
class ActionFile:
    rows: NDArray[np.float32]  # (steps, numbers)
    used: list[Column]
    left_out: list[Column]

    @property
    def names(self) -> tuple[str, ...]:
        """Empty unless every column has a name of its own. pandas's 0, 1 and 2 are only places."""
        names = tuple((column.name or "").casefold() for column in self.used)
        return names if all(names) and len({*names}) == len(names) and not "".join(names).isdigit() else ()

    def in_order(self, names: Sequence[str]) -> NDArray[np.float32]:
        """Return the rows with their columns in this order, if these are their names."""
        if not names or sorted(names) != sorted(self.names):
            return self.rows
        return np.ascontiguousarray(self.rows[:, [self.names.index(name) for name in names]])


def read_actions(path: Path) -> NDArray[np.float32]:
    """Shape (rows, numbers)."""
    return read_action_file(path).rows


def read_action_file(path: Path, choice: Choice = None) -> ActionFile:
    try:
        table = read_table(path)
        used = chosen(table, choice) if choice else usual(table)
        if faults := [column.fault for column in used if column.values is None]:
            raise ValueError(faults[0])
        rows = as_actions(np.stack([column.values for column in used if column.values is not None], 1))
    except UnicodeError as error:
        raise UnusableFile(f"{path.name} is not UTF-8 text. Save it as CSV UTF-8") from error
    except (OSError, ValueError, csv.Error) as error:
        raise UnusableFile(f"{path.name} is no table of actions: {str(error).rstrip('.')}") from error
    numbers = {column.number for column in used}
    return ActionFile(rows, used, [column for column in table if column.number not in numbers])


def usual(table: list[Column]) -> list[Column]:
    """Numbers do not decide, so that all files with one header are read alike."""
    used = [one for one in table if not one.is_text and (one.name is None or not is_bookkeeping(one.name))]
    if not used:
        raise ValueError(
            f"it has only time, index or text columns ({', '.join(map(str, table))}). "
            "If some are actions, name them in --action-columns"
        )
    return used


def chosen(table: list[Column], choice: Sequence[str]) -> list[Column]:
    if len(table) == len(choice) and table[0].name is None and not any(map(str.isdecimal, choice)):
        return table  # with no header, it can only hold the named columns themselves
    used = []
    for asked in choice:
        found = [column for column in table if is_called(column, asked)]
        if not found:
            offer = ", ".join(map(str, table))
            raise ValueError(f"it has no column '{asked}', which --action-columns chose. It has {offer}")
        used += found
    return used


def is_called(column: Column, asked: str) -> bool:
    """A column of lists answers to its name with all of its parts."""
    if asked.isdecimal():
        return column.number == int(asked)
    name = (column.name or "").casefold()
    return asked.casefold() in (name, name.rpartition("[")[0].strip())


def as_actions(table: ArrayLike) -> NDArray[np.float32]:
    array = np.asarray(table)
    if array.dtype.kind not in "fiub" or array.ndim not in (1, 2) or not array.size:
        raise ValueError(f"it should be steps x numbers, and is {array.dtype} of shape {array.shape}")
    with np.errstate(over="ignore"):
        actions = np.array(array, np.float32).reshape(len(array), -1)
    if not (finite := np.isfinite(actions).all(1)).all():
        raise ValueError(f"the action of step {finite.argmin()} is not a number")
    return actions


def between(actions: NDArray[np.float32], frames: Sequence[int]) -> NDArray[np.float32]:
    """Return what leads from each of these frames to the next: the mean, where frames were dropped."""
    return np.stack([actions[before:after].mean(0) for before, after in pairwise(frames)])


def joined(actions: NDArray[np.float32], frames: Sequence[int], stride: float) -> NDArray[np.float32]:
    """Return two summaries of the actions from each of these frames to the next. Shape (frames - 1, 2A).

    No file says what its actions are. Their sum is what velocities or changes have moved, and the last is
    where position targets have led. The sum is divided by `stride`, the usual number of actions in it.
    """
    spans = [actions[before:after] for before, after in pairwise(frames)]
    return np.array([[*span.sum(0, np.float64) / stride, *span[-1]] for span in spans], np.float32)
