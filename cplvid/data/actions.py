"""A user's action file: `.npy` or `.csv`, in which row t leads from frame t to frame t + 1."""

import csv
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cplvid.core.errors import UnusableFile
from cplvid.data import limits

ACTION_SUFFIXES = (".npy", ".csv")
# Names of leading columns that are no part of an action.
COUNTERS = ("", "unnamed: 0", "index", "frame", "step", "t", "time", "timestamp")


def read_actions(path: Path) -> NDArray[np.float32]:
    """Shape (rows, numbers)."""
    try:
        if path.stat().st_size > limits.MEMBER_BYTES:
            raise ValueError(f"the limit is {limits.MEMBER_BYTES // 2**20} MiB")
        if path.suffix.lower() == ".npy":
            # Mapped, so that a header which promises too much is an error and not an allocation.
            return as_actions(np.lib.format.open_memmap(path, "r"))
        return as_actions(parse_table(path.read_text(encoding="utf-8-sig")))
    except UnicodeError as error:
        raise UnusableFile(f"{path.name} is not UTF-8 text. Save it as CSV UTF-8") from error
    except (OSError, ValueError, csv.Error) as error:
        raise UnusableFile(f"{path.name} is no table of actions: {str(error).rstrip('.')}") from error


def as_actions(table: ArrayLike) -> NDArray[np.float32]:
    array = np.asarray(table)
    if array.dtype.kind not in "fiub" or array.ndim not in (1, 2) or not array.size:
        raise ValueError(f"it should be steps x numbers, and is {array.dtype} of shape {array.shape}")
    with np.errstate(over="ignore"):
        actions = np.array(array, np.float32).reshape(len(array), -1)
    if not (finite := np.isfinite(actions).all(1)).all():
        raise ValueError(f"the action of step {finite.argmin()} is not a number")
    return actions


def rows_of(text: str) -> dict[int, list[str]]:
    """Return the cells by line number. They part at tabs, semicolons, commas or spaces."""
    lines = {place: line.strip(" ") for place, line in enumerate(text.splitlines(), 1) if line.strip(" ")}
    # A spreadsheet's #N/A is no comment.
    data = {place: line for place, line in lines.items() if line.split()[:1] != ["#"]}
    if not (filled := [place for place, line in data.items() if line.strip(" \t,;")]):
        raise ValueError("it is empty")
    delimiter = next((mark for mark in "\t;," if mark in lines[filled[-1]]), None)
    rows = {}
    for place, line in data.items():
        if filled[0] <= place <= filled[-1]:  # an empty row in between is a lost action
            cells = next(csv.reader([line], delimiter=delimiter)) if delimiter else line.split()
            rows[place] = [cell.strip() for cell in cells]
    comment = re.split(r"[\s,;]+", lines.get(filled[0] - 1, "").lstrip("# "))
    if comment[0] and comment[0].lower() in COUNTERS and len(comment) == len(rows[filled[0]]):
        rows = {0: comment} | rows  # as NumPy writes a header
    while all(len(row) > 1 and not row[-1] for row in rows.values()):  # a delimiter ends every line
        rows = {place: row[:-1] for place, row in rows.items()}
    return rows


def parse_table(text: str) -> list[list[float]]:
    """A comma that does not part cells is a decimal one."""
    rows = rows_of(text)
    first, *others = rows.values()
    counters = 0
    if is_header(first, others):
        del rows[min(rows)]
        while counters < len(first) - 1 and first[counters].lower().lstrip("#") in COUNTERS:
            counters += 1
    for place, row in rows.items():
        if len(row) != len(first):
            raise ValueError(f"line {place} has {len(row)} cells, and the first has {len(first)}")
        if wrong := [cell for cell in row[counters:] if number(cell) is None]:
            raise ValueError(f"line {place} has '{wrong[0]}' in place of a number")
    return [[float(cell.replace(",", ".")) for cell in row[counters:]] for row in rows.values()]


def number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None


def is_header(first: list[str], others: list[list[str]]) -> bool:
    """pandas names its columns 0, 1, 2 and so on, which only the decimals below tell from an action."""
    counting = [str(place) for place in range(len(first))]
    decimals = bool(others) and all("." in cell or "e" in cell for row in others for cell in row)
    if first == ["0"] and decimals:
        raise ValueError(
            "line 1 may be an action or the name that pandas gives a column. Write 0.0, or a name"
        )
    if first == ["", *counting[:-1]] or (first == counting and decimals):
        return True
    return all(number(cell) is None for cell in first)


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
