"""cplvid from Python: what the commands do, and the classes that a method of your own builds on."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from cplvid.config.keys import stack
from cplvid.config.recipes import Recipe
from cplvid.core.device import set_up_device
from cplvid.core.errors import UserError
from cplvid.core.noise import Noise
from cplvid.data.clips import Clips, ClipShape, Context, to_uint8
from cplvid.data.sources.planning import default_folder
from cplvid.data.streams import ScoredTask, Stream, TrainingTask, sample_clips
from cplvid.experiment import Experiment, load_recipe, read_result, recipe_to_resume
from cplvid.forecasting.benchmark import forecasting_settings
from cplvid.forecasting.contract import Contract
from cplvid.forecasting.inputs import check_trainable, open_for
from cplvid.forecasting.metrics.base import EnsembleMetric, Metric, SetMetric
from cplvid.forecasting.metrics.pixels import psnr, ssim
from cplvid.forecasting.models.base import Forecaster, Rollout
from cplvid.forecasting.models.fixed_window import FixedWindow
from cplvid.forecasting.prediction.forecast import Forecast
from cplvid.forecasting.prediction.trained import TrainedModel
from cplvid.forecasting.settings import Settings
from cplvid.forecasting.strategies.base import Strategy
from cplvid.nn.frozen import Frozen
from cplvid.reports.boards import Board
from cplvid.reports.tables import Runs, load_runs
from cplvid.speed.reference import plain_twin

__all__ = [
    "ClipShape",
    "Clips",
    "Context",
    "EnsembleMetric",
    "FixedWindow",
    "Forecast",
    "Forecaster",
    "Frozen",
    "Metric",
    "Noise",
    "Rollout",
    "Runs",
    "ScoredTask",
    "SetMetric",
    "Settings",
    "Strategy",
    "Stream",
    "TrainedModel",
    "TrainingTask",
    "UserError",
    "check",
    "load",
    "plain_twin",
    "psnr",
    "run",
    "sample_clips",
    "ssim",
    "stream",
    "to_uint8",
]

Named = str | type | tuple[str | type, ...]  # a tuple is a model and its strategies
Listed = Named | Mapping[str, Any]  # a mapping is an entry, with "name" and optionally "as" and "set"


def run(
    recipe: str | Path,
    methods: Sequence[Listed] | str | type | Mapping[str, Any] | None = None,
    *,
    data: str | Path | None = None,
    out: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    device: str | None = None,
    overwrite: bool = False,
    mix_code: bool = False,
) -> pd.DataFrame:
    """Do as `cplvid run` does, and return the leaderboard. `overrides` has the keys that `--set` takes."""
    methods = [methods] if isinstance(methods, str | type | Mapping) else methods
    keys, folder, boards = keys_of(overrides, methods), Path(out) if out else None, list[Board]()
    resolved = load_recipe(recipe, keys) if overwrite else recipe_to_resume(recipe, keys, folder)
    experiment = Experiment.of(resolved, Path(data) if data else None, set_up_device(device))
    experiment.run(folder or resolved.default_out, overwrite, boards.append, mix_code)
    return boards[0].table


def load(folder: str | Path) -> Runs:
    """Return the finished runs under a folder, with each seed's scores and matrices as DataFrames."""
    return load_runs(Path(folder), read_result)


def stream(
    recipe: str | Path, *, data: str | Path | None = None, overrides: Mapping[str, Any] | None = None
) -> Stream:
    """Return the recipe's tasks, cut into clips as `run` cuts them."""
    resolved = load_recipe(recipe, keys_of(overrides))
    return open_for(forecasting_settings(resolved), folder_of(resolved, data), resolved.seeds[0])


def check(
    method: Listed,
    recipe: str | Path = "quickstart",
    *,
    data: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    device: str | None = None,
) -> None:
    """Raise a `UserError` if the method breaks the contract on the recipe's data."""
    resolved = load_recipe(recipe, keys_of(overrides, [method]))
    [entry] = resolved.entries
    tasks = open_for(forecasting_settings(resolved), folder := folder_of(resolved, data))
    check_trainable(tasks, folder)
    Contract(entry.name, entry.settings, tasks, set_up_device(device)).check()


def keys_of(overrides: Mapping[str, Any] | None, methods: Sequence[Listed] | None = None) -> dict[str, Any]:
    """Return the overrides, with each class among the methods and metrics written as a recipe names it."""
    keys = stack(overrides or {}, {} if methods is None else {"methods": list(methods)})
    for section, key in ((keys, "methods"), (keys.get("evaluation"), "metrics")):
        if isinstance(section, dict) and isinstance(section.get(key), list | tuple):
            section[key] = [name_of(one) for one in section[key]]
    return keys


def name_of(given: Any) -> Any:
    if isinstance(given, Mapping):
        return {key: name_of(value) if key == "name" else value for key, value in given.items()}
    if isinstance(given, tuple):
        return "+".join(map(name_of, given))
    return f"{given.__module__}:{given.__name__}" if isinstance(given, type) else given


def folder_of(recipe: Recipe, data: str | Path | None) -> Path:
    return Path(data) if data else default_folder(recipe.data)
