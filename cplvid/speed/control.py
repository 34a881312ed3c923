"""The control cases of `cplvid bench`: Dreamer's updates, and an agent's steps in an environment."""

from itertools import count

import torch

from cplvid.config.control import ControlSettings
from cplvid.config.recipes import read_recipe
from cplvid.config.validation import change_settings
from cplvid.control.environments import EnvironmentPool
from cplvid.control.learner import ControlLearner
from cplvid.control.methods import METHODS
from cplvid.envs.suites import SUITES
from cplvid.speed.cases import Bench, stepping
from cplvid.speed.timing import Case, Workload


def dreamer_on(recipe: str, budget: str, device: torch.device, suite: str | None = None) -> ControlLearner:
    """Return a learner on the stream's first task, with episodes short enough to be timed several times."""
    resolved = read_recipe(recipe, {"budget": budget}, [ControlSettings])
    steps = min(resolved.settings.environment.episode_steps, 100)
    settings = change_settings(resolved.settings, {"environment.episode_steps": steps})
    chosen = SUITES[suite or resolved.data]
    envs = EnvironmentPool(chosen, list(chosen.stream[:1]), settings)
    return ControlLearner(METHODS["dreamer"], envs, settings, 0, device)


def updates(budget: str, bench: Bench) -> Case:
    """The walker's agent, on frames that need no simulator. The timed updates collect no episode."""
    learner = dreamer_on("dmc", budget, bench.device, "pushers")
    learner.begin(learner.schedule[0])
    loop = learner.loop(learner.schedule[0])
    steps, first = count(), learner.collection.schedule.first_updates
    return Case(None, stepping(lambda: loop.step(next(steps) % first), loop.readback, 1), None)


def acting(recipe: str, bench: Bench) -> Case:
    """Simulator steps, with the rendering and the `fast` agent's choices."""
    learner = dreamer_on(recipe, "fast", bench.device)
    settings, policy = learner.settings.environment, learner.agent_for(0).policy(0, explore=True)
    seeds = range(settings.together)
    steps = len(seeds) * settings.episode_steps
    return Case(None, Workload(lambda: learner.envs.play_batch(0, seeds, policy), steps), None)
