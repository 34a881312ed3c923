"""A board's answer in a few sentences: the method to beat, and by how much it leads."""

from typing import NamedTuple

import pandas as pd

from cplvid.reports.analysis.results import Results, baselines
from cplvid.reports.analysis.statistics import standing


class Lead(NamedTuple):
    other: str
    what: str  # the other method is
    gap: str
    is_ahead: bool
    test: str


class Verdict(NamedTuple):
    method: str
    ours: bool
    score: str
    leads: list[Lead]  # the last is over the baseline


def seeds_in_words(count: int) -> str:
    return "one seed" if count == 1 else f"mean of {count} seeds"


def verdict_of(results: Results, table: pd.DataFrame, compared: pd.DataFrame) -> Verdict | None:
    """`results` are in ranking order. A row of one seed leads only if no rival has several."""
    baseline, rows = baselines(results)[0], {row["method"]: row for row in table.to_dict("records")}
    rivals = [name for name, [run, *_] in results.items() if not (run.record.role or run.record.batch_wise)]
    if not rivals:
        return None
    repeated = [name for name in rivals if rows[name]["seeds"] > 1]
    best, metric = (repeated or rivals)[0], baseline.headline
    [column] = [one for one in baseline.columns() if one.name == metric.final]
    others = standing(best, results, compared)

    def lead(other: str, what: str) -> Lead:
        gap = metric.sign * (rows[best][column.name] - rows[other][column.name])
        size = f"{abs(gap):{column.style}}".replace("%", " points") + " dB" * (metric.unit == "dB")
        test = "not significant" if other in others.tied else "significant"
        return Lead(
            other, what, size, gap >= 0, "too few seeds to test" if other in others.untested else test
        )

    leads = []
    if best != rivals[0]:
        leads.append(lead(rivals[0], "which has one seed"))
    if following := (repeated[1:] or [name for name in rivals[1:] if name != best]):
        several = " with several seeds" * (following[0] in repeated and len(repeated) < len(rivals))
        leads.append(lead(following[0], f"the next method{several}"))
    above = list(results)[: list(results).index(best)]
    if references := [name for name in above if results[name][0].record.role in ("joint", "single")]:
        leads.append(lead(references[0], "the best reference"))
    leads.append(lead(baseline.record.method, "the baseline"))
    row = rows[best]
    reach = f" ± {row[column.interval]:{column.style}}" if row["seeds"] > 1 else ""
    unit = f" {metric.unit}" if metric.unit == "dB" else f" ({metric.unit})" * bool(metric.unit)
    score = f"{metric.label} {row[column.name]:{column.style}}{reach}{unit}, {seeds_in_words(row['seeds'])}"
    return Verdict(best, row["ours"], score, leads)
