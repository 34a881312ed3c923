"""Joint training before the stream. It is a run of its own, which all methods with its model share."""

import json
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from cplvid.config.forecasting import ForecastingSettings
from cplvid.config.settings import TEST_TIME_SECTIONS, section_of
from cplvid.config.validation import change_settings
from cplvid.core import ranks
from cplvid.core.console import Meter, say
from cplvid.core.locks import taking_turns
from cplvid.core.sources import digest
from cplvid.data.streams import Stream
from cplvid.forecasting.learner import ForecastingLearner
from cplvid.forecasting.methods import find_method
from cplvid.forecasting.models.sensors import needed_by
from cplvid.forecasting.start.loading import load_fitting
from cplvid.forecasting.start.source import Source, weights_for
from cplvid.records.code import Code
from cplvid.records.output import pretraining_name
from cplvid.records.run import Pretrained, RunFolder, RunRecord, StartRecord
from cplvid.runner.benchmark import counting
from cplvid.runner.runner import Runner
from cplvid.runner.sharing import held_by_leader

OF_THE_STREAM = ("pretrain", "episodes", "shuffle_tasks", "schedule", "detector", "probes", "planning")


def pretrain(
    run: RunRecord, stream: Stream, source: Source | None, device: torch.device, store: Path, meter: Meter
) -> tuple[dict[str, Tensor], StartRecord]:
    """Train the run's model on all of `stream`, resume that, or read its result from `store`."""
    name, settings = f"{run.model}+joint", joint_settings(run)
    method, code = find_method(name, settings), Code.of(name, run.kind, run.model, "joint")
    stream = stream.carrying(needed_by(method.model, method.strategy))
    data = run.data.model_copy(update={"tasks": stream.task_names, "order": []})
    record = run.model_copy(update={"method": name, "implementation": "", "settings": settings, "data": data})
    keys = {
        key: value
        for key, value in settings.flat().items()
        if method.reads(key, settings) and section_of(key) not in TEST_TIME_SECTIONS
    }
    scales = [stream.action_scales.get(task) for task in stream.task_names]
    alike = json.dumps([name, code.key, data.fingerprint, stream.shape, scales, keys], default=str)
    folder = RunFolder(store / f"{pretraining_name(run)}-{digest([alike])[:12]}")
    with (
        held_by_leader(taking_turns([folder.lock])),
        closing(ForecastingLearner(method, stream, settings, run.seed, device)) as learner,
    ):
        afresh = load_fitting(learner.state, source.weights, source.name) if source else []
        [whole] = learner.schedule = [replace(learner.schedule[-1], scored=False)]
        done = ranks.on_leader(folder.checkpoint_after(whole.seen).exists)
        doing = "takes the pretraining" if done else "pretrains"
        say(f"{run.title}: {doing} on {', '.join(stream.task_names)}, {whole.steps:,} steps in all")
        ranks.on_leader(lambda: None if folder.exists() else folder.write(record))
        (runner := Runner(learner, folder, meter)).run()
    weights, cost = weights_for(learner.state, whole.seen - 1), Pretrained(costs=runner.position.costs)
    with counting("The FLOPs of pretraining"):
        cost.flops = learner.training_flops(whole.steps)
    return weights, StartRecord(afresh=afresh, pretrained=cost)


def joint_settings(run: RunRecord) -> ForecastingSettings:
    """The `training` is the recipe's, and not what the method has tuned for itself."""
    settings = run.settings
    assert isinstance(settings, ForecastingSettings)
    keys = {key: value for key, value in run.method_keys.items() if section_of(key) == "training"}
    keys |= {"training.steps": settings.pretrain.steps} if settings.pretrain.steps else {}
    plain = {key: ForecastingSettings.model_fields[key].default for key in OF_THE_STREAM}
    return change_settings(settings, keys).model_copy(update=plain | {"tasks": settings.pretrain.tasks})
