"""A control run in the reports: its columns, its measures, its figures and its footage."""

import math
from collections.abc import Mapping
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from cplvid.records.examples import Showcase
from cplvid.records.scores import MetricRecord, write_table
from cplvid.reports.analysis.columns import TASK_FOUND, TRAIN_SECONDS, Column, cost, score, transfers_of
from cplvid.reports.analysis.matrices import final
from cplvid.reports.analysis.results import Result, Results, baselines, task_means, with_parts
from cplvid.reports.figures.control import drift, learning_curves, returns_by_task
from cplvid.reports.figures.footage import strip
from cplvid.reports.figures.showcases import write_showcases

RETURN = "An episode's total reward after the last task, as a mean over all tasks."
SCALED = "The return on a scale where, on each task, random is 0 and single is 1."
KEPT = "All that is stored beyond one agent's networks for a single task, but the replay buffer."


class ControlResult(Result):
    template, published, count = "control.html", "published_control.csv", "episodes"
    summary = ("return", "return_std", "success")
    guides, footage = ("control",), "showcase.npz"
    costs = (
        ("train_seconds", "training seconds", 1),
        ("kept_bytes", "MB kept beyond a single task's networks", 1e6),
    )

    @property
    def metrics(self) -> list[MetricRecord]:
        return [
            MetricRecord(name="return", label="Return", digits=0),
            MetricRecord(name="success", label="Success rate", digits=2),
        ]

    def columns(self) -> list[Column]:
        return [
            score("return", "Return", ".1f", 1, RETURN, "return"),
            score("scaled_return", "Scaled", "z.2f", 1, SCALED, "scaled"),
            *transfers_of(self.headline, "z.1f"),
            score("success", "Success", ".0%", 1, "The share of episodes that succeed.", "solved"),
            TASK_FOUND,
            score("restarts", "Restarts", ".0f", 0, "How often a run began anew, as its first task failed."),
            cost("parameters", "Weights, M", ".3f", 1e6, "The weights of one agent's networks that learn."),
            cost("kept_bytes", "Kept, MB", ".2f", 1e6, KEPT),
            TRAIN_SECONDS,
        ]

    def measures(self, results: Results) -> dict[str, float]:
        found = final(self.matrix("task_accuracy")) if "task_accuracy" in self.scores else math.nan
        own = {"scaled_return": self.scaled_return(results), "task_accuracy": found}
        return super().measures(results) | self.transfers(results) | own

    def scaled_return(self, results: Results) -> float:
        """Average over the tasks, on each of which `random` is 0 and `single` is 1, if `single` beat it."""
        if not all(ends := (baselines(results), results.get("single") or baselines(results, "single"))):
            return math.nan
        zero, one, own = (task_means(runs, "return") for runs in (*ends, list[Result]([self])))
        return float(((own - zero) / (one - zero).where(one > zero)).mean(skipna=False))

    def with_spread(self) -> list[str]:
        return [*super().with_spread(), "scaled_return", *self.transfers({})]

    def row_facts(self, runs: list[Result]) -> dict[str, object]:
        return {"restarts": sum(run.record.restarts for run in runs)}

    def remarks(self) -> list[str]:
        found = self.measures({})["task_accuracy"]
        return [f"It finds the task in {found:.0%} of the episodes."] if math.isfinite(found) else []

    def own_figures(self, results: Results, folder: Path) -> Mapping[str, Figure | None]:
        write_table(finals := final_returns(results), folder / "returns.csv")
        return {
            "returns": returns_by_task(finals, results),
            "learning": learning_curves(results),
            "drift": drift(results),
        }

    def read_footage(self) -> Showcase:
        whole = Showcase.read(self.folder.showcase)
        return Showcase(whole.tasks, whole.episodes)

    def write_footage(self, runs: Mapping[str, Result], out: Path) -> Mapping[str, Showcase]:
        return write_showcases(runs, out)

    def footage_on_page(self, shown: Mapping[str, Showcase]) -> dict[str, list[tuple[str, int]]]:
        return {name: [(strip(clip), len(clip)) for clip in one.episodes] for name, one in shown.items()}


def final_returns(results: Results) -> pd.DataFrame:
    """Tables 1 and 2: each task's return after the last, with its deviation over seeds."""
    finals = {
        method: pd.concat(run.scores.groupby("task", sort=False).last() for run in runs)
        for method, runs in results.items()
    }
    columns = {"seeds": ("return", "count"), "return": ("return", "mean"), "return_std": ("return", "std")}
    by_task = pd.concat(finals, names=["method"]).groupby(["method", "task"], sort=False)
    return with_parts(by_task.agg(**columns, success=("success", "mean")).reset_index(), results)
