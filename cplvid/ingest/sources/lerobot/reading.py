"""From one episode to its frames and its sequences. This runs in a worker."""

import io
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from av.container import InputContainer
from av.packet import Packet
from numpy.typing import NDArray

from cplvid.core.errors import UnusableFile
from cplvid.data.manifest import Framing
from cplvid.ingest.plan import FrameSequence, Misfit
from cplvid.ingest.sources.lerobot.episodes import Episode
from cplvid.ingest.sources.lerobot.pairing import paired_ticks
from cplvid.ingest.sources.lerobot.tables import cells, complete_rows, read_actions, read_states
from cplvid.ingest.video.container import note_unread_streams, opened, video_streams
from cplvid.ingest.video.decoding import frames_of
from cplvid.ingest.video.footage import Picture, framed, kept_frames, stride_for
from cplvid.ingest.video.images import read_image
from cplvid.ingest.video.orientation import upright
from cplvid.ingest.video.pieces import in_pieces
from cplvid.ingest.video.pixels import Conversion

BLACK = 8  # of 255
IMAGE_BATCH = 16


class Sensors(NamedTuple):
    columns: Sequence[str]  # of the state
    width: int
    views: Sequence[Episode]  # the episode as each further camera saw it


def read_sequences(
    episode: Episode, columns: Sequence[str], width: int, framing: Framing, clip_length: int, sensors: Sensors
) -> Iterator[FrameSequence]:
    actions = read_actions(episode, columns) if columns else None
    if actions is not None and actions.shape[1] != width:
        raise Misfit(f"its actions have {actions.shape[1]} numbers, and those of the others {width}")
    stride, losses = stride_for(episode.header, framing.fps), set[str]()
    states = read_states(episode, sensors.columns) if sensors.columns else None
    if states is not None and states.shape[1] != sensors.width:
        raise Misfit(f"its states have {states.shape[1]} numbers, and those of the others {sensors.width}")
    kept = kept_frames(episode.header, framing.fps)
    # Each camera keeps the same rows. They are cut into pieces together, as (cameras, H, W, C).
    cameras = [
        read_frames(episode, framing, losses),
        *(read_view(one, framing, losses) for one in sensors.views),
    ]
    frames = ((seen[0][0], np.stack([frame for _, frame in seen])) for seen in zip(*cameras, strict=True))
    for piece in in_pieces(frames, actions, 0 if stride == 1 else stride, framing, clip_length, losses):
        yield replace(
            piece,
            frames=piece.frames[:, 0],
            states=None if states is None else states[kept[piece.first_frame :][: len(piece.frames)]],
            views=piece.frames[:, 1:] if sensors.views else None,
        )


def read_view(view: Episode, framing: Framing, losses: set[str]) -> Iterator[tuple[int, NDArray[np.uint8]]]:
    try:
        yield from read_frames(view, framing, losses)
    except UnusableFile as problem:
        raise UnusableFile(f"as {view.camera} saw it, {problem}") from problem


def read_frames(
    episode: Episode, framing: Framing, losses: set[str]
) -> Iterator[tuple[int, NDArray[np.uint8]]]:
    """Yield the kept frames with their numbers. A black episode raises `UnusableFile` after the last."""
    due = deque(kept_frames(episode.header, framing.fps))
    kept, black = set(due), True
    waiting = {}  # a table's rows need not be in order
    with Conversion(framing.levels, losses) as convert:
        if episode.video:
            pictures = from_video(episode.root / episode.video, paired_ticks(episode, episode.video), convert)
        else:
            pictures = from_table(episode, convert)
        for number, picture in pictures:
            if black or number in kept:
                rgb = picture()
                black = black and bool(rgb.max() <= BLACK)
                if number in kept:
                    waiting[number] = framed(rgb, framing)
            while due and due[0] in waiting:
                ready = due.popleft()
                yield ready, waiting.pop(ready)
    if black:
        raise UnusableFile("it is black in every frame")


def from_table(episode: Episode, convert: Conversion) -> Iterator[tuple[int, Picture]]:
    for number, cell in cells(complete_rows(episode), episode.camera, IMAGE_BATCH):
        data = cell.get("bytes") if isinstance(cell, dict) else cell
        if not isinstance(data, bytes):
            raise UnusableFile(f"its table holds no picture for frame {number}")
        yield number, partial(read_image, io.BytesIO(data), str(number), convert)


def from_video(path: Path, ticks: NDArray[np.int64], convert: Conversion) -> Iterator[tuple[int, Picture]]:
    """Frame i is the one whose pts is `ticks[i]`."""
    with opened(path) as container:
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
            return chain(first, packets)
        target = max(0, target - (times[0] - wanted))
