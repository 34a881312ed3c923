"""What a run scored along the way, and how well its detector found the changes.

A timeline has a line for each probe of each task begun: its `visit` from 1, its `step` in the whole stream,
its `task`, `psnr` and `mse`. A table of visits has each one's `task`, `start`, `steps` and `ramp`.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import pandas as pd

from cplvid.records.run import RunFolder
from cplvid.records.scores import read_table
from cplvid.records.tables import require
from cplvid.reports.analysis.columns import score

RELEARNED_WITHIN = 0.5  # dB of the score that the first visit ended with

STREAM_COLUMNS = [
    score("anytime_psnr", "Anytime, dB", ".2f", 1, "The PSNR on the tasks begun, as a mean over all steps."),
    score("worst_case_psnr", "Worst case, dB", ".2f", 1, "The mean of each task's lowest PSNR once learned."),
    score("stability_gap", "Stability gap, dB", ".2f", -1, "How far an old task falls in another's visit."),
    score("gap_recovered", "Gap recovered, dB", ".2f", 0, "How much of that is regained by the visit's end."),
    score("test_then_train_mse", "Test-then-train MSE", ".5f", -1, "The error just before a task's steps."),
    score("relearning_steps", "Relearning, steps", ".0f", -1, "How soon a returning task regains its score."),
    score("relearning_savings", "Savings", "z.0%", 1, "How much sooner that is than on its first visit."),
    score("relearning_missed", "Not relearned", ".0%", -1, "The returns on which it never does."),
    score("detection_delay", "Alarm delay, steps", ".1f", -1, "From the start of a change to its alarm."),
    score("changes_missed", "Changes missed", ".0%", -1, "The true changes that raised no alarm in time."),
    score("false_alarms", "False alarms", ".1f", -1, "All other alarms, for each 1,000 steps."),
    score("tasks_found", "Tasks found", ".1f", 0, "How many different tasks the detector found."),
]


def read_filled(path: Path, columns: list[str], scores: Sequence[str] = ()) -> pd.DataFrame:
    table = read_table(path, [*columns, *scores])
    require(bool(table[columns].notna().all(axis=None)), path)
    return table


def read_visits(folder: RunFolder) -> pd.DataFrame:
    return read_filled(folder.visits, ["task", "start", "steps", "ramp"])


def read_timeline(folder: RunFolder) -> pd.DataFrame:
    timeline = read_filled(folder.timeline, ["visit", "step", "task"], scores=["psnr", "mse"])
    # Every probe of a task has the same clips, so either all have a score or none has.
    blank = timeline[["psnr", "mse"]].isna().any(axis=1)
    require(bool(blank.groupby(timeline["task"]).nunique().le(1).all()), folder.timeline)
    return timeline


def read_alarms(folder: RunFolder) -> pd.DataFrame:
    return read_filled(folder.alarms, ["step", "found"])


def stream_measures(folder: RunFolder, role: str) -> dict[str, float]:
    row: dict[str, float] = {}
    if folder.timeline.exists():
        timeline, order = read_timeline(folder), list(read_visits(folder)["task"])
        row = {"anytime_psnr": anytime(timeline), "test_then_train_mse": test_then_train(timeline, order)}
        if role != "joint":  # which meets no boundary
            row |= {"worst_case_psnr": worst_case(timeline, order)} | stability_gap(timeline, order)
            row |= relearning(timeline, order)
    if folder.alarms.exists():
        alarms = read_alarms(folder)
        row |= detection(list(alarms["step"]), read_visits(folder))
        row["tasks_found"] = len({0, *alarms["found"]})
    return row


def anytime(timeline: pd.DataFrame) -> float:
    """Each probe stands for the steps since the one before."""
    means = timeline.groupby(["visit", "step"])["psnr"].mean().reset_index()
    return mean_over_steps(means["psnr"], means["step"].diff().fillna(means["step"]))


def test_then_train(timeline: pd.DataFrame, order: Sequence[str]) -> float:
    """Each probe of the visit's own task stands for the steps that follow it, so none has seen its clips."""
    own = timeline[is_own(timeline, order)]
    return mean_over_steps(own["mse"], -own.groupby("visit")["step"].diff(-1).fillna(0))


def mean_over_steps(values: pd.Series, steps: pd.Series) -> float:
    return float((values * steps).sum() / steps.sum()) if steps.sum() else math.nan


def is_own(timeline: pd.DataFrame, order: Sequence[str]) -> pd.Series:
    return timeline["task"] == timeline["visit"].map(dict(enumerate(order, 1)))


def worst_case(timeline: pd.DataFrame, order: Sequence[str]) -> float:
    """The last visit's task counts as it ends, and every other by its lowest outside its own visits."""
    lowest = timeline[~is_own(timeline, order)].groupby("task")["psnr"].min()
    ends = timeline.groupby("task")["psnr"].last()
    return float(ends.where(ends.index == order[-1], lowest).mean())


def stability_gap(timeline: pd.DataFrame, order: Sequence[str]) -> dict[str, float]:
    scores = timeline.groupby(["task", "visit"])["psnr"].agg(["min", "last"]).reset_index()
    scores["before"] = scores.groupby("task")["last"].shift()
    old = scores[~is_own(scores, order)]
    lowest = old[["min", "before"]].min(axis=1)
    return {"stability_gap": (old["before"] - lowest).mean(), "gap_recovered": (old["last"] - lowest).mean()}


def relearning(timeline: pd.DataFrame, order: Sequence[str]) -> dict[str, float]:
    """A return that never reaches the target counts with all of its steps, and as a miss."""
    steps, savings, missed = [], [], []
    for _, lines in timeline[is_own(timeline, order)].groupby("task"):
        first, *later = (visit for _, visit in lines.groupby("visit"))
        target = first["psnr"].iloc[-1] - RELEARNED_WITHIN
        for visit in later:
            steps.append(steps_to_reach(target, visit))
            missed.append(visit["psnr"].max() < target)
            savings += [1 - steps[-1] / at_first] if (at_first := steps_to_reach(target, first)) else []
    measures = {"relearning_steps": steps, "relearning_savings": savings, "relearning_missed": missed}
    return {name: mean_or_blank(values) for name, values in measures.items()}


def steps_to_reach(target: float, visit: pd.DataFrame) -> float:
    steps = visit["step"] - visit["step"].iloc[0]
    return min(steps[visit["psnr"] >= target], default=steps.iloc[-1])


def detection(alarms: Sequence[float], visits: pd.DataFrame) -> dict[str, float]:
    """A change's hit is the first alarm from its start until half a visit after its end."""
    changes, false, delays = visits[visits["task"] != visits["task"].shift()].iloc[1:], list(alarms), []
    for start, steps, ramp in changes[["start", "steps", "ramp"]].to_numpy():
        if hits := [step for step in false if start - ramp / 2 <= step <= start + ramp / 2 + steps / 2]:
            delays.append(hits[0] - (start - ramp / 2))
            false.remove(hits[0])
    return {
        "detection_delay": mean_or_blank(delays),
        "changes_missed": 1 - len(delays) / len(changes) if len(changes) else math.nan,
        "false_alarms": 1000 * len(false) / visits["steps"].sum(),
    }


def mean_or_blank(values: Sequence[float]) -> float:
    return fmean(values) if values else math.nan
