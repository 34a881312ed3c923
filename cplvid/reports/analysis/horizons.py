"""The final PSNR of each forecast step, at a run's own horizon and at those that `evaluate` has scored.

A longer horizon needs longer clips, so each horizon has its own clips, and curves are never joined.
"""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from cplvid.core.console import warn
from cplvid.core.errors import UserError
from cplvid.records.rescoring import BASELINE, horizon_folders
from cplvid.records.run import RunFolder, RunRecord
from cplvid.records.scores import CELL, STEP_SCORES, read_scores, read_table
from cplvid.records.tables import require

HORIZONS = "horizons.csv"  # a report keeps this in place of a run's step scores
COLUMNS = {"horizon": int, "step": int, "clips": int, "psnr": float, "baseline_psnr": float}


def final_steps(folder: Path, horizon: int) -> pd.DataFrame:
    """Average the matrix's last row over its tasks, as the final score does."""
    scores, steps = read_scores(folder, ["clips"]), read_table(folder / STEP_SCORES, [*CELL, "step", "psnr"])
    cells, steps = (one[one["after_task"] == scores["after_task"].iloc[-1]] for one in (scores, steps))
    require(len(steps) == horizon * (cells["clips"] > 0).sum(), folder / STEP_SCORES)
    curve = steps.groupby("step", as_index=False)[["psnr"]].mean()
    return curve.assign(horizon=horizon, clips=cells["clips"].sum())


def run_horizons(run: RunFolder, record: RunRecord) -> pd.DataFrame:
    """It is empty for a run that has no step scores."""
    if (run.path / HORIZONS).exists():
        return read_table(run.path / HORIZONS, COLUMNS).astype(COLUMNS)
    folders, curves = horizon_folders(run, record), []
    if (run.path / STEP_SCORES).exists() and record.role != "reference":
        folders[record.settings.flat()["horizon"]] = run.path
    for horizon, folder in sorted(folders.items()):
        try:
            curve = final_steps(folder, horizon)
            if folder != run.path:
                curve["baseline_psnr"] = final_steps(folder / BASELINE, horizon)["psnr"]
            curves.append(curve)
        except UserError:
            warn(f"The step scores in {folder} are missing or damaged, so they are not plotted.")
    return (pd.concat(curves) if curves else pd.DataFrame()).reindex(columns=list(COLUMNS)).astype(COLUMNS)


def board_horizons(runs: Mapping[tuple[str, int], pd.DataFrame], baseline: str) -> pd.DataFrame:
    """Take each method and seed, and return the means over seeds, with the baseline's that came with them."""
    own = pd.concat(table.assign(method=method, seed=seed) for (method, seed), table in runs.items())
    beside, keys = own.assign(method=baseline, psnr=own["baseline_psnr"]), ["horizon", "method", "step"]
    lines = pd.concat([own, beside]).dropna(subset="psnr").drop_duplicates([*keys, "seed"])
    means = lines.groupby(keys).agg(psnr=("psnr", "mean"), seeds=("seed", "count"), clips=("clips", "first"))
    return means.reset_index()
