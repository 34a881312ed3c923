"""Running a recipe: every method with every seed, after all that can be checked has been."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import pandas as pd
import torch

from cplvid.core import ranks
from cplvid.config.control import ControlSettings
from cplvid.config.recipes import Recipe
from cplvid.config.settings import Settings
from cplvid.core.console import Meter
from cplvid.control import experiment as control
from cplvid.data.sources.catalogue import default_folder
from cplvid.data.streams import Stream
from cplvid.core.errors import UserError
from cplvid.forecasting.methods import BASELINE, find_method
from cplvid.posterior.experiments import runs as poster
from cplvid.records.examples import Examples
from cplvid.records.output import start_run
from cplvid.records.run import DataRecord, RunFolder, RunRecord
from cplvid.records.scores import read_table, write_table
from cplvid.forecasting.strategies.base import Strategy
from cplvid.forecasting.contract import Contract
from cplvid.core.device import describe, explaining_lack_of_memory
from cplvid.forecasting.training.flops import training_flops
from cplvid.forecasting.learner import ForecastingLearner
from cplvid.forecasting.inputs import check_scorable, check_trainable, open_for_seeds
from cplvid.runner.reuse import reuse_training
from cplvid.runner.runner import Runner
from cplvid.runner.sharing import SharedOutput


@explaining_lack_of_memory()
def run_recipe(
    recipe: Recipe,
    data: Path | None,
    out: Path,
    device: torch.device,
    overwrite: bool = False,
    summarise: Callable[[list[RunFolder]], None] = lambda runs: None,
) -> list[RunFolder]:
    """Run or resume the recipe. Return the finished runs in `out` that can be ranked with it.

    The leader hands them to `summarise` too, while no other command can change them or the summary.
    """
    if not isinstance(settings := recipe.settings, Settings):
        kind = control if isinstance(settings, ControlSettings) else poster
        return SharedOutput(out, kind.plan_runs(recipe, data, device)).run_all(
            lambda record: kind.run_one(record, out, device), overwrite, summarise
        )
    # A method that can reuse another's training goes after it.
    methods = sorted(
        dict.fromkeys([BASELINE, *recipe.methods]), key=lambda name: bool(find_method(name).trains_as)
    )
    data = data or ranks.on_leader(lambda: default_folder(recipe.data))
    streams = open_for_seeds(settings, data, recipe.seeds)
    stream = streams[recipe.seeds[0]]
    if len(set(ranks.on_each(lambda: stream.manifest.fingerprint))) > 1:
        raise UserError(
            f"{data} holds different data on different machines. Copy one machine's to the others."
        )
    check_trainable(stream, methods, settings, data)
    check_scorable(stream, settings, data)
    for method in methods:
        if ":" in method:
            Contract(method, settings, stream, device).check()
    records = [
        RunRecord(
            recipe=recipe.name,
            method=method,
            seed=seed,
            settings=settings,
            sections=list(find_method(method).sections),
            data=DataRecord(
                name=stream.manifest.name,
                folder=str(data.resolve()),
                fingerprint=stream.manifest.fingerprint,
                tasks=streams[seed].task_names,
                shape=stream.shape,
                framing=stream.manifest.framing,
            ),
            hardware=describe(device),
        )
        for seed in recipe.seeds
        for method in methods
    ]
    return SharedOutput(out, records).run_all(
        lambda record: run_one(record, streams[record.seed], out, device), overwrite, summarise
    )


def run_one(record: RunRecord, stream: Stream, out: Path, device: torch.device) -> None:
    folder, method = RunFolder.of(out, record.method, record.seed), find_method(record.method)
    if not ranks.on_leader(lambda: start_run(record, out)):
        return
    if donor := method.trains_as:
        ranks.on_leader(lambda: reuse_training(RunFolder.of(out, donor, record.seed), folder, record))
    train_and_score(record, stream, folder, device)


def train_and_score(record: RunRecord, stream: Stream, folder: RunFolder, device: torch.device) -> None:
    assert isinstance(record.settings, Settings)
    method, inherited = find_method(record.method), record.data.inherited
    learner = ForecastingLearner(method, stream, record.settings, record.seed, device, inherited)
    with Meter(record.title) as meter:
        (runner := Runner(learner, folder, meter)).run()
    examples, totals = learner.examples(), sizes(learner.state)
    # A run that needed passes of one clip has no room for the count, and finishes without it.
    with suppress(UserError), explaining_lack_of_memory():
        if not inherited:  # the count needs the first task's data
            totals["train_flops"] = training_flops(learner, runner.position.costs)
    ranks.on_leader(lambda: finish(folder, stream, examples, totals))


def sizes(strategy: Strategy) -> dict[str, float]:
    whole, model = (
        sum(one.nbytes for one in part.state_dict().values()) for part in (strategy, strategy.model)
    )
    parameters = sum(parameter.numel() for parameter in strategy.model.parameters())
    return {"parameters": parameters, "state_bytes": whole, "kept_bytes": whole - model}


def finish(folder: RunFolder, stream: Stream, examples: Examples, totals: dict[str, float]) -> None:
    examples.write(folder.examples)
    sources = [(task.name, stretch.source) for task in stream.training for stretch in task.stretches]
    if folder.training_sources.exists():  # those of the run that this one went on from
        sources = [*read_table(folder.training_sources, ["task", "source"]).itertuples(index=False), *sources]
    write_table(pd.DataFrame(sources, columns=["task", "source"]).drop_duplicates(), folder.training_sources)
    folder.write(folder.read().model_copy(update={**totals, "finished": True}))
