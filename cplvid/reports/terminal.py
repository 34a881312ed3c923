"""Scores as the commands print them."""

import pandas as pd
from rich import box
from rich.table import Column, Table
from rich.text import Text

from cplvid.core.console import say, stdout
from cplvid.reports.boards import Board
from cplvid.reports.leaderboard import as_text
from cplvid.reports.results import Result


def show_ranking(board: Board) -> None:
    table = Table(Column("method", overflow="fold", min_width=12), box=box.SIMPLE_HEAD, collapse_padding=True)
    columns = board.reference.on_screen()
    for column in columns:
        table.add_column(Text(column.heading), justify="right", min_width=6, max_width=9, overflow="fold")
    for row in board.table.to_dict("records"):
        cells = ["-" if pd.isna(row[one.name]) else format(row[one.name], one.style) for one in columns]
        if row.get("batch_wise"):
            table.add_section()
            table.caption = "-bw: one task is inferred for a whole batch, which is an easier problem"
        table.add_row(row["method"] + (" *" if row["partial"] else ""), *cells)
    if board.table["partial"].any():
        table.caption = "* partial: some tasks have no clips to score"
    stdout.print(table)
    for record in (runs[0].record for runs in board.results.values()):
        if (changed := as_text(record.entry_settings())) or record.implementation:
            say(f"{record.method} is {record.name}{f' with {changed}' if changed else ''}.")


def show_final_scores(run: Result) -> None:
    last = run.scores[run.scores["after_task"] == run.scores["after_task"].iloc[-1]]
    shown = last[["task", run.count, *(metric.name for metric in run.scored_metrics)]]
    say(shown.to_string(index=False, na_rep="-", float_format="{:.4f}".format))
    finals = [
        f"{metric.label} {last[metric.name].mean():.{metric.digits + 1}f}" for metric in run.scored_metrics
    ]
    say("\n".join([f"Final {' and '.join(finals)}.", *run.remarks()]))
