"""A board's ranking as a LaTeX table."""

import math
import re
import textwrap
from pathlib import Path
from typing import Any

from cplvid.core.files import atomic
from cplvid.reports.analysis.columns import Column
from cplvid.reports.export.boards import Board

LEFT_OUT = ("task_accuracy", "train_seconds", "restarts")  # so that it fits a page
HEADING_LETTERS = 12
ARROWS = {1: r" $\uparrow$", -1: r" $\downarrow$", 0: ""}
ESCAPES = {letter: f"\\{letter}" for letter in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "[": "{[}",  # after a row's end, this and a star would be options
    "*": "{*}",
}
TABLE = r"""%% Needs \usepackage{booktabs,graphicx}
\begin{table*}
\centering
\setlength{\belowcaptionskip}{6pt}
\caption{%(caption)s}
\setlength{\tabcolsep}{4pt}
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%%
\begin{tabular}{l%(alignment)s}
\toprule
%(head)s
\midrule
%(body)s
\bottomrule
\end{tabular}}
\end{table*}
"""


def write_latex(board: Board, path: Path) -> None:
    columns = [one for one in board.columns if one.name not in LEFT_OUT]
    rows = board.table.to_dict("records")
    rivals = [row for row in rows if not (row.get("batch_wise") or board.records[row["method"]].role)]
    best = {one.name: best_text(one, rivals) for one in columns}
    groups = [
        [line(name_of(row), *(cell(row, one, best[one.name]) for one in columns)) for row in rivals],
        [line(name_of(row), *(cell(row, one) for one in columns)) for row in rows if row not in rivals],
    ]
    parts = {
        "caption": caption(board),
        "alignment": "c" * len(columns),
        "head": line("Method", *map(heading, columns)),
        "body": "\n\\midrule\n".join("\n".join(group) for group in groups if group),
    }
    with atomic(path) as partial:
        partial.write_text(TABLE % parts, encoding="utf-8")


def caption(board: Board) -> str:
    record = board.reference.record
    order = ", in a random order for each seed" if record.settings.shuffle_tasks else ""
    sentences = [
        escaped(f"{board.reference.subject}. Tasks: {', '.join(record.data.tasks)}{order}."),
        r"Mean $\pm$ the 95\% interval over seeds. Bold is the best mean above the rule, and is no test.",
        "The rows below it are references. A dash does not apply, and ? was not recorded.",
    ]
    if board.table["partial"].any():
        sentences.append("Some tasks had nothing to score.")
    return " ".join(sentences)


def name_of(row: dict[Any, Any]) -> str:
    notes = {" (ours)": row["ours"], " (an easier problem)": row.get("batch_wise")}
    return escaped(row["method"]) + "".join(note for note, applies in notes.items() if applies)


def heading(column: Column) -> str:
    lines = map(escaped, textwrap.wrap(column.heading, HEADING_LETTERS, break_long_words=False))
    return r"\shortstack{" + r"\\".join(lines) + ARROWS[column.sign] + "}"


def best_text(column: Column, rows: list[dict[Any, Any]]) -> str:
    """Rows that tie in the printed digits are all bold. Costs have no best, as a method can do nothing."""
    values = [row[column.name] for row in rows if not math.isnan(row[column.name])]
    if column.is_cost or not column.sign or not values:
        return ""
    return number(max(values, key=lambda value: column.sign * value), column)


def cell(row: dict[Any, Any], column: Column, best: str = "") -> str:
    if math.isnan(row[column.name]):
        return "?" if column.is_cost else "--"
    mean, reach = number(row[column.name], column), row.get(column.interval, math.nan)
    mean = rf"\mathbf{{{mean}}}" if mean == best else mean
    return f"${mean}$" if math.isnan(reach) else rf"${mean} \pm {number(reach, column)}$"


def number(value: float, column: Column) -> str:
    return escaped(format(value / column.unit, column.style)).replace(",", "{,}")


def line(*cells: str) -> str:
    return " & ".join(cells) + r" \\"


def escaped(text: str) -> str:
    """Two hyphens would become a dash, and a blank line would end the caption."""
    return re.sub("-(?=-)", "-{}", " ".join(text.split()).translate(str.maketrans(ESCAPES)))
