"""Trying a user's environment, agent or strategy before any training, so that a mistake costs seconds."""

from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from typing import cast

import torch

from cplvid.config.control import ControlSettings
from cplvid.control.agent import Agent, AgentStrategy
from cplvid.control.buffer import EpisodeBuffer
from cplvid.control.environments import EnvironmentPool
from cplvid.control.episodes import Episodes
from cplvid.control.learner import ControlLearner
from cplvid.control.methods import find_method
from cplvid.core.console import warn
from cplvid.core.errors import UserError
from cplvid.core.plugins import explaining
from cplvid.data.schedule import Segment
from cplvid.envs.suites import Suite
from cplvid.runner.checkpoint import saved_and_read
from cplvid.runner.unsaved import Unsaved

UPDATES = 3  # on each of two tasks
LOST_STATE = (
    "Make every module in __init__, and keep all that changes in a parameter, a registered buffer or "
    "an EpisodeBuffer. Draw random numbers with torch alone."
)


class HookRecorder(AgentStrategy):
    """It comes after the user's strategies in the MRO, and records which hooks reach the agent."""

    reached: frozenset[str] = frozenset()

    def begin_task(self, task: int) -> None:
        self.reached |= {"begin_task"}
        super().begin_task(task)

    def update_targets(self, step: int) -> None:
        self.reached |= {"update_targets"}
        super().update_targets(step)

    def end_task(self, task: int, buffer: EpisodeBuffer) -> None:
        self.reached |= {"end_task"}
        super().end_task(task, buffer)


def check_tasks(envs: EnvironmentPool, settings: ControlSettings) -> None:
    """Play all the tasks twice, from one seed and with the same actions."""

    def play(task: int) -> Episodes:
        torch.manual_seed(0)
        return envs.play_batch(task, [0], Agent(envs.action_size, settings).act_at_random)

    for task, first in enumerate([*map(play, range(len(envs.tasks)))]):
        if not (first.frames.equal((again := play(task)).frames) and first.rewards.equal(again.rewards)):
            warn(
                f"The task {envs.tasks[task]} does not repeat an episode from its seed, so the methods "
                "will meet different starts. Call super().reset(seed=seed), and draw from self.np_random."
            )


def check_method(
    name: str,
    suite: Suite,
    tasks: list[str],
    settings: ControlSettings,
    device: torch.device,
    seen: int = 2,
    updates: int = UPDATES,
) -> set[str]:
    """Train a copy briefly. Another that loads its checkpoint must then learn and act in the same way.

    Return the paths of the attributes that are only caches.
    """
    *strategies, agent = (method := find_method(name)).load().__bases__
    recorded = replace(method, custom=type("Checked", (*strategies, HookRecorder, agent), {}))

    def learner() -> ControlLearner:
        return ControlLearner(recorded, EnvironmentPool(suite, tasks, settings), settings, 0, device)

    with explaining(f"{name} failed its check"), closing(learner()) as first, closing(learner()) as second:
        first.may_restart = False
        unsaved, rebuilt = (Unsaved(one.method_state, name) for one in (first, second))
        *_, last = segments = first.schedule[:seen]
        for segment in segments:
            first.begin(segment)
            if segment is segments[0]:
                unsaved.find_shared_caches(lambda: try_on_new_episode(first))
            update(first, segment, updates)
            if segment is not last:
                first.end(segment)
        with explaining(f"{name} cannot load its checkpoint", lambda: LOST_STATE):
            second.restore(saved_and_read(first.state), last)
        # A GPU adds numbers up in no fixed order, and a few updates magnify that.
        tolerance = 1e-5 if device.type == "cpu" else 0.05
        losses = {one: update(one, last, 1) for one in (first, second)}
        unsaved.refuse_queues(rebuilt)
        kept, loaded = (torch.tensor(losses[one] + outcome(one, last, updates)) for one in losses)
        if kept.shape != loaded.shape or not kept.allclose(loaded, tolerance, tolerance):
            advice = unsaved.hint() + LOST_STATE
            raise UserError(f"After loading its checkpoint, {name} learns or acts differently. {advice}")
        caches = unsaved.caches_by(rebuilt, (len(segments) + 1) * updates)
        first.end(last)
        hooks = {"begin_task", "end_task", *(["update_targets"] if last.steps else [])}
        if missed := hooks - cast(HookRecorder, first.agent_for(0)).reached:
            raise UserError(f"In {name}, a strategy's {min(missed)} does not call super().{min(missed)}.")
        return caches


def try_on_new_episode(learner: ControlLearner) -> None:
    agent, buffer = learner.agent_for(0), deepcopy(learner.state.buffer)
    buffer.clear(capacity=1)
    buffer.add(next(learner.evaluate(0, 1, f"check {torch.rand(())}", 1)))
    if agent.trainable():
        agent.train()(agent.sample(buffer, agent.schedule.batch_size).to(agent.device))


def update(learner: ControlLearner, segment: Segment, updates: int) -> list[float]:
    if not segment.steps:
        return []
    loop = learner.loop(segment)
    steps = range(min(updates, segment.steps))
    return [loss for step in steps for losses in loop.step(step) for loss in losses.values()]


def outcome(learner: ControlLearner, segment: Segment, updates: int) -> list[float]:
    """Return the losses of a few more updates, and the first actions on the first task."""
    losses = update(learner, segment, updates)
    episode = next(learner.evaluate(0, segment.seen, "check", 1))
    return [*losses, *learner.inferred_correctly(0, episode), *episode.actions[0, 1].tolist()]
