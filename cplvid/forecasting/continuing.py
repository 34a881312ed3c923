"""Opening new tasks for a finished run to go on with, without the earlier tasks' data."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from cplvid.config.forecasting import ForecastingSettings
from cplvid.config.keys import stack
from cplvid.core import ranks
from cplvid.core.console import warn
from cplvid.core.errors import UserError
from cplvid.data.manifest import Framing, read_manifest
from cplvid.data.streams import ScoredTask, Stream, TrainingTask
from cplvid.forecasting.inputs import check_scorable, open_as
from cplvid.records.run import RunFolder, RunRecord
from cplvid.records.scores import read_table

Videos = set[tuple[str, str]]  # each with its task
CHANGEABLE = ("tasks", "split", "training", "evaluation", "adaptation", "speed")


def allowed_changes(record: RunRecord, overrides: Mapping[str, Any]) -> dict[str, Any]:
    fixed = {"methods": [record.method], "seeds": [record.seed], **record.settings.model_dump()}
    changes = stack(overrides)
    for key, value in stack(fixed, changes).items():
        if key not in CHANGEABLE and (key not in fixed or value != fixed[key]):
            raise UserError(
                f"With --from, {key} is the earlier run's. Only {', '.join(CHANGEABLE)} can change."
            )
    return {key: changes[key] for key in changes if key in CHANGEABLE}


def open_after(run: RunFolder, record: RunRecord, settings: ForecastingSettings, data: Path) -> Stream:
    old, prepared = record.data.tasks, [task.name for task in read_manifest(data).tasks]
    if not (
        new := [name for name in settings.tasks or prepared if name not in (*old, *settings.pretrain.tasks)]
    ):
        raise UserError(f"{run.path} has learned {', '.join(old)}, and {data} adds no task to those.")
    opened = open_as(record.data, settings, data, [*(name for name in old if name in prepared), *new])
    if opened.manifest.fingerprint != record.data.fingerprint:
        opened = held_out(opened, run)
    opened = without(opened, {*record.data.seen_before})
    check_scorable(opened, settings, data)
    warn_of_other_framing(record.data.framing, opened.manifest.framing)
    # The old tasks come first. They have nothing to train on, and are scored if the data has them.
    sequences = {task.name: task.sequences for task in opened.training if task.name in new}
    names, shape, scored = [*old, *new], opened.shape, {task.name: task for task in opened.scored}
    return replace(
        opened,
        training=[TrainingTask(name, k, sequences.get(name, []), shape) for k, name in enumerate(names)],
        scored=[scored.get(name, ScoredTask(name, [], shape)) for name in names],
        action_scales=record.data.action_scales | opened.action_scales,
        robots=record.data.robots | opened.robots,
    )


def held_out(stream: Stream, run: RunFolder) -> Stream:
    """Leave out the videos that a run learned from other data. Adding a video to a task moves its split."""
    trained_on = ranks.on_leader(lambda: read_table(run.training_sources, ["task", "source"]))
    seen = set(trained_on[["task", "source"]].itertuples(index=False, name=None))
    return without(stream, only_held_out(stream, seen))


def only_held_out(stream: Stream, videos: Videos) -> Videos:
    """The name of a series that is split by time says nothing of its frames."""
    return videos - {(task.name, one.source) for task in stream.scored for one in task.training}


def without(stream: Stream, seen: Videos) -> Stream:
    """Leave these videos' clips out of the scores."""
    scored = []
    for task in stream.scored:
        windows = [window for window in task.windows if (task.name, window.sequence.source) not in seen]
        scored.append(replace(task, windows=windows, left_out=task.left_out + len(task) - len(windows)))
    return replace(stream, scored=scored)


def warn_of_other_framing(before: Framing | None, now: Framing) -> None:
    if before and (before.crop, round(before.fps or 0)) != (now.crop, round(now.fps or 0)):
        options = [f"--fps {before.fps:g}"] if before.fps else []
        options += ["--stretch"] if now.crop and not before.crop else []
        cropping = " Use `prepare folder` without --stretch." if before.crop and not now.crop else ""
        warn(
            "The new data has another frame rate or crop than the old, and `predict` will follow the new. "
            f"To match the old, prepare it with {' '.join(options) or 'its own frame rate'}.{cropping}"
        )
