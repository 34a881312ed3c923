"""Whether the scores that need no simulator rank the trained methods as planning does."""

from collections.abc import Iterator, Sequence
from itertools import permutations

import pandas as pd

from cplvid.records.scores import MetricRecord
from cplvid.reports.analysis.results import Results
from cplvid.reports.analysis.statistics import LEVEL, finals, p_value

FEWEST = 5  # methods: of 4, one order in 12 is the same or the reverse by chance
WORDS = ((0.999, "exactly"), (0.8, "closely"), (0.4, "loosely"))  # from each rank correlation upwards


def agreement(results: Results, planning: MetricRecord, others: Sequence[MetricRecord]) -> list[str]:
    """Return one sentence, or none if nothing was trained."""
    trained = {name: runs for name, runs in results.items() if runs[0].record.costs.real_steps}
    if len(trained) < FEWEST:
        few = f"It takes {FEWEST} trained methods to say whether other scores rank them as planning does."
        return [few] if len(trained) > 1 else []
    success = finals(trained, planning.name)
    if success.mean().round(9).nunique() == 1:
        return [f"All {len(trained)} trained methods plan equally well, so planning gives them no order."]
    scores = {one.label: one.sign * finals(trained, one.name) for one in others}
    clauses = [f"{label} {closeness(success.mean(), own.mean())}" for label, own in scores.items()]
    reversals = [(*pair, label) for label, own in scores.items() for pair in reversed_pairs(success, own)]
    if reversals:
        gap, better, worse, label = max(reversals)
        ending = (
            f"the largest clear disagreement is that {label} puts {worse} ahead of {better}, "
            f"which is {100 * gap:.0f} points better at planning"
        )
    elif (success.count() > 1).all():
        ending = "no pair of methods is clearly reversed"
    else:
        ending = "there are too few seeds to test every pair of methods"
    return [f"In ranking the {len(trained)} trained methods, {', '.join(clauses)}; {ending}."]


def closeness(success: pd.Series, other: pd.Series) -> str:
    """Means that differ only by rounding are ties."""
    both = pd.concat([success, other], axis=1).dropna().round(9)
    if len(both) < FEWEST or both.nunique().min() < 2:
        return "gives no order to compare"
    rho = both.corr("spearman").to_numpy()[0, 1]
    words = next((f"follows planning {word}" for least, word in WORDS if rho >= least), None)
    return f"{words or 'does not follow planning'} (rank correlation {rho:z.2f})"


def reversed_pairs(success: pd.DataFrame, other: pd.DataFrame) -> Iterator[tuple[float, str, str]]:
    """Yield the pairs that both scores tell apart by the paired test, in opposite orders."""
    for better, worse in permutations(map(str, success), 2):
        lead, lag = (success[better] - success[worse]).dropna(), (other[worse] - other[better]).dropna()
        if all(gaps.mean() > 0 and p_value(gaps) < LEVEL for gaps in (lead, lag)):
            yield float(lead.mean()), better, worse
