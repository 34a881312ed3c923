"""A trained model as a Gymnasium environment."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.envs.registration import EnvSpec
from numpy.typing import ArrayLike, NDArray

from cplvid.core.errors import UserError
from cplvid.data.clips import as_pictures, to_uint8
from cplvid.forecasting.prediction.rollouts import Rollouts
from cplvid.forecasting.prediction.trained import TrainedModel

Reward = Callable[[NDArray, NDArray], float]  # of an observation, and the own-unit action that led to it


class WorldModelEnv(gym.Env[NDArray, NDArray]):
    """Observations are the model's forecasts. Actions are from -1 to 1, which stand for `bounds`.

    An episode is the rollout of its actions, with noise from the seed of `reset`. It never terminates, and is
    truncated at `max_steps`. A step has a constant cost, so `simvp` or a model with only `forward` reads just
    its latest frames, and may drift from its rollout. The default `bounds` are -1 and 1, or where actions are
    standardised, two deviations around their mean. `info["action"]` is in the robot's own units.
    """

    def __init__(
        self,
        model: TrainedModel,
        frames: ArrayLike | None = None,
        *,
        past_actions: ArrayLike | None = None,
        task: str | None = None,
        reward: Reward | None = None,
        max_steps: int = 100,
        bounds: tuple[ArrayLike, ArrayLike] | None = None,
        render_mode: str | None = None,
    ) -> None:
        """With no `frames`, an episode starts from a grey picture, unless `reset` is given some."""
        if render_mode not in (None, "rgb_array") or max_steps < 1:
            raise UserError("`render_mode` is None or 'rgb_array', and `max_steps` is 1 or more.")
        given = {"frames": frames, "past_actions": past_actions, "task": task, "bounds": bounds}
        # A function, unlike `kwargs`, is not copied with the spec.
        self.spec = EnvSpec(
            "cplvid/WorldModel-v0",
            lambda **more: WorldModelEnv(model, **given, reward=reward, max_steps=max_steps, **more),  # type: ignore[arg-type]
        )
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": model.framing.fps or 10}
        self.model, self.reward, self.max_steps, self.render_mode = model, reward, max_steps, render_mode
        size, values = (*model.shape.scored_grid, model.shape.channels), model.shape.value_range
        if frames is None:
            frames = values.unscaled(np.full(size, 0.5)) if values else np.full(size, 0.5)
            task = task or (model.tasks[-1] if model.action_scales and past_actions is None else None)
        self.rollouts, self.steps = Rollouts(model, frames, past_actions, task), 0
        # The spaces are one robot's, so its task stays.
        task = self.rollouts.task if self.rollouts.scale else task
        self.start: dict[str, Any] = {"frames": frames, "past_actions": past_actions, "task": task}
        self.bounds = self.rollouts.bounds(bounds)
        self.action_space = gym.spaces.Box(-1, 1, (self.rollouts.numbers,), np.float32)
        most = float(np.finfo(np.float32).max)
        self.observation_space = (
            gym.spaces.Box(-most, most, size, np.float32)
            if values
            else gym.spaces.Box(0, 255, size, np.uint8)
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray, dict[str, Any]]:
        """`options` may have other `frames` for this episode, and their `past_actions`."""
        super().reset(seed=seed)
        if options and options.keys() - {"past_actions"} != {"frames"}:
            raise UserError(f"The options are `frames` and perhaps `past_actions`, not {', '.join(options)}.")
        start: dict[str, Any] = self.start | ({"past_actions": None} | options if options else {})
        self.rollouts, self.steps = Rollouts(self.model, **start, seed=int(self.np_random.integers(2**32))), 0
        return self.observation(), {"task": self.rollouts.task}

    def step(self, action: ArrayLike) -> tuple[NDArray, float, bool, bool, dict[str, Any]]:
        if np.shape(action) != self.action_space.shape:
            raise UserError(f"An action has shape {self.action_space.shape}, not {np.shape(action)}.")
        low, high = self.bounds
        own = (low + high + np.clip(np.asarray(action), -1, 1) * (high - low)) / 2
        self.rollouts.advance(own)
        self.steps += 1
        observation = self.observation()
        reward = float(self.reward(observation, own)) if self.reward else 0.0
        return observation, reward, False, self.steps >= self.max_steps, {"action": own}

    def observation(self) -> NDArray:
        """No space contains NaN, so a missing pixel has its channel's low value."""
        frame, values = self.rollouts.frame.cpu().contiguous(), self.model.shape.value_range
        if not values:
            return to_uint8(frame).numpy()
        return np.where(frame.isnan(), values.low, frame).astype(np.float32)

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        frame, values = self.rollouts.frame.cpu(), self.model.shape.value_range
        picture = as_pictures((torch.from_numpy(values.scaled(frame)) if values else frame).movedim(-1, 0))
        return picture.repeat(3 // picture.shape[2], axis=2)
