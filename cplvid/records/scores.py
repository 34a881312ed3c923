"""The score tables of a run: per cell of the matrix, per clip and per forecast step."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import pandas as pd
from pydantic import BaseModel, Field, NonNegativeInt

from cplvid.core.errors import REDO, UserError
from cplvid.core.files import atomic

SCORES, CLIP_SCORES, STEP_SCORES = "scores.csv", "clip_scores.csv", "step_scores.csv"
EPISODE_SCORES = "episode_scores.csv"
CELL = ("after_task", "task")
NAMES = (*CELL, "source", "label")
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


@dataclass(frozen=True)
class Cell:
    """One task's scores after one segment of training."""

    summary: dict[str, float]  # its line of `scores.csv`
    details: dict[str, pd.DataFrame] = field(default_factory=dict)  # its lines of the other tables, by file

    def tables(self) -> dict[str, pd.DataFrame]:
        return {**self.details, SCORES: pd.DataFrame([self.summary])}


Row = Mapping[str, Cell]  # by task


def read_table(path: Path, required: Collection[str] = ()) -> pd.DataFrame:
    """Read numbers to the last digit, and names as text even where a task is called `007` or `NA`."""
    types = dict.fromkeys(required, "float64") | dict.fromkeys(NAMES, "str")
    try:
        table = pd.read_csv(path, dtype=types, keep_default_na=False, na_values=[""])
    except (ValueError, FileNotFoundError) as error:
        raise UserError(f"{path} is missing or damaged. {REDO}") from error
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
        in_text(table, f"^({FORMULA})", r"'\1").to_csv(partial, index=False, lineterminator="\n")


def scored_rows(folder: Path) -> list[str]:
    """Return the tasks after which the matrix has its row."""
    return list(read_scores(folder)["after_task"].unique()) if (folder / SCORES).exists() else []


def append_row(folder: Path, after_task: str, cells: Row) -> None:
    """Add a row of the matrix. `scores.csv` is written last, so it says which rows are whole."""
    whole, tables = scored_rows(folder), {task: cell.tables() for task, cell in cells.items()}
    for name in next(iter(tables.values())):
        by_task = {(after_task, task): parts[name] for task, parts in tables.items() if len(parts[name])}
        table = pd.concat(by_task, names=list(CELL)).reset_index(level=[0, 1])
        if whole:
            earlier = read_table(folder / name, CELL)
            if name == SCORES:  # joining would bring a lost column back, blank in the earlier rows
                require_columns(earlier, list(map(str, table)), folder / name)
            table = pd.concat([earlier[earlier["after_task"].isin(whole)], table])
        write_table(table, folder / name)
