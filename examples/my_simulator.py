import numpy as np

from cplvid.api import Simulator

PITCHES = {"grass": ((50, 140, 60), 0.06), "clay": ((180, 90, 50), -0.06)}  # colour, and the boot's speed
RADIUS = 0.09


class Dribble(Simulator):
    """A boot nudges a ball over a pitch. On clay, the controls are reversed."""

    action_size, tolerance, least_move = 2, 0.06, 0.12

    def __init__(self, task):
        self.colour, self.speed = PITCHES[task]

    def reset(self, seed):
        random = np.random.default_rng(seed)
        self.ball, angle = random.uniform(0.4, 0.6, 2), random.uniform(0, 2 * np.pi)
        self.boot = self.ball + 0.25 * np.array([np.cos(angle), np.sin(angle)])

    def step(self, action):
        self.boot = np.clip(self.boot + self.speed * action, RADIUS, 1 - RADIUS)
        away = self.ball - self.boot
        if 0 < (gap := np.linalg.norm(away)) < 2 * RADIUS:
            self.ball = np.clip(self.boot + away * 2 * RADIUS / gap, RADIUS, 1 - RADIUS)

    def render(self, size):
        y, x = (np.indices((size, size)) + 0.5) / size
        picture = np.full((size, size, 3), self.colour, np.uint8)
        for place, colour in (self.ball, (250, 250, 250)), (self.boot, (20, 20, 60)):
            picture[np.hypot(x - place[0], y - place[1]) < RADIUS] = colour
        return picture

    def positions(self):
        return [self.ball]

    def policy(self, wandering):
        """Lean towards the ball, which a wandering boot would seldom meet."""
        return wandering + 2 * np.sign(self.speed) * (self.ball - self.boot)
