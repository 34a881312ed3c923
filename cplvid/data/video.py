"""Decoding and resizing video."""

import re
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from numpy.typing import NDArray

from cplvid.core.errors import UnusableFile
from cplvid.data import limits
from cplvid.data.pixels import ALPHA, RGB, Conversion
from cplvid.data.plan import FRAME_SIZE
from cplvid.data.timing import usual_rate

LUMA = (0.299, 0.587, 0.114)
VIDEO_SUFFIXES = (".avi", ".mp4", ".mov", ".m4v", ".webm", ".mkv", ".gif")
# FFmpeg goes by content, and would follow a playlist to other files or hosts.
CONTAINERS = {"format_whitelist": "avi,mov,matroska,gif"}
STREAMS = "only the first of several video streams was used. Save each as a file of its own"
# What H.264 says of the frames before a cut, which an open group of pictures mentions and does not need.
BEFORE_THE_CUT = "mmco: unref short failure|number of reference frames .* exceeds max"
# And what it says of a frame that does need them, and is therefore not shown.
NOT_SHOWN = f"{BEFORE_THE_CUT}|Missing reference picture|reference picture missing|co located POCs"
IDR = 5  # the type of an H.264 unit that needs nothing before it
Video = Path | IO[bytes]


class Header(NamedTuple):
    frames: int  # 0 where the container does not say
    rate: float  # in frames a second
    seconds: float = 0  # 0 where the container does not say
    pixel_aspect: float = 1  # a pixel's width over its height


class Stamps(NamedTuple):
    header: Header  # with the count of stored frames that are shown, and their usual rate
    times: NDArray[np.float64]  # of those frames, in order
    end: float | None  # of a GIF, whose last frame may stand for several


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
                if not video_streams(container):
                    raise UnusableFile("it holds no video")
                if container.format.name == "gif" and last_byte != b";":
                    raise UnusableFile("it is damaged: the GIF has lost its end")
                yield container
    except av.FFmpegError as error:
        raise UnusableFile("it is damaged or no video: it cannot be decoded") from error
    except OSError as error:
        raise UnusableFile(f"it cannot be opened ({error.strerror})") from error


def video_streams(container: InputContainer) -> list[av.VideoStream]:
    """A cover picture is no video."""
    return [one for one in container.streams.video if not one.disposition & Disposition.attached_pic]


def note_unread_streams(container: InputContainer, losses: set[str]) -> None:
    first, *others = video_streams(container)
    if others:
        losses.add(STREAMS)
    # WebM keeps alpha in a stream of its own, which FFmpeg's decoder leaves out.
    if any(key.lower() == "alpha_mode" and value == "1" for key, value in first.metadata.items()):
        losses.add(ALPHA)


def header_of(container: InputContainer) -> Header:
    stream = video_streams(container)[0]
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


def packets(container: InputContainer) -> Generator[tuple[av.Packet, float | None], None, None]:
    """Yield the video's packets with their times, and then check that none was lost."""
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    header, count, reached = header_of(container), 0, 0.0
    with av.logging.Capture() as errors:
        for packet in container.demux(video_streams(container)[0]):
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


def read_stamps(path: Path) -> Stamps:
    """Read the file, and decode at most its first frame."""
    with opened(path) as container:
        header, kind = header_of(container), container.format.name
        codec = video_streams(container)[0].codec_context.name
        found = [
            (
                np.nan if time is None else time,
                float((packet.duration or 0) * packet.time_base),
                packet.is_keyframe,
            )
            for packet, time in packets(container)
            if is_shown(packet, codec)
        ]
    if not found:
        raise UnusableFile("it is damaged: none of its frames decodes")
    times, durations, keys = np.array(found).T
    # A cut may start with frames that need those before it, and which no player shows.
    if kind != "avi" and not (keys[0] and times[0] == times.min()):
        first = first_frame(path)
        times = times[times >= (-np.inf if first.pts is None else first.time - 1e-6)]
    if not len(times) or np.isnan(times).any():
        times = np.arange(len(found)) / header.rate
    times.sort()
    end = times[-1] + durations[-1] if kind == "gif" else None
    # A GIF's writer merges equal frames, so its short delays give the rate, however few they are.
    rate = usual_rate(times) if end is None else usual_rate(np.append(times, end), percentile=10)
    return Stamps(header._replace(frames=len(times), rate=rate or header.rate), times, end)


def is_shown(packet: av.Packet, codec: str) -> bool:
    """An edit list hides frames, and VP8 has some that only serve others."""
    return bool(packet.size and not packet.is_discard and (codec != "vp8" or memoryview(packet)[0] & 0x10))


def scan(path: Path) -> Header:
    """Return the true count of stored frames, and the usual rate, which no pause lowers."""
    return read_stamps(path).header


def starts_open(packet: av.Packet, decoder: av.VideoCodecContext) -> bool:
    """Say whether H.264 starts here inside an open group of pictures, as after a cut or a seek."""
    if decoder.name != "h264":
        return False
    data, setup = bytes(packet), decoder.extradata or b""
    if len(setup) < 5 or setup[0] != 1:  # units follow start codes, and not their lengths
        return all(unit[0] & 31 != IDR for unit in re.findall(b"\0\0\1(.)", data, re.DOTALL))
    place, width = 0, (setup[4] & 3) + 1
    while place + width < len(data):
        if data[place + width] & 31 == IDR:
            return False
        place += width + int.from_bytes(data[place : place + width])
    return True


def frames_of(stream: av.VideoStream, source: Iterator[av.Packet]) -> Iterator[av.VideoFrame]:
    """By default a decoder paints over what it cannot read, so it is made to fail instead.

    It would then also fail on an open group of pictures. There, its log tells damage apart.
    """
    decoder, first = stream.codec_context, next(source)
    lenient = starts_open(first, decoder)
    decoder.options, decoder.thread_count = {} if lenient else {"err_detect": "explode"}, 1
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    groups = 0
    for packet in chain([first], source):
        if packet.is_corrupt:
            raise UnusableFile("it is damaged: a frame is cut short")
        groups += packet.is_keyframe
        with av.logging.Capture() as errors:
            frames = packet.decode()
        leading = not groups or packet.pts is None or packet.pts < (first.pts or 0)
        expected = NOT_SHOWN if leading else BEFORE_THE_CUT
        harmless = groups <= 1 and all(re.match(expected, text) for _, _, text in errors)
        if lenient and ((errors and not harmless) or any(frame.is_corrupt for frame in frames)):
            raise UnusableFile("it is damaged: some of its frames cannot be decoded")
        yield from frames


def decode(video: Video, losses: set[str] | None = None) -> Generator[av.VideoFrame, None, None]:
    """Yield the frames one by one. Damage raises `UnusableFile`, perhaps only after the last of them."""
    with opened(video) as container, closing(packets(container)) as timed:
        header_of(container)
        note_unread_streams(container, set() if losses is None else losses)
        decoded = False
        for frame in frames_of(video_streams(container)[0], (packet for packet, _ in timed)):
            decoded = True
            yield frame
        if not decoded:
            raise UnusableFile("it is damaged: none of its frames decodes")


def first_frame(path: Path, losses: set[str] | None = None) -> av.VideoFrame:
    with closing(decode(path, losses)) as frames:
        return next(frames)


def display_matrix(frame: av.VideoFrame) -> NDArray[np.float64]:
    """Return where a step along the stored x, and along y, leads on the screen. Shape (2, 2)."""
    tag = frame.side_data.get("DISPLAYMATRIX")
    return (
        np.eye(2) if tag is None else np.frombuffer(bytes(tag), np.int32).reshape(3, 3)[:2, :2].astype(float)
    )


def is_turned(frame: av.VideoFrame) -> bool:
    (xx, xy), _ = display_matrix(frame)
    return bool(abs(xx) < abs(xy))


def is_mirrored(frame: av.VideoFrame) -> bool:
    return bool(np.linalg.det(display_matrix(frame)) < 0)


def upright(frame: av.VideoFrame, convert: Conversion | None = None) -> RGB:
    """Return RGB (H, W, 3), turned and mirrored as a phone's tag asks."""
    rgb = (convert or Conversion()).of_frame(frame)
    (xx, xy), (yx, yy) = display_matrix(frame)
    rgb, across, down = (rgb.swapaxes(0, 1), yx, xy) if is_turned(frame) else (rgb, xx, yy)
    return rgb[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]


def read_video(path: Video, *, grey: bool, antialias: bool, size: int = FRAME_SIZE) -> NDArray[np.uint8]:
    """Return all of a short video's stored frames, resized. Shape (T, size, size, C)."""
    return np.stack([fitted(upright(frame), grey, antialias, size) for frame in decode(path)])


def fitted(rgb: NDArray[np.uint8], grey: bool, antialias: bool, size: int) -> NDArray[np.uint8]:
    return resize((to_grey(rgb) if grey else rgb)[None], antialias=antialias, size=size)[0]


def to_grey(rgb: NDArray[np.uint8]) -> NDArray[np.uint8]:
    luma = LUMA[0] * rgb[..., 0:1] + LUMA[1] * rgb[..., 1:2] + LUMA[2] * rgb[..., 2:3]
    return luma.round().astype(np.uint8)


def resize(frames: NDArray[np.uint8], *, antialias: bool, size: int = FRAME_SIZE) -> NDArray[np.uint8]:
    """Resize (T, H, W, C) frames bilinearly, with no crop, and round."""
    import torch  # here, so that `prepare` imports it only for its workers

    pixels = torch.from_numpy(frames.astype(np.float32, order="C")).permute(0, 3, 1, 2)
    resized = torch.nn.functional.interpolate(pixels, (size, size), mode="bilinear", antialias=antialias)
    return resized.round().to(torch.uint8).permute(0, 2, 3, 1).contiguous().numpy()
