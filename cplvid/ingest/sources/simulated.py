"""Forecasting streams recorded from the control suites: a flailing walker, and Meta-World's scripts."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from cplvid.core.noise import stable_seed
from cplvid.data.manifest import Side
from cplvid.envs.resettable.suites import SETTINGS, MetaWorldSimulator, SuiteSimulator, WalkerSimulator
from cplvid.ingest.cards import read_card
from cplvid.ingest.plan import FrameSequence, Plan
from cplvid.ingest.sources.episodes import film, recordings_of

RECORDED: dict[str, type[SuiteSimulator]] = {"walker": WalkerSimulator, "metaworld": MetaWorldSimulator}
EPISODES = 80


def plan(name: str, tasks: Sequence[str] | None = None, episodes: int = EPISODES) -> Plan:
    suite, usual = RECORDED[name].suite, read_card(name).tasks
    stride = next(iter(usual.values()))
    strides: dict[str, int | None] = dict.fromkeys(suite.choose_tasks(tasks or list(usual)), stride)
    action_size = max(opened(name, task).action_size for task in strides)
    opened.cache_clear()
    record = partial(record_episode, name, action_size)
    options = {"episodes": episodes, **SETTINGS.model_dump(exclude={"together"}), **suite.versions()}
    return Plan(name, strides, recordings_of(strides, episodes, record, str(action_size)), options)


@lru_cache(maxsize=1)
def opened(name: str, task: str) -> SuiteSimulator:
    return RECORDED[name](task)


def record_episode(name: str, action_size: int, task: str, side: Side, episode: int) -> list[FrameSequence]:
    simulator, seed = opened(name, task), stable_seed("recorded", task, side, episode)
    simulator.env.reset(seed=seed)
    filmed = film(simulator, [seed, 1], side, episode)
    assert filmed.actions is not None
    padded = np.pad(filmed.actions, ((0, 0), (0, action_size - simulator.action_size)))
    return [replace(filmed, actions=padded)]
