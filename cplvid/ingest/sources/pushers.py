"""The built-in streams: episodes recorded from the pushers world under random actions."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from cplvid.data.manifest import FRAME_SIZE, Side
from cplvid.data.validation import is_validation
from cplvid.envs.pushers_world import ACTION_SIZE, LABS, VERSION, Pushers, drawn_lab
from cplvid.ingest.cards import read_card
from cplvid.ingest.plan import FrameSequence, Plan, Recording, episodes_by_side

EPISODES = {"pushers": 160, "labs": 80}  # of each lab, for training
SIDES = ("train", "test")
EPISODE_FRAMES = 24
TURN_CHANCE = 0.25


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
    number = list(LABS).index(lab) if lab in LABS else len(LABS) + int(lab.removeprefix("lab"))
    seed = [number, SIDES.index(side), episode]
    world = Pushers(LABS.get(lab) or drawn_lab(number), [*seed, 1])
    actions = wander(np.random.default_rng([*seed, 2]), EPISODE_FRAMES - 1)
    frames = [world.render(FRAME_SIZE)]
    for action in actions:
        world.step(action)
        frames.append(world.render(FRAME_SIZE))
    return [FrameSequence(np.stack(frames), actions, validation=side == "train" and is_validation(episode))]


def wander(random: np.random.Generator, steps: int, size: int = ACTION_SIZE) -> NDArray[np.float32]:
    """Return actions that keep a heading for a few steps. They ignore the scene: no frame foretells them."""
    headings = 2 * random.random((steps, size)) - 1
    turns = np.cumsum(random.random(steps) < TURN_CHANCE)
    return headings[turns % steps].astype(np.float32)
