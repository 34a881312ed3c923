"""A forecast of `cpl-plus` after many tasks, beside that of one model."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from cplvid.config.forecasting import ForecastingSettings
from cplvid.config.recipes import read_recipe
from cplvid.config.validation import change_settings
from cplvid.core.device import full_precision
from cplvid.data.streams import TrainingTask, sample_clips
from cplvid.forecasting.inputs import open_for
from cplvid.forecasting.methods import find_method
from cplvid.forecasting.prediction.predictor import Predictor
from cplvid.forecasting.settings import Settings
from cplvid.forecasting.strategies.base import Strategy
from cplvid.speed.timing import Case, Workload, perturb, relative_error

TIMED_TASKS = 6  # the first ones, so that a longer stream is timed on the same clips
STEADY = (
    "appearance.weight",
    "evaluation.shortlist",
    "evaluation.backtest_frames",
    "evaluation.sharpness",
    "evaluation.least_weight",
)


def learned(
    name: str, tasks: Sequence[TrainingTask], settings: ForecastingSettings, device: torch.device
) -> Strategy:
    """Each task's appearance is fitted, and a random perturbation stands in for its training."""
    torch.manual_seed(0)
    strategy = find_method(name, settings).build(tasks[0].shape, settings)
    for task in tasks:
        strategy.begin_task(task)
        perturb(strategy.trainable(), 1 / len(tasks) ** 0.5)
    return strategy.to(device)


def forecasts_after(count: int, data: Path, kth: ForecastingSettings, device: torch.device) -> Case:
    """The clips have KTH's lengths, and the shortlist is that of `long_stream`."""
    steady = read_recipe("long_stream", None, [Settings]).settings.flat()
    settings = change_settings(kth, {key: steady[key] for key in STEADY})
    tasks = open_for(settings, data).training[:count]
    one, experts = (learned(name, tasks, settings, device) for name in ("cpl-base", "cpl-plus"))
    size = settings.evaluation.batch_size
    batches = [sample_clips([task], size).to(device) for task in tasks[:TIMED_TASKS]]

    @full_precision()
    def forecast(predictor: Predictor) -> list[Tensor]:
        return [predictor(clips.split(kth.context)[0], clips.noise).frames.cpu() for clips in batches]

    unbounded = change_settings(settings, {"evaluation.shortlist": None, "evaluation.least_weight": 0})
    single = Predictor.of(find_method("cpl-base", settings), one, count, settings)
    method = find_method("cpl-plus", settings)
    tuned, with_all = (Predictor.of(method, experts, count, each) for each in (settings, unbounded))
    return Case(
        Workload(partial(forecast, single), size * len(batches)),
        Workload(partial(forecast, tuned), size * len(batches)),
        lambda: relative_error(zip(forecast(tuned), forecast(with_all), strict=True)),
    )
