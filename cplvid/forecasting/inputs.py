"""Opening the data that the settings ask for, and saying early what cannot work with it."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cplvid.config.forecasting import ForecastingSettings
from cplvid.config.recipes import usual_settings
from cplvid.core.console import warn
from cplvid.core.errors import UserError, check_tasks
from cplvid.core.memory import explaining_lack_of_memory
from cplvid.core.plugins import explaining
from cplvid.core.sizes import FrameSize, enlarges, sides, spelled
from cplvid.data.leaks.search import SAME_FRAMES
from cplvid.data.manifest import Manifest, read_manifest
from cplvid.data.robots import robot_scales
from cplvid.data.scales import ActionScale
from cplvid.data.schedule import distinct, random_order
from cplvid.data.shards import StoredSequence
from cplvid.data.splits import Sides, Splits
from cplvid.data.streams import ModelInput, Stream, TrainingTask, open_stream
from cplvid.forecasting.metrics.choice import chosen_metrics
from cplvid.forecasting.metrics.measuring import measure
from cplvid.records.run import DataRecord


def open_for(
    settings: ForecastingSettings,
    data: Path,
    seed: int | None = None,
    trained: ModelInput | None = None,
    padded: bool = True,
) -> Stream:
    """Open the stream's own tasks. With `shuffle_tasks`, `seed` draws the order."""
    return after_pretraining(open_whole(settings, data, seed, trained, padded), settings)


def after_pretraining(whole: Stream, settings: ForecastingSettings) -> Stream:
    return part_of(whole, [name for name in whole.task_names if name not in settings.pretrain.tasks])


def part_of(stream: Stream, names: list[str]) -> Stream:
    """Return a stream of these tasks alone, labelled from 0. It keeps the action statistics of all."""
    if names == stream.task_names:
        return stream
    training, scored = [], []
    for label, place in enumerate(map(stream.task_names.index, names)):
        task, held_out = stream.training[place], stream.scored[place]
        training.append(TrainingTask(task.name, label, task.sequences, task.shape))
        scored.append(replace(held_out, windows=[one._replace(task=label) for one in held_out.windows]))
    return replace(stream, training=training, scored=scored)


def open_whole(
    settings: ForecastingSettings,
    data: Path,
    seed: int | None = None,
    trained: ModelInput | None = None,
    padded: bool = True,
) -> Stream:
    """The tasks of pretraining come first, so that the stream shares their shapes, statistics and checks."""
    manifest = read_manifest(data)
    tasks, prepared = settings.tasks, [task.name for task in manifest.tasks]
    if not trained:
        check_tasks(data, settings.pretrain.tasks, prepared, "pretrain.tasks")
        if order := settings.schedule.order:
            check_tasks(data, order, prepared, "schedule.order")
            tasks = distinct(settings.schedule.visits(tasks or order))
    before = [name for name in settings.pretrain.tasks if name in prepared]
    if not (tasks := [name for name in tasks or prepared if name not in before]):
        raise UserError("pretrain.tasks leaves no task for the stream. Take one out of it.")
    if settings.shuffle_tasks and seed is not None:
        tasks = random_order(tasks, seed)
    stream = open_stream(
        data,
        context=settings.context,
        horizon=settings.horizon,
        actions=settings.actions,
        tasks=[*before, *tasks],
        split=settings.split,
        hold_out=settings.hold_out,
        frame_size=trained.shape.frame_size if trained else frame_size_for(settings, manifest),
        max_clips=settings.evaluation.max_clips,
        standardise=settings.standardise_actions,
        trained=trained,
        padded=padded,
    )
    if not settings.episodes:
        return stream
    few = [one if one.name in before else first_episodes(one, settings.episodes) for one in stream.training]
    learned = (trained.scales, trained.robots) if trained else ({}, {})
    return rescaled(replace(stream, training=few), *learned)


def first_episodes(task: TrainingTask, count: int) -> TrainingTask:
    """An episode is a recording, with all of its pieces and cameras."""
    kept = distinct([one.recording for one in task.sequences])[:count]
    return TrainingTask(
        task.name, task.index, [one for one in task.sequences if one.recording in kept], task.shape
    )


def rescaled(stream: Stream, learned: Mapping[str, ActionScale], robots: Mapping[str, str]) -> Stream:
    """Take the action statistics from what the stream trains on, unless the robot is already `learned`."""
    entries = {entry.name: entry for entry in stream.manifest.tasks}
    sides = {
        task.name: Sides(task.sequences, [*scored.held_out])
        for task, scored in zip(stream.training, stream.scored, strict=True)
        if task.name in stream.action_scales
    }
    return stream.with_scales(robot_scales(entries, sides, stream.shape.action_size, learned, robots)[0])


def frame_size_for(settings: ForecastingSettings, manifest: Manifest) -> FrameSize | None:
    """A budget's frame size only saves time, so it is ignored where it would change the truth."""
    size, grid, arrays = settings.frame_size, manifest.frame_shape[:2], bool(manifest.value_range)
    if size is None or sides(size) == grid or not (arrays or enlarges(grid, size)):
        return size
    if size == getattr(usual_settings(settings, manifest.name), "frame_size", None):
        return None
    advice = "Arrays are padded for the model" if arrays else "Video is never enlarged"
    raise UserError(
        f"The data's frames are {grid[0]}x{grid[1]}, and frame_size is {spelled(size)}. Resized truth is "
        f"smoother, and would flatter the scores, so leave it out. {advice}, and "
        "`prepare --frame-size` sets the grid."
    )


def open_as(learned: DataRecord, settings: ForecastingSettings, data: Path, tasks: list[str]) -> Stream:
    """Open these tasks for a model that was trained on the `learned` data.

    If the settings have another horizon, only the scored clips take it. The model is built as it was.
    """
    shape = learned.shape
    assert shape
    manifest = read_manifest(data)
    if bool(shape.value_range) != bool(manifest.value_range):
        kinds = ("arrays", "8-bit video") if shape.value_range else ("8-bit video", "arrays")
        raise UserError(f"The run learned from {kinds[0]}, and {data} holds {kinds[1]}. Correct --data.")
    grid, is_other_data = manifest.frame_shape[:2], manifest.fingerprint != learned.fingerprint
    resized = grid != shape.scored_grid if shape.value_range else enlarges(grid, shape.frame_size)
    if resized and is_other_data:
        raise UserError(
            f"The run takes frames of {spelled(shape.frame_size)}, and {data} has {grid[0]}x{grid[1]}. "
            "Resized truth is smoother, and would flatter the scores. Prepare data of the run's size."
        )
    settings = settings.model_copy(update={"tasks": tasks})
    earlier = trained_sequences(learned, settings, manifest) if is_other_data else []
    trained = ModelInput(shape, learned.action_scales, learned.robots, earlier)
    stream = open_for(settings.model_copy(update={"horizon": shape.horizon}), data, trained=trained)
    if settings.horizon != shape.horizon:
        check_horizon(stream, settings, data)
        stream = replace(stream, scored=open_for(settings, data, trained=trained).scored)
    if stream.shape.channels != shape.channels:
        raise UserError(
            f"The run takes {shape.channels} colour channels, and {data} has {stream.shape.channels}. "
            "Name data of the same kind in --data. `prepare --grey` gives one channel."
        )
    if stream.shape.action_size != shape.action_size:
        raise UserError(
            f"The run's model takes {shape.action_size} action numbers, and {data} has "
            f"{stream.shape.action_size}. Prepare the old and the new tasks together, and train a new run."
        )
    return stream


def check_horizon(stream: Stream, settings: ForecastingSettings, data: Path) -> None:
    """Refuse to lose a task that the training horizon scores, as the mean would then be of other tasks."""
    tasks = Splits(data, stream.manifest).of(stream.task_names, settings.split, settings.hold_out)
    longest = {
        name: max((len(one.frames) - settings.context for one in sides.held_out), default=0)
        for name, sides in tasks.items()
    }
    scored = [name for name in longest if longest[name] >= stream.shape.horizon]
    task = min(scored, key=longest.__getitem__) if scored else max(longest, key=longest.__getitem__)
    if 0 < longest[task] < settings.horizon:
        raise UserError(
            f"The {settings.split} videos of {task} in {data} are too short for a horizon of "
            f"{settings.horizon}. After a context of {settings.context}, the longest that fits is "
            f"{longest[task]}. Choose that, or name data with longer videos in --data."
        )


def trained_sequences(
    learned: DataRecord, settings: ForecastingSettings, other: Manifest
) -> list[StoredSequence]:
    """Return a run's training data, if it is still at hand and can be compared with the `other` data."""
    with suppress(UserError):
        manifest = read_manifest(folder := Path(learned.folder))
        if (manifest.fingerprint, manifest.frame_shape) == (learned.fingerprint, other.frame_shape):
            splits = Splits(folder, manifest)
            names = [name for name in (*settings.pretrain.tasks, *learned.tasks) if name in splits.entries]
            tasks = splits.of(names, settings.split, settings.hold_out)
            return [one for sides in tasks.values() for one in sides.training]
    return []


def check_trainable(stream: Stream, data: Path, first: int = 0) -> None:
    if empty := [task.name for task in stream.training[first:] if not len(task)]:
        raise UserError(
            f"{data} has no training clip of {stream.shape.length} frames for {', '.join(empty)}. "
            "Prepare more videos, shorten the clips, or leave that out of `tasks`."
        )


def check_single_pass(stream: Stream, settings: ForecastingSettings) -> None:
    visits = Counter(settings.schedule.visits(stream.task_names))
    for task in stream.training if settings.schedule.single_pass else ():
        if len(task) < (needed := visits[task.name] * settings.training.batch_size):
            raise UserError(
                f"A single pass needs a batch for each visit, which is {needed} clips of {task.name}, and it "
                f"has {len(task)}. Lower training.batch_size."
            )


def report_left_out(stream: Stream, split: str, data: Path) -> None:
    if not stream.manifest.shared:  # `prepare` also saw the frames that it dropped for the rate
        for found in [note for note in stream.manifest.notes if note.startswith(SAME_FRAMES)][:1]:
            warn(f"{found[:300]} Repeat `cplvid prepare`, as only it can see all that such videos share.")
    if not stream.left_out:
        return
    if not stream.scored_clips:
        raise UserError(
            f"Every {split} clip in {data} shares frames with training, so none can be scored. Remove the "
            "copies. If the data is windows of one series, prepare the series itself, or split them by time."
        )
    counts = ", ".join(f"{count:,} of {task}" for task, count in stream.left_out.items())
    warn(f"Some {split} clips are left out, as they share frames with training: {counts}.")
    if blank := [task.name for task in stream.scored if task.left_out and not task.windows]:
        warn(f"That leaves no clip of {', '.join(blank)}, so the scores are partial.")


def check_scorable(stream: Stream, settings: ForecastingSettings, data: Path) -> None:
    report_left_out(stream, settings.split, data)
    blank = [task.name for task in stream.scored if not (task.windows or task.left_out)]
    if len(blank) == len(stream.scored):
        origin = " Validation takes only every tenth training trajectory." if settings.split == "val" else ""
        raise UserError(
            f"{data} has no {settings.split} clip of {stream.scored[0].shape.length} frames.{origin} "
            "Prepare more videos, or longer ones."
        )
    if blank:
        warn(f"There are no {settings.split} clips of {', '.join(blank)}, so the scores are partial.")
    alone = [task.name for task in stream.scored if task.windows and not task.others]
    if alone and settings.evaluation.shuffle_actions:
        warn(f"The actions of {', '.join(alone)} are not shuffled: that takes two different clips.")
    try_metrics(stream, settings)


def try_metrics(stream: Stream, settings: ForecastingSettings) -> None:
    """Score a repeat of the last frame, so that a metric that cannot work fails before training."""
    task = next(task for task in stream.scored if task.windows)
    shape, clips = task.shape, task.read(task.windows[:2], seed=0)
    last = shape.stored(clips.frames[None, :, shape.context - 1, None])
    masked = [one.name for one in stream.manifest.tasks if one.missing and one.name in stream.task_names]
    for name, metric in chosen_metrics(settings.evaluation, shape.value_range).items():
        if masked and not metric.skips_missing:
            raise UserError(
                f"{masked[0]} has missing pixels, which the metric {name} cannot skip. Leave it out. "
                "A metric of your own can skip the NaN in its frames, and set `skips_missing = True`."
            )
        with (
            explaining_lack_of_memory(shape.frame_size),
            explaining(f"The metric {name} fails on a trial batch"),
        ):
            measure({name: metric}, last.expand(-1, -1, shape.horizon, -1, -1, -1), clips, shape)
