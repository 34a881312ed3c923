"""The learning rate over one task: constant, or a warm-up and then a cosine."""

import math

from cplvid.config.forecasting import TrainingSettings
from cplvid.config.supervised import OptimiserSettings

WARM_UP = 0.1


def learning_rate(settings: TrainingSettings | OptimiserSettings, progress: float) -> float:
    if settings.schedule == "constant":
        return settings.learning_rate
    return one_cycle(settings.learning_rate, progress)


def one_cycle(peak: float, progress: float) -> float:
    if progress < WARM_UP:
        return peak * progress / WARM_UP
    return peak * (1 + math.cos(math.pi * (progress - WARM_UP) / (1 - WARM_UP))) / 2
