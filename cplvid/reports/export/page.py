"""`index.html`: a self-contained page for a board, and a report's front page, which leads to its boards."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.colors import to_hex

from cplvid.core.files import bundled
from cplvid.records.examples import Arrays
from cplvid.reports.analysis.leaderboard import machines_of, mixed_rows
from cplvid.reports.analysis.statistics import standing
from cplvid.reports.export.boards import Board
from cplvid.reports.export.manual import MANUAL, write_manual
from cplvid.reports.export.naming import differences
from cplvid.reports.export.rendering import render
from cplvid.reports.figures.footage import inline_png
from cplvid.reports.figures.heatmaps import COLOURS, Heat

PAGE = "index.html"
Shown = Mapping[str, Arrays]  # by method, the examples whose footage a page may show


def write_run_page(board: Board, shown: Shown) -> None:
    write_manual(board.folder)
    render("board.html", board.folder / PAGE, "run", home="", section=section(board, shown, []))


def write_report_pages(boards: Sequence[tuple[Board, Shown]], out: Path) -> None:
    write_manual(out)
    every = sorted((board for board, _ in boards), key=lambda board: board.title.casefold())
    for board, shown in boards:
        render("board.html", board.folder / PAGE, "report", home="../", section=section(board, shown, every))
    placed = [board for board in every if board.about.place is not None]
    leading = sorted(placed, key=lambda board: board.about.place or 0) or every
    others = [board for board in every if board.about.place is None] if placed else []
    render("front.html", out / PAGE, "report", leading=leading, others=others, manual=MANUAL)


def published(name: str) -> list[tuple[object, ...]]:
    tables = pd.read_csv(bundled("leaderboard") / name).groupby(["table", "data", "setting"])
    return [(*key, rows.to_dict("records")) for key, rows in tables]


def section(board: Board, shown: Shown, boards: Sequence[Board]) -> dict[str, object]:
    reference, results, compared = board.reference, board.results, board.comparisons
    runs = [run for own in results.values() for run in own]
    heats = [Heat.of(results, one.name) for one in reference.scored_metrics if not one.diagnostic]
    as_tables = {f"heatmaps_{heat.metric.name}" for heat in heats if heat.has_digits}
    drawn = [name for name in board.figures if name not in as_tables]
    files = ["leaderboard.csv", "comparisons.csv", "returns.csv", "horizons.csv", "leaderboard.tex"]
    files += [f"{one}.pdf" for one in board.figures]
    return {
        "board": board,
        "reference": reference,
        "guides": {name: f"{MANUAL}/{name}.html" for name in (*reference.guides, "reports")},
        "siblings": [  # the other boards on the same data, and what this one has instead
            (other, own)
            for other in boards
            if other is not board and (own := differences(board.records.values(), other.records.values()))
        ],
        "findings": reference.findings(results),
        "records": board.records,
        "settings": {
            method: [f"{key}={value}" for key, value in (one.entry_settings() | one.own_settings).items()]
            for method, one in board.records.items()
        },
        "machines": sorted(machines_of(runs)),
        "mixed": mixed_rows(results),
        # The score that ranks comes first, so that a phone shows it without scrolling.
        "columns": sorted(board.columns, key=lambda column: column.name != reference.headline.final),
        "rows": board.table.to_dict("records"),
        "standings": {method: standing(method, results, compared) for method in results},
        "comparisons": compared[compared["p_value"].notna()].to_dict("records"),
        "files": [name for name in files if (board.folder / name).exists()],
        "figures": {name: inline_png((board.folder / f"{name}.png").read_bytes()) for name in drawn},
        "heats": heats,
        "colours": [to_hex(colour) for colour in COLOURS(np.linspace(0, 1, 11))],
        "footage": reference.footage_on_page(shown) if shown else None,
        "published": published(reference.published),
    }
