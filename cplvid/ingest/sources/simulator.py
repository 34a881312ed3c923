"""Episodes recorded from a user's own simulator."""

import re
from collections.abc import Sequence
from contextlib import closing
from functools import partial

from pydantic import JsonValue

from cplvid.core.errors import UserError
from cplvid.core.sizes import FrameSize
from cplvid.data.manifest import FRAME_SIZE, PATH_PART, Side
from cplvid.envs.resettable.base import Simulator, episode_seed
from cplvid.envs.resettable.catalogue import make_simulator, simulator_hash
from cplvid.envs.resettable.check import check_simulator
from cplvid.ingest.plan import FrameSequence, Plan, size_option
from cplvid.ingest.sources.episodes import film, recordings_of

EPISODES, STRIDE = 160, 12  # as for the built-in labs
opened: dict[tuple[str, str], Simulator] = {}  # a worker's one simulator, which may be slow to make


def plan(
    name: str,
    simulator: str = "",
    tasks: Sequence[str] | None = None,
    episodes: int = EPISODES,
    size: FrameSize = FRAME_SIZE,
) -> Plan:
    if ":" not in simulator or not tasks:
        raise UserError(
            "Name your class and its tasks, as in "
            "`cplvid prepare simulator --simulator mine:World --tasks a,b`."
        )
    if not isinstance(size, int):
        raise UserError(f"A simulator renders squares, so --frame-size takes one number, not {size}.")
    for task in tasks:
        if not re.fullmatch(PATH_PART, task):
            raise UserError(f"A task names a folder, so '{task}' cannot hold a slash or begin with a dot.")
    with closing(make_simulator(simulator, tasks[0])) as first:
        action_size = first.action_size
    for task in tasks:
        check_simulator(simulator, task, size, action_size)
    options: dict[str, JsonValue] = {"simulator": simulator, "episodes": episodes, **size_option(size)}
    # A stopped command goes on with its episodes only if the class has not been edited since.
    record, stamp = partial(record_episode, simulator, size), str(simulator_hash(simulator))
    return Plan(name, dict.fromkeys(tasks, STRIDE), recordings_of(tasks, episodes, record, stamp), options)


def record_episode(name: str, size: int, task: str, side: Side, episode: int) -> list[FrameSequence]:
    if (name, task) not in opened:
        while opened:
            opened.popitem()[1].close()
        opened[name, task] = make_simulator(name, task)
    simulator, seed = opened[name, task], episode_seed(task, side, episode)
    simulator.reset(seed)
    return [film(simulator, [seed, 1], side, episode, size)]
