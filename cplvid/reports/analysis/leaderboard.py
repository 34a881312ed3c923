"""The leaderboard: a row per method, with means over its seeds."""

from collections import Counter
from collections.abc import Mapping
from statistics import fmean

import pandas as pd

from cplvid.reports.analysis.matrices import final
from cplvid.reports.analysis.results import Result, Results, with_parts
from cplvid.reports.analysis.statistics import half_interval, standing

UNKNOWN = "a processor that was not recorded"


def ranked(results: Results) -> Results:
    """Put the methods in order of their final score, best first. Those that are no rivals come last."""

    def place(runs: list[Result]) -> tuple[bool, float]:
        metric, apart = runs[0].headline, runs[0].record.batch_wise or runs[0].is_reference
        return apart, -metric.sign * fmean(final(run.matrix(metric.name)) for run in runs)

    return dict(sorted(results.items(), key=lambda item: place(item[1])))


def leaderboard(results: Results, compared: pd.DataFrame) -> pd.DataFrame:
    return with_parts(pd.DataFrame(method_row(runs, results, compared) for runs in results.values()), results)


def method_row(runs: list[Result], results: Results, compared: pd.DataFrame) -> dict[str, object]:
    first, record = runs[0], runs[0].record
    by_seed = pd.DataFrame([seed_row(run, results) for run in runs])
    spread = [name for name in first.with_spread() if name in by_seed]
    others = standing(record.method, results, compared)
    codes = {code.label for run in runs for code in run.record.code}
    codes |= {"not recorded" for run in runs if not run.record.code}
    return {
        "method": record.method,
        "budget": record.settings.budget,
        "seeds": len(runs),
        **{str(name): mean for name, mean in by_seed.mean().items()},
        **{f"{name}_std": by_seed[name].std() for name in spread},
        **{f"{name}_ci95": half_interval(by_seed[name]) for name in spread},
        **first.row_facts(runs),
        "partial": bool((first.matrix(first.count).iloc[-1] == 0).any()),
        "own_settings": as_text(record.own_settings),
        "data": record.data.name,
        "split": record.settings.split,
        "fingerprint": record.data.fingerprint,
        "hardware": "; ".join(sorted({run.record.hardware for run in runs})),
        "tied_with": ", ".join(others.tied_uncorrected),
        "implementation": record.name,
        "settings": as_text(record.entry_settings() | record.own_settings),
        "source_code": "; ".join(sorted(codes)),
        "tied_with_holm": ", ".join(others.tied),
        "not_tested_against": ", ".join(others.untested),
        "trained_on": "; ".join(sorted(machines_of(runs))),
        "time_is_comparable": record.method in comparable_times(results),
    }


def mixed_rows(results: Results) -> list[str]:
    keys = {name: {key for run in runs for key in run.record.code_keys} for name, runs in results.items()}
    return [name for name in keys if len(keys[name]) > 1 and not results[name][0].record.is_baseline]


def machines_of(runs: list[Result]) -> set[str]:
    """Return the machines that trained the runs. A run with no training has none."""
    costs = [run.record.costs for run in runs if run.record.costs.train_seconds]
    return {machine or UNKNOWN for one in costs for machine in one.machines or [UNKNOWN]}


def comparable_times(results: Results) -> set[str]:
    """Name the rows that were trained wholly on the board's most usual machine, or not at all."""
    machines = {method: machines_of(runs) for method, runs in results.items()}
    counts = Counter(min(own) for own in machines.values() if len(own) == 1 and UNKNOWN not in own)
    usual = {machine for machine, _ in counts.most_common(1)}
    return {method for method, own in machines.items() if own <= usual}


def seed_row(run: Result, results: Results) -> dict[str, float]:
    sizes = run.recorded("score_seconds", "parameters", "state_bytes", "kept_bytes")
    return run.measures(results) | run.record.costs.model_dump(exclude={"machines"}) | sizes


def as_text(settings: Mapping[str, object]) -> str:
    return ", ".join(f"{key}={value}" for key, value in settings.items())
