"""The columns of a `.csv` or `.npy` file, as people save them."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cplvid.ingest import limits
from cplvid.ingest.actions.names import is_bookkeeping

Rows = dict[int, list[str]]  # cells by line number
LIST = re.compile(r"[\[(]\s*-?\d[^\[\]()]*[\])]")
TRUTH = {"true": 1.0, "false": 0.0}
UNIT = re.compile(
    r"|[\[(][^\d\s-].*[\])]|[-\u2013\u2014]+|%|°|(?:[mnuµ]?s|sec|[cm]?m|rad|deg|px|N|Nm|V|A|Hz)(?:/s\^?[2²]?)?"
)
# As 1,234.5 and 50% are. Such a column is not text, and leaving it out would lose an action.
ALMOST_A_NUMBER = re.compile(r"[-+(]?[$€£]?\.?\d[-+\de\s.,']*(?<!\.)(?:[%°)]|[a-z/]{1,5})?", re.IGNORECASE)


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
        return array_columns(np.lib.format.open_memmap(path, "r"))
    return parse_table(path.read_text(encoding="utf-8-sig"))


def array_columns(array: NDArray) -> list[Column]:
    if array.dtype.kind == "c" or array.ndim not in ((1,) if array.dtype.names else (1, 2)) or not array.size:
        raise ValueError(f"it should be steps x numbers, and is {array.dtype} of shape {array.shape}")
    if array.dtype.kind in "US":  # which is what NumPy makes of rows with one text in them
        return columns_of(dict(enumerate(array.astype(str).reshape(len(array), -1).tolist(), 1)))
    columns: list[Column] = []
    for name in array.dtype.names or [None]:
        field = (array if name is None else array[name]).reshape(len(array), -1)
        for place, values in enumerate(field.T):
            number, label = len(columns) + 1, part_name(name, place, field.shape[1])
            if values.dtype.kind in "fiub":
                columns.append(Column(number, label, np.array(values, np.float64)))
            else:
                columns.append(Column(number, label, None, f"column {number} is {values.dtype}", True))
    return columns


def part_name(name: str | None, place: int, parts: int) -> str | None:
    """Return a name that is safe to print, with a number if its column holds lists."""
    if not name:
        return name
    name = "".join(letter if letter.isprintable() else " " for letter in name).strip("#% ")
    return name if parts == 1 else f"{name}[{place}]"


def parse_table(text: str) -> list[Column]:
    return columns_of(rows_of(text))


def rows_of(text: str) -> Rows:
    """Cells part at Excel's `sep=`, or else at tabs, semicolons, bars, commas or spaces."""
    lines = {place: line.strip(" ") for place, line in enumerate(text.splitlines(), 1) if line.strip(" ")}
    if declared := re.match(r'"?sep=(.)"?[\t,;]*$', text.partition("\n")[0].rstrip("\r"), re.IGNORECASE):
        del lines[1]
    # A spreadsheet's #N/A is no comment.
    data = {place: line for place, line in lines.items() if line.split()[:1] != ["#"]}
    # A printed list is one cell, whatever parts its numbers.
    data = {place: f'"{line}"' if LIST.fullmatch(line) else line for place, line in data.items()}
    if not (filled := [place for place, line in data.items() if line.strip(' \t,;"')]):
        raise ValueError("it is empty")
    # An empty row in between is a lost action.
    data = {place: line for place, line in data.items() if filled[0] <= place <= filled[-1]}
    delimiter = declared[1] if declared else delimiter_of([data[place] for place in filled])
    places, rows = list(data), {}
    reader = csv.reader((f"{line}\n" for line in data.values()), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        rows[places[reader.line_num - 1]] = [cell.strip() for cell in cells]
    width = len(rows[max(rows)])
    while width > 1 and not any(any(row[width - 1 :]) for row in rows.values()):
        width -= 1  # a delimiter ends every line
    rows = {place: row if any(row[width:]) else row[:width] for place, row in rows.items()}
    if not is_header(rows[min(rows)], []) and (comment := lines.get(filled[0] - 1, "")).startswith("# "):
        # As NumPy writes a header. With spaces between its names, only a known one tells it from a remark.
        for names in (comment[2:].split(delimiter), re.split(r"[\s,;]+", comment[2:])):
            listed = width > 1 and (bool(re.search("[,;\t]", comment)) or any(map(is_bookkeeping, names)))
            if listed and len(names) == width and all(number(name) is None for name in names):
                return {filled[0] - 1: [name.strip() for name in names]} | rows
    return rows


def delimiter_of(lines: Sequence[str]) -> str:
    unquoted = [re.sub(r'"[^"]*"', "", line) for line in lines]
    return next((mark for mark in "\t;|," if 2 * sum(mark in line for line in unquoted) > len(lines)), " ")


def columns_of(rows: Rows) -> list[Column]:
    header, rows = split_header(rows)
    if not rows:
        raise ValueError("it should be steps x numbers, and has only a header")
    width = len(header or rows[min(rows)])
    for place, row in rows.items():
        if len(row) != width:
            raise ValueError(f"line {place} has {len(row)} cells, and the first has {width}")
    columns: list[Column] = []
    names: Sequence[str | None] = header or [None] * width
    for name, cells in zip(names, zip(*rows.values(), strict=True), strict=True):
        parts = unpacked(cells)
        for place, part in enumerate(parts):
            columns.append(column_of(len(columns) + 1, part_name(name, place, len(parts)), part, list(rows)))
    return columns


def split_header(rows: Rows) -> tuple[list[str] | None, Rows]:
    """Return the header, and the rows below it. Titles may stand above a header, and units below."""
    table = list(rows.values())
    width, top = len(table[-1]), None
    for place, row in enumerate(table):
        is_words = all(number(cell) is None and not LIST.fullmatch(cell) for cell in row)
        is_full = len(row) in (width - 1, width) and all(row[1:2]) and len(row) >= min(width, 2)
        if top is None and is_full and is_header(row, table[place + 1 :]):
            top = place
        elif is_full and is_words and len({*row} - {""}) > 1 and not is_units(row):
            top = place  # the row before it named groups of columns
        # A title leaves cells empty, or repeats a group's name over its columns.
        has_gaps = len(row) < width or not all(row[1:]) or not any(row)
        if any(row) and (number(row[0]) is not None or not (has_gaps or (is_words and len({*row}) < width))):
            break
        if top is not None and (not is_words or is_units(row)):
            break
    if top is None:
        return None, rows
    header, below = table[top], top + 1
    if table[below:] and is_units(table[below]):
        below += 1
    if len(header) == width - 1 and all(row[0].isdigit() for row in table[below:]):
        header = ["", *header]  # R gives its column of row numbers no cell
    return header, dict(list(rows.items())[below:])


def is_units(row: list[str]) -> bool:
    return any(row) and all(map(UNIT.fullmatch, row))


def is_header(first: list[str], others: list[list[str]]) -> bool:
    """pandas names its columns 0, 1, 2 and so on, which only the decimals below tell from an action."""
    numbers = [cell for cell in first if number(cell) is not None]
    if not numbers:
        return not any(map(LIST.fullmatch, first))
    if numbers != [str(place) for place in range(len(numbers))]:
        return False
    if len(numbers) < len(first):
        return all(is_bookkeeping(cell) for cell in first if cell not in numbers)
    decimals = bool(others) and all("." in cell or "e" in cell for row in others for cell in row)
    if first == ["0"] and decimals:
        raise ValueError(
            "line 1 may be an action or the name that pandas gives a column. Write 0.0, or a name"
        )
    return decimals


def unpacked(cells: Sequence[str]) -> list[Sequence[str]]:
    """Return a column for each place in cells such as `[0.1, 0.2]`, or else the column itself."""
    if all(map(LIST.fullmatch, cells)):
        lists = [re.split(r"[\s,]+", cell[1:-1].strip(" ,\n")) for cell in cells]
        if len({len(one) for one in lists}) == 1:
            return [*zip(*lists, strict=True)]
    return [cells]


def column_of(place: int, name: str | None, cells: Sequence[str], lines: Sequence[int]) -> Column:
    values = [number(cell) for cell in cells]
    if None not in values:
        if any("," in cell for cell in cells) and any("." in cell for cell in cells):
            line, cell = next(pair for pair in zip(lines, cells, strict=True) if "," in pair[1])
            return Column(place, name, None, f"line {line} has '{cell}' among numbers with a decimal point")
        return Column(place, name, np.array(values, np.float64))
    wrong = values.index(None)
    # NaN is how many programs write a missing text.
    numbers = [value for value in values if value is not None and not np.isnan(value)]
    is_text = not numbers and not any(map(is_almost_a_number, cells))
    return Column(
        place, name, None, f"line {lines[wrong]} has {cells[wrong][:40]!r} in place of a number", is_text
    )


def is_almost_a_number(cell: str) -> bool:
    is_date = re.fullmatch(r"\d{4}-\d\d-\d\d|\d\d?[-.]\d\d?[-.]\d{4}", cell)
    return bool(ALMOST_A_NUMBER.fullmatch(cell.lstrip("[")[:40].rstrip("]")) and not is_date)


def number(cell: str) -> float | None:
    """A comma that does not part cells is a decimal one."""
    if "_" in cell:  # which Python would read as a mark between digits
        return None
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return TRUTH.get(cell.casefold())
