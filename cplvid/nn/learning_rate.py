"""The learning rate over one task: constant, or a warm-up and then a cosine."""

import math
from typing import Protocol

WARM_UP = 0.1


class Scheduled(Protocol):
    @property
    def learning_rate(self) -> float: ...
    @property
    def schedule(self) -> str: ...


def learning_rate(settings: Scheduled, progress: float) -> float:
    if settings.schedule == "constant":
        return settings.learning_rate
    return one_cycle(settings.learning_rate, progress)


def one_cycle(peak: float, progress: float) -> float:
    if progress < WARM_UP:
        return peak * progress / WARM_UP
    return peak * (1 + math.cos(math.pi * (progress - WARM_UP) / (1 - WARM_UP))) / 2
