"""The built-in streams: episodes recorded from the pushers world under random actions."""

from collections.abc import Sequence

from cplvid.data.manifest import Side
from cplvid.envs.pushers_world import VERSION, lab_number
from cplvid.envs.resettable.labs import LabSimulator
from cplvid.ingest.cards import read_card
from cplvid.ingest.plan import FrameSequence, Plan
from cplvid.ingest.sources.episodes import film, recordings_of

EPISODES = {"pushers": 160, "labs": 80}  # of each lab, for training
SIDES = ("train", "test")
EPISODE_FRAMES = LabSimulator.episode_frames


def plan(tasks: Sequence[str] | None = None, episodes: int | None = None, name: str = "pushers") -> Plan:
    strides = read_card(name).choose_tasks(tasks)
    recordings = recordings_of(strides, episodes or EPISODES[name], record_episode)
    return Plan(name, strides, recordings, {"version": VERSION})


def record_episode(lab: str, side: Side, episode: int) -> list[FrameSequence]:
    seed, simulator = [lab_number(lab), SIDES.index(side), episode], LabSimulator(lab)
    simulator.reset([*seed, 1])
    return [film(simulator, [*seed, 2], side, episode)]
