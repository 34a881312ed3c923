"""Which training times can be compared."""

from collections import Counter

from cplvid.reports.analysis.results import Result, Results

UNKNOWN = "a processor that was not recorded"


def machines_of(runs: list[Result]) -> set[str]:
    """Return where the runs were trained. That is nowhere if they took no time."""
    costs = [run.record.costs for run in runs if run.record.costs.train_seconds]
    return {machine or UNKNOWN for one in costs for machine in one.machines or [UNKNOWN]}


def comparable_times(results: Results) -> set[str]:
    """Name the rows that were trained wholly on the board's most usual machine, or not at all."""
    machines = {method: machines_of(runs) for method, runs in results.items()}
    counts = Counter(min(own) for own in machines.values() if len(own) == 1 and UNKNOWN not in own)
    usual = {machine for machine, _ in counts.most_common(1)}
    return {method for method, own in machines.items() if own <= usual}
