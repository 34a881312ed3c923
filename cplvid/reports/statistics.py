"""What a few training seeds can and cannot show."""

import math
from itertools import combinations

import pandas as pd
from scipy.stats import t

from cplvid.reports.matrices import final
from cplvid.reports.results import Results

AHEAD, BEHIND, TIED, TOO_FEW = "ahead", "behind", "cannot be told apart", "too few seeds"


def half_interval(values: pd.Series) -> float:
    """Return the half-width of Student's 95% interval for the mean. One value has none."""
    if len(values) < 2:
        return math.nan
    return float(t.ppf(0.975, len(values) - 1) * values.std() / math.sqrt(len(values)))


def comparisons(results: Results) -> pd.DataFrame:
    """Compare every two methods' final score, seed by seed: a seed gives both the same clips or starts."""
    headline = next(iter(results.values()))[0].headline
    metric = headline.name
    finals = {
        method: pd.Series({run.record.seed: final(run.matrix(metric)) for run in runs})
        for method, runs in results.items()
    }
    rows = []
    for method, other in combinations(finals, 2):
        if results[method][0].record.batch_wise != results[other][0].record.batch_wise:
            continue
        differences = (finals[method] - finals[other]).dropna()
        mean, reach = differences.mean(), half_interval(differences)
        rows.append([method, other, len(differences), mean, reach, verdict(headline.sign * mean, reach)])
    return pd.DataFrame(
        rows, columns=["method", "other", "seeds", f"{metric}_difference", f"{metric}_ci95", "verdict"]
    )


def verdict(difference: float, reach: float) -> str:
    if math.isnan(reach):
        return TOO_FEW
    if abs(difference) <= reach:
        return TIED
    return AHEAD if difference > 0 else BEHIND


def tied_with(method: str, compared: pd.DataFrame) -> list[str]:
    tied = compared[compared["verdict"] == TIED]
    return [*tied.loc[tied["other"] == method, "method"], *tied.loc[tied["method"] == method, "other"]]
