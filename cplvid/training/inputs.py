"""Opening the data that the settings ask for, and saying early what cannot work with it."""

from pathlib import Path

from cplvid.config.settings import Settings
from cplvid.console import warn
from cplvid.data.streams import Stream, open_stream
from cplvid.errors import UserError
from cplvid.methods import find_method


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
