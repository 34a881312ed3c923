"""What a simulator offers, so that plans can be carried out in it and judged."""

from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cplvid.core.noise import stable_seed

TURN_CHANCE = 0.25


class Simulator:
    """One task of a world. A seed and the actions since must decide all that happens in it.

    Seeds are whole numbers below 2**32, and all of a world's tasks have the same `action_size`.
    """

    action_size: int  # each number is in [-1, 1], and 0 holds still
    tolerance: float  # a goal is reached if every object ends this near its place in it
    least_move: float  # a goal counts only if some object begins farther than this from its place
    episode_frames = 24  # of each episode that `prepare` records

    def __init__(self, task: str) -> None:
        self.task = task

    def reset(self, seed: int) -> None:
        raise NotImplementedError

    def step(self, action: NDArray[np.float32]) -> None:
        raise NotImplementedError

    def render(self, size: int) -> NDArray[np.uint8]:
        """Return the scene as RGB. Shape (size, size, 3)."""
        raise NotImplementedError

    def positions(self) -> NDArray[np.floating]:
        """Return where the objects are, without the robot. Shape (objects, coordinates)."""
        raise NotImplementedError

    def get_state(self) -> Any:
        """Return a copy of all that `step` changes. It is restored before the next `reset`, if at all."""
        return deepcopy(vars(self))

    def set_state(self, state: Any) -> None:
        vars(self).update(deepcopy(state))

    def policy(self, wandering: NDArray[np.float32]) -> NDArray[np.floating]:
        """Return the next action of a recorded episode or a goal, given a random one.

        Override it where random actions seldom move an object. Keep some of the randomness, or the frames
        will predict the actions.
        """
        return wandering

    def demonstrate(self, random: np.random.Generator, steps: int) -> None:
        """Act so that the scene becomes a goal."""
        for action in wander(random, steps, self.action_size):
            self.step(bounded(self.policy(action)))

    def outcomes(self, candidates: NDArray[np.float32], size: int, last: int) -> NDArray[np.uint8]:
        """Try action sequences (N, steps, A) from the present state, which stays as it is.

        Override it to speed up the row `true-simulator`.
        Return the pictures after each one's `last` steps. Shape (N, last, size, size, 3).
        """
        state, pictures = self.get_state(), np.empty((len(candidates), last, size, size, 3), np.uint8)
        for own, actions in zip(pictures, candidates, strict=True):
            for place, action in enumerate(actions, last - len(actions)):
                self.step(action)
                if place >= 0:
                    own[place] = self.render(size)
            self.set_state(state)
        return pictures

    def close(self) -> None:
        """Free what the simulator holds, such as a graphics context."""


def bounded(action: NDArray[np.floating]) -> NDArray[np.float32]:
    return np.clip(action, -1, 1).astype(np.float32)


def goal_seed(split: str, task: str, number: int) -> int:
    """It is odd, and `episode_seed` is even, so that no goal begins as a recorded episode does."""
    return stable_seed("goal", split, task, number) | 1


def episode_seed(task: str, side: str, episode: int) -> int:
    """Its second bit keeps test episodes apart from those that train."""
    return stable_seed("recorded", task, side, episode) & ~3 | 2 * (side == "test")


def wander(random: np.random.Generator, steps: int, size: int) -> NDArray[np.float32]:
    """Return actions that keep a heading for a few steps. They ignore the scene: no frame foretells them."""
    headings = 2 * random.random((steps, size)) - 1
    turns = np.cumsum(random.random(steps) < TURN_CHANCE)
    return headings[turns % steps].astype(np.float32)
