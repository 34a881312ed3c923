"""From one episode to its sequences. This runs in a worker."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cplvid.core.errors import UnusableFile
from cplvid.data.manifest import Framing
from cplvid.ingest.plan import FrameSequence, Misfit
from cplvid.ingest.sources.lerobot.episodes import Episode
from cplvid.ingest.sources.lerobot.info import absence
from cplvid.ingest.sources.lerobot.pairing import paired_ticks
from cplvid.ingest.sources.lerobot.pictures import Picture, from_table, from_video
from cplvid.ingest.sources.lerobot.tables import complete_rows, read_actions
from cplvid.ingest.video.container import Header
from cplvid.ingest.video.footage import framed, kept_frames, stride_for
from cplvid.ingest.video.pieces import in_pieces

BLACK = 8  # of 255


@dataclass(frozen=True)
class Reader:
    """What all episodes of a data set share."""

    root: Path
    rate: float
    camera: str
    action_columns: tuple[str, ...]
    action_size: int
    framing: Framing
    clip_length: int

    def kept(self, episode: Episode) -> list[int]:
        return kept_frames(Header(episode.length, self.rate), self.framing.fps)

    def sequences(self, episode: Episode) -> Iterator[FrameSequence]:
        actions, kept, losses = self.actions(episode), self.kept(episode), set[str]()
        stride = stride_for(Header(episode.length, self.rate), self.framing.fps)
        frames = zip(kept, kept_in_order(self.pictures(episode, losses), kept, self.framing), strict=True)
        yield from in_pieces(
            frames, actions, 0 if stride == 1 else stride, self.framing, self.clip_length, losses
        )

    def actions(self, episode: Episode) -> NDArray[np.float32] | None:
        if not self.action_columns:
            return None
        actions = read_actions(complete_rows(self.root, episode), self.action_columns)
        if actions.shape[1] != self.action_size:
            raise Misfit(
                f"its actions have {actions.shape[1]} numbers, and those of the others {self.action_size}"
            )
        return actions

    def pictures(self, episode: Episode, losses: set[str] | None) -> Iterator[tuple[int, Picture]]:
        levels = self.framing.levels
        if episode.video is None:
            return from_table(complete_rows(self.root, episode), self.camera, levels, losses)
        ticks = paired_ticks(self.root, episode.video, episode, self.rate)
        return from_video(self.root / episode.video, ticks, levels, losses)


def plain_fault(root: Path, episode: Episode) -> str | None:
    """Say what makes an episode unusable, if that shows without reading its rows or its frames."""
    if episode.video and (problem := absence(root / episode.video)):
        return f"its video {episode.video} {problem}"
    return episode.fault


def kept_in_order(
    pictures: Iterable[tuple[int, Picture]], kept: list[int], framing: Framing
) -> Iterator[NDArray[np.uint8]]:
    """Yield the kept frames, resized. A black episode raises `UnusableFile` after the last of them."""
    places = {number: place for place, number in enumerate(kept)}
    waiting: dict[int, NDArray[np.uint8]] = {}  # a table's rows need not be in order
    due, black = 0, True
    for number, picture in pictures:
        if black or number in places:
            rgb = picture()
            black = black and bool(rgb.max() <= BLACK)
            if number in places:
                waiting[places[number]] = framed(rgb, framing)
        while due in waiting:
            yield waiting.pop(due)
            due += 1
    if black:
        raise UnusableFile("it is black in every frame")
