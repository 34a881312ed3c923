"""Giving a strategy its modules for each task, both as it trains and as it is loaded."""

import torch

from cplvid.core.noise import stable_seed
from cplvid.forecasting.strategies.base import Strategy

ADDED = "_tasks_with_modules"


def add_modules_for(strategy: Strategy, tasks: int, device: torch.device, seed: int = 0) -> None:
    """Call `add_task_modules` for each of the first `tasks` that has not had it."""
    for task in range(getattr(strategy, ADDED, 0), tasks):
        torch.manual_seed(stable_seed(seed, "modules", task))
        strategy.add_task_modules(task)
        setattr(strategy.to(device), ADDED, task + 1)
