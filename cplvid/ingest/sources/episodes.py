"""Recording episodes from a simulator, for every simulated data set."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from cplvid.data.manifest import FRAME_SIZE, Side
from cplvid.data.validation import is_validation
from cplvid.envs.resettable.base import Simulator, bounded, wander
from cplvid.ingest.plan import FrameSequence, Recording, episodes_by_side


def recordings_of(
    tasks: Iterable[str],
    training: int,
    record: Callable[..., list[FrameSequence]],
    stamp: str = "",
    test: int | None = None,
) -> list[Recording]:
    counts = episodes_by_side(training)
    counts["test"] = test or counts["test"]
    return [
        Recording(task, side, f"{task}-{side}-{episode:03d}", partial(record, task, side, episode), stamp)
        for task in tasks
        for side, count in counts.items()
        for episode in range(count)
    ]


def film(
    simulator: Simulator, seed: list[int], side: Side, episode: int, size: int = FRAME_SIZE
) -> FrameSequence:
    """Record a simulator that has just been reset, under its policy. The seed is that of the actions."""
    actions = wander(np.random.default_rng(seed), simulator.episode_frames - 1, simulator.action_size)
    frames = [simulator.render(size)]
    for action in actions:
        action[:] = bounded(simulator.policy(action))
        simulator.step(action)
        frames.append(simulator.render(size))
    return FrameSequence(np.stack(frames), actions, validation=side == "train" and is_validation(episode))
