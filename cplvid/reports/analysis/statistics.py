"""Intervals and paired tests over training seeds."""

import math
from collections.abc import Iterable
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy  # which loads each subpackage at its first use

from cplvid.reports.analysis.matrices import final
from cplvid.reports.analysis.results import Results, with_parts

TIED = "cannot be told apart"
LEVEL = 0.05


class Standing(NamedTuple):
    """The other methods, by what the tests say of them and this one."""

    tied_uncorrected: list[str]
    tied: list[str]
    tested: list[str]
    untested: list[str]


def half_interval(values: pd.Series) -> float:
    """Return the half-width of Student's 95% interval for the mean. One value has none."""
    if len(values := values.dropna()) < 2:
        return math.nan
    quantile = scipy.special.stdtrit(len(values) - 1, 1 - LEVEL / 2)
    return float(quantile * values.std() / math.sqrt(len(values)))


def finals(results: Results, metric: str) -> pd.DataFrame:
    """Return the final score of each seed (rows) and method (columns)."""
    return pd.DataFrame(
        {name: {run.record.seed: final(run.matrix(metric)) for run in runs} for name, runs in results.items()}
    ).sort_index()


def comparisons(results: Results) -> pd.DataFrame:
    """Compare every two methods' final score, seed by seed: a seed gives both the same clips or starts."""
    headline = next(iter(results.values()))[0].headline
    metric = headline.name
    ends = finals(results, metric)
    rows = []
    for method, other in combinations((name for name in results if not results[name][0].is_reference), 2):
        if results[method][0].record.batch_wise != results[other][0].record.batch_wise:
            continue
        differences = (ends[method] - ends[other]).dropna()
        mean, reach, p = differences.mean(), half_interval(differences), p_value(differences)
        rows.append([method, other, len(differences), mean, reach, verdict(headline.sign * mean, p), p])
    names = ["method", "other", "seeds", f"{metric}_difference", f"{metric}_ci95", "verdict", "p_value"]
    table = pd.DataFrame(rows, columns=names)
    table["p_holm"] = holm(table["p_value"])
    table["verdict_holm"] = list(map(verdict, headline.sign * table[f"{metric}_difference"], table["p_holm"]))
    return with_parts(with_parts(table, results), results, "other", "other_")


def p_value(differences: pd.Series) -> float:
    """Return the two-sided p of Student's paired test. scipy's own has none for equal methods."""
    if len(differences) < 2:
        return math.nan
    if not (error := differences.std() / math.sqrt(len(differences))):
        return float(differences.mean() == 0)
    return float(2 * scipy.special.stdtr(len(differences) - 1, -abs(differences.mean()) / error))


def holm(p_values: pd.Series) -> pd.Series:
    """Correct for the number of pairs that were tested. A blank is no test, and stays blank."""
    rising = p_values.dropna().sort_values()
    return (rising * np.arange(len(rising), 0, -1)).cummax().clip(upper=1).reindex(p_values.index)


def verdict(difference: float, p: float) -> str:
    if math.isnan(p):
        return "too few seeds"
    return TIED if p >= LEVEL else "ahead" if difference > 0 else "behind"


def standing(method: str, methods: Iterable[str], compared: pd.DataFrame) -> Standing:
    pairs = compared[compared["p_value"].notna() & compared[["method", "other"]].eq(method).any(axis=1)]
    tested = pairs["other"].where(pairs["method"] == method, pairs["method"])
    raw, corrected = (list(tested[pairs[name] == TIED]) for name in ("verdict", "verdict_holm"))
    return Standing(raw, corrected, list(tested), [one for one in methods if one not in (method, *tested)])
