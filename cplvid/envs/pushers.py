"""The built-in control task: keep the hand on a lab's one puck, which slides away when it is touched."""

from dataclasses import replace

from cplvid.config.control import EnvironmentSettings
from cplvid.envs.base import Action, Frame, Outcome, PixelEnv
from cplvid.envs.pushers_world import ACTION_SIZE, HAND_RADIUS, LABS, PUCK_RADIUS, Pushers, length

VERSION = 1  # of the reward
REACH = 0.3  # the gap, in table widths, at which the reward has fallen to 0


class PushersEnv(PixelEnv):
    def __init__(self, task: str, size: int, settings: EnvironmentSettings) -> None:
        super().__init__(size, ACTION_SIZE, settings)
        self.world = Pushers(replace(LABS[task], pucks=LABS[task].pucks[:1]))

    def begin(self, seed: int) -> None:
        self.world.reset(seed)

    def advance(self, action: Action) -> Outcome:
        self.world.step(action)
        gap = float(length(self.world.pucks[0] - self.world.hand)) - HAND_RADIUS - PUCK_RADIUS
        return Outcome(min(max(1 - gap / REACH, 0.0), 1.0))

    def render(self) -> Frame:
        return self.world.render(self.size)
