"""Decoding and resizing video."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import av
import numpy as np
import torch
from av.container import InputContainer
from numpy.typing import NDArray
from torch.nn import functional as F

from cplvid.core.errors import UnusableFile
from cplvid.data import limits
from cplvid.data.plan import FRAME_SIZE

LUMA = (0.299, 0.587, 0.114)
VIDEO_SUFFIXES = (".avi", ".mp4", ".mov", ".m4v", ".webm", ".mkv", ".gif")
# FFmpeg goes by content, and would follow a playlist to other files or hosts.
CONTAINERS = {"format_whitelist": "avi,mov,matroska,gif"}
Video = Path | IO[bytes]


class Header(NamedTuple):
    frames: int  # 0 where the container does not say
    rate: float  # in frames a second
    seconds: float = 0  # 0 where the container does not say
    pixel_aspect: float = 1  # a pixel's width over its height


@contextmanager
def opened(video: Video) -> Iterator[InputContainer]:
    """FFmpeg is handed an open file, since it reads some names as protocols."""
    try:
        with video.open("rb") if isinstance(video, Path) else video as file:
            if not file.read(1):
                raise UnusableFile("it is empty")
            file.seek(-1, 2)
            last_byte = file.read(1)
            file.seek(0)
            with av.open(file, "r", container_options=CONTAINERS, metadata_errors="ignore") as container:
                if not container.streams.video:
                    raise UnusableFile("it holds no video")
                if container.format.name == "gif" and last_byte != b";":
                    raise UnusableFile("it is damaged: the GIF has lost its end")
                yield container
    except av.FFmpegError as error:
        raise UnusableFile("it is damaged or no video: it cannot be decoded") from error
    except OSError as error:
        raise UnusableFile(f"it cannot be opened ({error.strerror})") from error


def header_of(container: InputContainer) -> Header:
    stream = container.streams.video[0]
    if not (stream.codec_context and (rate := float(stream.average_rate or stream.guessed_rate or 0))):
        raise UnusableFile("it is damaged or no video: it cannot be decoded")
    seconds = float((stream.duration or 0) * (stream.time_base or 0))
    if container.format.name == "avi":  # whose duration FFmpeg fits to what is left of the file
        seconds = stream.frames / rate
    check_side(stream.width, stream.height)
    check_length(stream.frames or round(rate * (container.duration or 0) / av.time_base))
    return Header(stream.frames, rate, seconds, float(stream.sample_aspect_ratio or 1))


def read_header(video: Video) -> Header:
    with opened(video) as container:
        return header_of(container)


def check_side(width: int, height: int) -> None:
    if max(width, height) > limits.SOURCE_SIDE:
        raise UnusableFile(f"it is {width}x{height}, and the limit is {limits.SOURCE_SIDE} pixels a side")


def check_length(frames: int) -> None:
    if frames > limits.VIDEO_FRAMES:
        raise UnusableFile(f"it has {frames:,} frames or more, and the limit is {limits.VIDEO_FRAMES:,}")


def packets(container: InputContainer) -> Iterator[tuple[av.Packet, float | None]]:
    """Yield the video's packets with their times, and then check that none was lost."""
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    header, count, reached = header_of(container), 0, 0.0
    with av.logging.Capture() as errors:
        for packet in container.demux(video=0):
            start = packet.dts if container.format.name == "avi" else packet.pts
            if packet.is_corrupt:
                raise UnusableFile("it is damaged: a frame is cut short")
            if start is not None:
                reached = max(reached, float((start + (packet.duration or 1)) * packet.time_base))
            check_length(count := count + bool(packet.size))
            yield packet, None if start is None else float(start * packet.time_base)
    # A trimmed phone video has fewer frames than its header counts, but does last as long as it says.
    if count < header.frames and reached < header.seconds - 0.5 / header.rate:
        raise UnusableFile(f"it is damaged: it decodes to {count} of {header.frames} frames")
    # WebM counts no frames, and steps over damage with only a line in the log.
    if not count or any(name == container.format.name for _, name, _ in errors):
        raise UnusableFile(f"it is damaged: only {count} of its frames decode")


def scan(video: Video) -> Header:
    """Read the file without decoding it. Return its true count, and its usual rate, which no pause lowers."""
    with opened(video) as container:
        header, times = header_of(container), [time for _, time in packets(container) if time is not None]
    if not len(steps := np.diff(np.unique(times))):
        return header._replace(frames=len(times))
    usual = np.percentile(steps, 50, method="lower")
    # The mean of those near it, since WebM rounds times to a millisecond.
    return header._replace(frames=len(times), rate=float(1 / steps[abs(steps - usual) < 0.4 * usual].mean()))


def strict_decoder(container: InputContainer) -> None:
    """By default a decoder paints over what it cannot read."""
    decoder = container.streams.video[0].codec_context
    decoder.options, decoder.thread_count = {"err_detect": "explode"}, 1


def decode(video: Video) -> Iterator[av.VideoFrame]:
    """Yield the frames one by one. Damage raises `UnusableFile`, perhaps only after the last of them."""
    with opened(video) as container:
        header_of(container)
        strict_decoder(container)
        decoded = False
        for packet, _ in packets(container):
            for frame in packet.decode():
                decoded = True
                yield frame
        if not decoded:
            raise UnusableFile("it is damaged: none of its frames decodes")


def upright(frame: av.VideoFrame) -> NDArray[np.uint8]:
    """Return RGB (H, W, 3), turned and mirrored as a phone's tag asks."""
    rgb = np.asarray(frame.to_ndarray(format="rgb24"), np.uint8)
    if (tag := frame.side_data.get("DISPLAYMATRIX")) is None:
        return rgb
    # Where a step along the stored x, and along y, leads on the screen.
    (xx, xy, _), (yx, yy, _), _ = np.frombuffer(bytes(tag), np.int32).reshape(3, 3)
    rgb, across, down = (rgb, xx, yy) if abs(xx) >= abs(xy) else (rgb.swapaxes(0, 1), yx, xy)
    return rgb[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]


def read_video(path: Video, *, grey: bool, antialias: bool, size: int = FRAME_SIZE) -> NDArray[np.uint8]:
    """Return all of a short video's frames, resized. Shape (T, size, size, C)."""
    return np.stack([fitted(upright(frame), grey, antialias, size) for frame in decode(path)])


def fitted(rgb: NDArray[np.uint8], grey: bool, antialias: bool, size: int) -> NDArray[np.uint8]:
    return resize((to_grey(rgb) if grey else rgb)[None], antialias=antialias, size=size)[0]


def to_grey(rgb: NDArray[np.uint8]) -> NDArray[np.uint8]:
    luma = LUMA[0] * rgb[..., 0:1] + LUMA[1] * rgb[..., 1:2] + LUMA[2] * rgb[..., 2:3]
    return luma.round().astype(np.uint8)


def resize(frames: NDArray[np.uint8], *, antialias: bool, size: int = FRAME_SIZE) -> NDArray[np.uint8]:
    """Resize (T, H, W, C) frames bilinearly, with no crop, and round."""
    pixels = torch.from_numpy(frames.astype(np.float32, order="C")).permute(0, 3, 1, 2)
    resized = F.interpolate(pixels, (size, size), mode="bilinear", antialias=antialias)
    return resized.round().to(torch.uint8).permute(0, 2, 3, 1).contiguous().numpy()
