"""From a video's packets to the frames that a player shows, and their times."""

import re
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import NamedTuple, cast

import av
import numpy as np
from numpy.typing import NDArray

from cplvid.core.errors import UnusableFile
from cplvid.ingest.video.container import (
    Header,
    Video,
    header_of,
    note_unread_streams,
    opened,
    packets,
    video_streams,
)
from cplvid.ingest.video.timing import gif_slack, usual_rate

# What H.264 says of the frames before a cut, which an open group of pictures mentions and does not need.
BEFORE_THE_CUT = "mmco: unref short failure|number of reference frames .* exceeds max"
# And what it says of a frame that does need them, and is therefore not shown.
NOT_SHOWN = f"{BEFORE_THE_CUT}|Missing reference picture|reference picture missing|co located POCs"
IDR = 5  # the type of an H.264 unit that needs nothing before it


class Stamps(NamedTuple):
    header: Header  # with the count of stored frames that are shown, and their usual rate
    times: NDArray[np.float64]  # of those frames, in order
    end: float | None  # of a GIF, whose last frame may stand for several


def read_stamps(path: Path) -> Stamps:
    """Read the file, and decode at most its first frame."""
    with opened(path) as container:
        header, kind = header_of(container), container.format.name
        codec = video_streams(container)[0].codec_context.name
        found = [
            (time, float((packet.duration or 0) * packet.time_base), packet.is_keyframe)
            for packet, time in packets(container)
            if is_shown(packet, codec)
        ]
    if not found:
        raise UnusableFile("it is damaged: none of its frames decodes")
    times, durations, keys = np.array(found, float).T  # a missing time becomes NaN
    # A cut may start with frames that need those before it, and which no player shows.
    if kind != "avi" and not (keys[0] and times[0] == times.min()):
        first = first_frame(path)
        times = times[times >= (-np.inf if first.time is None else first.time - 1e-6)]
    if not len(times) or np.isnan(times).any():
        times = np.arange(len(found)) / header.rate
    times.sort()
    end = times[-1] + durations[-1] if kind == "gif" else None
    # A GIF's writer merges equal frames, so its short delays give the rate, however few they are.
    rate = usual_rate(times) if end is None else usual_rate(np.append(times, end), percentile=10)
    header = header._replace(frames=len(times), rate=rate or header.rate)
    return Stamps(header if end is None else header._replace(slack=gif_slack(header.rate)), times, end)


def is_shown(packet: av.Packet, codec: str) -> bool:
    """An edit list hides frames, and VP8 has some that only serve others."""
    return bool(packet.size and not packet.is_discard and (codec != "vp8" or memoryview(packet)[0] & 0x10))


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
    first, decoder = next(source), stream.codec_context
    # WebM keeps alpha beside each frame, and only libvpx decodes it.
    has_alpha = any(key.lower() == "alpha_mode" and value == "1" for key, value in stream.metadata.items())
    if has_alpha and (name := {"vp8": "libvpx", "vp9": "libvpx-vp9"}.get(decoder.name)):
        decoder = cast(av.VideoCodecContext, av.CodecContext.create(name, "r"))
    lenient = starts_open(first, decoder)
    decoder.options, decoder.thread_count = {} if lenient else {"err_detect": "explode"}, 1
    groups = 0
    for packet in chain([first], source):
        if packet.is_corrupt:
            raise UnusableFile("it is damaged: a frame is cut short")
        groups += packet.is_keyframe
        with av.logging.Capture() as errors:
            frames = decoder.decode(packet)
        leading = not groups or packet.pts is None or packet.pts < (first.pts or 0)
        expected = NOT_SHOWN if leading else BEFORE_THE_CUT
        harmless = groups <= 1 and all(re.match(expected, text) for _, _, text in errors)
        if lenient and ((errors and not harmless) or any(frame.is_corrupt for frame in frames)):
            raise UnusableFile("it is damaged: some of its frames cannot be decoded")
        yield from frames


def decode(video: Video, losses: set[str] | None = None) -> Generator[av.VideoFrame, None, None]:
    """Yield the frames one by one. Damage raises `UnusableFile`, perhaps only after the last of them."""
    with opened(video) as container, closing(packets(container)) as timed:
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
