"""The leaderboard: a row per method, with means over its seeds."""

import math
from statistics import fmean

import pandas as pd
from rich import box
from rich.table import Column, Table

from cplvid.config.control import ControlSettings
from cplvid.config.recipes import budget_keys, load_recipe, stack
from cplvid.config.settings import Settings
from cplvid.reports.matrices import backward_transfer, final, forgetting, forward_transfer
from cplvid.records.run import RunRecord
from cplvid.reports.kinds import CONTROL, kind_of_table
from cplvid.reports.results import Result, Results, baselines, task_means
from cplvid.reports.statistics import half_interval, tied_with

USUAL_RECIPES = {
    **{"pushers": "control_quickstart", "dmc": "dmc", "metaworld": "metaworld"},
    **{"regression": "posterior_regression", "modes": "posterior_modes", "cifar10": "split_cifar10"},
}


def ranked(results: Results) -> Results:
    """Put the methods in order of their final score, best first. Those with an easier problem come last."""

    def place(runs: list[Result]) -> tuple[bool, float]:
        metric = runs[0].kind.headline
        return runs[0].record.batch_wise, -metric.sign * fmean(final(run.matrix(metric.name)) for run in runs)

    return dict(sorted(results.items(), key=lambda item: place(item[1])))


def leaderboard(results: Results, compared: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        method_row(runs, results) | {"tied_with": ", ".join(tied_with(method, compared))}
        for method, runs in results.items()
    )


def method_row(runs: list[Result], results: Results) -> dict[str, object]:
    record, kind = runs[0].record, runs[0].kind
    by_seed = pd.DataFrame([measures(run, results) for run in runs])
    names = (*(metric.final for metric in kind.metrics), "tgiven_during", "scaled_return")
    spread = [name for name in names if name in by_seed]
    poster = {"unit": kind.headline.unit, "inference": record.inference, "batch_wise": record.batch_wise}
    return {
        "method": record.method,
        "budget": record.settings.budget,
        "seeds": len(runs),
        **{str(name): mean for name, mean in by_seed.mean().items()},
        **{f"{name}_std": by_seed[name].std() for name in spread},
        **{f"{name}_ci95": half_interval(by_seed[name]) for name in spread},
        **({"restarts": sum(run.record.restarts for run in runs)} if kind is CONTROL else {}),
        **(poster if record.kind == "posterior" else {}),
        "partial": bool((runs[0].matrix(kind.count).iloc[-1] == 0).any()),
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
    if not isinstance(settings, Settings):
        # These recipes size the methods to their streams.
        name = USUAL_RECIPES[record.data.name]
        usual = load_recipe(name, {"budget": settings.budget}).settings.model_dump()
    else:
        keys = stack(budget_keys(settings.budget), {"context": 2, "horizon": 1})
        usual = Settings.model_validate(keys).model_dump()
    return ", ".join(
        f"{section}.{key}={value}"
        for section, values in settings.model_dump(include=set(record.sections)).items()
        for key, value in values.items()
        if key not in usual[section] or usual[section][key] != value
    )


def measures(run: Result, results: Results) -> dict[str, float]:
    record = run.record
    row = {metric.final: final(run.matrix(metric.name)) for metric in run.kind.metrics}
    if isinstance(record.settings, Settings):
        row |= transfers(run, results) | forecasting_measures(run, record.settings.evaluation.samples)
    elif isinstance(record.settings, ControlSettings):
        row |= transfers(run, results) | {"scaled_return": scaled_return(run, results)}
    else:
        row = {"tgiven_during": float(run.scores["tgiven_during"].mean())} | row | poster_measures(run)
    sizes = record.model_dump(include={"score_seconds", "parameters", "state_bytes"})
    return row | record.costs.model_dump() | sizes | {"kept_bytes": or_nan(record.kept_bytes)}


def transfers(run: Result, results: Results) -> dict[str, float]:
    row = {}
    for name in (metric.name for metric in run.kind.metrics):
        r, baseline = run.matrix(name), task_means(baselines(results), name)[run.record.data.tasks]
        row[f"forgetting_{name}"] = forgetting(r)
        row[f"backward_transfer_{name}"] = backward_transfer(r)
        row[f"forward_transfer_{name}"] = forward_transfer(r, baseline)
    return row


def poster_measures(run: Result) -> dict[str, float]:
    names = ["task_accuracy", *(str(name) for name in run.scores if str(name).startswith("tinfer_by_"))]
    return {name: final(run.matrix(name)) for name in names}


def forecasting_measures(run: Result, samples: int) -> dict[str, float]:
    row = {"lpips": final(run.matrix("lpips"))} if "lpips" in run.scores else {}
    for metric in run.kind.metrics if samples > 1 else ():
        row[f"{metric.name}_best_of_{samples}"] = final(run.matrix(f"{metric.name}_best"))
    row["task_accuracy"] = final(run.matrix("task_accuracy"))
    return row | {"train_flops": or_nan(run.record.train_flops)}


def or_nan(value: float | None) -> float:
    """A run of format 1 has not recorded every cost."""
    return math.nan if value is None else value


def scaled_return(run: Result, results: Results) -> float:
    """Average over the tasks, on each of which `random` is 0 and `single` is 1, if `single` beat it."""
    if "single" not in results:
        return math.nan
    zero, one, own = (task_means(runs, "return") for runs in (baselines(results), results["single"], [run]))
    return float(((own - zero) / (one - zero).where(one > zero)).mean(skipna=False))


def ranking(board: pd.DataFrame) -> Table:
    table = Table(Column("method", overflow="fold"), box=box.SIMPLE_HEAD, collapse_padding=True)
    columns = kind_of_table(board).on_screen
    for column in columns:
        table.add_column(column.heading, justify="right", width=6)
    for row in board.to_dict("records"):
        cells = ["-" if pd.isna(row[one.name]) else format(row[one.name], one.style) for one in columns]
        if row.get("batch_wise"):
            table.add_section()
            table.caption = "-bw: one task is inferred for a whole batch, which is an easier problem"
        table.add_row(row["method"] + (" *" if row["partial"] else ""), *cells)
    if board["partial"].any():
        table.caption = "* partial: some tasks have no clips to score"
    return table
