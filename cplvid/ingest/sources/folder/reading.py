"""From one of a user's videos to its sequences. This runs in a worker."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cplvid.core.errors import UnusableFile, UserError
from cplvid.core.sizes import Grid
from cplvid.data.leaks.likeness import RUN
from cplvid.data.manifest import Framing
from cplvid.ingest.actions.columns import FileSummary
from cplvid.ingest.actions.files import read_action_file
from cplvid.ingest.plan import FrameSequence, Misfit
from cplvid.ingest.sources.folder.layout import Found
from cplvid.ingest.video.container import Header
from cplvid.ingest.video.footage import each_frame, header_for, used_grid
from cplvid.ingest.video.lost_picture import PictureLost
from cplvid.ingest.video.pieces import SEQUENCE_BYTES, in_pieces

HEAD = 2 * RUN  # in frames that are kept


class Inspected(NamedTuple):
    video: Found
    header: Header
    actions: FileSummary | None
    grid: Grid  # the rows and columns that are left after the crop


def inspect(video: Found, framing: Framing, clip_length: int) -> Inspected:
    """Raise `UnusableFile` for what shows without decoding."""
    files = video.action_files
    actions = read_action_file(files[0], framing.action_columns) if len(files) == 1 else None
    header = header_for(video.path, len(actions.rows) if actions else None)
    check_long_enough(header.frames, clip_length)
    if actions:
        check_count(len(actions.rows), header.frames)
    grid = used_grid(video.path, framing, header.pixel_aspect)
    return Inspected(video, header, FileSummary.of(actions) if actions else None, grid)


def check_long_enough(frames: int, clip_length: int) -> None:
    if frames < clip_length:
        raise Misfit(f"it is too short: it gives {frames} frames, and a clip has {clip_length}")


def check_count(actions: int, frames: int) -> None:
    if actions not in (frames - 1, frames):
        raise UnusableFile(f"it has {actions} actions for {frames} frames")


def read_through(read: Callable[[], Iterator[FrameSequence]]) -> None:
    deque(read(), maxlen=0)


def read_sequences(
    path: Path, table: Path | None, framing: Framing, clip_length: int, order: Sequence[str], stride: float
) -> Iterator[FrameSequence]:
    """A task has a `stride` if any of its videos loses frames."""
    actions = read_action_file(table, framing.action_columns).in_order(order) if table else None
    rows, losses = None if actions is None else len(actions), set[str]()

    def kept_frames() -> Iterator[tuple[int, NDArray[np.uint8]]]:
        count = kept = 0
        try:
            for count, frame in enumerate(each_frame(path, framing, losses, rows), 1):
                if frame is not None and (rows is None or count <= rows + 1):
                    kept += 1
                    yield count - 1, frame
        except PictureLost as problem:
            raise UserError(f"{path} cannot be used: {problem}.") from problem
        if rows is not None:
            check_count(rows, count)
        check_long_enough(kept, clip_length)

    yield from in_pieces(kept_frames(), actions, stride, framing, clip_length, losses)


def read_head(path: Path, framing: Framing, stride: float) -> NDArray[np.uint8]:
    count = min(round(HEAD * stride), SEQUENCE_BYTES // framing.rgb_bytes)
    each = each_frame(path, framing.model_copy(update={"fps": None}))
    frames: list[NDArray[np.uint8] | None] = []
    with suppress(PictureLost), closing(each):  # the whole video has passed, and its start may be dark
        frames.extend(islice(each, count))
    return np.stack([frame for frame in frames if frame is not None])
