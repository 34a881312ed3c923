"""Scores as the commands print them."""

from typing import Any

import pandas as pd
from rich import box
from rich.table import Table
from rich.text import Text

from cplvid.core.console import say, stdout
from cplvid.reports.analysis.columns import SEEDS, TRAIN_SECONDS, Column
from cplvid.reports.analysis.leaderboard import as_text, mixed_rows
from cplvid.reports.analysis.results import Result
from cplvid.reports.export.boards import Board


def show_ranking(board: Board) -> None:
    rows, columns = board.table.to_dict("records"), columns_of(board.reference)
    texts = [[cell(row, one) for one in columns] for row in rows]
    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True)
    table.add_column("method", overflow="fold")
    for column, *cells in zip(columns, *texts, strict=True):
        width = max(6, *map(len, [*column.short.split(), *cells]))
        table.add_column(Text(column.short), justify="right", width=width)
    for row, cells in zip(rows, texts, strict=True):
        if row.get("batch_wise"):
            table.add_section()
            table.caption = "-bw: one task is inferred for a whole batch, which is an easier problem"
        table.add_row(
            row["method"] + (" *" if row["partial"] else ""),
            *cells,
        )
    if board.table["partial"].any():
        table.caption = "* partial: some tasks have no clips to score"
    # rich would cut digits to fit. In a terminal a long name may fold, and beyond that the table overflows.
    whole = stdout.measure(table, options=stdout.options.update_width(10_000)).maximum
    spare = max(0, max(map(len, board.results)) - 14) if stdout.is_terminal else 0
    table.width = whole if whole - spare > stdout.width else None
    stdout.print(table, crop=False)
    if board.reference.is_validation:
        say("These are validation scores, for choosing settings. They are not test results.")
    if not board.table["time_is_comparable"].all():
        say("† From another or an unknown processor, so this time cannot be compared.")
    for record in (runs[0].record for runs in board.results.values()):
        if (changed := as_text(record.entry_settings())) or record.implementation:
            say(f"{record.method} is {record.name}{f' with {changed}' if changed else ''}.")
    for method in mixed_rows(board.results):
        say(f"{method} mixes runs of different code. leaderboard.csv names them.")


def columns_of(run: Result) -> list[Column]:
    """Only the score that ranks has room for its interval."""
    columns = [one for one in (*run.columns(), SEEDS) if one.short]
    place = [one.name for one in columns].index(run.headline.final)
    columns.insert(place + 1, columns[place]._replace(name=columns[place].interval, short="95% ±"))
    return columns


def cell(row: dict[Any, Any], column: Column) -> str:
    mark = "†" if column is TRAIN_SECONDS and not row["time_is_comparable"] else ""
    return "-" if pd.isna(row[column.name]) else format(row[column.name], column.style) + mark


def show_final_scores(run: Result) -> None:
    last = run.scores[run.scores["after_task"] == run.scores["after_task"].iloc[-1]]
    shown = last[["task", run.count, *(metric.name for metric in run.scored_metrics)]]
    say(shown.to_string(index=False, na_rep="-", float_format="{:.4f}".format))
    finals = [
        f"{metric.label} {last[metric.name].mean():.{metric.digits + 1}f}" for metric in run.scored_metrics
    ]
    say("\n".join([f"Final {' and '.join(finals)}.", *run.remarks()]))
