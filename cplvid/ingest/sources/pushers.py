"""The built-in streams: episodes recorded from the pushers world under random actions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from cplvid.core.errors import UserError
from cplvid.data.manifest import Side
from cplvid.envs.pushers_world import VERSION, lab_number
from cplvid.envs.resettable.labs import LabSimulator
from cplvid.ingest.cards import read_card
from cplvid.ingest.plan import FrameSequence, Plan
from cplvid.ingest.sources.episodes import film, recordings_of

# Of each lab. The few-shot streams test on more than the usual fifth, which would resolve nothing.
EPISODES = {"pushers": 160, "labs": 80, "few_shot": 4, "worn": 4, "other_labs": 4}
TEST_EPISODES = {"few_shot": 24, "worn": 24}
VALIDATION_EPISODES = {"other_labs": 24}  # beside those that train, as a tenth of four is none
SIDES = ("train", "test")
EPISODE_FRAMES = LabSimulator.episode_frames


def plan(tasks: Sequence[str] | None = None, episodes: int | None = None, name: str = "pushers") -> Plan:
    """`tasks` may name any labs, so that a method can be tuned on others than those that test it."""
    usual = read_card(name).tasks
    strides: dict[str, int | None] = dict.fromkeys(tasks or usual, next(iter(usual.values())))
    if len({lab_number(lab) for lab in strides}) < len(strides):
        raise UserError("--tasks names one lab in two ways, as lab1 and lab01 do. Name it once.")
    training, added = episodes or EPISODES[name], VALIDATION_EPISODES.get(name, 0)
    record, stamp = (partial(record_for_tuning, training), str(training)) if added else (record_episode, "")
    recordings = recordings_of(strides, training + added, record, stamp, TEST_EPISODES.get(name))
    return Plan(name, strides, recordings, {"version": VERSION})


def record_episode(lab: str, side: Side, episode: int) -> list[FrameSequence]:
    seed, simulator = [lab_number(lab), SIDES.index(side), episode], LabSimulator(lab)
    simulator.reset([*seed, 1])
    return [film(simulator, [*seed, 2], side, episode)]


def record_for_tuning(training: int, lab: str, side: Side, episode: int) -> list[FrameSequence]:
    validates = side == "train" and episode >= training
    return [replace(one, validation=validates) for one in record_episode(lab, side, episode)]
