"""Data to measure on, with no download: the pushers world, in the shape of KTH's clips or of a robot's."""

from functools import partial

import numpy as np

from cplvid.data.manifest import Side
from cplvid.envs.pushers_world import ACTION_SIZE
from cplvid.ingest.plan import FrameSequence, Plan, Recording
from cplvid.ingest.sources.pushers import EPISODE_FRAMES, record_episode

LAB = "oak"
ROBOT_ACTION_SIZE = 68  # as wide as the joined actions of two arms with hands


def grey_plan(train: int, test: int) -> Plan:
    """Plan one task of this many episodes, with one test clip in each."""
    counts: dict[Side, int] = {"train": train, "test": test}
    recordings = [
        Recording(LAB, side, f"{side}-{episode}", partial(grey_episode, side, episode))
        for side, episodes in counts.items()
        for episode in range(episodes)
    ]
    return Plan("footage", {LAB: EPISODE_FRAMES}, recordings)


def grey_episode(side: Side, episode: int) -> list[FrameSequence]:
    [colour] = record_episode(LAB, side, episode)
    return [FrameSequence(colour.frames.mean(-1, keepdims=True).round().astype(np.uint8))]


def labs_plan(labs: int, train: int, test: int) -> Plan:
    """Plan the stream `labs` at any length, with one test clip in each episode."""
    names = [f"lab{number + 1:02d}" for number in range(labs)]
    counts: dict[Side, int] = {"train": train, "test": test}
    recordings = [
        Recording(lab, side, f"{lab}-{side}-{episode}", partial(record_episode, lab, side, episode))
        for lab in names
        for side, episodes in counts.items()
        for episode in range(episodes)
    ]
    return Plan("labs", dict.fromkeys(names, EPISODE_FRAMES), recordings)


def robot_plan(train: int) -> Plan:
    recordings = [
        Recording(LAB, "train", str(episode), partial(robot_episode, episode)) for episode in range(train)
    ]
    return Plan("footage", {LAB: EPISODE_FRAMES}, recordings, standardise=True)


def robot_episode(episode: int) -> list[FrameSequence]:
    [recorded] = record_episode(LAB, "train", episode)
    assert recorded.actions is not None
    return [FrameSequence(recorded.frames, np.tile(recorded.actions, ROBOT_ACTION_SIZE // ACTION_SIZE))]
