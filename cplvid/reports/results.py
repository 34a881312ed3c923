"""A method's finished runs, as the reports read them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product

import pandas as pd

from cplvid.errors import REDO, UserError
from cplvid.evaluation.matrices import score_matrix
from cplvid.records.run import RunFolder, RunRecord
from cplvid.records.scores import SCORES, read_scores


@dataclass(frozen=True)
class Result:
    """One method with one seed."""

    folder: RunFolder
    record: RunRecord
    scores: pd.DataFrame

    def matrix(self, metric: str) -> pd.DataFrame:
        return score_matrix(self.scores, self.record.data.tasks, metric)


Results = dict[str, list[Result]]  # by method, each in order of seed


def read_results(folders: Iterable[RunFolder]) -> Results:
    results: Results = defaultdict(list)
    for folder in folders:
        record, scores = folder.read(), read_scores(folder.path)
        tasks, cells = record.data.tasks, list(zip(scores["after_task"], scores["task"], strict=True))
        whole = cells in (list(product(tasks, tasks)), list(product(tasks[-1:], tasks)))
        if not whole or (scores["psnr"].isna() & (scores["clips"] != 0)).any():
            raise UserError(f"{folder.path / SCORES} does not hold the run's whole matrix. {REDO}")
        results[record.method].append(Result(folder, record, scores))
    return {method: sorted(runs, key=lambda run: run.record.seed) for method, runs in results.items()}


def mean_matrix(runs: list[Result], metric: str) -> pd.DataFrame:
    return pd.concat([run.matrix(metric) for run in runs]).groupby(level=0, sort=False).mean()
