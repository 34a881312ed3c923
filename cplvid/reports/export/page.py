"""`index.html`: every board on one self-contained page."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.colors import to_hex

from cplvid.core.files import atomic, bundled, copy_whole
from cplvid.records.examples import Arrays
from cplvid.reports.analysis.leaderboard import machines_of, mixed_rows
from cplvid.reports.analysis.statistics import standing
from cplvid.reports.export.boards import Board
from cplvid.reports.export.naming import differences
from cplvid.reports.figures.footage import inline_png
from cplvid.reports.figures.heatmaps import COLOURS, Heat

PAGE = "index.html"
DOCS = "cplvid-docs"  # a copy of the pages that it links to, so that the links hold wherever the folder goes
Shown = Mapping[str, Arrays]  # by method
TEMPLATES = Environment(
    loader=PackageLoader("cplvid.reports.export"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters["number"] = lambda value, style: "" if pd.isna(value) else format(value, style)


def foreign_page(path: Path, command: str) -> str | None:
    """Say why `command` must leave this file alone, if it is there and not that command's own page."""
    if path.exists() and f'content="cplvid {command}"'.encode() not in path.read_bytes():
        return f"{path} was not written by `cplvid {command}`, and stays as it is."
    return None


def write_page(boards: Sequence[tuple[Board, Shown]], path: Path, command: str) -> None:
    """Each board comes with the examples whose footage it may show."""
    kinds = sorted({type(board.reference) for board, _ in boards}, key=lambda kind: kind.published)
    guides = [*(name for kind in kinds for name in kind.guides), "reports.md", "files.md"]
    for name in guides:
        copy_whole(bundled("docs") / name, path.parent / DOCS / name)
    page = TEMPLATES.get_template("page.html").render(
        command=command,
        guides={name.removesuffix(".md"): f"{DOCS}/{name}" for name in guides},
        colours=[to_hex(colour) for colour in COLOURS(np.linspace(0, 1, 11))],
        sections=[section(board, shown, [one for one, _ in boards], path.parent) for board, shown in boards],
        published={kind.template: published(kind.published) for kind in kinds},
    )
    with atomic(path) as partial:
        partial.write_text(page, encoding="utf-8")


def published(name: str) -> list[tuple[object, ...]]:
    tables = pd.read_csv(bundled("leaderboard") / name).groupby(["table", "data", "setting"])
    return [(*key, rows.to_dict("records")) for key, rows in tables]


def section(board: Board, shown: Shown, boards: Sequence[Board], home: Path) -> dict[str, object]:
    reference, results, compared = board.reference, board.results, board.comparisons
    runs = [run for own in results.values() for run in own]
    heats = [Heat.of(results, one.name) for one in reference.scored_metrics if not one.diagnostic]
    as_tables = {f"heatmaps_{heat.metric.name}" for heat in heats if heat.has_digits}
    drawn = [name for name in board.figures if name not in as_tables]
    files = ["leaderboard.csv", "comparisons.csv", "returns.csv", "horizons.csv", "leaderboard.tex"]
    paths = [board.folder / name for name in (*files, *(f"{one}.pdf" for one in board.figures))]
    return {
        "name": board.name,
        "reference": reference,
        "siblings": [  # the other boards on the same data, and what this one has instead
            (place, other.name, own)
            for place, other in enumerate(boards, start=1)
            if other is not board and (own := differences(board.records.values(), other.records.values()))
        ],
        "findings": reference.findings(results),
        "records": board.records,
        "machines": sorted(machines_of(runs)),
        "mixed": mixed_rows(results),
        "columns": board.columns,
        "rows": board.table.to_dict("records"),
        "standings": {method: standing(method, results, compared) for method in results},
        "comparisons": compared[compared["p_value"].notna()].to_dict("records"),
        "files": {path.name: path.relative_to(home).as_posix() for path in paths if path.exists()},
        "figures": {name: inline_png((board.folder / f"{name}.png").read_bytes()) for name in drawn},
        "heats": heats,
        "footage": reference.footage_on_page(shown) if shown else None,
    }
