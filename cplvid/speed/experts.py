"""A forecast of `cpl-plus` after many tasks, beside that of one model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from cplvid.config.forecasting import ForecastingSettings
from cplvid.config.recipes import read_recipe
from cplvid.config.validation import change_settings
from cplvid.core.device import full_precision
from cplvid.data.clips import Clips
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


@dataclass(frozen=True)
class Forecasts:
    predictor: Predictor
    batches: Sequence[Clips]

    @classmethod
    def of(
        cls,
        name: str,
        strategy: Strategy,
        settings: ForecastingSettings,
        tasks: int,
        batches: Sequence[Clips],
    ) -> Self:
        return cls(Predictor.of(find_method(name, settings), strategy, tasks, settings), batches)

    @full_precision()
    def __call__(self) -> list[Tensor]:
        context = self.predictor.settings.context
        return [self.predictor(one.split(context)[0], one.noise).frames.cpu() for one in self.batches]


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
    batches = [
        sample_clips([task], settings.evaluation.batch_size).to(device) for task in tasks[:TIMED_TASKS]
    ]
    tuned, clips = Forecasts.of("cpl-plus", experts, settings, count, batches), sum(map(len, batches))
    unbounded = change_settings(settings, {"evaluation.shortlist": None, "evaluation.least_weight": 0})
    with_all = Forecasts.of("cpl-plus", experts, unbounded, count, batches)
    return Case(
        Workload(Forecasts.of("cpl-base", one, settings, count, batches), clips),
        Workload(tuned, clips),
        lambda: relative_error(zip(tuned(), with_all(), strict=True)),
    )
