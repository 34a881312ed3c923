"""Any video or folder of images, brought to one size and frame rate a frame at a time."""

import math
from collections.abc import Callable, Collection, Generator, Iterator
from functools import partial
from itertools import count, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cplvid.core.sizes import FrameSize, Grid, sides, size_of, spelled
from cplvid.data.manifest import FRAME_SIZE, Decoder, Framing
from cplvid.data.resizing import resize
from cplvid.ingest import limits
from cplvid.ingest.video import decord_reader
from cplvid.ingest.video.container import Header, Video
from cplvid.ingest.video.decoding import decode, first_frame, read_stamps
from cplvid.ingest.video.frame_names import frame_numbers
from cplvid.ingest.video.images import images_in, read_image, upright_grid
from cplvid.ingest.video.orientation import is_turned, upright
from cplvid.ingest.video.pixels import RGB, Conversion
from cplvid.ingest.video.timing import Timeline, timeline, with_count

REPEATED = (
    "frames were repeated where the video is slower or stands still, as a player shows them. "
    "Repeats flatter `persistence`; a lower --fps makes fewer"
)
DROPPED = "frames were dropped where the video is faster than its usual rate"
CUT = "a long pause was cut out, so a clip may jump across it. Split the video there"
ONE_BY_ONE = (
    "the frame rate varies, but there is one action for each stored frame, so no frame was repeated and the "
    "slower parts run fast. With --no-actions they keep their speed"
)
MISCOUNTED = "the frames and their timestamps differ in number, so the speed may be uneven"
LUMA = (0.299, 0.587, 0.114)
Picture = Callable[[], RGB]  # most are dropped, and never called


def header_for(path: Path, rows: int | None = None) -> Header:
    """Return the count of frames as played, and the usual rate. Images have no rate."""
    return Header(len(frame_numbers(images_in(path))), 0) if path.is_dir() else as_played(path, rows)[0]


def as_played(path: Path, rows: int | None = None) -> tuple[Header, Timeline]:
    """The `rows` of an action file tell whether its recorder counted frames as played or as stored."""
    header, times, end = read_stamps(path)
    counts = () if rows is None else (rows + 1, rows)
    line = timeline(times, header.rate, limits.HOLD_SECONDS if end is None else limits.GIF_HOLD_SECONDS, end)
    # Where both counts fit, a video's recorder has dropped a frame, and a GIF's writer has merged two.
    if len(times) in counts and (end is None or len(line.sources) not in counts):
        line = line.without_repeats()
    elif counts and len(line.sources) not in counts:
        line = with_count(times, end, header.rate, counts) or line
    return header._replace(frames=len(line.sources)), line


def stride_for(header: Header, fps: float | None) -> float:
    """Return how many of the source's frames pass from one that is kept to the next."""
    return header.rate / fps if fps and header.rate > header.slack * fps else 1.0


def lowered_to(header: Header, fps: float | None) -> float | None:
    """Return `fps`, unless the video counts as having that rate already."""
    return fps if stride_for(header, fps) > 1 else None


def is_kept(number: int, header: Header, fps: float | None) -> bool:
    """Say whether `each_frame` keeps this frame of a video with a constant rate: the first of each tick.

    A frame stands for the half steps before and after it.
    """
    fps = lowered_to(header, fps)
    if not (number and fps):
        return True
    before, now = (math.floor((one / header.rate + 0.5 / header.rate) * fps) for one in (number - 1, number))
    return now > before


def kept_frames(header: Header, fps: float | None) -> list[int]:
    return [number for number in range(header.frames) if is_kept(number, header, fps)]


def frames_after(number: int, steps: int, header: Header, fps: float | None) -> list[int]:
    """Return the numbers of the next frames that would be kept, if the video went on at a constant rate."""
    if not is_kept(number, header, fps):  # the rate has varied, so the start says nothing of what comes
        return [number + round(step * stride_for(header, fps)) for step in range(1, steps + 1)]
    return list(islice((later for later in count(number + 1) if is_kept(later, header, fps)), steps))


def kept_numbers(path: Path, fps: float | None, rows: int | None = None) -> list[int]:
    """Return the numbers of the frames that `each_frame` keeps of a video, however its rate varies."""
    header, line = as_played(path, rows)
    return np.flatnonzero(line.kept(header.rate, lowered_to(header, fps))).tolist()


def each_frame(
    path: Path, framing: Framing, losses: set[str] | None = None, rows: int | None = None
) -> Generator[NDArray[np.uint8] | None, None, None]:
    """Yield each frame as played, as (size, size, C), or None where the frame rate drops it.

    By the time that this ends or is closed, `losses` says what was changed on the way.
    """
    with Conversion(framing.levels, losses) as convert:
        if path.is_dir():
            for name in frame_numbers(images_in(path), convert.losses):
                yield framed(read_image(path / name, name, convert), framing)
        else:
            yield from each_of_video(path, framing, convert, rows)


def each_of_video(
    path: Path, framing: Framing, convert: Conversion, rows: int | None
) -> Iterator[NDArray[np.uint8] | None]:
    header, line = as_played(path, rows)
    fps = lowered_to(header, framing.fps)
    kept, aspect = line.kept(header.rate, fps), header.pixel_aspect
    if aspect != 1 and is_turned(first_frame(path)):
        aspect = 1 / aspect
    changes = {
        CUT: line.cut,
        DROPPED: not fps and not kept.all(),
        REPEATED: not np.diff(line.sources[kept]).all(),
        ONE_BY_ONE: (np.diff(line.ticks(header.rate, fps)) > 1).any(),
    }
    convert.losses.update(change for change, made in changes.items() if made)
    bounds, stored = np.searchsorted(line.sources, np.arange(line.sources[-1] + 2)), 0
    for stored, picture in enumerate(pictures(path, framing.decoder, convert), 1):
        wanted = kept[bounds[stored - 1] : bounds[stored]] if stored < len(bounds) else np.ones(1, bool)
        frame = framed(picture(), framing, aspect) if wanted.any() else None
        yield from (frame if keep else None for keep in wanted)
    if stored != len(bounds) - 1:
        convert.losses.add(MISCOUNTED)


def pictures(video: Video, decoder: Decoder, convert: Conversion) -> Iterator[Picture]:
    """Yield a function for each stored frame, which returns it upright."""
    if decoder == "decord":
        return (rgb.view for rgb in decord_reader.pictures(video, convert))
    return (partial(upright, frame, convert) for frame in decode(video, convert.losses))


def used_grid(path: Path, framing: Framing, pixel_aspect: float) -> Grid:
    """Return the fewest rows and columns that `framed` resizes. A video's first frame stands for all."""
    if path.is_dir():
        grids = [upright_grid(path / name) for name in frame_numbers(images_in(path))]
    elif is_turned(frame := first_frame(path)):
        grids, pixel_aspect = [(frame.width, frame.height)], 1 / pixel_aspect
    else:
        grids = [(frame.height, frame.width)]
    grids = [centre(grid, framing.size, pixel_aspect) if framing.crop else grid for grid in grids]
    return min(rows for rows, _ in grids), min(columns for _, columns in grids)


def unenlarged(grids: Collection[Grid], framing: Framing) -> FrameSize:
    """Return the size of `framing`, or as much of it as enlarges none of these."""
    high, wide = sides(framing.size)
    height, width = min([high, *(rows for rows, _ in grids)]), min([wide, *(columns for _, columns in grids)])
    if framing.crop:  # the crop has the shape that was asked for, so the size must keep it
        height, width = min(height, round(width * high / wide)), min(width, round(height * wide / high))
    return size_of(max(1, height), max(1, width))


def not_enlarged(size: FrameSize, asked: FrameSize, smallest: str) -> str:
    stored = f"Frames are stored at {spelled(size)}, and not {spelled(asked)}"
    return f"{stored}, since enlarging {smallest} would flatter the scores."


def centre(grid: Grid, size: FrameSize, pixel_aspect: float = 1) -> Grid:
    """Return the most rows and columns that have the shape of `size` on a screen."""
    (height, width), (high, wide) = grid, sides(size)
    return (
        min(height, math.ceil(width * pixel_aspect * (high / wide))),
        min(width, math.ceil(height / pixel_aspect * (wide / high))),
    )


def framed(rgb: NDArray[np.uint8], framing: Framing, pixel_aspect: float = 1) -> NDArray[np.uint8]:
    if framing.crop:
        height, width, _ = rgb.shape
        rows, columns = centre((height, width), framing.size, pixel_aspect)
        top, left = (height - rows) // 2, (width - columns) // 2
        rgb = rgb[top : top + rows, left : left + columns]
    return fitted(rgb, framing.grey, max(rgb.shape[:2]) > framing.antialias_above, framing.size)


def fitted(rgb: NDArray[np.uint8], grey: bool, antialias: bool, size: FrameSize) -> NDArray[np.uint8]:
    if grey:
        luma = LUMA[0] * rgb[..., 0:1] + LUMA[1] * rgb[..., 1:2] + LUMA[2] * rgb[..., 2:3]
        rgb = luma.round().astype(np.uint8)
    return resize(rgb[None], antialias=antialias, size=size)[0]


def read_video(
    path: Video, *, grey: bool, antialias: bool, size: FrameSize = FRAME_SIZE
) -> NDArray[np.uint8]:
    """Return all of a short video's stored frames, resized. Shape (T, H, W, C)."""
    return np.stack([fitted(upright(frame), grey, antialias, size) for frame in decode(path)])
