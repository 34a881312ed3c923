"""Choosing the frames of a video that a forecast starts from, and the actions that go with them."""

from bisect import bisect
from collections import deque
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from cplvid.core.console import warn
from cplvid.core.errors import UnusableFile, UserError
from cplvid.data.clips import ClipShape
from cplvid.data.manifest import Framing
from cplvid.data.resizing import resize
from cplvid.forecasting.prediction.actions import OwnActions
from cplvid.ingest.actions.files import as_actions, read_actions
from cplvid.ingest.sources.lerobot.one_episode import RobotEpisode
from cplvid.ingest.video.container import Header
from cplvid.ingest.video.footage import each_frame, framed, frames_after, header_for, kept_numbers, stride_for
from cplvid.ingest.video.pixels import Conversion

RATE_OF_IMAGES = 10.0  # only for playing a forecast
Video = str | Path | ArrayLike
Actions = str | Path | ArrayLike | None


class VideoContext(NamedTuple):
    numbers: list[int]
    frames: NDArray  # (T, H, W, C): uint8, or an array's own values
    actions: OwnActions | None
    fps: float


def read_context(
    video: Video | RobotEpisode, framing: Framing, shape: ClipShape, given: Actions, start: int | None
) -> VideoContext:
    """With no `start`, take the last frames, or of a file with its own actions, the last that they cover."""
    name = video if isinstance(video, str | Path | RobotEpisode) else "this array"
    latest: deque[tuple[int, NDArray[np.uint8]]] = deque(maxlen=shape.context)
    covered, losses = latest.copy(), set[str]()  # the last frames from which the actions reach the horizon
    try:
        recorded = given is None and shape.action_size
        actions = (
            video.actions() if recorded and isinstance(video, RobotEpisode) else actions_for(shape, given)
        )
        rows = None if actions is None else len(actions)
        header, kept, each = open_frames(video, framing, shape, losses, rows)

        def ahead(number: int) -> list[int]:
            """Return the frames to forecast: those that `prepare` would keep, and then more at its pace."""
            known = kept[(place := bisect(kept, number)) : place + shape.horizon]
            last, lacking = [number, *known][-1], shape.horizon - len(known)
            return known + frames_after(last, lacking, header, framing.fps)

        count = 0
        for count, frame in enumerate(each, 1):
            if frame is None or count <= (start or 0):
                continue
            if len(latest) == shape.context and start is not None:
                break
            latest.append((count - 1, frame))
            if rows is not None and ahead(count - 1)[-1] <= rows:
                covered.append(latest[-1])
        if isinstance(each, Generator):
            each.close()  # which completes `losses`
    except UnusableFile as problem:
        raise UserError(f"{name} cannot be used: {problem}.") from problem
    for loss in sorted(losses):
        warn(f"In {name}, {loss}.")
    if len(latest) < shape.context:
        where = f" from frame {start} on" if start else ""
        raise UserError(
            f"The model starts from {shape.context} frames, and {name} gives {len(latest)}{where}."
        )
    is_recording = isinstance(video, str | Path | RobotEpisode) and rows in (count - 1, count)
    if start is None and is_recording and len(covered) == shape.context:
        latest = covered
    numbers, frames = [number for number, _ in latest], np.stack([frame for _, frame in latest])
    if frames.shape[1:3] != shape.scored_grid:
        frames = resize(frames, antialias=True, size=shape.frame_size)
    stride = stride_for(header, framing.fps)
    own = None if actions is None else OwnActions.covering(actions, numbers, ahead(numbers[-1]), stride)
    return VideoContext(numbers, frames, own, header.rate / stride or framing.fps or RATE_OF_IMAGES)


def open_frames(
    video: Video | RobotEpisode, framing: Framing, shape: ClipShape, losses: set[str], rows: int | None
) -> tuple[Header, list[int], Iterator[NDArray[np.uint8] | None]]:
    """Return the header, the numbers of the frames that `prepare` would keep, and the frames.

    An array has no rate, so all of its frames count. They are cropped and resized as a video's are.
    """
    if isinstance(video, RobotEpisode):
        return video.header, [], video.each_frame(framing, losses)
    if isinstance(video, str | Path):
        if not (path := Path(video)).exists():
            raise UserError(f"There is no {path}. Name a video, or a folder of numbered images.")
        kept = [] if path.is_dir() else kept_numbers(path, framing.fps, rows)
        return header_for(path, rows), kept, each_frame(path, framing, losses, rows)
    with Conversion(framing.levels, losses) as convert:
        frames = as_frames(video, convert)
    if frames.shape[1:3] == shape.scored_grid:  # already as the model takes them
        framing = framing.model_copy(update={"size": shape.frame_size})
    colour = (frame.repeat(3 // frame.shape[2], 2) for frame in frames)
    return Header(len(frames), 0), [], (framed(frame, framing) for frame in colour)


def as_frames(given: ArrayLike, convert: Conversion | None = None) -> NDArray[np.uint8]:
    """Return (T, H, W, C) uint8 frames of one channel or three."""
    frames = as_array(given)
    if frames.ndim == 4 and frames.shape[1] in (1, 3) and frames.shape[3] > 4:
        frames = np.moveaxis(frames, 1, -1)
    elif frames.ndim == 3 and frames.shape[2] > 4:
        frames = frames[..., None]
    if frames.ndim != 4 or frames.shape[3] not in (1, 3) or not frames.size:
        raise UserError(
            f"The frames have shape {frames.shape}. Give one clip as (T, H, W, C), (T, C, H, W) or "
            "(T, H, W), with 1 channel or 3."
        )
    if convert and convert.levels and frames.dtype.kind in "fiu" and frames.dtype != np.uint8:
        return np.stack([convert.of_samples(frame) for frame in frames])
    if frames.dtype.kind == "f" and ((frames >= 0) & (frames <= 1)).all():
        return (frames.astype(np.float32) * 255).round().astype(np.uint8)
    if frames.dtype != np.uint8:
        span = f" from {frames.min():g} to {frames.max():g}" if frames.dtype.kind in "fiu" else ""
        raise UserError(f"The frames are {frames.dtype}{span}. Give uint8, or floats from 0 to 1.")
    return frames


def as_array(given: ArrayLike) -> NDArray:
    if isinstance(given, torch.Tensor):
        return (given.float() if given.is_floating_point() else given).numpy(force=True)
    given = [in_colour(one) for one in given] if isinstance(given, list | tuple) else in_colour(given)
    try:
        return np.asarray(given)
    except (TypeError, ValueError) as problem:
        raise UserError(f"Give one array of numbers ({problem}).") from problem


def in_colour(given: Any) -> Any:
    """NumPy would read a palette's indices as grey levels, and an alpha channel as a width."""
    is_coded = isinstance(given, Image.Image) and (given.mode == "P" or len(given.getbands()) > 1)
    return given.convert("RGB") if is_coded else given


def actions_for(shape: ClipShape, given: Actions) -> NDArray[np.float32] | None:
    if given is None:
        if shape.action_size:
            raise UserError(
                "This model needs actions. Name a file in --actions, or in Python pass `actions`."
            )
        return None
    if not shape.action_size:
        raise UserError("This model was trained without actions, so it takes none.")
    try:
        return read_actions(Path(given)) if isinstance(given, str | Path) else as_actions(as_array(given))
    except (UnusableFile, ValueError) as problem:
        raise UserError(f"The actions cannot be used: {problem}.") from problem
