"""One of Gymnasium's MuJoCo tasks as a simulator. From this folder, record it with:

cplvid prepare simulator --simulator mujoco_simulator:Pusher --tasks Pusher-v5

A copy of a MuJoCo environment loses its state, so this saves the physics itself. It draws with MuJoCo's own
renderer, since Gymnasium's draws in the wrong graphics context when several environments are open.
"""

import gymnasium
import mujoco
import numpy as np

from cplvid.api import Simulator

PHYSICS = mujoco.mjtState.mjSTATE_INTEGRATION


class Pusher(Simulator):
    """Random torques seldom reach the object, so add a `policy` before you score planning in it."""

    action_size, tolerance, least_move = 7, 0.05, 0.1

    def __init__(self, task):
        self.env = gymnasium.make(task).unwrapped
        self.model, self.data = self.env.model, self.env.data
        self.renderer = mujoco.Renderer(self.model, 64, 64)  # the size that `prepare` records

    def reset(self, seed):
        self.env.reset(seed=seed)

    def step(self, action):
        self.env.step(action * self.env.action_space.high)
        mujoco.mj_forward(self.model, self.data)  # or pictures and positions lag behind the state

    def render(self, size):
        self.renderer.update_scene(self.data)
        return self.renderer.render()

    def positions(self):
        return [self.data.body("object").xpos]

    def get_state(self):
        state = np.empty(mujoco.mj_stateSize(self.model, PHYSICS))
        mujoco.mj_getState(self.model, self.data, state, PHYSICS)
        return state

    def set_state(self, state):
        mujoco.mj_setState(self.model, self.data, state, PHYSICS)
        mujoco.mj_forward(self.model, self.data)

    def close(self):
        self.renderer.close()
