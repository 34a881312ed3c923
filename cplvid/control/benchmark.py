"""The runs of a control recipe."""

from collections.abc import Mapping
from pathlib import Path

import torch

from cplvid.core import ranks
from cplvid.config.control import ControlSettings
from cplvid.config.recipes import Recipe
from cplvid.core.console import Meter, say, warn
from cplvid.control.arena import Arena
from cplvid.envs.suites import find_suite
from cplvid.control.learner import ControlLearner, FallsShort
from cplvid.control.methods import find_method
from cplvid.control.probes import Probes
from cplvid.data.clips import ClipShape
from cplvid.core.errors import UserError
from cplvid.records.output import start_run
from cplvid.records.run import DataRecord, RunFolder, RunRecord, installed_versions
from cplvid.records.scores import Row, write_table
from cplvid.core.device import describe
from cplvid.forecasting.inputs import random_order
from cplvid.runner.runner import Runner, score_checkpoints


def plan_runs(recipe: Recipe, data: Path | None, device: torch.device) -> list[RunRecord]:
    """Return a record for every method and seed, having checked all that can be checked."""
    settings = recipe.settings
    assert isinstance(settings, ControlSettings)
    refuse_data_and_ranks(data)
    methods = {name: find_method(name) for name in (settings.baseline, *recipe.methods)}
    suite = find_suite(recipe.data)
    tasks, versions = suite.choose_tasks(settings.tasks), suite.versions()
    with Arena(suite, tasks, settings) as arena:
        shape = ClipShape(1, settings.environment.agent_steps, 3, settings.frame_size, arena.action_size)
    for method in methods.values():
        method.build(shape.action_size, settings)
    return [
        RunRecord(
            recipe=recipe.name,
            method=name,
            seed=seed,
            settings=settings,
            sections=list(method.sections),
            data=DataRecord(
                name=suite.name,
                folder="",
                fingerprint=suite.fingerprint(),
                tasks=random_order(tasks, seed) if settings.shuffle_tasks else tasks,
                shape=shape,
            ),
            hardware=describe(device),
            versions=installed_versions() | versions,
        )
        for seed in recipe.seeds
        for name, method in methods.items()
    ]


def refuse_data_and_ranks(data: Path | None) -> None:
    if data:
        raise UserError("A control run plays in simulators, so it takes no --data.")
    if ranks.count > 1:
        raise UserError("A control run is one process. In place of torchrun, start a command for each seed.")


def run_one(record: RunRecord, out: Path, device: torch.device) -> None:
    if not start_run(record, out):
        return
    settings = record.settings
    assert isinstance(settings, ControlSettings)
    folder = RunFolder.of(out, record.method, record.seed)
    with Arena(find_suite(record.data.name), record.data.tasks, settings) as arena:
        finish(train(folder, arena, settings, device), folder)


def train(folder: RunFolder, arena: Arena, settings: ControlSettings, device: torch.device) -> ControlLearner:
    while True:
        record = folder.read()
        learner = ControlLearner(
            find_method(record.method), arena, settings, record.seed, device, record.restarts
        )
        try:
            with Meter(record.title) as meter:
                Runner(learner, folder, meter).run()
        except FallsShort as short:
            say(f"{record.title}: the first task ended at a return of {short.args[0]:.1f}. Starting again.")
            folder.checkpoint_in_progress.unlink(missing_ok=True)
            folder.write(record.model_copy(update={"restarts": record.restarts + 1}))
        else:
            return learner


def finish(learner: ControlLearner, folder: RunFolder) -> None:
    if learner.total_steps:
        write_table(learner.learning_curve(), folder.learning_curve)
    probes = Probes(learner, folder)
    if (drift := probes.drift()) is not None:
        write_table(drift, folder.drift)
    probes.showcase().write(folder.showcase)
    weights = [weight for agent in learner.agents for weight in agent.trainable()]
    whole = sum(tensor.nbytes for tensor in learner.state.agents.state_dict().values())
    totals = {
        "parameters": sum(weight.numel() for weight in weights),
        "state_bytes": whole,
        "kept_bytes": whole - sum(weight.nbytes for weight in weights),
    }
    folder.write(folder.read().model_copy(update={**totals, "finished": True}))


def score_again(run: RunFolder, settings: ControlSettings, device: torch.device) -> Mapping[str, Row]:
    """Play the matrix's episodes with the run's checkpoints."""
    record = run.read()
    suite, tasks = find_suite(record.data.name), record.data.tasks
    with Arena(suite, suite.choose_tasks(tasks), settings) as arena:
        if suite.fingerprint() != record.data.fingerprint:
            warn("The run was trained in other versions of the simulators. Its run.json names them.")
        learner = ControlLearner(find_method(record.method), arena, settings, record.seed, device)
        return score_checkpoints(learner, run)
