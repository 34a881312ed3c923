"""One episode of a data set on the disk, as `predict` reads it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cplvid.core.console import say
from cplvid.core.errors import UserError
from cplvid.data.manifest import Framing
from cplvid.ingest.sources.lerobot.features import action_columns, candidates, further_cameras, state_columns
from cplvid.ingest.sources.lerobot.finding import is_set
from cplvid.ingest.sources.lerobot.info import INFO, absence, read_info
from cplvid.ingest.sources.lerobot.locating import first_with_videos, located
from cplvid.ingest.sources.lerobot.reading import read_frames
from cplvid.ingest.sources.lerobot.tables import read_actions, read_states


class RobotEpisode:
    def __init__(
        self,
        root: Path,
        index: int,
        camera: str | None,
        columns: Sequence[str] | None = None,
        views: Sequence[str] = (),
    ) -> None:
        """`columns` and `views` are what `prepare` was given in --action-columns and --views."""
        if not is_set(root):
            raise UserError(f"--episode needs a LeRobot data set, and {root} has no {INFO}.")
        self.root, self.info, self.columns, self.views = root, read_info(root), columns, views
        [allowed] = candidates({str(root): self.info.cameras}, [camera] if camera else None, views).values()
        listed = {episode.index: episode for episode in first_with_videos(root, self.info, allowed)}
        if index not in listed:
            raise UserError(f"{root} has no episode {index}. They run from {min(listed)} to {max(listed)}.")
        [self.episode] = located(root, self.info, [listed[index]])
        if self.episode.video and (problem := absence(root / self.episode.video)):
            raise UserError(f"{self} needs {self.episode.video}, which {problem}.")
        if self.episode.fault:
            raise UserError(f"{self} cannot be used: {self.episode.fault}.")
        self.header = self.episode.header
        if len(allowed) > 1:
            say(f"The camera is {self.episode.camera}. If the run learned from another, name it in --camera.")

    def __str__(self) -> str:
        return f"Episode {self.episode.index} of {self.root}"

    def actions(self) -> NDArray[np.float32]:
        return read_actions(self.episode, action_columns(str(self.root), self.info, self.columns))

    def states(self) -> NDArray[np.float32]:
        return read_states(self.episode, state_columns(str(self.root), self.info))

    def further_cameras(self) -> list["RobotEpisode"]:
        keys = further_cameras(str(self.root), self.info, self.episode.camera, self.views)
        return [RobotEpisode(self.root, self.episode.index, key) for key in keys]

    def each_frame(self, framing: Framing, losses: set[str]) -> Iterator[NDArray[np.uint8] | None]:
        """Yield as `footage.each_frame` does."""
        before = -1
        for number, frame in read_frames(self.episode, framing, losses):
            yield from [None] * (number - before - 1)
            yield frame
            before = number
