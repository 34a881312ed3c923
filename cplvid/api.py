"""cplvid from Python: what the commands do, and the classes that a method of your own builds on."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from cplvid.config.recipes import Recipe, load_recipe
from cplvid.config.settings import Settings
from cplvid.data.clips import Clips, ClipShape, Context, to_uint8
from cplvid.data.sources.catalogue import default_folder
from cplvid.data.streams import Stream, TrainingTask, sample_clips
from cplvid.core.errors import UserError
from cplvid.forecasting.metrics.pixels import psnr, ssim
from cplvid.forecasting.models.base import Forecaster, Rollout
from cplvid.core.noise import Noise
from cplvid.forecasting.prediction.forecast import Forecast
from cplvid.forecasting.prediction.trained import TrainedModel
from cplvid.reports.summary import write_summary
from cplvid.forecasting.strategies.base import Strategy
from cplvid.nn.frozen import Frozen
from cplvid.forecasting.contract import Contract
from cplvid.core.device import set_up_device
from cplvid.experiment import run_recipe
from cplvid.forecasting.inputs import check_trainable, open_for

__all__ = [
    "ClipShape",
    "Clips",
    "Context",
    "Forecast",
    "Forecaster",
    "Frozen",
    "Noise",
    "Rollout",
    "Settings",
    "Strategy",
    "Stream",
    "TrainedModel",
    "TrainingTask",
    "UserError",
    "check",
    "psnr",
    "run",
    "sample_clips",
    "ssim",
    "stream",
    "to_uint8",
]

Named = str | type | tuple[str | type, str | type]  # a pair is a model and a strategy


def run(
    recipe: str | Path,
    methods: Sequence[Named] | str | type | None = None,
    *,
    data: str | Path | None = None,
    out: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    device: str | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Do as `cplvid run` does, and return the leaderboard. `overrides` has the keys that `--set` takes."""
    methods = [methods] if isinstance(methods, str | type) else methods
    chosen = {} if methods is None else {"methods": [name_of(method) for method in methods]}
    resolved, boards = load_recipe(recipe, {**(overrides or {}), **chosen}), []
    folder = Path(out) if out else resolved.default_out
    run_recipe(
        resolved,
        Path(data) if data else None,
        folder,
        set_up_device(device),
        overwrite,
        lambda runs: boards.append(write_summary(runs, folder)),
    )
    return boards[0]


def stream(
    recipe: str | Path, *, data: str | Path | None = None, overrides: Mapping[str, Any] | None = None
) -> Stream:
    """Return the recipe's tasks, cut into clips as `run` cuts them."""
    resolved = load_recipe(recipe, overrides)
    return open_for(resolved.forecasting, folder_of(resolved, data), resolved.seeds[0])


def check(
    method: Named,
    recipe: str | Path = "quickstart",
    *,
    data: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    device: str | None = None,
) -> None:
    """Raise a `UserError` if the method breaks the contract on the recipe's data."""
    resolved = load_recipe(recipe, {**(overrides or {}), "methods": [name := name_of(method)]})
    tasks = open_for(resolved.forecasting, folder := folder_of(resolved, data))
    check_trainable(tasks, [name], resolved.forecasting, folder)
    Contract(name, resolved.forecasting, tasks, set_up_device(device)).check()


def name_of(method: Named) -> str:
    if isinstance(method, tuple):
        return "+".join(map(name_of, method))
    return method if isinstance(method, str) else f"{method.__module__}:{method.__name__}"


def folder_of(recipe: Recipe, data: str | Path | None) -> Path:
    return Path(data) if data else default_folder(recipe.data)
