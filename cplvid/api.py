"""cplvid from Python: what the commands do, and the classes that a method of your own builds on."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cplvid.config.control import ControlSettings, Schedule
from cplvid.config.python_keys import Listed, keys_of
from cplvid.config.recipes import Recipe
from cplvid.control.agent import Agent, AgentStrategy, Network
from cplvid.control.buffer import EpisodeBuffer
from cplvid.control.episodes import Sequences
from cplvid.core.device import set_up_device
from cplvid.core.errors import UserError
from cplvid.core.noise import Noise
from cplvid.core.sizes import FrameSize
from cplvid.data.clips import Clips, ClipShape, Context, to_uint8
from cplvid.data.streams import ScoredTask, Stream, TrainingTask, sample_clips
from cplvid.envs.resettable.base import Simulator
from cplvid.envs.resettable.labs import LabSimulator
from cplvid.experiment import Experiment, load_recipe, read_result
from cplvid.forecasting.benchmark import forecasting_settings
from cplvid.forecasting.contract import Contract
from cplvid.forecasting.inputs import check_trainable, open_for
from cplvid.forecasting.live.learner import OnlineLearner
from cplvid.forecasting.metrics.base import EnsembleMetric, Metric, SetMetric
from cplvid.forecasting.metrics.pixels import psnr, ssim
from cplvid.forecasting.models.base import Forecaster, Rollout
from cplvid.forecasting.models.fixed_window import FixedWindow
from cplvid.forecasting.models.split import LatentForecaster
from cplvid.forecasting.planning.planner import Plan, plan
from cplvid.forecasting.prediction.environment import WorldModelEnv
from cplvid.forecasting.prediction.forecast import Forecast
from cplvid.forecasting.prediction.trained import TrainedModel
from cplvid.forecasting.settings import Settings
from cplvid.forecasting.strategies.base import Strategy
from cplvid.ingest.preparation import write_prepared
from cplvid.ingest.sources.arrays.axes import LEAST_FRAMES, checked
from cplvid.ingest.sources.arrays.contents import Choices
from cplvid.ingest.sources.arrays.memory import tasks_in_memory
from cplvid.ingest.sources.arrays.sensors import Sensors
from cplvid.ingest.sources.arrays.source import CLIP_LENGTH, ArrayOptions, plan_of
from cplvid.ingest.sources.dispatch import checked_size, default_folder
from cplvid.nn.backbone import Backbone
from cplvid.nn.frozen import Frozen
from cplvid.reports.analysis.runs import Runs, load_runs
from cplvid.reports.export.boards import Board
from cplvid.runner.allotment import plugins_of
from cplvid.runner.resuming import as_begun
from cplvid.runner.tuned_data import data_for
from cplvid.speed.reference import plain_twin

__all__ = [
    "Agent",
    "AgentStrategy",
    "Backbone",
    "ClipShape",
    "Clips",
    "Context",
    "ControlSettings",
    "EnsembleMetric",
    "EpisodeBuffer",
    "FixedWindow",
    "Forecast",
    "Forecaster",
    "Frozen",
    "LabSimulator",
    "LatentForecaster",
    "Metric",
    "Network",
    "Noise",
    "OnlineLearner",
    "Plan",
    "Rollout",
    "Runs",
    "Schedule",
    "ScoredTask",
    "Sequences",
    "SetMetric",
    "Settings",
    "Simulator",
    "Strategy",
    "Stream",
    "TrainedModel",
    "TrainingTask",
    "UserError",
    "WorldModelEnv",
    "check",
    "load",
    "plain_twin",
    "plan",
    "prepare_arrays",
    "psnr",
    "run",
    "sample_clips",
    "ssim",
    "stream",
    "to_uint8",
]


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
    jobs: int | None = None,
) -> pd.DataFrame:
    """Do as `cplvid run` does, and return the leaderboard. `overrides` has the keys that `--set` takes.

    A method is a name, a class, a tuple of a model and its strategies, or an entry as in a recipe.
    `jobs` needs no `__main__` guard. A class from the script or the notebook itself runs in that process.
    """
    methods = [methods] if isinstance(methods, str | type | Mapping) else methods
    keys, boards = keys_of(overrides, methods), list[Board]()
    resolved = load_recipe(recipe, keys)
    folder = Path(out) if out else resolved.default_out
    resolved = resolved if overwrite else as_begun(resolved, folder)
    experiment = Experiment.of(resolved, Path(data) if data else None, set_up_device(device))
    if jobs is None and any(map(plugins_of, experiment.records)):
        jobs = 1  # a worker would miss whatever this program has changed in their modules
    experiment.run(folder, overwrite, boards.append, mix_code, jobs)
    return boards[0].table


def prepare_arrays(
    tasks: Mapping[str, Any],
    out: str | Path = "data/arrays",
    *,
    value_range: tuple[float, float] | None = None,
    unit: str = "",
    axes: str | None = None,
    frame_size: FrameSize | None = None,
    clip_length: int = CLIP_LENGTH,
    overwrite: bool = False,
    missing: float | Sequence[float] = (),
    no_actions: bool = False,
    states: bool = False,
    views: str | Sequence[str] = (),
) -> Path:
    """Do as `cplvid prepare arrays` does with each task's array, tensor, list or `Dataset`. Return `out`."""
    if value_range is not None and not (
        len(value_range) == 2 and -math.inf < value_range[0] < value_range[1] < math.inf
    ):
        raise UserError(f"value_range takes a number and a higher one, not {value_range}.")
    if clip_length < LEAST_FRAMES or not isinstance(tasks, Mapping):
        raise UserError(f"Give a dict of each task's arrays, and a clip_length of {LEAST_FRAMES} or more.")
    levels = (float(value_range[0]), float(value_range[1])) if value_range is not None else None
    if (marks := np.ravel(missing)).dtype.kind not in "fiu":
        raise UserError(f"missing takes a number or a list of them, not {missing!r}.")
    size = None if frame_size is None else checked_size(frame_size, "arrays")
    sensors = Sensors(bool(states), [views] if isinstance(views, str) else [*dict.fromkeys(views)])
    options = ArrayOptions(size, levels, unit, clip_length, marks.astype(float).tolist(), sensors)
    choices = Choices(
        axes and checked(axes), actions=not no_actions, clip_length=clip_length, sensors=sensors
    )
    plan = plan_of(tasks_in_memory(tasks, choices), options, {})
    write_prepared(plan, Path(out), overwrite=overwrite)
    return Path(out)


def load(folder: str | Path) -> Runs:
    """Return the finished runs of one experiment, at any depth of a folder."""
    return load_runs(Path(folder), read_result)


def stream(
    recipe: str | Path, *, data: str | Path | None = None, overrides: Mapping[str, Any] | None = None
) -> Stream:
    """Return the recipe's tasks, cut into clips as `run` cuts them."""
    resolved = load_recipe(recipe, keys_of(overrides))
    return open_for(
        forecasting_settings(resolved), folder_of(resolved, data), resolved.seeds[0], padded=False
    )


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


def folder_of(recipe: Recipe, data: str | Path | None) -> Path:
    return data_for(recipe, Path(data) if data else None) or default_folder(recipe.data)
