"""The field's forward transfer: the gain over `single` on each task, when it has just been learned."""

import math

import pandas as pd

from cplvid.reports.analysis.matrices import just_learned
from cplvid.reports.analysis.results import Result, Results


def single_of(results: Results) -> list[Result]:
    """Of several rows of that method, take the one that bears its name, or else the first by name."""
    names = sorted(name for name, runs in results.items() if runs[0].record.role == "single")
    return results["single" if "single" in names else names[0]] if names else []


def gains(run: Result, results: Results) -> pd.Series:
    """Return the gain on each task. All are blank for a run that has no pair, or only a last row."""
    record, metric = run.record, run.headline
    own = just_learned(run.matrix(metric.name), run.own)
    for single in single_of(results):
        if single.record.seed == record.seed and not single.record.differences(record):
            level = just_learned(single.matrix(metric.name), single.own)
            if own.count() == level.count():
                return metric.sign * (own - level)
    return own * math.nan


def gain_measures(run: Result, results: Results) -> dict[str, float]:
    """The middle one of an odd number of tasks is in neither half."""
    if not single_of(results):
        return {}
    name, gain = f"gain_{run.headline.name}", gains(run, results)
    first, second = gain.head(len(gain) // 2), gain.tail(len(gain) // 2)
    return {name: gain.mean(), f"{name}_first_half": first.mean(), f"{name}_second_half": second.mean()}
