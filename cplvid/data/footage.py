"""Any video or folder of images, brought to one size and frame rate a frame at a time."""

import math
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cplvid.data.images import IMAGE_SUFFIXES, frame_numbers, read_image
from cplvid.data.manifest import Framing
from cplvid.data.video import Header, decode, fitted, scan, upright

SAME_RATE = 1.02  # 29.97 and 30 are one rate


def images_in(folder: Path) -> list[str]:
    names = (path.name for path in folder.iterdir())
    return [name for name in names if name.lower().endswith(IMAGE_SUFFIXES) and not name.startswith(".")]


def header_for(path: Path) -> Header:
    """Images have no rate."""
    return Header(len(frame_numbers(images_in(path))), 0) if path.is_dir() else scan(path)


def stride_for(header: Header, fps: float | None) -> float:
    """Return how many of the source's frames pass from one that is kept to the next."""
    return header.rate / fps if fps and header.rate > SAME_RATE * fps else 1.0


def tick_at(seconds: float, header: Header, fps: float | None) -> int:
    """The first frame of each tick is kept. A frame stands for the half steps before and after it."""
    return math.floor((seconds + 0.5 / header.rate) * (fps or 0))


def kept_frames(header: Header, fps: float | None) -> list[int]:
    """Return the numbers of the frames that `each_frame` keeps of a video with a constant rate."""
    if stride_for(header, fps) == 1:
        return list(range(header.frames))
    firsts: dict[int, int] = {}
    for number in range(header.frames):
        firsts.setdefault(tick_at(number / header.rate, header, fps), number)
    return list(firsts.values())


def frames_after(number: int, steps: int, header: Header, fps: float | None) -> list[int]:
    """Return the numbers of the next frames that would be kept, if the video went on at a constant rate."""
    if (stride := stride_for(header, fps)) == 1:
        return list(range(number + 1, number + 1 + steps))

    def is_kept(number: int) -> bool:
        return tick_at(number / header.rate, header, fps) > tick_at((number - 1) / header.rate, header, fps)

    if not is_kept(number):  # the rate has varied, so the video's start says nothing of what comes
        return [number + round(step * stride) for step in range(1, steps + 1)]
    return list(islice(filter(is_kept, count(number + 1)), steps))


def each_frame(
    path: Path, framing: Framing, losses: set[str] | None = None
) -> Iterator[NDArray[np.uint8] | None]:
    """Yield each of the source's frames as (size, size, C), or None where the frame rate drops it."""
    if path.is_dir():
        for name in frame_numbers(images_in(path)):
            yield framed(read_image(path / name, name), framing)
        return
    header, last_tick, start = scan(path), -1, None
    for number, frame in enumerate(decode(path)):
        # By time, as a phone varies its rate.
        time = number / header.rate if frame.pts is None else frame.time
        start = time if start is None else start
        tick = tick_at(time - start, header, framing.fps)
        if tick > last_tick or stride_for(header, framing.fps) == 1:
            turned = (rgb := upright(frame)).shape[0] != frame.height
            yield framed(rgb, framing, 1 / header.pixel_aspect if turned else header.pixel_aspect)
        else:
            yield None
        last_tick = max(tick, last_tick)


def framed(rgb: NDArray[np.uint8], framing: Framing, pixel_aspect: float = 1) -> NDArray[np.uint8]:
    if framing.crop:
        height, width, _ = rgb.shape
        rows, columns = (
            min(height, math.ceil(width * pixel_aspect)),
            min(width, math.ceil(height / pixel_aspect)),
        )
        top, left = (height - rows) // 2, (width - columns) // 2
        rgb = rgb[top : top + rows, left : left + columns]
    return fitted(rgb, framing.grey, max(rgb.shape[:2]) > framing.antialias_above, framing.size)
