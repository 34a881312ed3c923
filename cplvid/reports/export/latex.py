"""A board's ranking as a LaTeX table."""

import math
import re
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from cplvid.core.errors import UserError
from cplvid.core.files import atomic
from cplvid.reports.analysis.columns import SEEDS, Column
from cplvid.reports.analysis.results import Result
from cplvid.reports.export.boards import Board

PARTS, ALL = ("model", "strategy"), "all"
ARROWS = {1: r" $\uparrow$", -1: r" $\downarrow$", 0: ""}
# pandas' own escape misses half of these, and does not apply to a caption.
WORDS = ("backslash", "asciitilde", "asciicircum", "less", "greater", "bar", "asciigrave")
ESCAPES = {ord(letter): rf"\text{word}{{}}" for letter, word in zip("\\~^<>|`", WORDS, strict=True)}
ESCAPES |= {ord(letter): f"\\{letter}" for letter in "&%$#_{}"}
TABLE = r"""%% Needs \usepackage{booktabs,graphicx}
\begin{table*}
\centering
\setlength{\belowcaptionskip}{6pt}
\caption{%s Mean $\pm$ the 95\%% interval over seeds. Bold is the best mean above the rule, and is no test.
The rows below it are references. (ours) marks a model or strategy of cplvid's authors.
A dash does not apply, and ? was not recorded.}
\setlength{\tabcolsep}{4pt}
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%%
%s\unskip}
\end{table*}
"""


def check_columns(chosen: Iterable[str], runs: Iterable[Result]) -> None:
    """One report may have boards of several kinds, so a column need only be on one."""
    known = dict.fromkeys([*PARTS, SEEDS.name, *(column.name for run in runs for column in run.columns())])
    if unknown := [name for name in chosen if name not in (*known, ALL, "method")]:
        raise UserError(f"No board has the column '{unknown[0]}'. Choose {ALL}, or from {', '.join(known)}.")


def chosen_names(board: Board, chosen: Sequence[str]) -> list[str]:
    """A board that has none of the chosen scores gets the default, which fits a page."""
    every, metric = [*PARTS, *(one.name for one in board.columns)], board.reference.headline
    if ALL in chosen:
        return every
    if not any(name in chosen for name in every if name not in (*PARTS, SEEDS.name)):
        chosen = [*PARTS, SEEDS.name, "tgiven_final", metric.final, f"forgetting_{metric.name}", "kept_bytes"]
    return [name for name in dict.fromkeys(chosen) if name in every]


def write_latex(board: Board, path: Path, chosen: Sequence[str] = ()) -> None:
    table, names = board.table, ["method", *chosen_names(board, chosen)]
    columns = [one for one in board.columns if one.name in names]
    below = pd.Series([bool(record.role or record.batch_wise) for record in board.records.values()])
    cells = table[["method", *PARTS]].map(escaped).replace("", "?")
    cells = cells.assign(**{one.name: scores(table, one, ~below) for one in columns})[names]
    cells.loc[table["ours"], "method"] += " (ours)"
    cells.loc[[record.batch_wise for record in board.records.values()], "method"] += " (an easier problem)"
    if not below.all():
        cells["method"] = cells["method"].mask(cells.index == below.idxmax(), r"\midrule " + cells["method"])
    style = pd.concat([cells[~below], cells[below]]).style.hide(axis="index")
    headings = {one.name: heading(one) for one in columns}
    style.format_index(lambda name: headings.get(str(name), str(name).title()), axis="columns")
    tabular = style.to_latex(
        column_format="".join("c" if name in headings else "l" for name in names), hrules=True
    )
    with atomic(path) as partial:
        partial.write_text(TABLE % (escaped(subject(board)), tabular), encoding="utf-8")


def subject(board: Board) -> str:
    record = board.reference.record
    order = ", in a random order for each seed" if record.settings.shuffle_tasks else ""
    partial = " Some tasks had nothing to score." if board.table["partial"].any() else ""
    told = [f"{text.rstrip('. ')}." for text in (board.about.title, board.about.note) if text]
    protocol = f"Data: {board.reference.subject}. Tasks: {', '.join(record.data.tasks)}{order}.{partial}"
    return " ".join([*told, protocol, *board.reference.warnings])


def heading(column: Column) -> str:
    lines = map(escaped, textwrap.wrap(column.heading, 12, break_long_words=False))
    return r"\shortstack{" + r"\\{}".join(lines) + ARROWS[column.sign] + "}"


def scores(table: pd.DataFrame, column: Column, rivals: pd.Series) -> pd.Series:
    """Rivals that tie in the printed digits are all bold. Costs have no best, as a method can do nothing."""

    def number(value: float) -> str:
        return escaped(format(value / column.unit, column.style)).replace(",", "{,}")

    values, reach = table[column.name], table.get(column.interval, table[column.name] * math.nan)
    means, best = values.map(number), column.sign * (column.sign * values[rivals]).max()
    if column.sign and not column.is_cost:
        means = means.mask(rivals & (means == number(best)), r"\mathbf{" + means + "}")
    means = means.mask(reach.notna(), means + r" \pm " + reach.map(number))
    return ("$" + means + "$").mask(values.isna(), "?" if column.is_cost else "--")


def escaped(text: str) -> str:
    """Two hyphens would become a dash, a blank line end the caption, and a first [ or * be an option."""
    return re.sub(r"-(?=-)|^[\[*]", r"{\g<0>}", " ".join(text.split()).translate(ESCAPES))
