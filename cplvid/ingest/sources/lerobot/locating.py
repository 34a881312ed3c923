"""Checking the list of episodes against the videos and the rows that are on the disk."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from cplvid.core.errors import UnusableFile, UserError
from cplvid.ingest.sources.lerobot.episodes import Episode, read_episodes
from cplvid.ingest.sources.lerobot.info import INFO, Info, absence
from cplvid.ingest.sources.lerobot.tables import read_counters


def first_with_videos(root: Path, info: Info, cameras: Sequence[str]) -> list[Episode]:
    """Return the episodes of one camera. A partial download may hold no video of the best one."""
    for camera in cameras:
        episodes = read_episodes(root, info, camera)
        if len(cameras) == 1 or any(not one.video or not absence(root / one.video) for one in episodes):
            return episodes
    return read_episodes(root, info, cameras[0])


def plain_fault(episode: Episode) -> str | None:
    """Say what makes an episode unusable, if that shows without reading its rows or its frames."""
    if episode.video and (problem := absence(episode.root / episode.video)):
        return f"its video {episode.video} {problem}"
    return episode.fault


def tables_by_episode(root: Path, info: Info) -> dict[int, list[str]]:
    """Return the tables that hold rows of each `episode_index`."""
    found = defaultdict(list)
    for path in sorted(root.glob(info.data_pattern)):
        table = path.relative_to(root).as_posix()
        with suppress(UnusableFile):  # which is named when its episodes are read
            for index in np.unique(read_counters(root, table)["episode_index"]).tolist():
                found[index].append(table)
    return dict(found)


def located(root: Path, info: Info, episodes: list[Episode]) -> list[Episode]:
    """Merges and an early converter list the wrong shared table. LeRobot reads all, and does not notice."""
    found = tables_by_episode(root, info) if info.shares_files else {}
    return [
        replace(episode, table=tables[0]) if len(tables := found.get(episode.index, [])) == 1 else episode
        for episode in episodes
    ]


def unlisted(root: Path, info: Info, episodes: Sequence[Episode]) -> str | None:
    """Say how many episodes are gone with their rows. A list that has lost some by itself is damaged."""
    if len(episodes) >= (info.total_episodes or 0):
        return None
    problem = f"{INFO} counts {info.total_episodes:,} episodes, and only {len(episodes):,} are listed"
    if info.shares_files:
        has_more = bool(tables_by_episode(root, info).keys() - {episode.index for episode in episodes})
    else:
        has_more = bool({*root.glob(info.data_pattern)} - {root / episode.table for episode in episodes})
    if has_more:
        raise UserError(
            f"The list of episodes in {root / 'meta'} is incomplete: {problem}, though the tables hold more. "
            "Download the data set again, or if they were left out on purpose, lower total_episodes."
        )
    return problem
