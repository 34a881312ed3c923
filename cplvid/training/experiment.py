"""Running a recipe: every method with every seed, after all that can be checked has been."""

import shutil
from pathlib import Path

import torch

from cplvid.config.recipes import Recipe
from cplvid.config.settings import Settings
from cplvid.console import Meter, say, warn
from cplvid.data.sources.catalogue import default_folder
from cplvid.data.streams import Stream, open_stream
from cplvid.errors import UserError
from cplvid.files import atomic
from cplvid.methods import BASELINE, find_method
from cplvid.records.run import DataRecord, RunFolder, RunRecord
from cplvid.training.device import describe
from cplvid.training.forecasting import ForecastingLearner
from cplvid.training.runner import Runner


def run_recipe(
    recipe: Recipe, data: Path | None, out: Path, device: torch.device, overwrite: bool = False
) -> list[RunFolder]:
    """Run or resume the recipe. Return the finished runs in `out` that can be ranked with it."""
    settings = recipe.settings
    # A method that can reuse another's training goes after it.
    methods = sorted(
        dict.fromkeys([BASELINE, *recipe.methods]), key=lambda name: bool(find_method(name).trains_as)
    )
    data = data or default_folder(recipe.data)
    stream = open_for(settings, data)
    check_stream(stream, methods, settings, data)
    about_data = DataRecord(
        name=stream.manifest.name,
        folder=str(data.resolve()),
        fingerprint=stream.manifest.fingerprint,
        tasks=stream.task_names,
        shape=stream.shape,
    )
    records = [
        RunRecord(
            recipe=recipe.name,
            method=method,
            seed=seed,
            settings=settings,
            data=about_data,
            hardware=describe(device),
        )
        for seed in recipe.seeds
        for method in methods
    ]
    for record in records:
        claim(RunFolder.of(out, record.method, record.seed), record, overwrite)
    say(f"{recipe.name} at the {settings.budget} budget, on {describe(device)}")
    for record in records:
        run_one(record, stream, out, device)
    return comparable_runs(out, records[0])


def open_for(settings: Settings, data: Path) -> Stream:
    return open_stream(
        data,
        context=settings.context,
        horizon=settings.horizon,
        actions=settings.actions,
        tasks=settings.tasks,
        split=settings.split,
        frame_size=settings.frame_size,
        max_clips=settings.evaluation.max_clips,
    )


def check_scored(stream: Stream, settings: Settings, data: Path) -> None:
    blank = [task.name for task in stream.scored if not task.windows]
    if len(blank) == len(stream.scored):
        raise UserError(
            f"{data} has no {settings.split} clip of {stream.shape.length} frames. "
            "Prepare more videos, or shorten the context or the horizon."
        )
    if blank:
        warn(f"There are no {settings.split} clips of {', '.join(blank)}, so the scores are partial.")


def check_stream(stream: Stream, methods: list[str], settings: Settings, data: Path) -> None:
    trains = [bool(find_method(name).build(stream.shape, settings).trainable()) for name in methods]
    if any(trains) and (empty := [task.name for task in stream.training if not len(task)]):
        raise UserError(
            f"{data} has no training clip of {stream.shape.length} frames for {', '.join(empty)}. "
            "Prepare more videos, shorten the clips, or leave that out of `tasks`."
        )
    check_scored(stream, settings, data)


def claim(folder: RunFolder, record: RunRecord, overwrite: bool) -> None:
    """Make sure that the folder is free for this run, or holds an earlier part of it."""
    if folder.exists() and overwrite:
        folder.discard()
    elif folder.exists():
        if differences := folder.read().differences(record):
            shown = "; ".join(differences[:4]) + ("; and more" if differences[4:] else "")
            raise UserError(
                f"{folder.path} holds another experiment: {shown}. "
                "Choose another --out, or add --overwrite to replace it."
            )
    elif any(folder.path.glob("[!.]*")):
        raise UserError(f"{folder.path} holds files but no run. Move them, or choose another --out.")


def run_one(record: RunRecord, stream: Stream, out: Path, device: torch.device) -> None:
    folder, method = RunFolder.of(out, record.method, record.seed), find_method(record.method)
    title = f"{record.method}, seed {record.seed}"
    if not folder.exists():
        folder.write(record)
    elif folder.read().finished:
        say(f"{title}: already finished")
        return
    else:
        say(f"{title}: resuming")
    folder.remove_partial_files()
    if method.trains_as:
        reuse_training(RunFolder.of(out, method.trains_as, record.seed), folder, record)
    learner = ForecastingLearner(method, stream, record.settings, record.seed, device)
    with Meter(title) as meter:
        Runner(learner, folder, meter).run()
    learner.examples().write(folder.examples)
    record = folder.read()
    record.parameters = sum(parameter.numel() for parameter in learner.state.model.parameters())
    record.state_bytes = sum(tensor.nbytes for tensor in learner.state.state_dict().values())
    record.finished = True
    folder.write(record)


def reuse_training(donor: RunFolder, folder: RunFolder, record: RunRecord) -> None:
    tasks = len(record.data.tasks)
    if donor.exists() and donor.checkpoint_after(tasks).exists() and not donor.read().differences(record):
        with atomic(folder.checkpoint_after(tasks)) as partial:
            shutil.copyfile(donor.checkpoint_after(tasks), partial)


def comparable_runs(out: Path, reference: RunRecord) -> list[RunFolder]:
    runs = []
    for folder in RunFolder.all_in(out):
        record = folder.read()
        if differences := record.differences(reference):
            warn(f"{folder.path} is not ranked: {differences[0]}.")
        elif record.finished:
            runs.append(folder)
    return runs
