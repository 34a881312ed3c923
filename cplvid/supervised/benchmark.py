"""The supervised problems, whose recipes say `kind: posterior`, as the driver sees them."""

from functools import partial
from pathlib import Path
from typing import Any, Self

import torch

from cplvid.config.entries import Entry
from cplvid.config.recipes import Recipe
from cplvid.config.supervised import SupervisedSettings
from cplvid.core import ranks
from cplvid.core.errors import UserError
from cplvid.ingest.sources.dispatch import default_folder
from cplvid.records.run import DataRecord, RunFolder, RunRecord
from cplvid.runner.benchmark import Benchmark
from cplvid.supervised.learner import SupervisedLearner
from cplvid.supervised.methods import METHODS, find_method
from cplvid.supervised.problems import TOYS, Problem, open_problem


class SupervisedBenchmark(Benchmark):
    methods, find_method = METHODS, staticmethod(find_method)
    settings: SupervisedSettings

    def __init__(
        self, name: str, folder: Path | None, settings: SupervisedSettings, seed: int, hold: bool = True
    ) -> None:
        """Without `hold` the examples are read again for each run, so that many seeds take no more memory."""
        folder, self.settings = None if name in TOYS else folder, settings
        self.open_problem = partial(open_problem, name, folder, settings, seed)
        problem = self.open_problem()
        self.held, fingerprint, tasks = problem if hold else None, problem.fingerprint, problem.tasks
        self.data = DataRecord(name=name, folder=str(folder or ""), fingerprint=fingerprint, tasks=tasks)

    @property
    def problem(self) -> Problem:
        if (problem := self.held or self.open_problem()).fingerprint != self.data.fingerprint:
            raise UserError(
                f"The data has changed since it was opened: {self.data.folder} was prepared anew. "
                "Prepare the same data again, and repeat the command."
            )
        return problem

    @classmethod
    def description(cls, record: RunRecord) -> dict[str, Any]:
        """The problem chooses the network."""
        assert isinstance(record.settings, SupervisedSettings)
        found, network = super().description(record), record.settings.network
        resnet = f"resnet-{2 * network.blocks * len(network.widths) + 2}"
        return found | {"model": found["model"] or ("mlp" if record.data.name in TOYS else resnet)}

    @classmethod
    def open(cls, recipe: Recipe, folder: Path | None) -> dict[int, Self]:
        check_request(recipe.data, folder, recipe.settings)
        folder = None if recipe.data in TOYS else (folder or default_folder(recipe.data)).resolve()
        first = recipe.seeds[0]  # every method is vetted on its problem
        return {seed: cls(recipe.data, folder, recipe.settings, seed, seed == first) for seed in recipe.seeds}

    @classmethod
    def reopen(cls, run: RunFolder, record: RunRecord, folder: Path | None) -> Self:
        assert isinstance(record.settings, SupervisedSettings)
        check_request(record.data.name, folder, record.settings)
        in_order = record.settings.model_copy(update={"tasks": record.data.tasks, "shuffle_tasks": False})
        return cls(record.data.name, folder or Path(record.data.folder), in_order, record.seed)

    def validate(self, entry: Entry, device: torch.device) -> None:
        check_request(self.data.name, None, entry.settings)
        only_for = find_method(entry.name).only_for
        if only_for == ("regression" if self.problem.classifies else "classification"):
            raise UserError(f"{entry.name} is a method for {only_for}, so it cannot learn {self.data.name}.")

    def is_small(self, record: RunRecord) -> bool:
        return self.data.name in TOYS

    def facts(self, name: str, settings: SupervisedSettings) -> dict[str, Any]:
        solver = find_method(name).build(self.problem, settings)
        batches = f", over batches of {settings.evaluation.together}" if solver.batch_wise else ""
        return {"inference": solver.criteria[0] + batches, "batch_wise": solver.batch_wise}

    def learner(self, record: RunRecord, device: torch.device) -> SupervisedLearner:
        assert isinstance(record.settings, SupervisedSettings)
        return SupervisedLearner(find_method(record.name), self.problem, record.settings, record.seed, device)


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
