"""The measures of continual learning, all from one matrix: R[i][j] scores task j after visit i.

`own` has the column of each visit's task, and by default visit i is to task i. Blank cells are left out of
every mean, and a measure with no cells is NaN.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd


def visited(r: pd.DataFrame, own: Sequence[int] | None) -> np.ndarray:
    """Mark the cell of each row's own task."""
    return np.eye(r.shape[1], dtype=bool)[list(own or range(len(r)))]


def final(r: pd.DataFrame) -> float:
    return float(r.iloc[-1].mean())


def forgetting(r: pd.DataFrame, own: Sequence[int] | None = None) -> float:
    """Return how far the tasks end below the best that they scored once learned, but for the last visit's."""
    marks = visited(r, own)
    once_learned = r.where(marks.cumsum(0) > 0)
    return float((once_learned.iloc[:-1].max() - r.iloc[-1])[~marks[-1]].mean())


def backward_transfer(r: pd.DataFrame, own: Sequence[int] | None = None) -> float:
    """Return what those tasks have gained since their own last visits."""
    marks = visited(r, own)
    last_visits = len(r) - 1 - marks[::-1].argmax(0)
    return float((r.iloc[-1] - r.to_numpy()[last_visits, range(r.shape[1])])[~marks[-1]].mean())


def just_learned(r: pd.DataFrame, own: Sequence[int] | None = None) -> pd.Series:
    """Return each task's score after its first visit."""
    return pd.Series(r.to_numpy()[visited(r, own).argmax(0), range(r.shape[1])], r.columns)


def forward_transfer(r: pd.DataFrame, baseline: pd.Series, own: Sequence[int] | None = None) -> float:
    """Return how far each task scores above the baseline just before it is first learned."""
    first_visits = visited(r, own).argmax(0)
    return float((r.to_numpy()[first_visits - 1, range(r.shape[1])] - baseline).iloc[1:].mean())
