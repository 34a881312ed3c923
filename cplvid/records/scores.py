"""The score tables of a run: per cell of the matrix, per clip and per forecast step."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cplvid.core.errors import REDO, UserError
from cplvid.core.files import atomic

SCORES, CLIP_SCORES, STEP_SCORES = "scores.csv", "clip_scores.csv", "step_scores.csv"
EPISODE_SCORES = "episode_scores.csv"
CELL = ("after_task", "task")
NAMES = (*CELL, "source", "label")
SUMMARY = ("clips", "psnr", "ssim", "psnr_best", "ssim_best", "task_accuracy")
CONTROL_SUMMARY = ("episodes", "return", "return_std", "success")
POINT_SUMMARY = ("examples", "tinfer", "tgiven", "tgiven_during", "task_accuracy")
# A spreadsheet runs text that starts so as a formula, unless an apostrophe comes first.
FORMULA = r"'*[=+\-@\t\r]"


@dataclass(frozen=True)
class Cell:
    """One task's scores after one period of training."""

    summary: dict[str, float]
    per_clip: pd.DataFrame
    per_step: pd.DataFrame

    @classmethod
    def blank(cls) -> "Cell":
        return cls({"clips": 0}, pd.DataFrame(), pd.DataFrame())

    def tables(self) -> dict[str, pd.DataFrame]:
        summary = pd.DataFrame([self.summary], columns=list(dict.fromkeys([*SUMMARY, *self.summary])))
        return {CLIP_SCORES: self.per_clip, STEP_SCORES: self.per_step, SCORES: summary}


@dataclass(frozen=True)
class EpisodeCell:
    """The same for control. Success is NaN on a task that does not define it."""

    returns: list[float]
    success: list[float]

    def tables(self) -> dict[str, pd.DataFrame]:
        each = pd.DataFrame(
            {"episode": range(len(self.returns)), "return": self.returns, "success": self.success}
        )
        summary = [len(each), each["return"].mean(), each["return"].std(), each["success"].mean()]
        return {EPISODE_SCORES: each, SCORES: pd.DataFrame([summary], columns=list(CONTROL_SUMMARY))}


@dataclass(frozen=True)
class PointCell:
    """The same for the poster's experiments."""

    summary: dict[str, float]

    def tables(self) -> dict[str, pd.DataFrame]:
        columns = list(dict.fromkeys([*POINT_SUMMARY, *self.summary]))
        return {SCORES: pd.DataFrame([self.summary], columns=columns)}


Row = Mapping[str, Cell | EpisodeCell | PointCell]  # by task


def read_table(path: Path, required: Collection[str] = ()) -> pd.DataFrame:
    """Read numbers to the last digit, and names as text even where a task is called `007` or `NA`."""
    numbers = [*SUMMARY[1:], *CONTROL_SUMMARY[1:], *POINT_SUMMARY[1:]]
    types = dict.fromkeys(NAMES, "str") | dict.fromkeys(numbers, "float64")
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


def read_scores(folder: Path) -> pd.DataFrame:
    scores = read_table(folder / SCORES, CELL)
    columns = next((one for one in (CONTROL_SUMMARY, POINT_SUMMARY) if one[0] in scores), SUMMARY)
    require_columns(scores, columns, folder / SCORES)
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
            table = pd.concat([earlier[earlier["after_task"].isin(whole)], table])
        write_table(table, folder / name)
