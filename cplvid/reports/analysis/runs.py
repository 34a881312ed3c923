"""Finished runs as DataFrames, seed by seed, for `api.load`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cplvid.core.console import warn
from cplvid.core.errors import UserError
from cplvid.reports.analysis.finding import finished_runs
from cplvid.reports.analysis.leaderboard import seed_row
from cplvid.reports.analysis.results import Reader, Result, Results, by_method, mean_matrix, with_parts

NAME_ONE = "Name the folder of one experiment."


@dataclass(frozen=True, repr=False)
class Runs:
    results: Results

    def __repr__(self) -> str:
        return f"Runs of {', '.join(self.results)}. See .scores, .matrices and .matrix(method)."

    @property
    def scores(self) -> pd.DataFrame:
        """A row for each method and seed, with the measures that the leaderboard averages."""
        return self.joined(lambda run: pd.DataFrame([seed_row(run, self.results)]))

    @property
    def matrices(self) -> pd.DataFrame:
        """A row for each method, seed and cell of the matrix."""
        return self.joined(lambda run: run.scores)

    def joined(self, rows: Callable[[Result], pd.DataFrame]) -> pd.DataFrame:
        parts = {(name, run.record.seed): rows(run) for name, runs in self.results.items() for run in runs}
        table = pd.concat(parts, names=["method", "seed"]).reset_index(level=[0, 1])
        return with_parts(table.reset_index(drop=True), self.results)

    def matrix(self, method: str, metric: str | None = None, seed: int | None = None) -> pd.DataFrame:
        """Return the scores on each task (columns) after each (rows). With no seed, their mean over seeds."""
        runs = [run for run in self.results.get(method, []) if seed in (None, run.record.seed)]
        if not runs:
            known = [f"{name}: {[run.record.seed for run in own]}" for name, own in self.results.items()]
            raise UserError(f"There is no such run of {method}. The seeds by method are {'; '.join(known)}.")
        if metric is not None and metric not in (scored := list(runs[0].scores.select_dtypes("number"))):
            raise UserError(f"{method} has no score '{metric}'. Choose from {', '.join(map(str, scored))}.")
        return mean_matrix(runs, metric or runs[0].headline.name, runs[0].has_start)


def load_runs(folder: Path, read: Reader) -> Runs:
    runs, seen = finished_runs([folder], read), dict[tuple[str, int], Result]()
    for run in runs:
        record, first = run.record, runs[0]
        if (twin := seen.setdefault((record.method, record.seed), run)) is not run:
            raise UserError(f"{twin.folder.path} and {run.folder.path} have one method and seed. {NAME_ONE}")
        if (record.data.name, {*record.data.tasks}) != (first.record.data.name, {*first.record.data.tasks}):
            raise UserError(f"{first.folder.path} and {run.folder.path} have other tasks. {NAME_ONE}")
        if differences := first.record.differences(record):
            warn(f"{run.folder.path} is not comparable with {first.folder.path}: {differences[0]}.")
    return Runs(by_method(runs))
