"""The built-in labs, in which the pucks are to be placed."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cplvid.envs.pushers_world import ACTION_SIZE, Pushers, lab_named
from cplvid.envs.resettable.base import Simulator


class LabSimulator(Simulator):
    action_size, tolerance, least_move = ACTION_SIZE, 0.06, 0.12  # in table widths

    def __init__(self, task: str) -> None:
        super().__init__(task)
        self.world = Pushers(lab_named(task))

    def reset(self, seed: int | list[int]) -> None:
        self.world.reset(seed)

    def step(self, action: NDArray[np.float32]) -> None:
        self.world.step(action)

    def render(self, size: int) -> NDArray[np.uint8]:
        return self.world.render(size)

    def positions(self) -> NDArray[np.floating]:
        return self.world.pucks.copy()

    def get_state(self) -> Any:
        return self.world.hand.copy(), self.world.pucks.copy(), self.world.puck_speeds.copy()

    def set_state(self, state: Any) -> None:
        self.world.hand, self.world.pucks, self.world.puck_speeds = (one.copy() for one in state)

    def outcomes(self, candidates: NDArray[np.float32], size: int, last: int) -> NDArray[np.uint8]:
        state, pictures = self.get_state(), np.empty((len(candidates), last, size, size, 3), np.uint8)
        self.set_state([np.broadcast_to(one, (len(candidates), *one.shape)) for one in state])
        for place, actions in enumerate(candidates.swapaxes(0, 1), last - candidates.shape[1]):
            self.step(actions)
            if place >= 0:
                pictures[:, place] = self.render(size)
        self.set_state(state)
        return pictures
