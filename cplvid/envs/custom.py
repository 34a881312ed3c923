"""A user's Gymnasium environment, seen through what it renders and driven by actions in [-1, 1]."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from PIL import Image

from cplvid.config.control import EnvironmentSettings
from cplvid.core.errors import UserError
from cplvid.core.plugins import explaining, load_callable
from cplvid.envs.base import Action, Frame, Outcome, PixelEnv
from cplvid.envs.simulators import set_up_mujoco

MOST_ACTIONS = 1024  # values in the agent's action
Control = tuple[int, Callable[[Action], Any]]  # how many values it reads, and what it makes of them


def load_maker(name: str) -> Callable[..., Any]:
    set_up_mujoco()  # which the user's module may import
    return load_callable(name)


def control_of(space: spaces.Space[Any]) -> Control:
    """A choice among n takes n values, of which the highest wins."""
    match space:
        case spaces.Box() if space.is_bounded():
            return math.prod(space.shape), partial(within, space)
        case spaces.Discrete():
            return int(space.n), lambda values: int(space.start + values.argmax())
        case spaces.MultiBinary():
            return math.prod(space.shape), lambda values: (values > 0).astype(np.int8).reshape(space.shape)
        case spaces.MultiDiscrete():
            choices = zip(space.nvec.flat, space.start.flat, strict=True)
            size, read = joined([spaces.Discrete(count, start=start) for count, start in choices])
            return size, lambda values: np.array(read(values), space.dtype).reshape(space.shape)
        case spaces.Tuple():
            return joined(list(space.spaces))
        case spaces.Dict():
            size, read = joined(list(space.spaces.values()))
            return size, lambda values: dict(zip(space.spaces, read(values), strict=True))
    raise UserError(f"An agent cannot act in {space}. Give the environment a bounded Box, or a Discrete.")


def within(box: spaces.Box, values: Action) -> Any:
    low, high = box.low.astype(float), box.high.astype(float)
    scaled = low + (values.reshape(box.shape) + 1) / 2 * (high - low)
    return np.asarray((scaled if box.dtype.kind == "f" else scaled.round()).clip(low, high), box.dtype)


def joined(parts: list[spaces.Space[Any]]) -> Control:
    sizes, readers = zip(*map(control_of, parts), strict=True)

    def read(values: Action) -> tuple[Any, ...]:
        shares = np.split(values, np.cumsum(sizes)[:-1])
        return tuple(reader(share) for reader, share in zip(readers, shares, strict=True))

    return sum(sizes), read


class CustomEnv(PixelEnv):
    def __init__(self, maker: str, task: str, size: int, settings: EnvironmentSettings) -> None:
        self.name, make = f"The task {task} of {maker}", load_maker(maker)
        with explaining(f'{maker}("{task}", render_mode="rgb_array") failed'):
            self.inner = make(task, render_mode="rgb_array")
        if not isinstance(self.inner, gymnasium.Env):
            raise UserError(f"{maker} must return a gymnasium.Env, and not {type(self.inner).__name__}.")
        with explaining(f"{self.name} has no usable action_space"):
            action_size, self.read = control_of(self.inner.action_space)
        if not 0 < action_size <= MOST_ACTIONS:
            raise UserError(f"{self.name} needs {action_size} action values. The limit is {MOST_ACTIONS}.")
        super().__init__(size, action_size, settings)
        if (limit := getattr(self.inner.spec, "max_episode_steps", None)) and limit < settings.episode_steps:
            raise self.cut_short(limit)
        self.begin(0)
        self.render()  # MuJoCo aims its camera by the first picture, which must not depend on the run

    def cut_short(self, steps: int) -> UserError:
        """The rest would be filled with steps that earn nothing, and the agent would learn from those."""
        return UserError(
            f"{self.name} cuts an episode off after {steps} steps. "
            f"Set environment.episode_steps to {steps} or less, or lift the task's time limit."
        )

    def mujoco_viewer(self) -> Any:
        """Gymnasium's MuJoCo tasks draw in the graphics context that was used last, so choose their own."""
        if viewer := getattr(getattr(self.inner.unwrapped, "mujoco_renderer", None), "viewer", None):
            viewer.make_context_current()
        return viewer

    def begin(self, seed: int) -> None:
        with explaining(f"{self.name} failed in reset"):
            self.inner.reset(seed=seed)
        self.steps = 0

    def advance(self, action: Action) -> Outcome:
        with explaining(f"{self.name} failed in step"):
            _, reward, terminated, truncated, info = self.inner.step(self.read(action))
            earned, success = float(np.asarray(reward).item()), info.get("success", info.get("is_success"))
        self.steps += 1
        if not math.isfinite(earned):
            raise UserError(f"{self.name} gave a reward of {earned}.")
        if truncated and not terminated and self.steps < self.settings.episode_steps:
            raise self.cut_short(self.steps)
        return Outcome(earned, None if success is None else bool(success), bool(terminated))

    def render(self) -> Frame:
        with explaining(f"{self.name} failed in render"):
            self.mujoco_viewer()
            picture = np.asarray(self.inner.render())
        if picture.dtype != np.uint8 or picture.shape[2:] != (3,):
            found = "nothing" if picture.dtype == object else f"{picture.dtype} of shape {picture.shape}"
            raise UserError(f"{self.name} must render uint8 of shape (H, W, 3), and it gave {found}.")
        return np.array(Image.fromarray(picture).resize((self.size, self.size), Image.Resampling.BOX))

    def close(self) -> None:
        if viewer := self.mujoco_viewer():
            viewer.con.free()  # or its collection would free another task's buffers
        self.inner.close()
