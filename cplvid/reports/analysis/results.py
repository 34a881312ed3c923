"""A finished run as the reports read it. Each kind of experiment adds its columns and figures."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, Self

import pandas as pd
from matplotlib.figure import Figure

from cplvid.core.errors import REDO, UserError
from cplvid.data.schedule import START, scored_tasks, visit_names
from cplvid.records.run import RunFolder, RunRecord
from cplvid.records.scores import SCORES, MetricRecord, read_scores
from cplvid.records.tables import check_reported
from cplvid.reports.analysis.columns import Column
from cplvid.reports.analysis.horizons import run_horizons
from cplvid.reports.analysis.matrices import backward_transfer, final, forgetting, forward_transfer

Results = dict[str, list["Result"]]  # by method, each in order of seed
Reader = Callable[[RunFolder], "Result"]


@dataclass(frozen=True)
class Result:
    """One method with one seed."""

    template: ClassVar[str]  # its parts of the page
    published: ClassVar[str]  # the file of the paper's figures
    guides: ClassVar[tuple[str, ...]]  # the pages under docs/ on its methods and scores
    count: ClassVar[str]  # the column that says how much was scored
    summary: ClassVar[tuple[str, ...]]  # the other columns of `scores.csv`
    costs: ClassVar[tuple[tuple[str, str, float], ...]]  # a column, label and unit to draw quality against
    footage: ClassVar[str] = ""  # the file of a run's sample frames, if it has one

    folder: RunFolder
    record: RunRecord
    scores: pd.DataFrame

    @classmethod
    def read(cls, folder: RunFolder, record: RunRecord) -> Self:
        required = [cls.count, *cls.summary, *(metric.name for metric in record.metrics)]
        run = cls(folder, record, scores := read_scores(folder.path, required))
        data, cells = record.data, list(zip(scores["after_task"], scores["task"], strict=True))
        wanted = record.settings.flat().get("evaluation.cells", "all")
        rows = [
            [(name, task) for task in scored_tasks(data.tasks, data.visits, done, wanted)]
            for done, name in enumerate(visit_names(data.visits), 1)
        ]
        start = [
            (START, task)
            for task in data.tasks
            if record.start and record.costs.real_steps and not data.inherited
        ]
        later = list(chain(*rows[max(0, data.inherited - 1) :]))
        whole = cells in (start + later, start + rows[-1], rows[-1])
        if not whole or (scores[run.headline.name].isna() & (scores[cls.count] != 0)).any():
            raise UserError(f"{folder.path / SCORES} does not hold the run's whole matrix. {REDO}")
        check_reported(folder, record, scores)
        return run

    @property
    def metrics(self) -> list[MetricRecord]:
        raise NotImplementedError

    @property
    def own(self) -> list[int]:
        """The column of each row's task."""
        return [self.record.data.tasks.index(task) for task in self.record.data.visits]

    @property
    def headline(self) -> MetricRecord:
        """The metric by which methods are ranked."""
        return self.metrics[0]

    @property
    def scored_metrics(self) -> list[MetricRecord]:
        """Not every control task has a success rate."""
        return [metric for metric in self.metrics if self.scores[metric.name].notna().any()]

    @property
    def is_reference(self) -> bool:
        """Whether it has no model, and only marks the scale. It is neither ranked nor tested."""
        return self.record.role == "reference"

    @property
    def is_validation(self) -> bool:
        return self.record.settings.split == "val"

    @property
    def warnings(self) -> list[str]:
        """What stands beside every ranking of these scores."""
        validation = "These are validation scores, for choosing settings. They are not test results."
        smoke = (
            "The smoke budget only checks that a recipe runs. This ranking says nothing about the methods."
        )
        return [validation] * self.is_validation + [smoke] * (self.record.settings.budget == "smoke")

    @property
    def scored(self) -> str:
        split = "validation" if self.is_validation else "test"
        return f"{self.matrix(self.count).iloc[-1].sum():,.0f} {split} {self.count}"

    @property
    def limits(self) -> str:
        """A caveat on the metrics that are scored on fewer clips."""
        return ""

    @property
    def subject(self) -> str:
        """The data, budget and split, for a title or a caption."""
        return f"{self.record.data.name}, {self.record.settings.budget} budget, {self.scored}"

    @cached_property
    def horizons(self) -> pd.DataFrame:
        return run_horizons(self.folder, self.record)

    def columns(self) -> list[Column]:
        raise NotImplementedError

    @property
    def has_start(self) -> bool:
        """Whether it was scored before its first task."""
        return bool(self.record.start) and self.scores["after_task"].iloc[0] == START

    def matrix(self, metric: str, with_start: bool = False) -> pd.DataFrame:
        """Return the score on each task after each visit. Cells that were not scored are blank.

        No measure takes the row before the first task, so that is there only if it is asked for.
        """
        start = [START] * with_start
        cells = self.scores.pivot(index="after_task", columns="task", values=metric)
        r = cells.reindex(index=start + visit_names(self.record.data.visits), columns=self.record.data.tasks)
        if self.record.settings.shuffle_tasks:  # seeds then share only the places in their orders
            places = [f"task {place + 1}" for place in range(r.shape[1])]
            rows = start + visit_names([places[one] for one in self.own])
            return r.set_axis(rows, axis=0).set_axis(places, axis=1)
        return r

    def measures(self, results: Results) -> dict[str, float]:
        """Return this seed's part of its row. A measure that needs another method finds it in `results`."""
        return {metric.final: final(self.matrix(metric.name)) for metric in self.metrics}

    def recorded(self, *costs: str) -> dict[str, float]:
        """A run of an earlier format has not recorded every cost."""
        return {name: math.nan if (cost := getattr(self.record, name)) is None else cost for name in costs}

    def transfers(self, results: Results) -> dict[str, float]:
        """Forgetting is positive where a score got worse, and a transfer where it got better."""
        row, baseline = {}, baselines(results)
        for name, sign in ((metric.name, metric.sign) for metric in self.metrics if not metric.diagnostic):
            r = sign * self.matrix(name)
            level = task_means(baseline, name)[self.record.data.tasks] if baseline else r.iloc[0] * math.nan
            row[f"forgetting_{name}"] = forgetting(r, self.own)
            row[f"backward_transfer_{name}"] = backward_transfer(r, self.own)
            row[f"forward_transfer_{name}"] = forward_transfer(r, sign * level, self.own)
        return row

    def with_spread(self) -> list[str]:
        """Name the measures whose deviation and interval over seeds are reported."""
        return [metric.final for metric in self.metrics]

    def row_facts(self, runs: list["Result"]) -> dict[str, object]:
        """Return the columns of the method's row that are not means over its `runs`."""
        return {}

    def remarks(self) -> list[str]:
        """Return what `evaluate` says beside the final scores."""
        return []

    def findings(self, results: Results) -> list[str]:
        """Return the sentences that go under the board's ranking."""
        return []

    def own_figures(self, results: Results, folder: Path) -> Mapping[str, Figure | None]:
        """Return the figures that only this kind has, and write any tables that go with them."""
        return {}

    @property
    def has_footage(self) -> bool:
        return (self.folder.path / self.footage).is_file()

    def read_footage(self) -> Any:
        """Return as much footage as the page shows."""
        raise NotImplementedError

    def write_footage(self, runs: Mapping[str, "Result"], out: Path) -> Mapping[str, Any]:
        """Write the GIFs of a run of each method, and return the footage for the page."""
        return {}

    def footage_on_page(self, shown: Mapping[str, Any]) -> object:
        return None


def by_method(runs: Iterable[Result]) -> Results:
    results: Results = {}
    for run in runs:
        results.setdefault(run.record.method, []).append(run)
    return {method: sorted(runs, key=lambda run: run.record.seed) for method, runs in results.items()}


def with_parts(table: pd.DataFrame, results: Results, name: str = "method", prefix: str = "") -> pd.DataFrame:
    """Insert each method's model, strategy and whether it is ours, after the column that names it."""
    for place, field in enumerate(("model", "strategy", "ours"), start=list(table).index(name) + 1):
        table.insert(place, prefix + field, [getattr(results[one][0].record, field) for one in table[name]])
    return table


def baselines(results: Results, role: str = "baseline") -> list[Result]:
    return next((runs for runs in results.values() if runs[0].record.role == role), [])


def task_means(runs: list[Result], metric: str) -> pd.Series:
    """Return the final score on each task by name, as a mean over seeds."""
    finals = pd.concat(run.scores.groupby("task", sort=False)[metric].last() for run in runs)
    return finals.groupby(level=0, sort=False).mean()


def has_starts(results: Results) -> bool:
    return any(run.has_start for runs in results.values() for run in runs)


def mean_matrix(runs: list[Result], metric: str, with_start: bool = False) -> pd.DataFrame:
    return pd.concat(run.matrix(metric, with_start) for run in runs).groupby(level=0, sort=False).mean()


def mean_gain(
    runs: list[Result], baseline: list[Result], metric: str, with_start: bool = False
) -> pd.DataFrame:
    """Subtract the baseline cell by cell, as chance falls with the number of tasks to choose from."""
    gains = []
    for run in runs:
        alike = [one for one in baseline if one.record.data.tasks == run.record.data.tasks]
        r = run.matrix(metric, with_start)
        level = mean_matrix(alike, metric, with_start) if alike else r * math.nan
        if with_start:  # the baseline learns nothing, so it began as it ends
            level.iloc[0] = level.iloc[-1]
        gains.append(r - level)
    return pd.concat(gains).groupby(level=0, sort=False).mean()
