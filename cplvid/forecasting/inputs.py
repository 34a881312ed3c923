"""Opening the data that the settings ask for, and saying early what cannot work with it."""

from pathlib import Path

import torch

from cplvid.config.settings import Settings
from cplvid.core.console import warn
from cplvid.data.clips import ClipShape
from cplvid.data.manifest import read_manifest
from cplvid.data.streams import Stream, open_stream
from cplvid.core.errors import UserError
from cplvid.forecasting.metrics.perceptual import SMALLEST_FRAME, lpips_metric
from cplvid.forecasting.methods import find_method
from cplvid.core.noise import stable_seed


def open_for(settings: Settings, data: Path, seed: int | None = None) -> Stream:
    """With `shuffle_tasks`, `seed` draws the order."""
    tasks = settings.tasks
    if settings.shuffle_tasks and seed is not None:
        names = tasks or [task.name for task in read_manifest(data).tasks]
        tasks = random_order(names, seed)
    return open_stream(
        data,
        context=settings.context,
        horizon=settings.horizon,
        actions=settings.actions,
        tasks=tasks,
        split=settings.split,
        frame_size=settings.frame_size,
        max_clips=settings.evaluation.max_clips,
    )


def open_as(shape: ClipShape, settings: Settings, data: Path, tasks: list[str]) -> Stream:
    """Open these tasks for a model that was trained on clips of `shape`."""
    stream = open_for(settings.model_copy(update={"tasks": tasks, "frame_size": shape.size}), data)
    if stream.shape != shape:
        raise UserError(
            f"The run takes {shape.channels} colour channels and {shape.action_size} action numbers, "
            f"and {data} has {stream.shape.channels} and {stream.shape.action_size}. "
            "Name data of the same kind in --data. `prepare folder --grey` gives one channel."
        )
    return stream


def random_order(names: list[str], seed: int) -> list[str]:
    """The first tasks take turns, so that a few seeds give different orders. The rest are drawn afresh."""
    first = sorted(names, key=lambda name: stable_seed("first", name))[seed % len(names)]
    return sorted(names, key=lambda name: (name != first, stable_seed("order", seed, name)))


def open_for_seeds(settings: Settings, data: Path, seeds: list[int]) -> dict[int, Stream]:
    if settings.shuffle_tasks:
        return {seed: open_for(settings, data, seed) for seed in seeds}
    return dict.fromkeys(seeds, open_for(settings, data))


def check_trainable(stream: Stream, methods: list[str], settings: Settings, data: Path) -> None:
    # Building each method also refuses a frame size that it cannot take.
    trains = [bool(find_method(name).build(stream.shape, settings).trainable()) for name in methods]
    if any(trains) and (empty := [task.name for task in stream.training if not len(task)]):
        raise UserError(
            f"{data} has no training clip of {stream.shape.length} frames for {', '.join(empty)}. "
            "Prepare more videos, shorten the clips, or leave that out of `tasks`."
        )


def check_scorable(stream: Stream, settings: Settings, data: Path) -> None:
    blank = [task.name for task in stream.scored if not task.windows]
    if len(blank) == len(stream.scored):
        origin = " Validation takes only every tenth training trajectory." if settings.split == "val" else ""
        raise UserError(
            f"{data} has no {settings.split} clip of {stream.shape.length} frames.{origin} "
            "Prepare more videos, or longer ones."
        )
    if blank:
        warn(f"There are no {settings.split} clips of {', '.join(blank)}, so the scores are partial.")
    alone = [task.name for task in stream.scored if len(task.windows) == 1]
    if alone and settings.evaluation.shuffle_actions:
        warn(f"The actions of {', '.join(alone)} are not shuffled: that takes two clips, and each has one.")
    if trunk := settings.evaluation.lpips:
        if stream.shape.size < SMALLEST_FRAME[trunk]:
            raise UserError(f"LPIPS with {trunk} needs frames of {SMALLEST_FRAME[trunk]} pixels or more.")
        lpips_metric(trunk, settings.evaluation.lpips_weights, torch.device("cpu"))
