"""Control as the driver sees it."""

from pathlib import Path
from typing import Any, Self

import torch

from cplvid.config.control import ControlSettings
from cplvid.config.entries import Entry
from cplvid.config.recipes import Recipe
from cplvid.control.contract import check_method, check_tasks
from cplvid.control.environments import EnvironmentPool
from cplvid.control.methods import METHODS, find_method
from cplvid.control.probes import ProbedLearner
from cplvid.core import ranks
from cplvid.core.console import note, warn
from cplvid.core.errors import UserError
from cplvid.data.clips import ClipShape
from cplvid.data.schedule import random_order
from cplvid.envs.suites import CustomSuite, Suite, find_suite
from cplvid.records.run import DataRecord, RunFolder, RunRecord, installed_versions
from cplvid.runner.benchmark import Benchmark, has_small_model


class CheckedLearner(ProbedLearner):
    def caches(self, name: str, tasks: int, steps: int) -> set[str]:
        return check_method(name, self.envs.suite, self.tasks, self.settings, self.device, tasks, steps)


class ControlBenchmark(Benchmark):
    methods, find_method = METHODS, staticmethod(find_method)

    def __init__(self, suite: Suite, tasks: list[str], settings: ControlSettings, action_size: int) -> None:
        self.suite, self.settings, self.action_size = suite, settings, action_size
        shape = ClipShape(1, settings.environment.agent_steps, 3, settings.frame_size, action_size)
        self.data = DataRecord(
            name=suite.name, folder="", fingerprint=suite.fingerprint(), tasks=tasks, shape=shape
        )

    @classmethod
    def open(cls, recipe: Recipe, folder: Path | None) -> dict[int, Self]:
        refuse_data_and_ranks(folder)
        suite, settings = find_suite(recipe.data), recipe.settings
        with EnvironmentPool(suite, tasks := suite.choose_tasks(settings.tasks), settings) as envs:
            action_size = envs.action_size
            if isinstance(suite, CustomSuite):
                check_tasks(envs, settings)
        orders = {seed: random_order(tasks, seed) for seed in recipe.seeds if settings.shuffle_tasks}
        return {seed: cls(suite, orders.get(seed, tasks), settings, action_size) for seed in recipe.seeds}

    @classmethod
    def reopen(cls, run: RunFolder, record: RunRecord, folder: Path | None) -> Self:
        refuse_data_and_ranks(folder)
        settings, suite, shape = record.settings, find_suite(record.data.name), record.data.shape
        assert isinstance(settings, ControlSettings) and shape
        opened = cls(suite, suite.choose_tasks(record.data.tasks), settings, shape.action_size)
        if opened.data.fingerprint != record.data.fingerprint:
            warn("The run was trained in other versions of the environments. Its run.json names them.")
        return opened

    def validate(self, entry: Entry, device: torch.device) -> None:
        if (method := find_method(entry.name)).custom:
            note(f"Checking a copy of {entry.label}: it plays its first episodes, and takes a few updates.")
            check_method(entry.name, self.suite, self.data.tasks, entry.settings, device)
        else:
            method.build(self.action_size, entry.settings)

    def is_small(self, record: RunRecord) -> bool:
        settings = record.settings
        assert isinstance(settings, ControlSettings)
        return has_small_model(record, lambda: find_method(record.name).build(self.action_size, settings))

    def facts(self, name: str, settings: ControlSettings) -> dict[str, Any]:
        return {"versions": installed_versions() | self.suite.versions()}

    def learner(self, record: RunRecord, device: torch.device) -> CheckedLearner:
        assert isinstance(record.settings, ControlSettings)
        method = find_method(record.name)
        envs = EnvironmentPool(self.suite, self.data.tasks, record.settings)
        return CheckedLearner(method, envs, record.settings, record.seed, device, record.restarts)


def refuse_data_and_ranks(data: Path | None) -> None:
    if data:
        raise UserError("A control run plays in simulators, so it takes no --data.")
    if ranks.count > 1:
        raise UserError("A control run is one process. In place of torchrun, start a command for each seed.")
