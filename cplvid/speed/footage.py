"""Data to measure on, with no download: the pushers world, in the shape of KTH's clips or of a robot's."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from cplvid.data.manifest import Side
from cplvid.envs.pushers_world import ACTION_SIZE
from cplvid.ingest.plan import FrameSequence, Plan, Recording
from cplvid.ingest.sources.pushers import EPISODE_FRAMES, record_episode

LAB = "oak"
ROBOT_ACTION_SIZE = 68  # as wide as the joined actions of two arms with hands


def episodes_of(
    lab: str, train: int, test: int, read: Callable[[Side, int], list[FrameSequence]]
) -> list[Recording]:
    """Each test episode holds one clip."""
    counts: dict[Side, int] = {"train": train, "test": test}
    return [
        Recording(lab, side, f"{lab}-{side}-{episode}", partial(read, side, episode))
        for side, episodes in counts.items()
        for episode in range(episodes)
    ]


def grey_plan(train: int, test: int) -> Plan:
    return Plan("footage", {LAB: EPISODE_FRAMES}, episodes_of(LAB, train, test, grey_episode))


def grey_episode(side: Side, episode: int) -> list[FrameSequence]:
    [colour] = record_episode(LAB, side, episode)
    return [FrameSequence(colour.frames.mean(-1, keepdims=True).round().astype(np.uint8))]


def labs_plan(labs: int, train: int, test: int) -> Plan:
    """Plan the stream `labs` at any length."""
    names = [f"lab{number + 1:02d}" for number in range(labs)]
    recordings = [one for lab in names for one in episodes_of(lab, train, test, partial(record_episode, lab))]
    return Plan("labs", dict.fromkeys(names, EPISODE_FRAMES), recordings)


def robot_plan(train: int) -> Plan:
    return Plan("footage", {LAB: EPISODE_FRAMES}, episodes_of(LAB, train, 0, robot_episode), standardise=True)


def fleet_plan(labs: int, train: int) -> Plan:
    """Plan the stream `labs`, with a robot's actions."""
    plan = labs_plan(labs, 0, 0)
    recordings = [
        one for lab in plan.tasks for one in episodes_of(lab, train, 0, partial(robot_episode, lab=lab))
    ]
    return replace(plan, recordings=recordings, standardise=True)


def robot_episode(side: Side, episode: int, lab: str = LAB) -> list[FrameSequence]:
    [recorded] = record_episode(lab, side, episode)
    assert recorded.actions is not None
    return [FrameSequence(recorded.frames, np.tile(recorded.actions, ROBOT_ACTION_SIZE // ACTION_SIZE))]
