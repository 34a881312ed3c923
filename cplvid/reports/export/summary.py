"""All that `run` writes beside its runs."""

from collections.abc import Iterable
from pathlib import Path

from cplvid.core.console import warn
from cplvid.core.errors import UserError
from cplvid.reports.analysis.results import Result, by_method
from cplvid.reports.export.boards import Board
from cplvid.reports.export.page import PAGE, Shown, write_run_page
from cplvid.reports.export.rendering import foreign_page


def write_summary(runs: Iterable[Result], out: Path) -> Board:
    """Write the tables, figures, GIFs and page of comparable runs."""
    board = Board.write(by_method(runs), out)
    footage: Shown = {}
    try:
        footage = board.reference.write_footage(board.shown_runs(), out)
    except UserError as problem:
        warn(f"No GIF is written. {problem}")
    if refusal := foreign_page(out / PAGE, "run"):
        warn(refusal)
    else:
        write_run_page(board, footage)
    return board
