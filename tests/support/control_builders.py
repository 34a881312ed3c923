"""Tiny control experiments."""

import pytest
from builders import CPU, run_recipe

from cplvid.control.environments import EnvironmentPool
from cplvid.control.learner import ControlLearner
from cplvid.control.loop import ControlLoop
from cplvid.control.methods import find_method
from cplvid.envs import simulators
from cplvid.envs.suites import SUITES
from cplvid.experiment import load_recipe
from cplvid.records.run import RunFolder
from cplvid.runner import runner

TINY_CONTROL = {"budget": "smoke", "frame_size": 16, "tasks": ["oak", "ice"]}
TINY_CONTROL |= {"ewc.normalise": True, "ewc.task_gains": True}  # as at `fast`
# The published layers, but narrow.
NARROW_PAPER = {
    "frame_size": 64,
    "dreamer": {"vision": "convolutions", "depth": 2, "layer_norm": False, "world_optimiser": "adam"},
    "generator": {"patch": 1, "backdrop": False, "widths": [4, 4], "frames_per_clip": 1},
}
needs_simulators = pytest.mark.skipif(not simulators.installed(), reason="needs the extra `control`")


def control_recipe(overrides=None):
    return load_recipe("control_quickstart", TINY_CONTROL | (overrides or {}))


def learner_for(method, overrides=None, device=CPU):
    settings = control_recipe(overrides).settings
    envs = EnvironmentPool(SUITES["pushers"], settings.tasks, settings)
    return ControlLearner(find_method(method), envs, settings, 0, device)


def learn(learner, task):
    learner.begin(segment := learner.schedule[task])
    loop = learner.loop(segment)
    history = [loop.step(step) for step in range(segment.steps)]
    learner.end(segment)
    return history


def on_second_task(method, overrides=None, device=CPU):
    """Return the agent and the loop, when the second task's first episodes have been played."""
    learn(learner := learner_for(method, overrides, device), 0)
    learner.begin(learner.schedule[1])
    learner.collect(range(1, 2), 0)
    return learner.agent_for(1), learner.loop(learner.schedule[1])


def run_control(out, method, overrides=None, device=CPU):
    run_recipe(control_recipe({"methods": [method], **(overrides or {})}), None, out, device)
    return RunFolder.of(out, method, 0)


def stop_at(monkeypatch, count):
    steps, step = [], ControlLoop.step

    def stopping(loop, number):
        steps.append(number)
        if len(steps) == count:
            raise KeyboardInterrupt
        return step(loop, number)

    monkeypatch.setattr(ControlLoop, "step", stopping)
    monkeypatch.setattr(runner, "CHECKPOINT_SECONDS", 0)
    return steps
