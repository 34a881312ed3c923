import gymnasium
import numpy as np

from cplvid.api import Metric


class Error(Metric):
    higher_is_better = False

    def __call__(self, forecast, truth, context):
        return (forecast - truth).abs().mean(dim=(2, 3, 4))


class Dimmer(gymnasium.Env):
    """The action changes the brightness, and the reward is highest at the goal."""

    action_space = gymnasium.spaces.Box(-1, 1, (1,))
    observation_space = gymnasium.spaces.Box(0, 1, (1,), np.float64)

    def __init__(self, goal, render_mode):
        self.goal, self.render_mode = goal, render_mode

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.light = self.np_random.uniform(0, 1, 1)
        return self.light, {}

    def step(self, action):
        self.light = np.clip(self.light + 0.1 * action, 0, 1)
        return self.light, 1 - abs(self.light[0] - self.goal), False, False, {}

    def render(self):
        return np.full((8, 8, 3), 255 * self.light[0], np.uint8)


def make(task, render_mode):
    return Dimmer({"dark": 0.1, "bright": 0.9}[task], render_mode)
