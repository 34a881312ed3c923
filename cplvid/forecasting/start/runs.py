"""The trained starts of one experiment's runs: what their records say, and their first weights."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Self

from cplvid.config.forecasting import ForecastingSettings
from cplvid.config.recipes import Recipe
from cplvid.core import ranks
from cplvid.core.console import Meter, say
from cplvid.core.errors import UserError
from cplvid.data.schedule import START
from cplvid.data.streams import Stream
from cplvid.forecasting.continuing import Videos
from cplvid.forecasting.inputs import part_of, rescaled
from cplvid.forecasting.learner import ForecastingLearner
from cplvid.forecasting.methods import find_method
from cplvid.forecasting.start.leaks import seen_by
from cplvid.forecasting.start.loading import load_fitting
from cplvid.forecasting.start.pretraining import pretrain
from cplvid.forecasting.start.source import Source
from cplvid.records.run import Costs, RunFolder, RunRecord, StartRecord


@dataclass
class Start:
    sources: dict[str | None, Source] = field(default_factory=dict)  # by each name that `init` has for it
    seen: Videos = field(default_factory=set)  # by any source, so that all rows are scored on the same clips
    inherited: StartRecord | None = None  # of the run that these go on from

    @classmethod
    def of(cls, recipe: Recipe, stream: Stream) -> Self:
        every, start = [recipe.settings, *(entry.settings for entry in recipe.entries)], cls()
        if START in stream.task_names and any(settings.starts_trained for settings in every):
            raise UserError(f"{START} names the row before the first task. Give that task another name.")
        methods = [find_method(entry.name, entry.settings) for entry in recipe.entries]
        options = {
            key: value for settings in every for key, value in settings.model_dump()["options"].items()
        }
        for name in dict.fromkeys(settings.init for settings in every if settings.init):
            source = ranks.on_leader(
                partial(Source.named, str(recipe.kept_inits.get(name, name)), methods, options)
            )
            if kept := recipe.kept_inits.get(source.pin):  # the source's data may be gone since
                source.copies = ranks.on_leader(partial(Source.read, kept)).copies
            start.sources |= {name: source, source.pin: source}
            start.seen |= seen_by(source, stream, recipe.settings.split)
        return start

    @classmethod
    def after(cls, run: RunFolder, record: RunRecord, stream: Stream, settings: ForecastingSettings) -> Self:
        start = cls(seen={*record.data.seen_before}, inherited=record.start)
        if settings.init:
            start.sources[settings.init] = source = ranks.on_leader(partial(Source.read, run.init))
            start.seen |= seen_by(source, stream, settings.split)
        return start

    def pinned(self, record: RunRecord, whole: Stream) -> RunRecord:
        """A robot that the source knows keeps the action statistics that its weights were trained with."""
        settings, record = record.settings, record.model_copy()
        assert isinstance(settings, ForecastingSettings)
        if shared := self.sources.get(str(record.method_keys.get("init"))):
            record.method_keys = record.method_keys | {"init": shared.pin}
        source = self.sources.get(settings.init)
        if source:
            record.settings = settings.model_copy(update={"init": source.pin})
        if record.data.inherited:
            record.start = None if record.is_baseline else self.inherited
        elif settings.starts_trained:
            record.start = StartRecord(init=source.name if source else "")
            if source and source.action_size == whole.shape.action_size:
                scales = rescaled(whole, source.action_scales, source.robots).action_scales
                record.data = record.data.model_copy(update={"action_scales": scales})
        return record

    def begin(
        self,
        record: RunRecord,
        learner: ForecastingLearner,
        whole: Stream,
        folder: RunFolder,
        store: Path,
        meter: Meter,
    ) -> Costs:
        """A run that has a checkpoint has its weights from that, and its costs too."""
        settings, source = learner.settings, self.sources.get(learner.settings.init)
        if source:
            ranks.on_leader(lambda: None if folder.init.exists() else source.write(folder.init))
        if learner.schedule[0].visits:  # it has no weights, or an earlier run's
            return Costs()
        before = part_of(
            whole.with_scales(record.data.action_scales),
            settings.pretrain.tasks if settings.pretrains else [],
        )
        videos = [(task.name, one.source) for task in before.training for one in task.sequences]
        learner.earlier_videos = [*(source.videos if source else ()), *videos]
        if ranks.on_leader(
            lambda: any(folder.checkpoint_after(one.seen).exists() for one in learner.schedule)
        ):
            return Costs()
        weights, start = source.weights if source else {}, StartRecord()
        if settings.pretrains:
            weights, start = pretrain(record, before, source, learner.device, store, meter)
        start.afresh += load_fitting(learner.state, weights, source.name if source else "the pretraining")
        if source:
            start.init = source.name
            say(f"{record.title}: starts from {source.name}")
        if start.afresh:
            say(f"{record.title}: these layers do not fit, and start afresh: {', '.join(start.afresh)}")
        ranks.on_leader(lambda: folder.update(start=start))
        spent = start.pretrained.costs if start.pretrained else Costs()
        return Costs(train_seconds=spent.train_seconds, machines=spent.machines)
