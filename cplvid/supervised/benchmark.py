"""The runs of a `kind: posterior` recipe."""

from collections.abc import Mapping
from pathlib import Path

import torch

from cplvid.core import ranks
from cplvid.config.supervised import SupervisedSettings
from cplvid.config.recipes import Recipe
from cplvid.core.console import Meter
from cplvid.data.sources.catalogue import default_folder
from cplvid.core.errors import UserError
from cplvid.supervised.learner import SupervisedLearner
from cplvid.supervised.methods import METHODS, find_method
from cplvid.supervised.problems import TOYS, Problem, open_problem
from cplvid.supervised.scoring import maps
from cplvid.records.output import start_run
from cplvid.records.run import DataRecord, RunFolder, RunRecord
from cplvid.records.scores import Row
from cplvid.core.device import describe
from cplvid.runner.reuse import reuse_training
from cplvid.runner.runner import Runner, score_checkpoints


def plan_runs(recipe: Recipe, data: Path | None, device: torch.device) -> list[RunRecord]:
    """Return a record for every method and seed, having checked all that can be checked."""
    settings, records = recipe.settings, []
    assert isinstance(settings, SupervisedSettings)
    check_request(recipe.data, data, settings)
    folder = None if recipe.data in TOYS else (data or default_folder(recipe.data)).resolve()
    for seed in recipe.seeds:
        problem = open_problem(recipe.data, folder, settings, seed)
        methods = {name: find_method(name, problem) for name in (settings.baseline, *recipe.methods)}
        for name, method in sorted(methods.items(), key=lambda item: bool(item[1].trains_as)):
            solver = method.solver(problem, settings)
            batches = f", over batches of {settings.evaluation.together}" if solver.batch_wise else ""
            records.append(
                RunRecord(
                    recipe=recipe.name,
                    method=name,
                    seed=seed,
                    settings=settings,
                    sections=list(method.sections),
                    data=DataRecord(
                        name=problem.name,
                        folder=str(folder or ""),
                        fingerprint=problem.fingerprint,
                        tasks=problem.tasks,
                    ),
                    hardware=describe(device),
                    inference=solver.criteria[0] + batches,
                    batch_wise=solver.batch_wise,
                )
            )
    return records


def check_request(name: str, data: Path | None, settings: SupervisedSettings) -> None:
    if name not in (known := (*TOYS, "cifar10")):
        raise UserError(f"A posterior recipe's data is one of {', '.join(known)}, not '{name}'.")
    if name in TOYS and data:
        raise UserError(f"The points of {name} are drawn from the seed, so it takes no --data.")
    if name in TOYS and settings.training.augment:
        raise UserError(f"training.augment is for images, and {name} has points. Set it to false.")
    if ranks.count > 1:
        raise UserError(
            "A posterior run is one process. In place of torchrun, start a command for each seed."
        )


def problem_of(record: RunRecord, settings: SupervisedSettings, data: Path | None = None) -> Problem:
    check_request(record.data.name, data, settings)
    folder = None if record.data.name in TOYS else data or Path(record.data.folder)
    in_order = settings.model_copy(update={"tasks": record.data.tasks, "shuffle_tasks": False})
    return open_problem(record.data.name, folder, in_order, record.seed)


def run_one(record: RunRecord, out: Path, device: torch.device) -> None:
    if not start_run(record, out):
        return
    settings, folder = record.settings, RunFolder.of(out, record.method, record.seed)
    assert isinstance(settings, SupervisedSettings)
    learner = SupervisedLearner(record.method, problem_of(record, settings), settings, record.seed, device)
    if donor := METHODS[record.method].trains_as:
        reuse_training(RunFolder.of(out, donor, record.seed), folder, record, learner.rows)
    with Meter(record.title) as meter:
        Runner(learner, folder, meter).run()
    if record.data.name in TOYS and not record.is_baseline:
        maps(learner.final_solver(), learner.problem, record.seed, device).write(folder.maps)
    weights = learner.state.trainable()
    whole = sum(tensor.nbytes for tensor in learner.state.state_dict().values())
    totals = {
        "parameters": sum(weight.numel() for weight in weights),
        "state_bytes": whole,
        "kept_bytes": whole - sum(weight.nbytes for weight in weights),
    }
    folder.write(folder.read().model_copy(update={**totals, "finished": True}))


def score_again(
    run: RunFolder, problem: Problem, settings: SupervisedSettings, device: torch.device
) -> Mapping[str, Row]:
    record = run.read()
    return score_checkpoints(SupervisedLearner(record.method, problem, settings, record.seed, device), run)
