"""An episode's pictures, from a video or from a table, each with its frame number and not yet converted."""

import io
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np
from av.container import InputContainer
from av.packet import Packet
from numpy.typing import NDArray

from cplvid.core.errors import UnusableFile
from cplvid.data.manifest import Levels
from cplvid.ingest.sources.lerobot.tables import Rows, cells
from cplvid.ingest.video.container import note_unread_streams, opened, video_streams
from cplvid.ingest.video.decoding import frames_of
from cplvid.ingest.video.footage import Picture
from cplvid.ingest.video.images import read_image
from cplvid.ingest.video.orientation import upright
from cplvid.ingest.video.pixels import Conversion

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
    path: Path, ticks: NDArray[np.int64], levels: Levels | None = None, losses: set[str] | None = None
) -> Iterator[tuple[int, Picture]]:
    """Frame i is the one whose pts is `ticks[i]`."""
    with Conversion(levels, losses) as convert, opened(path) as container:
        note_unread_streams(container, convert.losses)
        stream, number = video_streams(container)[0], 0
        is_later = ticks[0] > (stream.start_time or 0)
        packets = packets_from(container, int(ticks[0])) if is_later else container.demux(stream)
        for frame in frames_of(stream, packets):
            if frame.pts is not None and frame.pts > ticks[number]:
                break
            if frame.pts is None or frame.pts == ticks[number]:
                yield number, partial(upright, frame, convert)
                if (number := number + 1) == len(ticks):
                    return
    raise UnusableFile(f"it is damaged: frame {number} of {len(ticks)} does not decode")


def packets_from(container: InputContainer, wanted: int) -> Iterator[Packet]:
    """Seek the last key frame that is shown by this pts, and return the packets from there on."""
    stream, target = video_streams(container)[0], wanted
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
