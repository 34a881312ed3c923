"""The control suites, seen as the data sets walker and metaworld were recorded from them."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cplvid.config.control import EnvironmentSettings
from cplvid.envs.metaworld import MetaWorldEnv
from cplvid.envs.resettable.base import Simulator
from cplvid.envs.simulators import load
from cplvid.envs.suites import SUITES, Suite

SIZE = 64
SETTINGS = EnvironmentSettings(action_repeat=2, episode_steps=94, effects=False)
SCRIPT_STRAYS = 0.6  # without noise, the frames would predict the actions, which would then add nothing


class SuiteSimulator(Simulator):
    suite: ClassVar[Suite]
    episode_frames = SETTINGS.agent_steps + 1

    def __init__(self, task: str) -> None:
        super().__init__(task)
        self.suite.choose_tasks([task])
        self.env = self.suite.make(task, SIZE, SETTINGS)
        self.action_size = self.env.action_size

    def step(self, action: NDArray[np.float32]) -> None:
        for _ in range(SETTINGS.action_repeat):
            self.env.advance(action)

    def render(self, size: int) -> NDArray[np.uint8]:
        return np.array(Image.fromarray(self.env.render()).resize((size, size), Image.Resampling.BOX))

    def close(self) -> None:
        self.env.close()


class WalkerSimulator(SuiteSimulator):
    """It is only recorded. A walker has no object to place, and it falls over when it takes no action."""

    suite = SUITES["dmc"]


class MetaWorldSimulator(SuiteSimulator):
    suite = SUITES["metaworld"]
    env: MetaWorldEnv
    tolerance, least_move = 0.03, 0.06  # in metres

    def reset(self, seed: int) -> None:
        self.env.begin(2**31 + seed)  # recorded episodes begin from lower seeds

    def step(self, action: NDArray[np.float32]) -> None:
        self.env.inner.curr_path_length = 0  # lifts the time limit, which tried actions would use up
        super().step(action)

    def policy(self, wandering: NDArray[np.float32]) -> NDArray[np.floating]:
        return self.env.scripted_action() + SCRIPT_STRAYS * wandering

    def demonstrate(self, random: np.random.Generator, steps: int) -> None:
        """The script alone: under the recordings' noise it often misses the object."""
        for _ in range(steps):
            self.step(self.env.scripted_action())

    def positions(self) -> NDArray[np.floating]:
        return self.env.inner._get_pos_objects().reshape(-1, 3).copy()

    def get_state(self) -> Any:
        mujoco, inner = load("mujoco"), self.env.inner
        physics = np.empty(mujoco.mj_stateSize(inner.model, parts := mujoco.mjtState.mjSTATE_INTEGRATION))
        mujoco.mj_getState(inner.model, inner.data, physics, parts)
        return physics, self.env.state.copy()

    def set_state(self, state: Any) -> None:
        mujoco, inner = load("mujoco"), self.env.inner
        physics, self.env.state = state
        restore = inner.model, inner.data, physics, mujoco.mjtState.mjSTATE_INTEGRATION
        mujoco.mj_setState(*restore)
        mujoco.mj_forward(inner.model, inner.data)
        mujoco.mj_setState(*restore)  # mj_forward has moved the solver's warm start
