"""The plan for LeRobot data sets: their tasks, cameras, rates and split."""

import math
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import median_low, mode
from typing import TypeVar

from numpy.typing import NDArray

from cplvid.core.console import say
from cplvid.core.errors import UnusableFile, UserError
from cplvid.core.sizes import FrameSize
from cplvid.data.manifest import FRAME_SIZE, Framing, Side
from cplvid.ingest.plan import Plan, Recording, stamp_of
from cplvid.ingest.sources.catalogue import ROBOT_CLIP
from cplvid.ingest.sources.lerobot.episodes import Episode, read_episodes
from cplvid.ingest.sources.lerobot.features import (
    candidates,
    columns_by_set,
    further_cameras,
    named,
    robot_id,
    state_columns,
)
from cplvid.ingest.sources.lerobot.finding import Place, find_sets
from cplvid.ingest.sources.lerobot.hub import Snapshot, open_snapshot
from cplvid.ingest.sources.lerobot.info import Info, read_info
from cplvid.ingest.sources.lerobot.language import by_language
from cplvid.ingest.sources.lerobot.locating import first_with_videos, located, plain_fault, unlisted
from cplvid.ingest.sources.lerobot.reading import Sensors, read_sequences
from cplvid.ingest.sources.lerobot.tables import read_actions, read_states
from cplvid.ingest.sources.listing import asked_tasks, rejoined
from cplvid.ingest.video.container import check_length
from cplvid.ingest.video.footage import kept_frames, not_enlarged, unenlarged
from cplvid.ingest.video.timing import SAME_RATE

FPS = 5.0
WIDTH_VOTES = 5
MANY_TASKS = 20
Item = TypeVar("Item")


@dataclass
class DataSet:
    name: str
    root: Path
    info: Info
    snapshot: Snapshot | None = None
    columns: tuple[str, ...] = ()  # of the actions
    episodes: list[Episode] = field(default_factory=list)  # as the chosen camera saw them
    tasks: dict[str, list[Episode]] = field(default_factory=dict)  # the episodes of each chosen task
    states: tuple[str, ...] = ()  # their columns
    views: dict[str, dict[int, Episode]] = field(default_factory=dict)  # by further camera, and then by index

    def views_of(self, episode: Episode) -> list[Episode]:
        return [replace(view[episode.index], table=episode.table) for view in self.views.values()]

    def name_of(self, episode: Episode) -> str:
        return f"{self.name}/episode_{episode.index:06d}"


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
    states: bool = False,
    views: Sequence[str] = (),
) -> Plan:
    if not source:
        raise UserError("prepare lerobot needs --source: a data set's folder, a folder of them, or a Hub id.")
    if action_columns and no_actions:
        raise UserError("--action-columns and --no-actions contradict each other. Leave one out.")
    places, alone = find_sets(source)
    sets = [open_set(*item) for item in (places if alone else chosen(source, places, tasks)).items()]
    # What can be refused is refused before any large file is downloaded.
    notes = [note for one in sets if (note := rate_note(one, fps))]
    columns = {} if no_actions else columns_by_set({one.name: one.info for one in sets}, action_columns)
    keys = [key for one in sets for key in one.info.cameras]
    keys += [key.rpartition(".")[2] for key in keys]
    camera, views = rejoined(camera or (), keys), rejoined(views, keys)
    allowed = candidates({one.name: one.info.cameras for one in sets}, camera, views)
    for one in sets:
        cameras = allowed[one.name][:1] if one.snapshot else allowed[one.name]
        one.episodes, one.columns = first_with_videos(one.root, one.info, cameras), columns.get(one.name, ())
        one.states = state_columns(one.name, one.info) if states else ()
    notes += choose_views(sets, views)

    unusable, grids = {}, []
    for one in sets:
        key = one.episodes[0].camera
        others = ", ".join(other for other in one.info.cameras if other not in (key, *one.views))
        say(f"{one.name}: camera {key}" + (f" (also on offer: {others})" if others else ""))
        if len(one.columns) > 1 or action_columns:
            say(f"{one.name}: actions from {', '.join(one.columns)}")
        for what, read in (("states", one.states), ("views", one.views)):
            if read:
                say(f"{one.name}: {what} from {', '.join(read)}")
        if grid := one.info.features[key].grid:
            grids.append(grid)
        if one.snapshot:
            one.snapshot.fetch([*(episode.table for episode in one.episodes), *one.snapshot.tables])
        one.episodes = episodes = located(one.root, one.info, one.episodes)
        if problem := unlisted(one.root, one.info, episodes):
            unusable[f"{one.name}/unlisted episodes"] = problem
        one.tasks = chosen(source, by_language(one.root, episodes), tasks) if alone else {one.name: episodes}
        wanted = [seen for each in chain(*one.tasks.values()) for seen in (*one.views_of(each), each)]
        if one.snapshot:
            one.snapshot.fetch(episode.video for episode in wanted if episode.video)
        unusable |= {one.name_of(episode): why for episode in wanted if (why := plain_fault(episode))}
    if alone and (many := len(sets[0].tasks)) > MANY_TASKS:
        notes.append(f"Each of the {many:,} instructions is a task to train on. --tasks chooses fewer.")
    if (fitting := unenlarged(grids, Framing(size=size))) != size:
        notes.append(not_enlarged(fitting, size, "a camera's pictures"))
    asked = Framing(
        size=fitting, grey=grey, fps=fps, action_columns=(*(action_columns or ()),) or None, views=(*views,)
    )
    return arranged(sets, asked, clip_length, notes, unusable)


def choose_views(sets: Sequence[DataSet], views: Sequence[str]) -> list[str]:
    """Give each data set the further cameras that it has. Return a note on each that has fewer than most."""
    for one in sets:
        for key in further_cameras(one.name, one.info, one.episodes[0].camera, views):
            one.views[key] = {each.index: each for each in read_episodes(one.root, one.info, key)}
    for view in (view for view in views if not any(named([*one.views], [view]) for one in sets)):
        spare = sorted({key for one in sets for key in one.info.cameras if key != one.episodes[0].camera})
        raise UserError(f"--views names '{view}', and the further cameras are: {', '.join(spare) or 'none'}.")
    most = max(len(one.views) for one in sets)
    return [
        f"{one.name} has {len(one.views)} of {most} further cameras. A model gets black frames for the rest."
        for one in sets
        if len(one.views) < most
    ]


def arranged(
    sets: Sequence[DataSet], asked: Framing, clip_length: int, notes: list[str], unusable: Mapping[str, str]
) -> Plan:
    """Unusable episodes set neither the rate nor the width. They do keep their places in the split."""
    left = [
        [each for each in one.episodes if one.name_of(each) not in unusable and each.length >= clip_length]
        for one in sets
    ]
    framing = asked.model_copy(update={"fps": float(asked.fps or rate_for(left, clip_length))})
    raised = (
        f"At {FPS:g} frames a second, most episodes of a data set are shorter than a clip. "
        f"So all data sets keep up to {framing.fps:g}."
    )

    recordings, skipped, robots = [], dict(unusable), {}
    for one, episodes in zip(sets, left, strict=True):
        width = usual_width(episodes, one.columns, read_actions)
        state_width = usual_width(episodes, one.states, read_states)
        for task, group in one.tasks.items():
            robots[task] = robot_id(one.name, one.info, one.columns, width)
            by_name = {one.name_of(episode): episode for episode in group}
            for name, episode in by_name.items():
                if name not in unusable and (problem := size_fault(episode, framing, clip_length)):
                    skipped[name] = problem
            for name, use in split([*by_name], skipped).items():
                episode = by_name[name]
                sensors = Sensors(one.states, state_width, one.views_of(episode))
                read = partial(read_sequences, episode, one.columns, width, framing, clip_length, sensors)
                files = (episode.table, *(seen.video for seen in (episode, *sensors.views)))
                stamp = stamp_of([one.root / at for at in files if at], read.args)
                side: Side = "test" if use == "test" else "train"
                recordings.append(Recording(task, side, name, read, stamp, validation=use == "val"))

    has_actions = any(one.columns for one in sets)
    options = framing.model_dump() | {"clip_length": clip_length, "actions": has_actions}
    options["cameras"] = {task: one.episodes[0].camera for one in sets for task in one.tasks}
    if any(one.states for one in sets):
        options["states"] = True
    if commits := {one.snapshot.repo: one.snapshot.commit for one in sets if one.snapshot}:
        options["commits"] = commits
    return Plan(
        "lerobot",
        dict.fromkeys(robots, clip_length),
        recordings,
        options,
        skipped,
        notes if asked.fps or framing.fps == FPS else [*notes, raised],
        standardise=has_actions,
        robots=robots,
        framing=framing,
        misfits=skipped.keys() - unusable.keys(),
        without=lambda more: arranged(sets, asked, clip_length, notes, {**unusable, **more}),
    )


def chosen(source: Path, known: dict[str, Item], tasks: Sequence[str] | None) -> dict[str, Item]:
    return {task: known[task] for task in asked_tasks(source, tasks, known) or known}


def open_set(name: str, place: Place) -> DataSet:
    if isinstance(place, Path):
        return DataSet(name, place, read_info(place))
    snapshot = open_snapshot(place)
    return DataSet(name, snapshot.root, read_info(snapshot.root), snapshot)


def rate_note(one: DataSet, asked: float | None) -> str | None:
    """No frame is ever repeated, as that would flatter `persistence`."""
    if (asked or FPS) <= SAME_RATE * one.info.fps:
        return None
    if asked:
        raise UserError(f"--fps {asked:g} is above the {one.info.fps:g} of {one.name}. Lower it.")
    return f"{one.name} keeps its own {one.info.fps:g} frames a second, which is below the usual {FPS:g}."


def rate_for(sets: Sequence[Sequence[Episode]], clip_length: int) -> float:
    """Return the usual rate, or the lowest whole one at which each set's median episode gives a clip."""
    medians = [(episodes[0].fps, median_low(one.length for one in episodes)) for episodes in sets if episodes]
    needed = [min(rate, rate * clip_length / length) for rate, length in medians]
    return max(FPS, math.ceil(max(needed, default=0)))


def usual_width(episodes: Sequence[Episode], columns: Sequence[str], read: Callable[..., NDArray]) -> int:
    """Return the numbers in a row. The tables are asked, as the shape in `info.json` may be stale."""
    widths = []
    for episode in episodes if columns else ():
        with suppress(UnusableFile):
            widths.append(read(episode, columns).shape[1])
        if len(widths) == WIDTH_VOTES:
            break
    return mode(widths or [0])


def size_fault(episode: Episode, framing: Framing, clip_length: int) -> str | None:
    try:
        check_length(episode.length)
    except UnusableFile as problem:
        return str(problem)
    if (kept := len(kept_frames(episode.header, framing.fps))) >= clip_length:
        return None
    advice = "Raise --fps" if episode.length >= clip_length else "Lower --clip-length"
    return f"it is too short: it gives {kept} frames, and a clip has {clip_length}. {advice}"


def split(names: Sequence[str], unusable: Container[str]) -> dict[str, str]:
    """Unusable episodes keep their places, so a loss moves no other, unless it leaves none to test on."""
    uses = dict.fromkeys(names, "train") | dict.fromkeys(names[1::5], "test")
    uses |= dict.fromkeys([name for name in names if uses[name] == "train"][1::10], "val")
    uses = {name: use for name, use in uses.items() if name not in unusable}
    if len(uses) > 1 and "test" not in uses.values():
        spare = "train" if [*uses.values()].count("train") > 1 else "val"
        uses[[name for name in uses if uses[name] == spare][-1]] = "test"
    return uses
