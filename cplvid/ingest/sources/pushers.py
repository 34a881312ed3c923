"""The built-in streams: episodes recorded from the pushers world under random actions."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from cplvid.data.manifest import FRAME_SIZE, Side
from cplvid.data.validation import is_validation
from cplvid.envs.pushers_world import ACTION_SIZE, VERSION, Pushers, lab_named, lab_number
from cplvid.envs.resettable.base import wander
from cplvid.ingest.cards import read_card
from cplvid.ingest.plan import FrameSequence, Plan, Recording, episodes_by_side

EPISODES = {"pushers": 160, "labs": 80}  # of each lab, for training
SIDES = ("train", "test")
EPISODE_FRAMES = 24


def plan(tasks: Sequence[str] | None = None, episodes: int | None = None, name: str = "pushers") -> Plan:
    strides = read_card(name).choose_tasks(tasks)
    recordings = recordings_of(strides, episodes or EPISODES[name], record_episode)
    return Plan(name, strides, recordings, {"version": VERSION})


def recordings_of(
    tasks: Iterable[str], training: int, record: Callable[..., list[FrameSequence]], stamp: str = ""
) -> list[Recording]:
    return [
        Recording(task, side, f"{task}-{side}-{episode:03d}", partial(record, task, side, episode), stamp)
        for task in tasks
        for side, count in episodes_by_side(training).items()
        for episode in range(count)
    ]


def record_episode(lab: str, side: Side, episode: int) -> list[FrameSequence]:
    seed = [lab_number(lab), SIDES.index(side), episode]
    world = Pushers(lab_named(lab), [*seed, 1])
    actions = wander(np.random.default_rng([*seed, 2]), EPISODE_FRAMES - 1, ACTION_SIZE)
    frames = [world.render(FRAME_SIZE)]
    for action in actions:
        world.step(action)
        frames.append(world.render(FRAME_SIZE))
    return [FrameSequence(np.stack(frames), actions, validation=side == "train" and is_validation(episode))]
