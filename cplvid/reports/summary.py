"""All that `run` writes beside its runs."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from cplvid.console import warn
from cplvid.errors import UserError
from cplvid.evaluation.metrics import METRICS
from cplvid.records.examples import Examples
from cplvid.records.run import RunFolder
from cplvid.records.scores import write_table
from cplvid.reports.gifs import write_forecasts, write_replay
from cplvid.reports.heatmaps import heatmaps, save_figure
from cplvid.reports.leaderboard import leaderboard
from cplvid.reports.results import Result, read_results


def write_summary(folders: Iterable[RunFolder], out: Path) -> pd.DataFrame:
    """Write the leaderboard, the heatmaps and the GIFs of comparable runs. Return the leaderboard."""
    results = read_results(folders)
    board = leaderboard(results)
    write_table(board, out / "leaderboard.csv")
    ranked = {method: results[method] for method in board["method"]}
    for metric in METRICS:
        save_figure(heatmaps(ranked, metric), out / f"heatmaps_{metric}.png")
    try:
        write_gifs({method: runs[0] for method, runs in ranked.items()}, out)
    except UserError as problem:
        warn(f"No GIF is written. {problem}")
    return board


def write_gifs(runs: dict[str, Result], out: Path) -> None:
    examples = {method: Examples.read(run.folder.examples) for method, run in runs.items()}
    write_forecasts(examples, out / "forecasts.gif")
    for method, run in runs.items():
        if (replay := examples[method].replay) is not None:
            write_replay(replay, run.record.data.tasks, run.folder.path / "replay.gif")
