"""The score tables of a run. Each line starts with its cell of the matrix: `after_task` and `task`.

- `scores.csv` has a line for each cell: the number of `clips`, `goals`, `episodes` or `examples`, each
  metric's mean, and `task_accuracy`. NAME_best is the score of each clip's best sample, NAME_se a standard
  error over videos, and `return_std` the deviation over episodes. A supervised run's `tgiven_during` is on
  the diagonal, from before any fine-tuning on a coreset.
- `clip_scores.csv` names each clip by its `source` and `first_frame`. `label` is the task that was used for
  it, or had the most weight.
- `step_scores.csv`, `goal_scores.csv` and `episode_scores.csv` have a line for each forecast `step`, each
  planning `goal`, and each episode.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import Literal

import pandas as pd
from pydantic import BaseModel, Field, NonNegativeInt

from cplvid.core.errors import REDO, UserError
from cplvid.core.files import atomic

SCORES, CLIP_SCORES, STEP_SCORES = "scores.csv", "clip_scores.csv", "step_scores.csv"
EPISODE_SCORES, GOAL_SCORES = "episode_scores.csv", "goal_scores.csv"
CELL = ("after_task", "task")
NAMES = (*CELL, "source", "label")
SHARES = ("plan_success", "distance_closed", "action_ranking", "action_recovery")  # shown as percentages
METRIC_NAME = r"^[a-z][a-z0-9_]*$"
# A spreadsheet runs text that starts so as a formula, unless an apostrophe comes first.
FORMULA = r"'*[=+\-@\t\r]"


class MetricRecord(BaseModel, frozen=True):
    """What a report needs to know of a metric, so that it need not load one."""

    name: str = Field(pattern=METRIC_NAME)  # of its column, and part of its heatmap's file name
    label: str
    digits: NonNegativeInt  # in a heatmap's cell
    unit: str = ""
    sign: Literal[1, -1] = 1  # -1 where lower is better
    suffix: str = ""  # of the leaderboard's column for its final value
    diagnostic: bool = False  # it has a final value alone
    source: str = ""  # the hash of a user's metric, or of the weights of one that has any

    @property
    def final(self) -> str:
        return self.name + self.suffix

    @property
    def axis(self) -> str:
        return f"{self.label}, {self.unit}" if self.unit else self.label

    @property
    def is_share(self) -> bool:
        return self.name in SHARES and not self.source  # a user's own metric may have such a name

    def style(self, finer: int = 1) -> str:
        """Return the format of a score, with `finer` digits more than a heatmap's cell has."""
        return f".{finer}%" if self.is_share else f".{self.digits + finer}f"


@dataclass(frozen=True)
class Cell:
    """One task's scores after one segment of training."""

    summary: dict[str, float]  # its line of `scores.csv`
    details: dict[str, pd.DataFrame] = field(default_factory=dict)  # its lines of the other tables, by file

    def tables(self) -> dict[str, pd.DataFrame]:
        return {**self.details, SCORES: pd.DataFrame([self.summary])}


Row = Mapping[str, Cell]  # by task
Lines = list[dict[str, int | float | str]]  # of a table


def read_table(path: Path, required: Collection[str] = ()) -> pd.DataFrame:
    """Read numbers to the last digit, and names as text even where a task is called `007` or `NA`."""
    types = dict.fromkeys(required, "float64") | dict.fromkeys(NAMES, "str")
    try:
        content = path.read_bytes()
        table = pd.read_csv(BytesIO(content), dtype=types, keep_default_na=False, na_values=[""])
    except (ValueError, FileNotFoundError) as error:
        raise UserError(f"{path} is missing or damaged. {REDO}") from error
    if not content.endswith(b"\n") or b"\0" in content:  # a number that is cut still reads as a number
        raise UserError(f"{path} is cut short or damaged. {REDO}")
    require_columns(table, required, path)
    return in_text(table, f"^'({FORMULA})", r"\1")


def require_columns(table: pd.DataFrame, required: Collection[str], path: Path) -> None:
    if not set(required) <= set(table):
        raise UserError(f"{path} has lost its columns, perhaps to a spreadsheet. {REDO}")


def in_text(table: pd.DataFrame, pattern: str, replacement: str) -> pd.DataFrame:
    texts: pd.DataFrame = table.select_dtypes("str")
    return table.assign(
        **{str(name): texts[name].str.replace(pattern, replacement, regex=True) for name in texts}
    )


def read_scores(folder: Path, required: Collection[str] = ()) -> pd.DataFrame:
    scores = read_table(folder / SCORES, CELL)
    require_columns(scores, required, folder / SCORES)
    if set(scores.select_dtypes("str")) != set(CELL):
        raise UserError(f"{folder / SCORES} is missing or damaged. {REDO}")
    return scores


def write_table(table: pd.DataFrame, path: Path) -> None:
    with atomic(path) as partial:
        partial.write_bytes(as_csv(table))


def as_csv(table: pd.DataFrame, header: bool = True) -> bytes:
    safe = in_text(table, f"^({FORMULA})", r"'\1")
    return safe.to_csv(index=False, header=header, lineterminator="\n").encode()


def scored_rows(folder: Path) -> list[str]:
    """Return the tasks after which the matrix has its row."""
    return list(read_scores(folder)["after_task"].unique()) if (folder / SCORES).exists() else []


def append_row(folder: Path, after_task: str, cells: Row, checked: bool = False) -> None:
    """Add a row of the matrix. `scores.csv` is written last, so it says which rows are whole.

    The tables are `checked` if this process added the row before. Reading them again would slow a long run.
    """
    whole, tables = (
        [] if checked else scored_rows(folder),
        {task: one.tables() for task, one in cells.items()},
    )
    for name in next(iter(tables.values())):
        by_task = {(after_task, task): parts[name] for task, parts in tables.items() if len(parts[name])}
        table = pd.DataFrame(columns=list(CELL))
        if by_task:
            table = pd.concat(by_task, names=list(CELL)).reset_index(level=[0, 1])
        if whole:
            keep_rows(folder / name, whole, list(map(str, table)) if name == SCORES else [])
        if whole or checked:
            add_lines(table, folder / name)
        else:
            write_table(table, folder / name)


def keep_rows(path: Path, whole: list[str], columns: list[str]) -> None:
    """Drop the lines of a row that a stopped run left unfinished."""
    table = read_table(path, CELL)
    require_columns(table, columns, path)  # joining would bring a lost one back, blank in the earlier rows
    if not (kept := table["after_task"].isin(whole)).all():
        write_table(table[kept], path)


def add_lines(table: pd.DataFrame, path: Path) -> None:
    earlier = path.read_bytes()
    if earlier.startswith(as_csv(table[:0])) and earlier.endswith(b"\n"):
        with atomic(path) as partial:
            partial.write_bytes(earlier + as_csv(table, header=False))
    else:  # the columns differ, or another program has saved it
        write_table(pd.concat([read_table(path, CELL), table]), path)
