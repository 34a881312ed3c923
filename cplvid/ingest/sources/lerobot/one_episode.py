"""One episode of a data set on the disk, as `predict` reads it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cplvid.core.console import say
from cplvid.core.errors import UserError
from cplvid.data.manifest import Framing
from cplvid.ingest.sources.lerobot.cameras import candidates
from cplvid.ingest.sources.lerobot.columns import action_columns
from cplvid.ingest.sources.lerobot.finding import is_set
from cplvid.ingest.sources.lerobot.info import INFO, absence, read_info
from cplvid.ingest.sources.lerobot.locating import located
from cplvid.ingest.sources.lerobot.reading import Reader, kept_in_order
from cplvid.ingest.sources.lerobot.source import DataSet, first_with_videos
from cplvid.ingest.sources.lerobot.tables import complete_rows, read_actions
from cplvid.ingest.video.container import Header


class RobotEpisode:
    def __init__(
        self, root: Path, index: int, camera: str | None, columns: Sequence[str] | None = None
    ) -> None:
        """`columns` are those that `prepare` was given in --action-columns."""
        if not is_set(root):
            raise UserError(f"--episode needs a LeRobot data set, and {root} has no {INFO}.")
        self.root, self.info, self.columns = root, read_info(root), columns
        [allowed] = candidates({str(root): self.info.cameras}, [camera] if camera else None).values()
        self.camera, episodes = first_with_videos(DataSet(root.name, root, self.info), allowed)
        if index not in (listed := {episode.index: episode for episode in episodes}):
            raise UserError(f"{root} has no episode {index}. They run from {min(listed)} to {max(listed)}.")
        [self.episode] = located(root, self.info, [listed[index]])
        if self.episode.video and (problem := absence(root / self.episode.video)):
            raise UserError(f"{self} needs {self.episode.video}, which {problem}.")
        if self.episode.fault:
            raise UserError(f"{self} cannot be used: {self.episode.fault}.")
        self.header = Header(self.episode.length, self.info.fps)
        if len(allowed) > 1:
            say(f"The camera is {self.camera}. If the run learned from another, name it in --camera.")

    def __str__(self) -> str:
        return f"Episode {self.episode.index} of {self.root}"

    def actions(self) -> NDArray[np.float32]:
        columns = action_columns(str(self.root), self.info, self.columns)
        return read_actions(complete_rows(self.root, self.episode), columns)

    def each_frame(
        self, framing: Framing, losses: set[str] | None = None
    ) -> Iterator[NDArray[np.uint8] | None]:
        """Yield as `footage.each_frame` does."""
        reader, before = Reader(self.root, self.info.fps, self.camera, (), 0, framing, 0), -1
        kept = reader.kept(self.episode)
        for number, frame in zip(
            kept, kept_in_order(reader.pictures(self.episode, losses), kept, framing), strict=True
        ):
            yield from [None] * (number - before - 1)
            yield frame
            before = number
