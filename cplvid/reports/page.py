"""`index.html`: every board on one page that needs no other file and no network."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from cplvid.core.files import atomic, bundled
from cplvid.records.examples import Arrays
from cplvid.reports.boards import Board
from cplvid.reports.footage import inline_png
from cplvid.reports.leaderboard import mixed_rows
from cplvid.reports.results import SEEDS

PAGE = "index.html"
Shown = Mapping[str, Arrays]  # by method


def foreign_page(path: Path, command: str) -> str | None:
    """Say why `command` must leave this file alone, if it is there and not that command's own page."""
    if path.exists() and f'content="cplvid {command}"'.encode() not in path.read_bytes():
        return f"{path} was not written by `cplvid {command}`, and stays as it is."
    return None


def write_page(boards: Sequence[tuple[Board, Shown]], path: Path, command: str) -> None:
    """Each board comes with the examples whose footage it may show."""
    environment = Environment(
        loader=PackageLoader("cplvid.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = lambda value, style: "" if pd.isna(value) else format(value, style)
    kinds = sorted({type(board.reference) for board, _ in boards}, key=lambda kind: kind.published)
    page = environment.get_template("page.html").render(
        command=command,
        sections=[section(board, examples) for board, examples in boards],
        published={kind.template: published(kind.published) for kind in kinds},
    )
    with atomic(path) as partial:
        partial.write_text(page, encoding="utf-8")


def published(name: str) -> list[tuple[object, ...]]:
    tables = pd.read_csv(bundled("leaderboard") / name).groupby(["table", "data", "setting"])
    return [(*key, rows.to_dict("records")) for key, rows in tables]


def section(board: Board, shown: Shown) -> dict[str, object]:
    table, reference = board.table, board.reference
    columns = [SEEDS, *reference.columns()]
    return {
        "name": board.folder.resolve().name,
        "reference": reference,
        "record": reference.record,
        "scored": int(reference.matrix(reference.count).iloc[-1].sum()),
        "hardware": sorted(set(table["hardware"])),
        "mixed": mixed_rows(board.results),
        "columns": [one for one in columns if one.name in table and table[one.name].notna().any()],
        "rows": table.to_dict("records"),
        "comparisons": board.comparisons[board.comparisons["seeds"] > 1].to_dict("records"),
        "figures": {name: inline_png((board.folder / f"{name}.png").read_bytes()) for name in board.figures},
        "footage": reference.footage_on_page(shown) if shown else None,
    }
