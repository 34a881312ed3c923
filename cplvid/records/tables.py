"""Refusing a run whose tables are cut short or gone."""

from collections.abc import Collection
from pathlib import Path

import pandas as pd

from cplvid.core.errors import REDO, UserError
from cplvid.records.run import RunFolder, RunRecord
from cplvid.records.scores import (
    CELL,
    CLIP_SCORES,
    EPISODE_SCORES,
    STEP_SCORES,
    read_scores,
    read_table,
    scored_rows,
)


def reported(folder: RunFolder) -> list[Path]:
    """The tables beside `scores.csv` from which reports compute. The others may be left behind."""
    return [folder.visits, folder.timeline, folder.alarms, folder.learning_curve, folder.drift]


def count_lines(folder: RunFolder) -> dict[str, int]:
    """A cut at any byte loses a line's end, while other line ends or a spreadsheet's rounding lose none."""
    details = (folder.path / name for name in (CLIP_SCORES, STEP_SCORES, EPISODE_SCORES))
    return {
        path.name: sum(line.strip() != b"" for line in path.read_bytes().split(b"\n")[:-1])
        for path in (*reported(folder), *details, folder.log, folder.training_sources)
        if path.exists()
    }


def require(whole: bool, path: Path) -> None:
    if not whole:
        raise UserError(f"{path} is missing, cut short or damaged. {REDO}")


def check_counts(folder: RunFolder, record: RunRecord, needed: Collection[Path]) -> None:
    found = count_lines(folder)
    for name, lines in record.table_lines.items():
        if name in found or folder.path / name in needed:
            require(found.get(name) == lines, folder.path / name)


def check_reported(folder: RunFolder, record: RunRecord, scores: pd.DataFrame) -> None:
    if record.table_lines:
        check_counts(folder, record, reported(folder))
    else:
        check_uncounted(folder, record, scores)


def check_uncounted(folder: RunFolder, record: RunRecord, scores: pd.DataFrame) -> None:
    """Before format 9, only the run's tasks and visits say how far a table must go."""
    data, keys = record.data, record.settings.flat()
    # A variant at test time and a trial of settings score only their last row, and take no probes.
    probed = keys.get("probes.points") and (
        scores["after_task"].nunique() > 1 or (record.role and keys["split"] == "test")
    )
    if keys.get("probes.points") or folder.visits.exists():
        visits = read_table(folder.visits, ["task", "start", "steps"])
        require(list(visits["task"]) == data.visits, folder.visits)
        if probed or folder.timeline.exists():
            timeline = read_table(folder.timeline, ["visit", "step", "task"])
            last = timeline[(timeline["visit"] == len(visits)) & (timeline["step"] == visits["steps"].sum())]
            require(set(last["task"]) == set(scores["task"][scores["clips"] > 0]), folder.timeline)
    if "episodes" in scores and record.costs.real_steps:
        ends = read_table(folder.learning_curve, ["task", "steps"]).groupby("task", sort=False)["steps"].max()
        require(list(ends.index) == data.tasks and ends.nunique() == 1, folder.learning_curve)
    if folder.drift.exists():
        require(list(read_table(folder.drift, ["after_task"])["after_task"]) == data.tasks, folder.drift)


def check_sources(folder: RunFolder, record: RunRecord) -> None:
    """With some of these lost, videos that the run was trained on would be scored as held out."""
    check_counts(folder, record, [path := folder.training_sources])
    if not record.table_lines and record.data.framing:  # only a run on prepared clips has the table
        require(record.data.tasks[-1] in set(read_table(path, ["task", "source"])["task"]), path)


def check_details(folder: RunFolder, record: RunRecord) -> None:
    """Before a stopped run adds to them, its other score tables must cover the rows in `scores.csv`."""
    if not scored_rows(folder.path):
        return
    cells, horizon = read_scores(folder.path).set_index(list(CELL)), record.settings.flat().get("horizon", 0)
    wanted = {EPISODE_SCORES: cells["episodes"]} if "episodes" in cells else {}
    if "clips" in cells:
        wanted = {CLIP_SCORES: cells["clips"], STEP_SCORES: (cells["clips"] > 0) * horizon}
    for name, lines in wanted.items():
        found = read_table(folder.path / name, CELL).groupby(list(CELL)).size()
        require(bool((found.reindex(lines.index, fill_value=0) >= lines).all()), folder.path / name)
