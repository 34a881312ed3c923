"""The columns of a `.csv` or `.npy` file, as people save them.

A cell may hold a decimal comma, TRUE or FALSE, or a list such as `[0.1, 0.2]`, each of whose places counts as
a column. The fields of a structured array count as a header.
"""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cplvid.ingest import limits
from cplvid.ingest.actions.names import is_bookkeeping

DELIMITERS = "\t;|, "  # in order of preference, as a comma may also be a decimal one
LIST = re.compile(r"[\[(]\s*-?\d[^\[\]()]*[\])]")
TRUTH = {"true": 1.0, "false": 0.0}
UNIT = re.compile(
    r"|[\[(][^\d\s-].*[\])]|[-\u2013\u2014]+|%|°|(?:[mnuµ]?s|sec|[cm]?m|rad|deg|px|N|Nm|V|A|Hz)(?:/s\^?[2²]?)?"
)
DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[-.]\d\d?[-.]\d{4}")
# As 1,234.5 and 50% are. Such a column is not text, and leaving it out would lose an action.
ALMOST_A_NUMBER = re.compile(r"(?i)\[*[-+(]?[$€£]?\.?\d[-+\de\s.,']*(?<!\.)(?:[%°)]|[a-z/]{1,5})?\]*")


@dataclass(frozen=True)
class Column:
    number: int  # from 1
    name: str | None  # none without a header, and empty where a header leaves it unnamed
    values: NDArray[np.float64] | None
    fault: str = ""  # why it has no values
    is_text: bool = False

    def __str__(self) -> str:
        return self.name or f"column {self.number}"


def read_table(path: Path) -> list[Column]:
    if path.stat().st_size > limits.MEMBER_BYTES:
        raise ValueError(f"the limit is {limits.MEMBER_BYTES // 2**20} MiB")
    if path.suffix.lower() == ".npy":
        # Mapped, so that a header which promises too much is an error and not an allocation.
        return list(array_columns(np.lib.format.open_memmap(path, "r")))
    return parse_table(path.read_text(encoding="utf-8-sig"))


def array_columns(array: NDArray) -> Iterator[Column]:
    if array.dtype.kind == "c" or array.ndim not in ((1,) if array.dtype.names else (1, 2)) or not array.size:
        raise ValueError(f"it should be steps x numbers, and is {array.dtype} of shape {array.shape}")
    fields = [(name, array if name is None else array[name]) for name in array.dtype.names or [None]]
    parts = [part for name, field in fields for part in named(name, field.reshape(len(array), -1).T)]
    for place, (name, values) in enumerate(parts, 1):
        if values.dtype.kind in "fiub":
            yield Column(place, name, np.array(values, np.float64))
        else:
            yield Column(place, name, None, f"column {place} is {values.dtype}", is_text=True)


def named(name: str | None, parts: NDArray) -> list[tuple[str | None, NDArray]]:
    """Give each of a column's parts a name that is safe to print, with a number if there are several."""
    name = name and "".join(letter if letter.isprintable() else " " for letter in name).strip("#% ")
    return [(f"{name}[{place}]" if name and len(parts) > 1 else name, one) for place, one in enumerate(parts)]


def parse_table(text: str) -> list[Column]:
    rows, delimiter = read_rows(text)
    header, rows = split_header(rows)
    if not rows:
        raise ValueError(f"it should be steps x numbers, and has only a header, if split at {delimiter!r}")
    width = len(header or rows[min(rows)])
    for line, row in rows.items():
        if len(row) != width:
            raise ValueError(f"line {line} has {len(row)} cells, not {width}, if split at {delimiter!r}")
    columns = zip(header or repeat(None), np.array([*rows.values()], object).T, strict=False)
    parts = [part for name, cells in columns for part in named(name, unpacked(cells))]
    return [text_column(place, name, cells, [*rows]) for place, (name, cells) in enumerate(parts, 1)]


def read_rows(text: str) -> tuple[dict[int, list[str]], str]:
    """Return the cells by line number, and the delimiter: that of Excel's `sep=`, or of the last line."""
    # NumPy puts `# ` before a header, and a printed list is one cell.
    lines = [re.sub(r"^# (?=[^\W\d])", "", line.strip(" ")) for line in text.splitlines()]
    lines = [f'"{line}"' if LIST.fullmatch(line) else line for line in lines]
    while lines and not lines[-1].strip(DELIMITERS + '"'):  # an empty row before the end is a lost action
        lines.pop()
    if not lines:
        raise ValueError("it is empty")
    if declared := re.fullmatch(r'"?sep=(.)"?[\t,;]*', lines[0], re.IGNORECASE):
        lines[0], delimiter = "", declared[1]
    else:
        sniffer = csv.Sniffer()
        sniffer.preferred = [*DELIMITERS]
        delimiter = sniffer.sniff(f"{lines[-1]} ", DELIMITERS).delimiter  # the space is for a single column
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    rows = {}
    for row in filter(None, reader):
        rows[reader.line_num] = [cell.strip() for cell in row]
    # A delimiter may end every line.
    width = max((place for row in rows.values() for place, cell in enumerate(row, 1) if cell), default=1)
    return {line: row[:width] for line, row in rows.items()}, delimiter


def split_header(rows: dict[int, list[str]]) -> tuple[list[str] | None, dict[int, list[str]]]:
    """Return the header, and the rows below it. Titles may stand above a header, and units below."""
    table, header, below = [*rows.values()], None, 0
    for place, row in enumerate(table):
        width, names = len(table[-1]), {*row} - {""}
        is_words = all(number(cell) is None and not LIST.fullmatch(cell) for cell in row)
        is_full = len(row) == width and all(row[1:2])
        if header and (is_units(row) or not is_words):
            break
        # An earlier header proves to have named groups of columns.
        if is_full and (len(names) > 1 if header else is_words or is_numbering(row, table[place + 1 :])):
            header, below = row, place + 1
        is_title = len(row) != width or not all(row[1:]) or (is_words and len(names) < width)
        if not is_title or number(row[0]) is not None:
            break
    if header and table[below:] and is_units(table[below]):
        below += 1
    return header, dict([*rows.items()][below:])


def is_units(row: list[str]) -> bool:
    return any(row) and all(map(UNIT.fullmatch, row))


def is_numbering(row: list[str], below: list[list[str]]) -> bool:
    """pandas names its columns 0, 1, 2 and so on, which only the decimals below tell from an action."""
    numbers = [cell for cell in row if number(cell) is not None]
    if not numbers or numbers != [str(place) for place in range(len(numbers))]:
        return False
    if len(numbers) < len(row):
        return all(is_bookkeeping(cell) for cell in row if cell not in numbers)
    decimals = bool(below) and all("." in cell or "e" in cell for other in below for cell in other)
    if row == ["0"] and decimals:
        raise ValueError("line 1 may be an action or pandas's name for a column. Write 0.0, or a name")
    return decimals


def unpacked(cells: NDArray) -> NDArray:
    """Return a column for each place in cells such as `[0.1, 0.2]`, or else the column itself."""
    if all(map(LIST.fullmatch, cells)):
        lists = [re.split(r"[\s,]+", cell[1:-1].strip(" ,\n")) for cell in cells]
        if len({len(one) for one in lists}) == 1:
            return np.array(lists, object).T
    return cells[None]


def text_column(place: int, name: str | None, cells: NDArray, lines: Sequence[int]) -> Column:
    values = [number(cell) for cell in cells]
    if None in values:
        wrong = values.index(None)
        fault = f"line {lines[wrong]} has {cells[wrong][:40]!r} in place of a number"
        # NaN is how many programs write a missing text.
        has_numbers = not np.isnan(np.array(values, np.float64)).all()
        almost = any(ALMOST_A_NUMBER.fullmatch(cell[:40]) and not DATE.fullmatch(cell) for cell in cells)
        return Column(place, name, None, fault, is_text=not (has_numbers or almost))
    commas = [f"line {line} has '{cell}'" for line, cell in zip(lines, cells, strict=True) if "," in cell]
    if commas and any("." in cell for cell in cells):
        return Column(place, name, None, f"{commas[0]} among numbers with a decimal point")
    return Column(place, name, np.array(values, np.float64))


def number(cell: str) -> float | None:
    """A comma that does not part cells is a decimal one."""
    if "_" in cell:  # which Python would read as a mark between digits
        return None
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return TRUTH.get(cell.casefold())
