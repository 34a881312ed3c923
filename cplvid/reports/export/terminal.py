"""Scores as the commands print them."""

import textwrap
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
    every = [one for one in columns_of(board.reference) if one.name in board.table]
    columns = [*every]
    blank = [one for one in columns if board.table[one.name].isna().all()]
    ranks = board.reference.headline.final
    optional = [one for one in columns if one not in blank and not one.name.startswith(ranks)] + blank
    # rich would cut digits to fit. A narrow terminal loses the blank columns, and then the last ones.
    while stdout.is_terminal and optional and width_of(ranking(board, columns)) > stdout.width:
        columns.remove(optional.pop())
    table = ranking(board, columns)
    table.width = None if stdout.is_terminal else width_of(table)
    stdout.print(table, crop=False)
    if {*columns, *blank} != set(every):
        say("leaderboard.csv has the columns that do not fit here.")
    for sentence in (*board.reference.findings(board.results), *board.reference.warnings):
        say(sentence)
    if TRAIN_SECONDS in columns and not board.table["time_is_comparable"].all():
        say("† From another or an unknown processor, so this time cannot be compared.")
    for record in (runs[0].record for runs in board.results.values()):
        if (changed := as_text(record.entry_settings())) or record.implementation:
            say(f"{record.method} is {record.name}{f' with {changed}' if changed else ''}.")
    for method in mixed_rows(board.results):
        say(f"{method} mixes runs of different code. leaderboard.csv names them.")


def ranking(board: Board, columns: list[Column]) -> Table:
    rows = board.table.to_dict("records")
    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True, show_edge=False, pad_edge=False)
    for name in ("method", "model", "strategy"):
        table.add_column(name, overflow="fold")
    table.add_column("ours", width=4)
    for column in columns:
        width = max(map(len, [*column.short.split(), *(cell(row, column) for row in rows)]))
        table.add_column(Text(column.short), justify="right", width=max(5, width))
    references = [method for method, runs in board.results.items() if runs[0].is_reference]
    for row in rows:
        if [row["method"]] == references[:1]:
            table.add_section()
            table.caption = f"References, which are not ranked: {', '.join(references)}"
        if row.get("batch_wise"):
            table.add_section()
            table.caption = "-bw: one task is inferred for a whole batch, which is an easier problem"
        strategy = row["strategy"] or "?"
        if stdout.is_terminal:  # a long stack breaks after a plus
            strategy = textwrap.fill(strategy.replace("+", "+ "), 22).replace("+ ", "+")
        names = row["method"] + " *" * row["partial"], row["model"] or "?", strategy
        table.add_row(*names, "yes" * row["ours"], *(cell(row, column) for column in columns))
    if board.table["partial"].any():
        table.caption = "* partial: some tasks have no clips to score"
    return table


def width_of(table: Table) -> int:
    return stdout.measure(table, options=stdout.options.update_width(10_000)).maximum


def columns_of(run: Result) -> list[Column]:
    """Only the score that ranks has room for its interval."""
    columns = [one for one in (SEEDS, *run.columns()) if one.short]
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
    finals = [f"{metric.label} {last[metric.name].mean():{metric.style()}}" for metric in run.scored_metrics]
    listing = " and ".join(filter(None, [", ".join(finals[:-1]), finals[-1]]))
    say("\n".join([f"Final {listing}.", *run.remarks()]))
