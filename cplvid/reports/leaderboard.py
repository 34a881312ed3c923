"""The leaderboard: a row per method, with means over its seeds."""

import math

import pandas as pd
from rich import box
from rich.table import Column, Table

from cplvid.config.recipes import budget_keys, stack
from cplvid.config.settings import Settings
from cplvid.evaluation.matrices import backward_transfer, final, forgetting, forward_transfer
from cplvid.evaluation.metrics import METRICS
from cplvid.methods import BASELINE
from cplvid.records.run import RunRecord
from cplvid.reports.results import Result, Results, baseline
from cplvid.reports.statistics import comparisons, half_interval, tied_with

# Column -> heading and format on the screen.
SHOWN = {
    "psnr": ("PSNR", ".2f"),
    "psnr_ci95": ("95% ±", ".2f"),
    "ssim": ("SSIM", ".4f"),
    "forgetting_psnr": ("forgot dB", "z.2f"),
    "task_accuracy": ("task found", ".0%"),
    "train_seconds": ("train s", ".0f"),
    "seeds": ("seeds", "d"),
}


def leaderboard(results: Results) -> pd.DataFrame:
    """Rank the methods by final PSNR."""
    rows = [method_row(runs, results[BASELINE][0]) for runs in results.values()]
    board = pd.DataFrame(rows).sort_values("psnr", ascending=False, kind="stable", ignore_index=True)
    compared = comparisons({method: results[method] for method in board["method"]})
    return board.assign(tied_with=[", ".join(tied_with(method, compared)) for method in board["method"]])


def method_row(runs: list[Result], persistence: Result) -> dict[str, object]:
    record = runs[0].record
    by_seed = pd.DataFrame([measures(run, persistence) for run in runs])
    return {
        "method": record.method,
        "budget": record.settings.budget,
        "seeds": len(runs),
        **{str(name): mean for name, mean in by_seed.mean().items()},
        **{f"{metric}_std": by_seed[metric].std() for metric in METRICS},
        **{f"{metric}_ci95": half_interval(by_seed[metric]) for metric in METRICS},
        "partial": bool((runs[0].scores["clips"] == 0).any()),
        "own_settings": own_settings(record),
        "data": record.data.name,
        "split": record.settings.split,
        "fingerprint": record.data.fingerprint,
        "hardware": "; ".join(sorted({run.record.hardware for run in runs})),
    }


def own_settings(record: RunRecord) -> str:
    """Name what only this method reads and the budget did not set, since no other row need share it."""
    settings = record.settings
    if not record.sections:
        return ""
    usual = Settings.model_validate(
        stack(budget_keys(settings.budget), {"context": 2, "horizon": 1})
    ).model_dump()
    return ", ".join(
        f"{section}.{key}={value}"
        for section, values in settings.model_dump(include=set(record.sections)).items()
        for key, value in values.items()
        if key not in usual[section] or usual[section][key] != value
    )


def measures(run: Result, persistence: Result) -> dict[str, float]:
    row = {metric: final(run.matrix(metric)) for metric in METRICS}
    if "lpips" in run.scores:
        row["lpips"] = final(run.matrix("lpips"))
    for metric in METRICS:
        r = run.matrix(metric)
        row[f"forgetting_{metric}"] = forgetting(r)
        row[f"backward_transfer_{metric}"] = backward_transfer(r)
        row[f"forward_transfer_{metric}"] = forward_transfer(r, baseline(persistence, run, metric))
    if (samples := run.record.settings.evaluation.samples) > 1:
        row |= {f"{metric}_best_of_{samples}": final(run.matrix(f"{metric}_best")) for metric in METRICS}
    row["task_accuracy"] = final(run.matrix("task_accuracy"))
    sizes = run.record.model_dump(include={"score_seconds", "parameters", "state_bytes"})
    # A run of format 1 has not recorded these.
    newer = {"train_flops": run.record.train_flops, "kept_bytes": run.record.kept_bytes}
    sizes |= {name: math.nan if value is None else value for name, value in newer.items()}
    return row | run.record.costs.model_dump() | sizes


def ranking(board: pd.DataFrame) -> Table:
    table = Table(Column("method", overflow="fold"), box=box.SIMPLE_HEAD, collapse_padding=True)
    for heading, _ in SHOWN.values():
        table.add_column(heading, justify="right", width=6)
    for row in board.to_dict("records"):
        cells = [
            "-" if pd.isna(row[name]) else format(row[name], style) for name, (_, style) in SHOWN.items()
        ]
        table.add_row(row["method"] + (" *" if row["partial"] else ""), *cells)
    if board["partial"].any():
        table.caption = "* partial: some tasks have no clips to score"
    return table
