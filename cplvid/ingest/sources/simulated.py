"""Forecasting streams recorded from the control suites: a flailing walker, and Meta-World's scripts."""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from cplvid.config.control import EnvironmentSettings
from cplvid.core.noise import stable_seed
from cplvid.data.manifest import FRAME_SIZE, Side
from cplvid.data.validation import is_validation
from cplvid.envs.base import PixelEnv
from cplvid.envs.metaworld import MetaWorldEnv
from cplvid.envs.resettable.base import wander
from cplvid.envs.suites import SUITES
from cplvid.ingest.cards import read_card
from cplvid.ingest.plan import FrameSequence, Plan
from cplvid.ingest.sources.pushers import recordings_of

RECORDED = {"walker": SUITES["dmc"], "metaworld": SUITES["metaworld"]}
EPISODES = 80
SETTINGS = EnvironmentSettings(action_repeat=2, episode_steps=94, effects=False)  # 48 frames
SCRIPT_STRAYS = 0.6  # without noise, the frames would predict the actions, which would then add nothing


def plan(name: str, tasks: Sequence[str] | None = None, episodes: int = EPISODES) -> Plan:
    suite, usual = RECORDED[name], read_card(name).tasks
    stride = next(iter(usual.values()))
    strides: dict[str, int | None] = dict.fromkeys(suite.choose_tasks(tasks or list(usual)), stride)
    action_size = max(environment(name, task).action_size for task in strides)
    environment.cache_clear()
    record = partial(record_episode, name, action_size)
    options = {"episodes": episodes, **SETTINGS.model_dump(exclude={"together"}), **suite.versions()}
    return Plan(name, strides, recordings_of(strides, episodes, record, str(action_size)), options)


@lru_cache(maxsize=1)
def environment(name: str, task: str) -> PixelEnv:
    return RECORDED[name].make(task, FRAME_SIZE, SETTINGS)


def record_episode(name: str, action_size: int, task: str, side: Side, episode: int) -> list[FrameSequence]:
    env, seed = environment(name, task), stable_seed("recorded", task, side, episode)
    actions = wander(np.random.default_rng([seed, 1]), SETTINGS.agent_steps, env.action_size)
    frames = [env.reset(seed=seed)[0]]
    for action in actions:
        if isinstance(env, MetaWorldEnv):
            action[:] = np.clip(env.scripted_action() + SCRIPT_STRAYS * action, -1, 1)
        frames.append(env.step(action)[0])
    padded = np.pad(actions, ((0, 0), (0, action_size - env.action_size)))
    return [FrameSequence(np.stack(frames), padded, validation=side == "train" and is_validation(episode))]
