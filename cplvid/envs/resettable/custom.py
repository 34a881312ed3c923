"""A user's simulator, whose errors name their line, and whose answers are checked and copied."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cplvid.core.errors import UserError
from cplvid.core.plugins import explaining, load_subclass
from cplvid.envs.custom import MOST_ACTIONS
from cplvid.envs.resettable.base import Simulator
from cplvid.envs.simulators import set_up_mujoco

METHODS, NUMBERS = ("reset", "step", "render", "positions"), ("action_size", "tolerance", "least_move")
MOST_FRAMES = 1000  # of an episode


class CustomSimulator(Simulator):
    def __init__(self, name: str, task: str) -> None:
        super().__init__(task)
        set_up_mujoco()  # which the user's module may import
        self.name, kind = f"{name}({task!r})", load_subclass(name, Simulator)
        with explaining(f"{self.name} failed"):
            self.inner = inner = kind(task)
        lacking = [one for one in METHODS if getattr(kind, one) is getattr(Simulator, one)]
        if lacking := lacking + [one for one in NUMBERS if not hasattr(inner, one)]:
            raise UserError(f"{name} lacks {', '.join(lacking)}, which every Simulator has.")
        self.action_size = self.whole("action_size", 1, MOST_ACTIONS)
        self.episode_frames = self.whole("episode_frames", 3, MOST_FRAMES)
        self.tolerance, self.least_move = near, far = inner.tolerance, inner.least_move
        if not (isinstance(near, Real) and isinstance(far, Real) and 0 < near <= far < math.inf):
            raise UserError(
                f"{self.name} has tolerance {near!r} and least_move {far!r}. Both must be above 0, and "
                "least_move no less than tolerance, or a goal could be reached by doing nothing."
            )

    def whole(self, key: str, least: int, most: int) -> int:
        if not (isinstance(value := getattr(self.inner, key), Integral) and least <= int(value) <= most):
            raise UserError(f"{self.name} has {key} {value!r}. Give a whole number from {least} to {most}.")
        return int(value)

    def call(self, method: str, *arguments: object) -> Any:
        with explaining(f"{self.name} failed in {method}"):
            return getattr(self.inner, method)(*arguments)

    def array(self, method: str, *arguments: object) -> NDArray[Any]:
        if (answer := self.call(method, *arguments)) is None:
            raise UserError(f"{self.name} returned nothing from {method}.")
        with explaining(f"{self.name} must return an array from {method}"):
            return np.asarray(answer).copy()

    def wrong(self, method: str, wanted: str, found: NDArray[Any]) -> UserError:
        kind = found.dtype if found.dtype.kind != "f" or np.isfinite(found).all() else "NaN or infinity"
        return UserError(f"{self.name} must return {wanted} from {method}, not {kind} in {found.shape}.")

    def pictures(self, shape: tuple[int, ...], method: str, *arguments: object) -> NDArray[np.uint8]:
        if (found := self.array(method, *arguments)).dtype != np.uint8 or found.shape != shape:
            raise self.wrong(method, f"uint8 of shape {shape}", found)
        return found

    def reset(self, seed: int) -> None:
        self.call("reset", seed)

    def step(self, action: NDArray[np.float32]) -> None:
        self.call("step", action.copy())

    def render(self, size: int) -> NDArray[np.uint8]:
        return self.pictures((size, size, 3), "render", size)

    def positions(self) -> NDArray[np.floating]:
        if not (finite(found := self.array("positions")) and found.ndim == 2 and found.size):
            raise self.wrong("positions", "numbers of shape (objects, coordinates)", found)
        return found.astype(float)

    def get_state(self) -> Any:
        return self.call("get_state")

    def set_state(self, state: Any) -> None:
        self.call("set_state", state)

    def policy(self, wandering: NDArray[np.float32]) -> NDArray[np.floating]:
        if not (finite(found := self.array("policy", wandering.copy())) and found.shape == wandering.shape):
            raise self.wrong("policy", f"numbers of shape {wandering.shape}", found)
        return found

    def demonstrate(self, random: np.random.Generator, steps: int) -> None:
        self.call("demonstrate", random, steps)

    def outcomes(self, candidates: NDArray[np.float32], size: int, last: int) -> NDArray[np.uint8]:
        shape = (len(candidates), last, size, size, 3)
        return self.pictures(shape, "outcomes", candidates.copy(), size, last)

    def close(self) -> None:
        self.call("close")


def finite(values: NDArray[Any]) -> bool:
    return values.dtype.kind in "fiu" and bool(np.isfinite(values).all())
