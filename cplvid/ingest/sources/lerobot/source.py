"""The plan for LeRobot data sets: their tasks, cameras, rates and split."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, compress
from pathlib import Path
from statistics import median_low
from typing import TYPE_CHECKING, TypeVar

from pydantic import JsonValue

from cplvid.core.console import say
from cplvid.core.errors import UnusableFile, UserError
from cplvid.core.sizes import FrameSize
from cplvid.data.manifest import FRAME_SIZE, Framing, Side
from cplvid.ingest.plan import Plan, Recording, stamp_of
from cplvid.ingest.sources.catalogue import ROBOT_CLIP
from cplvid.ingest.sources.lerobot.cameras import candidates
from cplvid.ingest.sources.lerobot.columns import columns_by_set, robot_id
from cplvid.ingest.sources.lerobot.episodes import Episode, read_episodes
from cplvid.ingest.sources.lerobot.finding import Place, find_sets
from cplvid.ingest.sources.lerobot.info import Info, absence, read_info
from cplvid.ingest.sources.lerobot.language import by_language
from cplvid.ingest.sources.lerobot.locating import located, unlisted
from cplvid.ingest.sources.lerobot.reading import Reader, plain_fault
from cplvid.ingest.sources.lerobot.split import split
from cplvid.ingest.sources.lerobot.tables import complete_rows, read_actions
from cplvid.ingest.sources.listing import asked_tasks, rejoined
from cplvid.ingest.video.container import check_length
from cplvid.ingest.video.footage import not_enlarged, unenlarged
from cplvid.ingest.video.timing import SAME_RATE

if TYPE_CHECKING:
    from cplvid.ingest.sources.lerobot.hub import Snapshot

FPS = 5.0
WIDTH_VOTES = 5
MANY_TASKS = 20
Item = TypeVar("Item")


@dataclass(frozen=True)
class DataSet:
    name: str
    root: Path
    info: Info
    snapshot: "Snapshot | None" = None

    def fetch(self, files: Iterable[str]) -> None:
        if self.snapshot:
            self.snapshot.fetch(files)


@dataclass(frozen=True)
class Listing:
    """A data set's episodes from one camera, and those of each chosen task."""

    data: DataSet
    camera: str
    columns: tuple[str, ...]  # of the actions
    episodes: list[Episode]
    tasks: dict[str, list[Episode]]

    def name_of(self, episode: Episode) -> str:
        return f"{self.data.name}/episode_{episode.index:06d}"


def plan(
    source: Path | None,
    tasks: Sequence[str] | None = None,
    size: FrameSize = FRAME_SIZE,
    camera: Sequence[str] | None = None,
    *,
    action_columns: Sequence[str] | None = None,
    fps: float | None = None,
    grey: bool = False,
    clip_length: int = ROBOT_CLIP.length,
    no_actions: bool = False,
) -> Plan:
    if not source:
        raise UserError("prepare lerobot needs --source: a data set's folder, a folder of them, or a Hub id.")
    if action_columns and no_actions:
        raise UserError("--action-columns and --no-actions contradict each other. Leave one out.")
    places, alone = find_sets(source)
    sets = [open_set(*item) for item in (places if alone else chosen(source, places, tasks)).items()]
    # What can be refused is refused before any large file is downloaded.
    notes = [note for one in sets if (note := rate_note(one, fps))]
    infos = {one.name: one.info for one in sets}
    columns = {} if no_actions else columns_by_set(infos, action_columns)
    if camera:
        keys = [key for one in sets for key in one.info.cameras]
        camera = rejoined(camera, [*keys, *(key.rpartition(".")[2] for key in keys)])
    allowed = candidates({one.name: one.info.cameras for one in sets}, camera)
    listings, unusable = [], {}
    for one, (key, episodes) in [(one, first_with_videos(one, allowed[one.name])) for one in sets]:
        others = ", ".join(other for other in one.info.cameras if other != key)
        say(f"{one.name}: camera {key}" + (f" (also on offer: {others})" if others else ""))
        if len(own := columns.get(one.name, ())) > 1 or action_columns:
            say(f"{one.name}: actions from {', '.join(own)}")
        episodes = with_tables(one, episodes)
        if problem := unlisted(one.root, one.info, episodes):
            unusable[f"{one.name}/unlisted episodes"] = problem
        groups = chosen(source, by_language(one.root, episodes), tasks) if alone else {one.name: episodes}
        one.fetch(episode.video for group in groups.values() for episode in group if episode.video)
        listings.append(Listing(one, key, own, episodes, groups))
    if alone and (many := len(listings[0].tasks)) > MANY_TASKS:
        notes.append(f"Each of the {many:,} instructions is a task to train on. --tasks chooses fewer.")
    grids = [grid for one in listings if (grid := one.data.info.features[one.camera].grid)]
    if (fitting := unenlarged(grids, Framing(size=size))) != size:
        notes.append(not_enlarged(fitting, size, "a camera's pictures"))
    unusable |= {
        listing.name_of(episode): problem
        for listing in listings
        for episode in chain(*listing.tasks.values())
        if (problem := plain_fault(listing.data.root, episode))
    }
    asked = Framing(size=fitting, grey=grey, fps=fps, action_columns=(*(action_columns or ()),) or None)
    return arranged(listings, asked, clip_length, notes, unusable)


def with_tables(one: DataSet, episodes: list[Episode]) -> list[Episode]:
    """Return the episodes, each with the table that holds its rows."""
    one.fetch([*(episode.table for episode in episodes), *(one.snapshot.tables if one.snapshot else ())])
    return located(one.root, one.info, episodes)


def arranged(
    listings: Sequence[Listing],
    asked: Framing,
    clip_length: int,
    notes: list[str],
    unusable: Mapping[str, str],
) -> Plan:
    """Unusable episodes set neither the rate nor the width. They do keep their places in the split."""
    left = [[one for one in listing.episodes if listing.name_of(one) not in unusable] for listing in listings]
    left = [[one for one in episodes if one.length >= clip_length] for episodes in left]
    lengths = [
        (listing.data.info.fps, median_low(one.length for one in episodes))
        for listing, episodes in zip(listings, left, strict=True)
        if episodes
    ]
    framing = asked.model_copy(update={"fps": float(asked.fps or rate_for(lengths, clip_length))})
    has_actions = any(listing.columns for listing in listings)
    raised = (
        f"At {FPS:g} frames a second, most episodes of a data set are shorter than a clip. "
        f"So all data sets keep up to {framing.fps:g}."
    )

    recordings: list[Recording] = []
    misfits: dict[str, str] = {}
    robots: dict[str, str] = {}
    for listing, episodes in zip(listings, left, strict=True):
        one, columns = listing.data, listing.columns
        width = usual_width(one.root, episodes, columns) if columns else 0
        reader = Reader(one.root, one.info.fps, listing.camera, columns, width, framing, clip_length)
        for task, group in listing.tasks.items():
            robots[task] = robot_id(one.name, one.info, columns, width)
            names = [listing.name_of(episode) for episode in group]
            for name, episode in zip(names, group, strict=True):
                try:
                    if name not in unusable:
                        check_size(reader, episode)
                except UnusableFile as problem:
                    misfits[name] = str(problem)
            usable = [name not in unusable and name not in misfits for name in names]
            recordings += [
                recording(reader, episode, task, name, *use)
                for episode, name, use in compress(zip(group, names, split(usable), strict=True), usable)
            ]

    cameras: dict[str, JsonValue] = {task: listing.camera for listing in listings for task in listing.tasks}
    stored: dict[str, JsonValue] = {
        **framing.model_dump(),
        "clip_length": clip_length,
        "actions": has_actions,
        "cameras": cameras,
    }
    if commits := {copy.repo: copy.commit for listing in listings if (copy := listing.data.snapshot)}:
        stored["commits"] = {**commits}
    return Plan(
        "lerobot",
        dict.fromkeys(cameras, clip_length),
        recordings,
        stored,
        {**unusable, **misfits},
        notes if asked.fps or framing.fps == FPS else [*notes, raised],
        standardise=has_actions,
        robots=robots,
        framing=framing,
        misfits=misfits,
        without=lambda more: arranged(listings, asked, clip_length, notes, {**unusable, **more}),
    )


def chosen(source: Path, known: dict[str, Item], tasks: Sequence[str] | None) -> dict[str, Item]:
    return {task: known[task] for task in asked_tasks(source, tasks, known) or known}


def open_set(name: str, place: Place) -> DataSet:
    if isinstance(place, Path):
        return DataSet(name, place, read_info(place))
    from cplvid.ingest.sources.lerobot.hub import open_snapshot  # slow to import, and no folder needs it

    snapshot = open_snapshot(place)
    return DataSet(name, snapshot.root, read_info(snapshot.root), snapshot)


def rate_note(one: DataSet, asked: float | None) -> str | None:
    """No frame is ever repeated, as that would flatter `persistence`."""
    if (asked or FPS) <= SAME_RATE * one.info.fps:
        return None
    if asked:
        raise UserError(f"--fps {asked:g} is above the {one.info.fps:g} of {one.name}. Lower it.")
    return f"{one.name} keeps its own {one.info.fps:g} frames a second, which is below the usual {FPS:g}."


def rate_for(sets: Sequence[tuple[float, int]], clip_length: int) -> float:
    """Return the usual rate, or the lowest whole one at which each (rate, median length) gives a clip."""
    needed = [min(rate, rate * clip_length / length) for rate, length in sets]
    return max(FPS, math.ceil(max(needed, default=0)))


def first_with_videos(one: DataSet, cameras: Sequence[str]) -> tuple[str, list[Episode]]:
    """Return a camera and its episodes. A partial download may hold no video of the best one."""
    for camera in cameras:
        episodes = read_episodes(one.root, one.info, camera)
        if one.snapshot or any(not each.video or not absence(one.root / each.video) for each in episodes):
            return camera, episodes
    return cameras[0], read_episodes(one.root, one.info, cameras[0])


def usual_width(root: Path, episodes: Sequence[Episode], columns: Sequence[str]) -> int:
    """Return the numbers in an action. The tables are asked, as the shape in `info.json` may be stale."""
    widths: Counter[int] = Counter()
    for episode in episodes:
        with suppress(UnusableFile):
            widths[read_actions(complete_rows(root, episode), columns).shape[1]] += 1
        if widths.total() == WIDTH_VOTES:
            break
    return max(widths, key=widths.__getitem__, default=0)


def check_size(reader: Reader, episode: Episode) -> None:
    check_length(episode.length)
    if (kept := len(reader.kept(episode))) < reader.clip_length:
        advice = "Raise --fps" if episode.length >= reader.clip_length else "Lower --clip-length"
        raise UnusableFile(
            f"it is too short: it gives {kept} frames, and a clip has {reader.clip_length}. {advice}"
        )


def recording(
    reader: Reader, episode: Episode, task: str, name: str, side: Side, validation: bool
) -> Recording:
    files = [reader.root / file for file in (episode.table, episode.video) if file]
    read, stamp = partial(reader.sequences, episode), stamp_of(files, reader, episode)
    return Recording(task, side, name, read, stamp, validation=validation)
