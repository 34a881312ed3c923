"""Choosing the frames of a video that a forecast starts from, and the actions that go with them."""

from collections import deque
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cplvid.data.actions import as_actions, between, read_actions
from cplvid.data.clips import ClipShape
from cplvid.data.footage import each_frame, header_for, stride_for
from cplvid.data.manifest import Framing
from cplvid.core.errors import UnusableFile, UserError

RATE_OF_IMAGES = 10.0  # only for playing a forecast
Actions = str | Path | ArrayLike | None


class VideoContext(NamedTuple):
    numbers: list[int]
    frames: NDArray[np.uint8]
    actions: NDArray[np.float32] | None  # (context + horizon - 1, A)
    fps: float


def read_context(
    video: Path, framing: Framing, shape: ClipShape, given: Actions, start: int | None
) -> VideoContext:
    """With no `start`, take the last frames for which the actions, if any, reach to the horizon."""
    if not video.exists():
        raise UserError(f"There is no {video}. Name a video, or a folder of numbered images.")
    actions = actions_for(shape, given)
    latest: deque[tuple[int, NDArray[np.uint8]]] = deque(maxlen=shape.context)
    try:
        header = header_for(video)
        ahead = [round(step * stride_for(header, framing.fps)) for step in range(1, shape.horizon + 1)]
        for number, frame in enumerate(each_frame(video, framing)):
            if frame is None or number < (start or 0):
                continue
            in_reach = actions is None or number + ahead[-1] <= len(actions)
            if len(latest) == shape.context and (start is not None or not in_reach):
                break
            latest.append((number, frame))
    except UnusableFile as problem:
        raise UserError(f"{video} cannot be used: {problem}.") from problem
    if len(latest) < shape.context:
        where = f" from frame {start} on" if start else ""
        raise UserError(
            f"The model starts from {shape.context} frames, and {video} gives {len(latest)}{where}."
        )
    numbers, frames = [number for number, _ in latest], np.stack([frame for _, frame in latest])
    if actions is not None:
        if len(actions) < (needed := numbers[-1] + ahead[-1]):
            raise UserError(
                f"Forecasting {shape.horizon} frames after frame {numbers[-1]} takes {needed} rows of "
                f"actions, and there are {len(actions)}. Add rows, or lower the horizon."
            )
        actions = between(actions, [*numbers, *(numbers[-1] + step for step in ahead)])
    fps = header.rate / stride_for(header, framing.fps) or framing.fps or RATE_OF_IMAGES
    return VideoContext(numbers, frames, actions, fps)


def actions_for(shape: ClipShape, given: Actions) -> NDArray[np.float32] | None:
    if given is None:
        if shape.action_size:
            raise UserError(
                f"This model needs actions of {shape.action_size} numbers. Name a file in --actions."
            )
        return None
    if not shape.action_size:
        raise UserError("This model was trained without actions, so it takes none.")
    try:
        actions = read_actions(Path(given)) if isinstance(given, str | Path) else as_actions(given)
    except (UnusableFile, ValueError) as problem:
        raise UserError(f"The actions cannot be used: {problem}.") from problem
    if actions.shape[1] != shape.action_size:
        raise UserError(
            f"This model's actions have {shape.action_size} numbers, and these have {actions.shape[1]}."
        )
    return actions
