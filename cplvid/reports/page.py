"""`index.html`: every board on one page that needs no other file and no network."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from cplvid.core.files import atomic, bundled
from cplvid.records.examples import Examples, Showcase
from cplvid.reports.boards import Board
from cplvid.reports.footage import Footage, inline_png, strip

PAGE = "index.html"
Shown = Mapping[str, Examples | Showcase]  # by method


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
    kinds = {board.reference.kind.name for board, _ in boards}
    page = environment.get_template("page.html").render(
        command=command,
        kinds=kinds,
        sections=[section(board, examples) for board, examples in boards],
        published=published("published.csv") if "forecasting" in kinds else [],
        published_control=published("published_control.csv") if "control" in kinds else [],
        published_posterior=published("published_posterior.csv") if "posterior" in kinds else [],
    )
    with atomic(path) as partial:
        partial.write_text(page, encoding="utf-8")


def published(name: str) -> list[tuple[object, ...]]:
    tables = pd.read_csv(bundled("leaderboard") / name).groupby(["table", "data", "setting"])
    return [(*key, rows.to_dict("records")) for key, rows in tables]


def section(board: Board, shown: Shown) -> dict[str, object]:
    table, kind = board.table, board.reference.kind
    forecasts = {method: one for method, one in shown.items() if isinstance(one, Examples)}
    return {
        "name": board.folder.resolve().name,
        "kind": kind,
        "record": board.reference.record,
        "scored": int(board.reference.matrix(kind.count).iloc[-1].sum()),
        "hardware": sorted(set(table["hardware"])),
        "columns": [one for one in kind.on_page if one.name in table and table[one.name].notna().any()],
        "rows": table.to_dict("records"),
        "comparisons": board.comparisons[board.comparisons["seeds"] > 1].to_dict("records"),
        "figures": {name: inline_png((board.folder / f"{name}.png").read_bytes()) for name in board.figures},
        "footage": Footage.of(forecasts) if forecasts else None,
        "episodes": {
            method: [(strip(episode), len(episode)) for episode in one.episodes]
            for method, one in shown.items()
            if isinstance(one, Showcase)
        },
    }
