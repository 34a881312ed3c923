"""Opening a video file, and reading its header and its packets."""

import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import av
from av.container import InputContainer
from av.stream import Disposition

from cplvid.core.errors import UnusableFile
from cplvid.ingest import limits
from cplvid.ingest.video.timing import SAME_RATE

VIDEO_SUFFIXES = (".avi", ".mp4", ".mov", ".m4v", ".webm", ".mkv", ".gif")
# FFmpeg goes by content, and would follow a playlist to other files or hosts.
CONTAINERS = {"format_whitelist": "avi,mov,matroska,gif"}
# Tags need not be UTF-8. PyAV 18, the last for Python 3.11, must be told so, and later ones lack the option.
ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
GIF_END = re.compile(rb"\0;[\0\s -~]*\Z")  # its trailer, and any padding or text that a server added
STREAMS = "only the first of several video streams was used. Save each as a file of its own"
# H.264 can recover without one, and its decoder holds back what is wrong.
NEED_A_KEY_FRAME = {"mpeg1video", "mpeg2video", "mpeg4", "msmpeg4", "msmpeg4v2", "hevc", "vp8", "vp9"}
Video = Path | IO[bytes]


class Header(NamedTuple):
    frames: int  # 0 where the container does not say
    rate: float  # in frames a second
    seconds: float = 0  # 0 where the container does not say
    pixel_aspect: float = 1  # a pixel's width over its height
    slack: float = SAME_RATE  # the factor by which `rate` may exceed one that counts as the same


@contextmanager
def opened(video: Video) -> Iterator[InputContainer]:
    """FFmpeg is handed an open file, since it reads some names as protocols."""
    try:
        with video.open("rb") if isinstance(video, Path) else video as file, container_in(file) as container:
            if not video_streams(container):
                raise UnusableFile("it holds no video")
            yield container
    except av.FFmpegError as error:
        raise UnusableFile("it is damaged or no video: it cannot be decoded") from error
    except OSError as error:
        raise UnusableFile(f"it cannot be opened ({error.strerror})") from error


def container_in(file: IO[bytes]) -> InputContainer:
    if not file.read(1):
        raise UnusableFile("it is empty")
    file.seek(0)
    av.logging.set_level(av.logging.ERROR)  # some damage shows only in the log
    av.logging.set_skip_repeated(False)
    with av.logging.Capture() as errors:
        try:
            return av.open(file, "r", container_options=CONTAINERS, **ANY_TAGS)
        except av.FFmpegError as error:
            if forms := [name for _, name, text in errors if "whitelist" in text]:
                raise UnusableFile(f"its true format, {forms[0]}, is not read. Convert it to mp4") from error
            raise


def video_streams(container: InputContainer) -> list[av.VideoStream]:
    """A cover picture is no video."""
    return [one for one in container.streams.video if not one.disposition & Disposition.attached_pic]


def note_unread_streams(container: InputContainer, losses: set[str]) -> None:
    if len(video_streams(container)) > 1:
        losses.add(STREAMS)


def header_of(container: InputContainer) -> Header:
    stream = video_streams(container)[0]
    if not (stream.codec_context and (rate := float(stream.average_rate or stream.guessed_rate or 0))):
        raise UnusableFile("it is damaged or no video: it cannot be decoded")
    seconds = float((stream.duration or 0) * (stream.time_base or 0))
    if container.format.name == "avi":  # whose duration FFmpeg fits to what is left of the file
        seconds = stream.frames / rate
    check_side(stream.codec_context.width, stream.codec_context.height)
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
    header, count, reached, last = header_of(container), 0, 0.0, None
    stream = video_streams(container)[0]
    # A cut may leave packets before the first key frame, which a decoder would draw over grey.
    started = stream.codec_context.name not in NEED_A_KEY_FRAME
    with av.logging.Capture() as errors:
        for packet in container.demux(stream):
            start = packet.dts if container.format.name == "avi" else packet.pts
            if packet.is_corrupt:
                raise UnusableFile("it is damaged: a frame is cut short")
            if start is not None:
                reached = max(reached, float((start + (packet.duration or 1)) * packet.time_base))
            check_length(count := count + bool(packet.size))
            last = packet if packet.size else last
            started = started or packet.is_keyframe or not packet.size
            if started:
                yield packet, None if start is None else float(start * packet.time_base)
    if container.format.name == "gif" and not GIF_END.search(bytes(last or b"")):
        raise UnusableFile("it is damaged: the GIF has lost its end")
    # A trimmed phone video has fewer frames than its header counts, but does last as long as it says.
    if count < header.frames and reached < header.seconds - 0.5 / header.rate:
        raise UnusableFile(f"it is damaged: it decodes to {count} of {header.frames} frames")
    # WebM counts no frames, and steps over damage with only a line in the log.
    if not count or any(name == container.format.name for _, name, _ in errors):
        raise UnusableFile(f"it is damaged: only {count} of its frames decode")
