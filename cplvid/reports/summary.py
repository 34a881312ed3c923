"""All that `run` writes beside its runs."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from cplvid.core.console import warn
from cplvid.core.errors import UserError
from cplvid.records.examples import Examples
from cplvid.records.run import RunFolder
from cplvid.reports.boards import Board
from cplvid.reports.gifs import write_forecasts, write_replay
from cplvid.reports.kinds import CONTROL, FORECASTING
from cplvid.reports.page import PAGE, Shown, foreign_page, write_page
from cplvid.reports.results import Result, read_results
from cplvid.reports.showcases import write_showcases


def write_summary(folders: Iterable[RunFolder], out: Path) -> pd.DataFrame:
    """Write the tables, figures, GIFs and page of comparable runs. Return the leaderboard."""
    board = Board.write(read_results(folders), out)
    examples: Shown = {}
    try:
        if board.reference.kind is CONTROL:
            examples = write_showcases(board.shown_runs(), out)
        elif board.reference.kind is FORECASTING:
            examples = write_gifs(board.shown_runs(), out)
    except UserError as problem:
        warn(f"No GIF is written. {problem}")
    if refusal := foreign_page(out / PAGE, "run"):
        warn(refusal)
    else:
        write_page([(board, examples)], out / PAGE, "run")
    return board.table


def write_gifs(runs: dict[str, Result], out: Path) -> dict[str, Examples]:
    examples = {method: Examples.read(run.folder.examples) for method, run in runs.items()}
    write_forecasts(examples, out / "forecasts.gif")
    for method, run in runs.items():
        if (replay := examples[method].replay) is not None:
            write_replay(replay, run.record.data.tasks, run.folder.path / "replay.gif")
    return examples
