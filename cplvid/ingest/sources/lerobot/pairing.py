"""Which frame of a video belongs to each row of an episode."""

from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cplvid.core.errors import UnusableFile
from cplvid.ingest.sources.lerobot.episodes import Episode, SharedVideo
from cplvid.ingest.sources.lerobot.tables import read_timestamps
from cplvid.ingest.video.container import header_of, opened, video_streams
from cplvid.ingest.video.decoding import is_shown

GAP = 1.5  # usual steps from one frame to the next, from which on a frame is missing
JITTER = 0.25  # of a step, by which a row's time may miss its frame's


class VideoIndex(NamedTuple):
    ticks: NDArray[np.int64]  # each frame's pts, in order
    seconds: NDArray[np.float64]
    step: float  # the usual seconds from one frame to the next
    is_cut: bool  # the file ends before the frames that its header counts


@lru_cache(maxsize=8)
def read_index(path: Path, changed: int) -> VideoIndex:
    """Decode nothing. The cache serves the many episodes of each camera's file, until it has `changed`."""
    with opened(path) as container:
        header, stream = header_of(container), video_streams(container)[0]
        packets = [
            (packet.dts if packet.pts is None else packet.pts, is_shown(packet, stream.codec_context.name))
            for packet in container.demux(stream)
            if packet.size
        ]
        ticks = np.sort([tick for tick, shown in packets if shown and tick is not None])
        seconds = ticks * float(stream.time_base or 1)
    if not len(ticks):
        raise UnusableFile("it is damaged: none of its frames decodes")
    step = float(np.median(np.diff(seconds))) if len(ticks) > 1 else 0
    step = step or 1 / header.rate
    is_cut = len(packets) < header.frames and seconds[-1] + GAP * step < header.seconds
    return VideoIndex(ticks, seconds, step, is_cut)


def paired_ticks(episode: Episode, video: str) -> NDArray[np.int64]:
    """Return the pts of each row's frame, or raise `UnusableFile` if a row has none of its own."""
    path, fps = episode.root / video, episode.fps
    index = read_index(path, path.stat().st_mtime_ns)
    own, has_spare = slice(None), False
    if episode.shared:
        index = on_listed_clock(index, video, episode.shared, fps)
        own, has_spare = own_frames(index, episode, episode.shared)
    ticks, seconds, length = index.ticks[own], index.seconds[own] - episode.start, episode.length
    gaps = np.flatnonzero(np.diff(seconds) > GAP * index.step)
    # With a frame for each row no clock is needed. Many sets log wall-clock times, or encode at another rate.
    if len(ticks) == length and not (len(gaps) or has_spare):
        return ticks
    if len(ticks) < length:
        if index.is_cut:
            raise UnusableFile(f"its video {video} is damaged: the file has lost its end")
        if len(gaps):
            raise UnusableFile(f"its video lacks frame {gaps[0] + 1} of {length}")
        raise UnusableFile(f"its video ends after {len(ticks)} of {length} frames")
    wanted = read_timestamps(episode)
    if len(ticks) == length and has_spare and wanted[-1] * fps > length - 0.5:
        raise UnusableFile(f"its last row's timestamp, {wanted[-1]:.3f} s, lies past its to_timestamp")
    if len(ticks) == length and (np.diff(wanted)[gaps] > GAP / fps).all():  # the rows pause as the video does
        return ticks
    return ticks[nearest_frames(seconds, wanted, index.step, fps)]


def on_listed_clock(index: VideoIndex, video: str, shared: SharedVideo, fps: float) -> VideoIndex:
    """Return a shared video's times as `from_timestamp` counts them, judging by all of its episodes."""
    seconds, half = index.seconds, index.step / 2
    if shared.counted_frames == len(seconds) and (np.diff(seconds) < GAP * index.step).all():
        return index._replace(seconds=np.arange(len(seconds)) / fps, step=1 / fps)
    end = seconds[-1] + index.step
    if shared.start < seconds[0] - half and (index.is_cut or shared.end < end - seconds[0] + half):
        return index._replace(seconds=seconds - seconds[0])  # the file's own clock starts late
    if shared.end > end + half and not index.is_cut:
        # Nothing says where the frames were lost, and every episode after that place would be shifted.
        raise UnusableFile(
            f"its video {video} ends at {end:.2f} s, and meta/episodes lists episodes in it "
            f"up to {shared.end:.2f} s"
        )
    return index


def own_frames(index: VideoIndex, episode: Episode, shared: SharedVideo) -> tuple[slice, bool]:
    """Return the frames from `from_timestamp` to `to_timestamp`, and whether nobody's frames follow them."""
    bounds = np.array([episode.start, episode.end or np.inf, shared.next_start])
    first, stop, limit = np.searchsorted(index.seconds, bounds - index.step / 2).tolist()
    stop = limit if limit <= stop + shared.ends_on_frame else stop
    return slice(first, stop), stop < limit


def nearest_frames(
    seconds: NDArray[np.float64], wanted: NDArray[np.float64], step: float, fps: float
) -> NDArray[np.intp]:
    """Return the frame nearest to each row's time, as LeRobot takes it."""
    places = np.searchsorted((seconds[1:] + seconds[:-1]) / 2, wanted)
    # Rows that meet one frame after the other may miss them by more, as that cannot be chance.
    tolerance = step * (0.5 if (np.diff(places) == 1).all() else JITTER)
    if (missed := ~(abs(seconds[places] - wanted) < tolerance)).any():
        row = missed.argmax()
        raise UnusableFile(
            f"its video has {len(seconds)} frames for {len(wanted)} rows, "
            f"and none at the timestamp of row {row}, {wanted[row]:.3f} s"
        )
    if (jumps := abs(np.diff(seconds[places]) * fps - 1) >= GAP - 1).any():
        row = jumps.argmax()
        raise UnusableFile(
            f"its timestamps go from {wanted[row]:.3f} s to {wanted[row + 1]:.3f} s, "
            f"which is not one frame at {fps:g} a second"
        )
    return places
