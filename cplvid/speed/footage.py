"""Data to measure on, with no download: the pushers world in grey, which gives clips of KTH's shape."""

from functools import partial

import numpy as np

from cplvid.data.plan import Plan, Recording, Side, Stretch
from cplvid.data.sources.pushers import EPISODE_FRAMES, record_episode

LAB = "oak"


def grey_plan(train: int, test: int) -> Plan:
    """Plan one task of this many episodes, with one test clip in each."""
    counts: dict[Side, int] = {"train": train, "test": test}
    recordings = [
        Recording(LAB, side, f"{side}-{episode}", partial(grey_episode, side, episode))
        for side, episodes in counts.items()
        for episode in range(episodes)
    ]
    return Plan("footage", {LAB: EPISODE_FRAMES}, recordings)


def grey_episode(side: Side, episode: int) -> list[Stretch]:
    [colour] = record_episode(LAB, side, episode)
    return [Stretch(colour.frames.mean(-1, keepdims=True).round().astype(np.uint8))]
