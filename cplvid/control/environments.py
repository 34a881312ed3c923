"""A stream's environments, and playing episodes in them."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager

import numpy as np
import torch
from torch import Tensor

from cplvid.config.control import ControlSettings
from cplvid.control.agent import Memory, Policy
from cplvid.control.episodes import Episodes
from cplvid.core.errors import Diverged, UserError
from cplvid.envs.base import PixelEnv
from cplvid.envs.suites import Suite


class EnvironmentPool(AbstractContextManager["EnvironmentPool"]):
    """Tasks may differ in their number of actions. The agent has the most, and a task reads its first."""

    def __init__(self, suite: Suite, tasks: list[str], settings: ControlSettings) -> None:
        self.suite, self.tasks = suite, tasks
        self.size, self.settings = settings.frame_size, settings.environment
        self.pools: dict[str, list[PixelEnv]] = {task: [] for task in tasks}

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        for pool in self.pools.values():
            while pool:
                pool.pop().close()

    @property
    def action_size(self) -> int:
        return max(self.instances(task, 1)[0].action_size for task in self.tasks)

    def instances(self, task: str, count: int) -> list[PixelEnv]:
        while len(pool := self.pools[task]) < count:
            pool.append(self.suite.make(task, self.size, self.settings))
        return pool[:count]

    def play(self, task: int, seeds: Sequence[int], policy: Policy) -> Iterator[Episodes]:
        """Play an episode for each seed, and yield them in the groups that were played together."""
        for start in range(0, len(seeds), self.settings.together):
            yield self.play_batch(task, seeds[start : start + self.settings.together], policy)

    @torch.no_grad()
    def play_batch(self, task: int, seeds: Sequence[int], policy: Policy) -> Episodes:
        envs = self.instances(self.tasks[task], len(seeds))
        shape = len(seeds), self.settings.agent_steps + 1
        frames = np.zeros((*shape, 3, self.size, self.size), np.uint8)
        actions, rewards = np.zeros((*shape, self.action_size), np.float32), np.zeros(shape, np.float32)
        success = np.full(len(seeds), math.nan, np.float32)
        for place, (env, seed) in enumerate(zip(envs, seeds, strict=True)):
            frames[place, 0] = env.reset(seed=seed)[0].transpose(2, 0, 1)
        memory: Memory | None = None
        for t in range(1, shape[1]):
            chosen, memory = checked(policy(torch.from_numpy(frames[:, t - 1]), memory), actions[:, t].shape)
            actions[:, t] = chosen.cpu().numpy().clip(-1, 1)
            for place, env in enumerate(envs):
                if not env.steps_left:  # it ended early, so it stands still and earns nothing
                    frames[place, t] = frames[place, t - 1]
                    continue
                frame, rewards[place, t], _, _, info = env.step(actions[place, t, : env.action_size])
                frames[place, t] = frame.transpose(2, 0, 1)
                success[place] = np.fmax(success[place], info.get("success", math.nan))
        arrays = frames, np.full(len(seeds), task), actions, rewards, success
        return Episodes(*map(torch.from_numpy, arrays))


def checked(answer: tuple[Tensor, Memory], shape: tuple[int, ...]) -> tuple[Tensor, Memory]:
    if not (isinstance(answer, tuple) and isinstance(answer[0], Tensor)):
        raise UserError("A policy must return a tensor of actions and its memory, which may be ().")
    if answer[0].shape != shape:  # NumPy would broadcast it
        raise UserError(f"A policy must return actions of shape {shape}, and not {tuple(answer[0].shape)}.")
    if answer[0].isnan().any():
        raise Diverged("The agent chose an action that is not a number. Lower its learning rates.")
    return answer
