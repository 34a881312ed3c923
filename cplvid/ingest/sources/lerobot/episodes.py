"""The episodes that a data set lists, and the files that hold each.

Version 2 has a table of rows for each episode, and a video for each episode and camera. In version 3 episodes
share both, and each camera has its own start time. In either, a camera may be a column of embedded images.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import BaseModel, Field, NonNegativeInt

from cplvid.core.errors import UserError
from cplvid.ingest.sources.lerobot.info import INFO, Info, fill, read_records, reading_metadata
from cplvid.ingest.video.container import Header

SLACK = 0.5  # frames by which two listed times may differ and be the same


class SharedVideo(NamedTuple):
    """What the list says of all episodes in one video, in seconds."""

    start: float
    end: float
    counted_frames: int  # the sum of their lengths, if each starts where the lengths before it end; or 0
    ends_on_frame: bool  # some writers give the time of an episode's last frame as `to_timestamp`
    next_start: float  # of the episode after this one


@dataclass(frozen=True, slots=True)
class Episode:
    """An episode as one camera saw it. The table and the video are paths within `root`."""

    root: Path
    fps: float
    camera: str
    index: int
    length: int
    tasks: tuple[str | int, ...]  # texts, or with some writers their indices
    table: str
    video: str | None = None  # with none, the pictures are in the table
    start: float = 0  # seconds into the video
    end: float | None = None
    shares_files: bool = False
    shared: SharedVideo | None = None
    fault: str | None = None  # in what the metadata says of it

    @property
    def header(self) -> Header:
        return Header(self.length, self.fps)


class Listed(BaseModel):
    """A line of `episodes.jsonl`."""

    episode_index: NonNegativeInt
    length: NonNegativeInt
    tasks: list[str | int | None] | str | None = None

    @property
    def texts(self) -> tuple[str | int, ...]:
        tasks = self.tasks if isinstance(self.tasks, list) else [self.tasks]
        return tuple(task for task in tasks if task is not None)


class Located(Listed):
    """A row of version 3's tables of episodes."""

    chunk: NonNegativeInt = Field(alias="data/chunk_index")
    file: NonNegativeInt = Field(alias="data/file_index")


class Filmed(Located):
    video_chunk: NonNegativeInt = Field(alias="videos/chunk_index")
    video_file: NonNegativeInt = Field(alias="videos/file_index")
    start: Annotated[float, Field(alias="videos/from_timestamp", ge=0, le=1e9)]
    end: Annotated[float | None, Field(alias="videos/to_timestamp", ge=0, le=1e9)] = None


def read_episodes(root: Path, info: Info, camera: str) -> list[Episode]:
    """Return them in order of index. Of one that is listed twice, the later entry counts."""
    filmed = info.features[camera].dtype == "video"
    video_path = info.video_path if filmed else None
    with reading_metadata(root / INFO):
        if filmed and not video_path:
            raise ValueError(f"{camera} is a video, but there is no video_path")
        listed = in_shared_files if info.shares_files else in_own_files
        by_index = {episode.index: episode for episode in listed(root, info, camera, video_path)}
    if not by_index:
        raise UserError(f"{root / 'meta'} lists no episode. Download the data set again.")
    by_video = defaultdict(list)
    for episode in by_index.values():
        if episode.video and not episode.fault:
            by_video[episode.video].append(episode)
    for group in by_video.values():
        by_index |= {episode.index: episode for episode in in_one_video(group, info.fps)}
    return [by_index[index] for index in sorted(by_index)]


def in_own_files(root: Path, info: Info, camera: str, video_path: str | None) -> Iterator[Episode]:
    for line in read_records(root / "meta" / "episodes.jsonl", Listed):
        index, chunk = line.episode_index, line.episode_index // info.chunks_size
        fields = {"episode_index": index, "episode_chunk": chunk, "chunk_index": chunk}
        table = fill(info.data_path, **fields)
        video = fill(video_path, video_key=camera, **fields) if video_path else None
        yield Episode(root, info.fps, camera, index, line.length, line.texts, table, video)


def in_shared_files(root: Path, info: Info, camera: str, video_path: str | None) -> Iterator[Episode]:
    paths, model = sorted(root.glob("meta/episodes/*/[!.]*.parquet")), Filmed if video_path else Located
    for row in (row for path in paths for row in read_records(path, model, camera)):
        table = fill(info.data_path, chunk_index=row.chunk, file_index=row.file)
        one = Episode(root, info.fps, camera, row.episode_index, row.length, row.texts, table)
        if video_path and isinstance(row, Filmed):
            video = fill(video_path, video_key=camera, chunk_index=row.video_chunk, file_index=row.video_file)
            one = replace(one, video=video, start=row.start, end=row.end)
        if one.end is not None and one.end <= one.start:
            one = replace(one, fault="its to_timestamp in meta/episodes is not after its from_timestamp")
        yield replace(one, shares_files=True)


def in_one_video(episodes: list[Episode], fps: float) -> Iterator[Episode]:
    """Tell each episode of the others. Where two claim the same frames, either may be the wrong one."""
    episodes = sorted(episodes, key=lambda one: one.start)
    starts = [*(one.start for one in episodes), math.inf]
    ends = [one.end or one.start + 1 / fps for one in episodes]
    reached = [-math.inf, *accumulate(ends, max)]
    before = [0, *accumulate(one.length for one in episodes)]
    is_counted = all(abs(one.start * fps - before[place]) < SLACK for place, one in enumerate(episodes))
    end = max(one.end or one.start + one.length / fps for one in episodes)
    spans = [(end - one.start) * fps for one, end in zip(episodes, ends, strict=True)]
    ends_on_frame = all(span < one.length - SLACK for one, span in zip(episodes, spans, strict=True))
    video = SharedVideo(starts[0], end, before[-1] * is_counted, ends_on_frame, math.inf)
    for place, one in enumerate(episodes):
        if max(reached[place] - one.start, ends[place] - starts[place + 1]) * fps > SLACK:
            fault = f"the metadata gives the same seconds of {one.video} to several episodes"
            yield replace(one, fault=fault)
        elif one.shares_files:
            yield replace(one, shared=video._replace(next_start=starts[place + 1]))
