"""Forecasting as the driver sees it."""

from pathlib import Path
from typing import Any, Self

import torch

from cplvid.config.entries import Entry
from cplvid.config.forecasting import ForecastingSettings
from cplvid.config.keys import Keys
from cplvid.config.recipes import Recipe
from cplvid.config.validation import change_settings
from cplvid.core import ranks
from cplvid.core.console import Meter, note
from cplvid.core.errors import UserError
from cplvid.data.manifest import MANIFEST, read_manifest
from cplvid.data.schedule import visit_names
from cplvid.data.streams import Stream
from cplvid.data.visits import plan_visits
from cplvid.forecasting.catalogue import METHODS
from cplvid.forecasting.continuing import allowed_changes, held_out, open_after, without
from cplvid.forecasting.contract import Contract
from cplvid.forecasting.detectors import detector_of
from cplvid.forecasting.evaluation.planning import PlanningScorer
from cplvid.forecasting.inputs import (
    after_pretraining,
    check_scorable,
    check_single_pass,
    check_trainable,
    open_as,
    open_whole,
)
from cplvid.forecasting.learner import ForecastingLearner
from cplvid.forecasting.methods import find_method
from cplvid.forecasting.metrics.action_space import report_position_columns
from cplvid.forecasting.metrics.choice import ALWAYS, chosen_metrics
from cplvid.forecasting.models.persistence import Persistence
from cplvid.forecasting.models.sensors import needed_by
from cplvid.forecasting.settings import Settings
from cplvid.forecasting.start.loading import load_fitting
from cplvid.forecasting.start.runs import Start
from cplvid.forecasting.strategies.base import Strategy, needs_boundaries
from cplvid.ingest.cards import read_card
from cplvid.ingest.sources.catalogue import SOURCES
from cplvid.ingest.sources.dispatch import default_folder
from cplvid.nn.backbone import backbones_of, require_backbones
from cplvid.records.run import Costs, DataRecord, RunFolder, RunRecord
from cplvid.runner.allotment import using_threads
from cplvid.runner.benchmark import Benchmark, Outline, has_small_model


class ForecastingBenchmark(Benchmark):
    methods, find_method = METHODS, staticmethod(find_method)

    def __init__(
        self, whole: Stream, settings: ForecastingSettings, folder: Path, start: Start | None = None
    ) -> None:
        """The `whole` stream has the tasks of pretraining too, if they are still to be learned."""
        self.whole, self.settings, self.folder, self.starts = whole, settings, folder, start or Start()
        self.stream = stream = without(after_pretraining(whole, settings), self.starts.seen)
        order = settings.schedule.visits(stream.task_names)
        self.data = DataRecord(
            name=stream.manifest.name,
            folder=str(folder.resolve()),
            fingerprint=stream.manifest.fingerprint,
            tasks=stream.task_names,
            order=order if len(order) > len(stream.task_names) else [],
            shape=stream.shape,
            framing=stream.manifest.framing,
            action_scales=stream.action_scales,
            robots=stream.robots,
            left_out=stream.left_out,
            seen_before=sorted(self.starts.seen),
        )

    @classmethod
    def open(cls, recipe: Recipe, folder: Path | None) -> dict[int, Self]:
        settings, data = recipe.settings, folder or ranks.on_leader(lambda: default_folder(recipe.data))
        whole = open_whole(settings, data, recipe.seeds[0])
        start = Start.of(recipe, after_pretraining(whole, settings))
        first = cls(whole, settings, data, start).stream
        if len(set(ranks.on_each(lambda: first.manifest.fingerprint))) > 1:
            raise UserError(
                f"{data} holds different data on different machines. Copy one machine's to the others."
            )
        check_scorable(first, settings, data)
        if settings.planning.goals:
            PlanningScorer(first, settings).check()
        if settings.actions and {"action_ranking", "action_recovery"} & {*settings.evaluation.metrics}:
            with using_threads(1):  # each of its thousands of small operations would wait for a busy core
                report_position_columns(first, settings.evaluation.position_columns)
        shuffled = recipe.seeds[1:] if settings.shuffle_tasks else []
        streams = {seed: open_whole(settings, data, seed) for seed in shuffled}
        return {seed: cls(streams.get(seed, whole), settings, data, start) for seed in recipe.seeds}

    @classmethod
    def reopen(cls, run: RunFolder, record: RunRecord, folder: Path | None) -> Self:
        """The run's tasks come first, and then any that are new to it."""
        settings, data = record.settings, folder or Path(record.data.folder)
        assert isinstance(settings, ForecastingSettings)
        manifest = read_manifest(data)
        names, other = [task.name for task in manifest.tasks], manifest.fingerprint != record.data.fingerprint
        order = [name for name in record.data.tasks if name in names]
        order += [name for name in names if other and name not in order]
        stream = open_as(record.data, settings, data, order)
        if other:
            stream = held_out(stream, run)
        stream = without(stream, {*record.data.seen_before})
        check_scorable(stream, settings, data)
        return cls(stream, settings, data)

    @classmethod
    def extend(cls, run: RunFolder, recipe: Recipe | None, folder: Path | None, keys: Keys) -> Self:
        """The settings are the earlier run's. A recipe gives only its data and tasks."""
        record = ranks.on_leader(lambda: run.read(Settings))
        assert isinstance(record.settings, ForecastingSettings)
        if find_method(record.name, record.settings).strategy.takes_all_tasks:
            raise UserError(f"{record.method} needs every task's data at once, so it cannot go on.")
        if not record.settings.schedule.is_plain or record.settings.probes.points:
            raise UserError(f"{run.path} has a schedule or probes of its own, so --from cannot lengthen it.")
        if not (recipe or folder):
            raise UserError("--from needs the new tasks: name prepared data in --data.")
        tasks = forecasting_settings(recipe).tasks if recipe else None
        data = folder or ranks.on_leader(lambda: default_folder(recipe.data if recipe else ""))
        changes = {"tasks": tasks, "shuffle_tasks": False} | allowed_changes(record, keys)
        settings = change_settings(record.settings, changes)
        stream = open_after(run, record, settings, data)
        extended = cls(stream, settings, data, Start.after(run, record, stream, settings))
        extended.data.inherited = len(record.data.tasks)
        extended.data.earlier_fingerprints = [*record.data.earlier_fingerprints, record.data.fingerprint]
        return extended

    @classmethod
    def outline_without_data(cls, recipe: Recipe, entry: Entry) -> Outline | None:
        has_known_tasks = recipe.data in SOURCES.keys() - {"folder", "lerobot", "arrays", "simulator"}
        if not has_known_tasks or Path("data", recipe.data, MANIFEST).exists():
            return None
        settings, method = entry.settings, find_method(entry.name, entry.settings)
        tasks = settings.tasks or settings.schedule.order or list(read_card(recipe.data).tasks)
        if not (tasks := [task for task in tasks if task not in settings.pretrain.tasks]):
            return None
        visits = plan_visits(settings.schedule, tasks, settings.training.steps, recipe.seeds[0], {})
        steps = [0 if method.model is Persistence else visit.steps for visit in visits]
        return visit_names([visit.task for visit in visits]), method.schedule(steps)

    def validate(self, entry: Entry, device: torch.device) -> None:
        contract, users = Contract(entry.name, entry.settings, self.stream, device), ":" in entry.name
        if contract.method.role == "reference" and not entry.settings.planning.goals:
            raise UserError(f"{entry.label} makes no forecasts, so it needs planning.goals above 0.")
        # Building the method also refuses a frame size that it cannot take.
        built = contract.build(seed=0) if users else contract.method.build(self.stream.shape, entry.settings)
        if entry.settings.schedule.hidden:
            check_without_boundaries(entry.label, built)
        if built.trainable():
            check_trainable(self.whole, self.folder, self.data.inherited)
            if source := self.starts.sources.get(entry.settings.init):
                load_fitting(built, source.weights, source.name)
        check_single_pass(self.stream, entry.settings)
        if users and not self.data.inherited:
            note(f"Checking a copy of {entry.label}: it takes a few steps, and is called outside training.")
            contract.check()

    def is_small(self, record: RunRecord) -> bool:
        settings = record.settings
        assert isinstance(settings, ForecastingSettings)
        build = find_method(record.name, settings).build
        return not record.backbones and has_small_model(record, lambda: build(self.stream.shape, settings))

    def facts(self, name: str, settings: ForecastingSettings) -> dict[str, Any]:
        metrics = chosen_metrics(settings.evaluation, self.stream.shape.value_range)
        planning = PlanningScorer(self.stream, settings).metrics() if settings.planning.goals else []
        own = [one.record() for key, one in metrics.items() if key not in ALWAYS]
        backbones = []
        if ":" in name:
            found = backbones_of(find_method(name, settings).build(self.stream.shape, settings))
            backbones = ranks.on_leader(lambda: found)
        return {"metrics": [*planning, *own], "backbones": backbones}

    def pinned(self, record: RunRecord) -> RunRecord:
        return self.starts.pinned(record, self.whole)

    def start(
        self, record: RunRecord, learner: ForecastingLearner, folder: RunFolder, store: Path, meter: Meter
    ) -> Costs:
        return self.starts.begin(record, learner, self.whole, folder, store, meter)

    def learner(self, record: RunRecord, device: torch.device) -> ForecastingLearner:
        settings, data, stream = record.settings, record.data, self.stream
        assert isinstance(settings, ForecastingSettings)
        if data.fingerprint == self.data.fingerprint and data.action_scales != stream.action_scales:
            stream = stream.with_scales(data.action_scales)  # a run keeps those that it began with
        method = find_method(record.name, settings)
        stream = stream.carrying(needed_by(method.model, method.strategy))
        built = ForecastingLearner(method, stream, settings, record.seed, device, data.inherited, data.tasks)
        if record.backbones:  # a worker or another machine finds them anew, and DDP does not send them
            ranks.on_each(lambda: require_backbones(built.state, record.backbones))
        return built


def forecasting_settings(recipe: Recipe) -> ForecastingSettings:
    if not isinstance(recipe.settings, ForecastingSettings):
        raise UserError(
            f"{recipe.name} is a {recipe.settings.kind} recipe, and this takes a forecasting one."
        )
    return recipe.settings


def check_without_boundaries(label: str, strategy: Strategy) -> None:
    if not needs_boundaries(strategy):
        return
    refusal = f"{label} must be told where a task begins and ends, and schedule.boundaries is hidden."
    if not strategy.trainable() or getattr(type(strategy), "plans_ahead", False):
        raise UserError(f"{refusal} No detector can tell it all that it needs, so leave it out.")
    if not detector_of(strategy):
        raise UserError(f"{refusal} Leave it out, or set detector.signal to appearance or error.")
