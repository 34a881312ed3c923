"""Going on from a finished run with new tasks, in a new folder and without the earlier tasks' data."""

import filecmp
import shutil
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from cplvid.core import ranks
from cplvid.config.recipes import Recipe, change_settings, stack
from cplvid.config.settings import Settings
from cplvid.core.console import say, warn
from cplvid.data.manifest import Framing, read_manifest
from cplvid.data.sources.catalogue import default_folder
from cplvid.data.streams import ScoredTask, Stream, TrainingTask
from cplvid.core.errors import UserError
from cplvid.core.files import atomic
from cplvid.forecasting.methods import BASELINE, find_method
from cplvid.records.output import start_run
from cplvid.records.run import DataRecord, RunFolder, RunRecord
from cplvid.records.scores import read_table
from cplvid.runner.checkpoint import Checkpoint
from cplvid.core.device import describe, explaining_lack_of_memory
from cplvid.experiment import train_and_score
from cplvid.forecasting.inputs import check_scorable, check_trainable, open_as
from cplvid.runner.sharing import SharedOutput

CHANGEABLE = ("tasks", "split", "training", "evaluation", "adaptation", "speed")


class Continuation:
    """The method, the seed and the settings are the earlier run's. A recipe gives only its data and tasks."""

    def __init__(
        self, earlier: Path, recipe: Recipe | None, data: Path | None, overrides: Mapping[str, Any]
    ) -> None:
        self.earlier = RunFolder(earlier)
        self.record, settings, shape = ranks.on_leader(self.earlier.read_finished_forecaster)
        if find_method(self.record.method).strategy.takes_all_tasks:
            raise UserError(f"{self.record.method} needs every task's data at once, so it cannot go on.")
        if not (recipe or data):
            raise UserError("--from needs the new tasks: name prepared data in --data.")
        self.name = recipe.name if recipe else self.record.recipe
        self.data = data or ranks.on_leader(lambda: default_folder(recipe.data if recipe else ""))
        chosen = {"tasks": recipe.forecasting.tasks if recipe else None, "shuffle_tasks": False}
        self.settings = change_settings(settings, chosen | self.changes(overrides, settings))

        old, prepared = self.record.data.tasks, [task.name for task in read_manifest(self.data).tasks]
        new = [name for name in self.settings.tasks or prepared if name not in old]
        if not new:
            raise UserError(f"{earlier} has learned {', '.join(old)}, and {self.data} adds no task to those.")
        opened = open_as(shape, self.settings, self.data, [*(name for name in old if name in prepared), *new])
        check_trainable(
            replace(opened, training=opened.training[-len(new) :]),
            [self.record.method],
            self.settings,
            self.data,
        )
        if opened.manifest.fingerprint != self.record.data.fingerprint:
            opened = held_out(opened, ranks.on_leader(lambda: read_table(self.earlier.training_sources)))
        check_scorable(opened, self.settings, self.data)
        warn_of_other_framing(self.record.data.framing, opened.manifest.framing)
        self.stream = after(old, new, opened)

    def changes(self, overrides: Mapping[str, Any], settings: Settings) -> dict[str, Any]:
        fixed = {"methods": [self.record.method], "seeds": [self.record.seed], **settings.model_dump()}
        changes = stack(overrides)
        for key, value in stack(fixed, changes).items():
            if key not in CHANGEABLE and (key not in fixed or value != fixed[key]):
                raise UserError(
                    f"With --from, {key} is the earlier run's. Only {', '.join(CHANGEABLE)} can change."
                )
        return {key: changes[key] for key in changes if key in CHANGEABLE}

    @property
    def default_out(self) -> Path:
        return Path("runs", f"{self.name}-{self.settings.budget}-{len(self.stream.training)}-tasks")

    @explaining_lack_of_memory()
    def run(
        self, out: Path, device: torch.device, overwrite: bool, summarise: Callable[[list[RunFolder]], None]
    ) -> None:
        method, seed = self.record.method, self.record.seed
        if RunFolder.of(out, method, seed).path.resolve() == self.earlier.path.resolve():
            raise UserError(f"{self.earlier.path} stays as it is. Choose another --out.")
        say(f"Going on from {self.earlier.path}, with its method, seed and settings.")
        records = [self.new_record(name, device) for name in dict.fromkeys([BASELINE, method])]
        SharedOutput(out, records).run_all(
            lambda record: self.run_one(record, out, device), overwrite, summarise
        )

    def new_record(self, method: str, device: torch.device) -> RunRecord:
        before, manifest = self.record.data, self.stream.manifest
        data = DataRecord(
            name=manifest.name,
            folder=str(self.data.resolve()),
            fingerprint=manifest.fingerprint,
            tasks=self.stream.task_names,
            shape=self.stream.shape,
            framing=manifest.framing,
            inherited=len(before.tasks),
            earlier_fingerprints=[*before.earlier_fingerprints, before.fingerprint],
        )
        return RunRecord(
            recipe=self.name,
            method=method,
            seed=self.record.seed,
            settings=self.settings,
            sections=list(find_method(method).sections),
            data=data,
            hardware=describe(device),
        )

    def run_one(self, record: RunRecord, out: Path, device: torch.device) -> None:
        if ranks.on_leader(lambda: start_run(record, out)):
            folder = RunFolder.of(out, record.method, record.seed)
            if not record.is_baseline:
                ranks.on_leader(lambda: self.hand_over(folder, record.data.inherited))
            train_and_score(record, self.stream, folder, device)

    def hand_over(self, folder: RunFolder, tasks: int) -> None:
        theirs, ours = self.earlier.checkpoint_after(tasks), folder.checkpoint_after(tasks)
        Checkpoint.read(theirs)  # so that damage is reported where it lies
        if ours.exists() and not filecmp.cmp(theirs, ours, shallow=False):
            raise UserError(
                f"{folder.path} was begun from another run. Choose another --out, or add --overwrite."
            )
        for source, copy in ((self.earlier.training_sources, folder.training_sources), (theirs, ours)):
            with atomic(copy) as partial:
                shutil.copyfile(source, partial)


def held_out(stream: Stream, trained_on: pd.DataFrame) -> Stream:
    """Leave out the videos that the earlier run was trained on. Adding a video to a task moves its split."""
    seen, scored = set(trained_on[["task", "source"]].itertuples(index=False, name=None)), []
    for task in stream.scored:
        windows = [window for window in task.windows if (task.name, window.stretch.source) not in seen]
        if len(windows) < len(task.windows):
            warn(f"Some videos of {task.name} are not scored, as the earlier run was trained on them.")
        scored.append(replace(task, windows=windows))
    return replace(stream, scored=scored)


def warn_of_other_framing(before: Framing | None, now: Framing) -> None:
    if before and (before.crop, round(before.fps or 0)) != (now.crop, round(now.fps or 0)):
        options = [
            *([f"--fps {before.fps:g}"] if before.fps else []),
            *([] if before.crop else ["--stretch"]),
        ]
        warn(
            "The new data has another frame rate or crop than the old, and `predict` will follow the new. "
            f"To match the old, prepare it with {' '.join(options) or 'neither --fps nor --stretch'}."
        )


def after(old: list[str], new: list[str], opened: Stream) -> Stream:
    """Put the new tasks after the old. Those have nothing to train on, and are scored if at hand."""
    stretches = {task.name: task.stretches for task in opened.training if task.name in new}
    windows = {task.name: task.windows for task in opened.scored}
    names, shape = [*old, *new], opened.shape
    training = [TrainingTask(name, index, stretches.get(name, []), shape) for index, name in enumerate(names)]
    return Stream(
        opened.manifest, shape, training, [ScoredTask(name, windows.get(name, []), shape) for name in names]
    )
