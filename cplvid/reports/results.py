"""A method's finished runs, as the reports read them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product

import pandas as pd

from cplvid.core.errors import REDO, UserError
from cplvid.reports.matrices import score_matrix
from cplvid.records.run import RunFolder, RunRecord
from cplvid.records.scores import SCORES, read_scores
from cplvid.reports.kinds import Kind, kind_of


@dataclass(frozen=True)
class Result:
    """One method with one seed."""

    folder: RunFolder
    record: RunRecord
    scores: pd.DataFrame

    @property
    def kind(self) -> Kind:
        return kind_of(self.record)

    def matrix(self, metric: str) -> pd.DataFrame:
        r = score_matrix(self.scores, self.record.data.tasks, metric)
        if self.record.settings.shuffle_tasks:  # seeds then share only the places in their orders
            places = [f"task {place + 1}" for place in range(len(r))]
            return r.set_axis(places, axis=0).set_axis(places, axis=1)
        return r


Results = dict[str, list[Result]]  # by method, each in order of seed


def read_results(folders: Iterable[RunFolder]) -> Results:
    return by_method(map(read_result, folders))


def read_result(folder: RunFolder) -> Result:
    record, scores = folder.read(), read_scores(folder.path)
    tasks, cells = record.data.tasks, list(zip(scores["after_task"], scores["task"], strict=True))
    rows = tasks[max(0, record.data.inherited - 1) :]
    whole = cells in (list(product(rows, tasks)), list(product(tasks[-1:], tasks)))
    run = Result(folder, record, scores)
    headline, count = run.kind.headline.name, run.kind.count
    if not whole or count not in scores or (scores[headline].isna() & (scores[count] != 0)).any():
        raise UserError(f"{folder.path / SCORES} does not hold the run's whole matrix. {REDO}")
    return run


def by_method(runs: Iterable[Result]) -> Results:
    results: Results = defaultdict(list)
    for run in runs:
        results[run.record.method].append(run)
    return {method: sorted(runs, key=lambda run: run.record.seed) for method, runs in results.items()}


def baselines(results: Results) -> list[Result]:
    """Return the runs of `persistence`, `random` or `chance`."""
    return next(runs for runs in results.values() if runs[0].record.is_baseline)


def task_means(runs: list[Result], metric: str) -> pd.Series:
    """Return the final score on each task by name, as a mean over seeds."""
    finals = pd.concat(run.scores.groupby("task", sort=False)[metric].last() for run in runs)
    return finals.groupby(level=0, sort=False).mean()


def mean_matrix(runs: list[Result], metric: str) -> pd.DataFrame:
    return mean_of([run.matrix(metric) for run in runs])


def mean_gain(runs: list[Result], baseline: list[Result], metric: str) -> pd.DataFrame:
    levels = task_means(baseline, metric)
    return mean_of([run.matrix(metric) - levels[run.record.data.tasks].to_numpy() for run in runs])


def mean_of(matrices: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(matrices).groupby(level=0, sort=False).mean()
