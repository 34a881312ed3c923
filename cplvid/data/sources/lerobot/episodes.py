"""The episodes that a data set lists, and the files that hold each."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import pyarrow.parquet as pq
from pydantic import BaseModel, Field, NonNegativeInt

from cplvid.core.errors import UserError
from cplvid.data.sources.lerobot.info import INFO, Info, fill, reading_metadata


@dataclass(frozen=True, slots=True)
class Episode:
    """Paths are within the data set."""

    index: int
    length: int
    tasks: tuple[str, ...]
    tables: tuple[str, ...]  # the parquet file that is named for its rows, and then where else they may be
    video: str | None  # with none, the pictures are in the table
    start: float = 0  # seconds into the video
    shares_files: bool = False


class Listed(BaseModel):
    """A line of `episodes.jsonl`."""

    episode_index: NonNegativeInt
    length: NonNegativeInt
    tasks: list[str | int | None] | str | None = None

    @property
    def texts(self) -> tuple[str, ...]:
        tasks = self.tasks if isinstance(self.tasks, list) else [self.tasks]
        return tuple(task for task in tasks if isinstance(task, str))


class Located(Listed):
    """A row of version 3's tables of episodes. The columns `videos/CAMERA/...` come without the camera."""

    chunk: NonNegativeInt = Field(alias="data/chunk_index")
    file: NonNegativeInt = Field(alias="data/file_index")


class Filmed(Located):
    video_chunk: NonNegativeInt = Field(alias="videos/chunk_index")
    video_file: NonNegativeInt = Field(alias="videos/file_index")
    start: Annotated[float, Field(alias="videos/from_timestamp", ge=0, le=1e9)]


def read_episodes(root: Path, info: Info, camera: str) -> list[Episode]:
    """Return them in order of index. Of one that is listed twice, the later entry counts."""
    filmed = info.features[camera].dtype == "video"
    with reading_metadata(root / INFO):
        if filmed and not info.video_path:
            raise ValueError(f"{camera} is a video, but there is no video_path")
        video_path = info.video_path if filmed else None
        if info.shares_files:
            episodes = [in_shared_files(one, info, camera, video_path) for one in rows(root, camera, filmed)]
        else:
            episodes = [in_own_files(one, info, camera, video_path) for one in lines(root)]
    if not episodes:
        raise UserError(f"{root / 'meta'} lists no episode. Download the data set again.")
    by_index = {episode.index: episode for episode in episodes}
    return [by_index[index] for index in sorted(by_index)]


def lines(root: Path) -> list[Listed]:
    with reading_metadata(path := root / "meta" / "episodes.jsonl"):
        return [Listed.model_validate_json(line) for line in path.read_bytes().splitlines() if line.strip()]


def rows(root: Path, camera: str, filmed: bool) -> Iterator[Located]:
    for path in sorted(root.glob("meta/episodes/*/[!.]*.parquet")):
        with reading_metadata(path), pq.ParquetFile(path) as file:
            columns = [name for name in file.schema_arrow.names if not name.startswith("stats/")]
            table = file.read(columns, use_threads=False)
            plain = [name.replace(f"videos/{camera}/", "videos/") for name in table.column_names]
            for row in table.rename_columns(plain).to_pylist():
                yield (Filmed if filmed else Located).model_validate(row)


def in_own_files(listed: Listed, info: Info, camera: str, video_path: str | None) -> Episode:
    index, chunk = listed.episode_index, listed.episode_index // info.chunks_size
    fields: dict[str, Any] = {"episode_index": index, "episode_chunk": chunk, "chunk_index": chunk}
    video = fill(video_path, video_key=camera, **fields) if video_path else None
    return Episode(index, listed.length, listed.texts, (fill(info.data_path, **fields),), video)


def in_shared_files(row: Located, info: Info, camera: str, video_path: str | None) -> Episode:
    # An early converter listed the episode that opens a file under the file before.
    following = (row.chunk, row.file + 1) if row.file + 1 < info.chunks_size else (row.chunk + 1, 0)
    tables = tuple(
        fill(info.data_path, chunk_index=chunk, file_index=file)
        for chunk, file in ((row.chunk, row.file), following)
    )
    video, start = None, 0.0
    if video_path and isinstance(row, Filmed):
        video = fill(video_path, video_key=camera, chunk_index=row.video_chunk, file_index=row.video_file)
        start = row.start
    return Episode(row.episode_index, row.length, row.texts, tables, video, start, shares_files=True)
