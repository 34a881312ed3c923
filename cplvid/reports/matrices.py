"""The measures of continual learning, all from one matrix: R[i][j] scores task j after learning task i.

Blank cells are left out of every mean, and a measure with no cell to stand on is NaN.
"""

import numpy as np
import pandas as pd


def score_matrix(scores: pd.DataFrame, tasks: list[str], metric: str) -> pd.DataFrame:
    """Return R from the rows of a `scores.csv`. Rows that were not scored are blank."""
    return scores.pivot(index="after_task", columns="task", values=metric).reindex(index=tasks, columns=tasks)


def final(r: pd.DataFrame) -> float:
    return float(r.iloc[-1].mean())


def forgetting(r: pd.DataFrame) -> float:
    """Return how far the earlier tasks end below the best that they scored once learned."""
    once_learned = r.where(np.tri(len(r), dtype=bool))
    return float((once_learned.iloc[:-1].max() - r.iloc[-1]).mean())


def backward_transfer(r: pd.DataFrame) -> float:
    return float((r.iloc[-1] - np.diag(r)).iloc[:-1].mean())


def forward_transfer(r: pd.DataFrame, baseline: pd.Series) -> float:
    """Return how far each task scores above the baseline just before it is learned."""
    return float((np.diag(r, 1) - baseline.iloc[1:]).mean())
