"""A few steps of each kind of network on the device, against the CPU and against the plain path."""

from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path

import torch

from cplvid.config.control import ControlSettings
from cplvid.config.recipes import read_recipe
from cplvid.control.environments import EnvironmentPool
from cplvid.control.learner import ControlLearner
from cplvid.control.methods import METHODS
from cplvid.core.device import full_precision
from cplvid.data.streams import sample_clips
from cplvid.diagnosis.findings import Finding
from cplvid.envs.suites import SUITES
from cplvid.forecasting.inputs import open_for
from cplvid.forecasting.learner import ForecastingLearner
from cplvid.forecasting.methods import find_method
from cplvid.forecasting.settings import Settings
from cplvid.forecasting.training.gradients import Gradients
from cplvid.nn.step_graphs import STEP_GRAPHS
from cplvid.nn.trials import BF16, COMPILE, GRAPHS, Shortcut, StepResult, Trials

CPU = torch.device("cpu")
STEPS = 3  # a new model repeats its input, and most of its layers have no gradient until it has learned
BRIEF = {"frame_size": 32, "context": 4, "horizon": 3, "training": {"steps": STEPS, "batch_size": 2}}
MODELS = {  # the budget and the method of each
    "fast model": ("fast", "cpl-full"),
    "paper model": ("paper", "cpl-full"),
    "action-flow model": ("fast", "action-flow-by-task+replay"),
}
COMPILED_ON = ("cuda",)
SAME_GRADIENT, SAME_PSNR = 0.02, 0.05


def forecasting(name: str, data: Path, device: torch.device) -> Iterator[Finding]:
    budget, method = MODELS[name]
    keys = BRIEF | {"budget": budget, "evaluation.max_clips": 2, "evaluation.samples": 1}
    keys["speed.compile"] = compiles = device.type in COMPILED_ON
    settings = read_recipe("quickstart", keys, [Settings]).settings
    learner = ForecastingLearner(find_method(method, settings), open_for(settings, data), settings, 0, device)
    learner.begin(learner.schedule[0])
    loop = learner.loop(learner.schedule[0])
    for step in range(STEPS):
        loop.step(step)
    if device == CPU:
        yield Finding(name, "ok", f"{STEPS} steps, then {score(learner):.2f} dB")
        if BF16.key in learner.trials.errors | learner.trials.failed:
            yield verdict_on(name, BF16, learner.trials)
    else:
        yield against_the_cpu(name, learner)
    if device.type == "cuda":
        yield from (
            verdict_on(name, shortcut, learner.trials) for shortcut in (BF16, *graphs_of(learner.trials))
        )
    if compiles:
        yield verdict_on(name, COMPILE, learner.trials)


@full_precision()
def score(learner: ForecastingLearner) -> float:
    return learner.evaluator().score(learner.stream.scored[0]).summary["psnr"]


@full_precision()
def against_the_cpu(name: str, learner: ForecastingLearner) -> Finding:
    twin = ForecastingLearner(learner.method, learner.stream, learner.settings, learner.seed, CPU)
    twin.state, twin.boundaries.labels = deepcopy(learner.state).to(CPU), learner.labels
    clips = sample_clips(learner.stream.training[:1], 2)
    there, here = (StepResult.of(Gradients(one.state), clips.to(one.device), 0.0) for one in (learner, twin))
    error = StepResult(there.losses.cpu(), there.gradient.cpu()).error(here)
    gap = abs(score(learner) - score(twin))
    detail = f"in fp32 its step differs from the CPU's by {error:.1e}, and its score by {gap:.3f} dB"
    return Finding(name, "ok" if error < SAME_GRADIENT and gap < SAME_PSNR else "FAILED", detail)


def control(name: str, device: torch.device) -> Iterator[Finding]:
    settings = read_recipe("control_quickstart", {"budget": "smoke"}, [ControlSettings]).settings
    with EnvironmentPool(suite := SUITES["pushers"], list(suite.stream[:1]), settings) as envs:
        learner = ControlLearner(METHODS["dreamer"], envs, settings, 0, device)
        learner.begin(learner.schedule[0])
        learner.loop(learner.schedule[0]).step(0)
        reached = learner.score(1, lambda episodes: None)[suite.stream[0]].summary["return"]
    yield Finding(name, "ok", f"one update, then a return of {reached:.2f}")
    if device.type == "cuda":
        yield from (verdict_on(name, shortcut, learner.trials) for shortcut in graphs_of(learner.trials))


def graphs_of(trials: Trials) -> list[Shortcut]:
    """A graph of the gradient is tried only if that of the whole step fails."""
    return [STEP_GRAPHS] if trials.allow(STEP_GRAPHS) else [STEP_GRAPHS, GRAPHS]


def verdict_on(network: str, shortcut: Shortcut, trials: Trials) -> Finding:
    check = f"{network} with {shortcut.name}"
    if cause := trials.failed.get(shortcut.key):
        return Finding(check, "falls back", cause)
    if shortcut.key not in trials.errors:
        return Finding(check, "skipped", "this GPU does not have it")
    return Finding(check, "ok", f"it differs from the plain step by {trials.errors[shortcut.key]:.1e}")
