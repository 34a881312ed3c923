"""The goals of a task: seeded starts, and the scenes that a demonstration leaves from them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np
from numpy.typing import NDArray

from cplvid.config.forecasting import ForecastingSettings
from cplvid.core.errors import UserError
from cplvid.envs.resettable.base import Simulator, goal_seed, wander

MOST_MISSES = 300  # demonstrations in a row that move nothing


@dataclass(frozen=True)
class Goal:
    seed: int
    opening: NDArray[np.float32]  # random actions from the reset to the start, whose frames are the context
    picture: NDArray[np.uint8]
    positions: NDArray[np.floating]

    def distance(self, positions: NDArray[np.floating]) -> float:
        """Return how far the worst-placed object is from its place."""
        return float(np.linalg.norm(positions - self.positions, axis=1).max())


def goals_in(simulator: Simulator, settings: ForecastingSettings, size: int) -> Iterator[Goal]:
    """Yield the split's goals, which are the same for every method and seed. None starts solved."""
    own, last_found = settings.planning, -1
    for number in count():
        simulator.reset(seed := goal_seed(settings.split, simulator.task, number))
        random = np.random.default_rng([seed, 1])
        for action in (opening := wander(random, settings.context - 1, simulator.action_size)):
            simulator.step(action)
        start = simulator.positions()
        simulator.demonstrate(random, own.goal_steps)
        for _ in range(own.rest_steps):
            simulator.step(np.zeros(simulator.action_size, np.float32))
        goal = Goal(seed, opening, simulator.render(size), simulator.positions())
        if goal.distance(start) > simulator.least_move:
            last_found = number
            yield goal
        elif number - last_found >= MOST_MISSES:
            raise UserError(
                f"In {simulator.task}, {MOST_MISSES} demonstrations in a row moved no object by more than "
                f"{simulator.least_move:g}. Raise planning.goal_steps, or give the simulator a `policy`."
            )
