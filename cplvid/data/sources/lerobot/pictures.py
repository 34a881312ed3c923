"""An episode's pictures, from a video or from a table, each with its frame number and not yet converted."""

import io
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path

from av.container import InputContainer
from av.packet import Packet

from cplvid.core.errors import UnusableFile
from cplvid.data.decoding import frames_of
from cplvid.data.footage import Picture
from cplvid.data.images import read_image
from cplvid.data.manifest import Levels
from cplvid.data.orientation import upright
from cplvid.data.pixels import Conversion
from cplvid.data.sources.lerobot.tables import Rows, cells
from cplvid.data.video import header_of, note_unread_streams, opened, video_streams

IMAGE_BATCH = 16


def from_table(
    rows: Rows, camera: str, levels: Levels | None = None, losses: set[str] | None = None
) -> Iterator[tuple[int, Picture]]:
    with Conversion(levels, losses) as convert:
        for number, cell in cells(rows, camera, IMAGE_BATCH):
            data = cell.get("bytes") if isinstance(cell, dict) else cell
            if not isinstance(data, bytes):
                raise UnusableFile(f"its table holds no picture for frame {number}")
            yield number, partial(read_image, io.BytesIO(data), str(number), convert)


def from_video(
    path: Path,
    start: float,
    length: int,
    fps: float,
    levels: Levels | None = None,
    losses: set[str] | None = None,
) -> Iterator[tuple[int, Picture]]:
    """Frame i is the one at `start + i / fps` seconds."""
    with Conversion(levels, losses) as convert, opened(path) as container:
        # A file of just these frames needs no clock, and some are encoded at another rate than the set's.
        in_order = header_of(container).frames == length and not start
        note_unread_streams(container, convert.losses)
        stream, number = video_streams(container)[0], 0
        packets = packets_from(container, start + 0.25 / fps) if start else container.demux(stream)
        for frame in frames_of(stream, packets):
            found = number if in_order or frame.pts is None else round((frame.time - start) * fps)
            if found > number:
                raise UnusableFile(f"its video lacks frame {number} of {length}")
            if found == number:
                yield number, partial(upright, frame, convert)
                if (number := number + 1) == length:
                    return
    raise UnusableFile(f"its video ends after {number} of {length} frames")


def packets_from(container: InputContainer, seconds: float) -> Iterator[Packet]:
    """Seek the last key frame that is shown by this time, and return the packets from there on."""
    stream = video_streams(container)[0]
    wanted = target = int(seconds / (stream.time_base or 1))
    while True:
        container.seek(target, stream=stream)
        packets = container.demux(stream)
        first = list(islice(packets, 2))
        times = [packet.pts for packet in first if packet.pts is not None]
        # Some files are indexed by when a frame is decoded, which may be before it is shown.
        if not times or times[0] <= wanted or target <= 0:
            break
        target = max(0, target - (times[0] - wanted))
    return chain(first, packets)
