"""The plan for LeRobot data sets: their tasks, cameras, rates and split."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import median_low
from typing import TYPE_CHECKING, TypeVar

from pydantic import JsonValue

from cplvid.core.console import say
from cplvid.core.errors import UnusableFile, UserError
from cplvid.core.sizes import FrameSize
from cplvid.data.manifest import Framing
from cplvid.data.plan import FRAME_SIZE, Plan, Recording, Side, stamp_of
from cplvid.data.sources.lerobot.cameras import candidates
from cplvid.data.sources.lerobot.episodes import Episode, read_episodes
from cplvid.data.sources.lerobot.finding import Place, find_sets
from cplvid.data.sources.lerobot.info import Info, action_column, read_info
from cplvid.data.sources.lerobot.language import by_language
from cplvid.data.sources.lerobot.reading import Reader
from cplvid.data.sources.lerobot.tables import complete_rows, read_actions
from cplvid.data.sources.listing import rejoined
from cplvid.data.timing import SAME_RATE
from cplvid.data.video import check_length

if TYPE_CHECKING:
    from cplvid.data.sources.lerobot.hub import Snapshot

FPS = 5.0
CONTEXT, CLIP_LENGTH = 2, 12  # as in recipes/lerobot.yaml
WIDTH_VOTES = 5
MANY_TASKS = 20
Item = TypeVar("Item")


@dataclass(frozen=True)
class LeRobotOptions:
    fps: float | None = None
    grey: bool = False
    clip_length: int = CLIP_LENGTH
    no_actions: bool = False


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
    column: str | None
    episodes: list[Episode]
    tasks: dict[str, list[Episode]]

    def name_of(self, episode: Episode) -> str:
        return f"{self.data.name}/episode_{episode.index:06d}"


def plan(
    source: Path | None,
    tasks: Sequence[str] | None = None,
    size: FrameSize = FRAME_SIZE,
    camera: Sequence[str] | None = None,
    options: LeRobotOptions | None = None,
) -> Plan:
    options = options or LeRobotOptions()
    if not source:
        raise UserError("prepare lerobot needs --source: a data set's folder, a folder of them, or a Hub id.")
    places, alone = find_sets(source)
    sets = [open_set(*item) for item in (places if alone else chosen(source, places, tasks)).items()]
    # What can be refused is refused before any large file is downloaded.
    notes = [note for one in sets if (note := rate_note(one, options.fps))]
    columns = {one.name: None if options.no_actions else action_column(one.name, one.info) for one in sets}
    if camera:
        keys = [key for one in sets for key in one.info.cameras]
        camera = rejoined(camera, [*keys, *(key.rpartition(".")[2] for key in keys)])
    allowed = candidates({one.name: one.info.cameras for one in sets}, camera)
    listings = []
    for one, (key, episodes) in [(one, first_at_hand(one, allowed[one.name])) for one in sets]:
        others = ", ".join(other for other in one.info.cameras if other != key)
        say(f"{one.name}: camera {key}" + (f" (also on offer: {others})" if others else ""))
        one.fetch(table for episode in episodes for table in episode.tables)
        groups = chosen(source, by_language(one.root, episodes), tasks) if alone else {one.name: episodes}
        one.fetch(episode.video for group in groups.values() for episode in group if episode.video)
        listings.append(Listing(one, key, columns[one.name], episodes, groups))
    if alone and (many := len(listings[0].tasks)) > MANY_TASKS:
        notes.append(f"Each of the {many:,} instructions is a task to train on. --tasks chooses fewer.")
    missing = {
        listing.name_of(episode): f"its video {episode.video} is missing"
        for listing in listings
        for episode in chain(*listing.tasks.values())
        if episode.video and not (listing.data.root / episode.video).is_file()
    }
    return arranged(listings, size, options, notes, missing)


def arranged(
    listings: Sequence[Listing],
    size: FrameSize,
    options: LeRobotOptions,
    notes: list[str],
    unusable: Mapping[str, str],
) -> Plan:
    """Unusable episodes set neither the rate nor the width. They do keep their places in the split."""
    left = [[one for one in listing.episodes if listing.name_of(one) not in unusable] for listing in listings]
    left = [[one for one in episodes if one.length >= options.clip_length] for episodes in left]
    lengths = [
        (listing.data.info.fps, median_low(one.length for one in episodes))
        for listing, episodes in zip(listings, left, strict=True)
        if episodes
    ]
    framing = Framing(size=size, grey=options.grey, fps=options.fps or rate_for(lengths, options.clip_length))
    raised = (
        f"At {FPS:g} frames a second, most episodes of a data set are shorter than a clip. "
        f"So all data sets keep up to {framing.fps:g}."
    )

    recordings: list[Recording] = []
    misfits: dict[str, str] = {}
    for listing, episodes in zip(listings, left, strict=True):
        one, column = listing.data, listing.column
        width = usual_width(one.root, episodes, column) if column else 0
        reader = Reader(one.root, one.info.fps, listing.camera, column, width, framing, options.clip_length)
        for task, group in listing.tasks.items():
            for episode, (side, validation) in zip(group, split(len(group)), strict=True):
                try:
                    if (name := listing.name_of(episode)) not in unusable:
                        recordings.append(recording(reader, episode, task, side, name, validation))
                except UnusableFile as problem:
                    misfits[name] = str(problem)

    cameras: dict[str, JsonValue] = {task: listing.camera for listing in listings for task in listing.tasks}
    stored: dict[str, JsonValue] = {
        **framing.model_dump(),
        "clip_length": options.clip_length,
        "actions": not options.no_actions,
        "cameras": cameras,
    }
    if commits := {copy.repo: copy.commit for listing in listings if (copy := listing.data.snapshot)}:
        stored["commits"] = {**commits}
    return Plan(
        "lerobot",
        dict.fromkeys(cameras, options.clip_length),
        recordings,
        stored,
        {**unusable, **misfits},
        notes if options.fps or framing.fps == FPS else [*notes, raised],
        standardise=not options.no_actions,
        misfits=misfits,
        without=lambda more: arranged(listings, size, options, notes, {**unusable, **more}),
    )


def chosen(source: Path, known: dict[str, Item], tasks: Sequence[str] | None) -> dict[str, Item]:
    tasks = rejoined(tasks or (), known)
    if unknown := [task for task in tasks if task not in known]:
        raise UserError(f"{source} has no task '{unknown[0]}'. Choose from {', '.join(known)}.")
    return {task: known[task] for task in tasks or known}


def open_set(name: str, place: Place) -> DataSet:
    if isinstance(place, Path):
        return DataSet(name, place, read_info(place))
    from cplvid.data.sources.lerobot.hub import open_snapshot  # slow to import, and no folder needs it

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


def first_at_hand(one: DataSet, cameras: Sequence[str]) -> tuple[str, list[Episode]]:
    """Return a camera and its episodes. A partial download may hold no video of the best one."""
    for camera in cameras:
        episodes = read_episodes(one.root, one.info, camera)
        if one.snapshot or any(not each.video or (one.root / each.video).is_file() for each in episodes):
            return camera, episodes
    return cameras[0], read_episodes(one.root, one.info, cameras[0])


def usual_width(root: Path, episodes: Sequence[Episode], column: str) -> int:
    """Return the numbers in an action. The tables are asked, as the shape in `info.json` may be stale."""
    widths: Counter[int] = Counter()
    for episode in episodes:
        with suppress(UnusableFile):
            widths[read_actions(complete_rows(root, episode), column).shape[1]] += 1
        if widths.total() == WIDTH_VOTES:
            break
    return max(widths, key=widths.__getitem__, default=0)


def split(episodes: int) -> Iterator[tuple[Side, bool]]:
    """Yield the side of each of a task's listed episodes, and whether it validates."""
    training = 0
    for position in range(episodes):
        if position % 5 == 1:
            yield "test", False
        else:
            yield "train", training % 10 == 1
            training += 1


def recording(
    reader: Reader, episode: Episode, task: str, side: Side, name: str, validation: bool
) -> Recording:
    """Raise `UnusableFile` for what shows without decoding."""
    check_length(episode.length)
    if (kept := len(reader.kept(episode))) < reader.clip_length:
        mend = "Raise --fps" if episode.length >= reader.clip_length else "Lower --clip-length"
        raise UnusableFile(
            f"it is too short: it gives {kept} frames, and a clip has {reader.clip_length}. {mend}"
        )
    files = [reader.root / file for file in (*episode.tables, episode.video) if file]
    stamp = stamp_of(files, reader, episode, validation)
    return Recording(task, side, name, partial(reader.stretches, episode, validation), stamp)
