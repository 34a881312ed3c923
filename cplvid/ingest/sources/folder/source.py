"""The plan for a user's own videos, with a subfolder for each task: rate, size, columns and split."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from cplvid.core.errors import UnusableFile, UserError
from cplvid.core.sizes import FrameSize
from cplvid.data.manifest import FRAME_SIZE, Decoder, Framing, Levels, Side
from cplvid.ingest.actions.columns import column_warnings, ranges
from cplvid.ingest.plan import FrameSequence, Head, Plan, Recording, lasting_reasons, stamp_of
from cplvid.ingest.sources.catalogue import VIDEO_CLIP
from cplvid.ingest.sources.folder.actions import Conflict, column_orders, conflict_among, header_warnings
from cplvid.ingest.sources.folder.layout import find_videos
from cplvid.ingest.sources.folder.reading import Inspected, inspect, read_head, read_sequences, read_through
from cplvid.ingest.sources.folder.split import deciding, doubtful_tasks, nesting_tasks, split
from cplvid.ingest.sources.listing import asked_tasks, folder_of_tasks
from cplvid.ingest.video import decord_reader
from cplvid.ingest.video.footage import not_enlarged, stride_for, unenlarged
from cplvid.ingest.video.images import natural_order
from cplvid.ingest.video.timing import SAME_RATE
from cplvid.ingest.workers import default_workers, outcomes


def plan(
    source: Path | None,
    tasks: Sequence[str] | None = None,
    size: FrameSize = FRAME_SIZE,
    *,
    workers: int | None = None,
    fps: float | None = None,
    grey: bool = False,
    stretch: bool = False,
    clip_length: int = VIDEO_CLIP.length,
    no_actions: bool = False,
    action_columns: Sequence[str] | None = None,
    levels: Levels | None = None,
    decoder: Decoder = "pyav",
) -> Plan:
    source = folder_of_tasks(source, "folder", "videos")
    decord_reader.require(decoder)
    videos, skipped = find_videos(source)
    known = sorted({video.task for video in videos}, key=natural_order)
    tasks = asked_tasks(source, tasks, known)
    others = {*known} - {*(tasks or known)}
    skipped = {name: reason for name, reason in skipped.items() if name.split("/")[0] not in others}
    videos = [video for video in videos if video.task not in others]
    if no_actions:
        videos = [replace(video, action_files=[]) for video in videos]
    if action_columns and not any(video.action_files for video in videos):
        raise UserError("--action-columns needs action files beside the videos, and no --no-actions.")
    framing = Framing(
        size=size,
        grey=grey,
        crop=not stretch,
        fps=fps,
        levels=levels,
        decoder=decoder,
        action_columns=tuple(action_columns) if action_columns else None,
    )
    usable, workers = [], workers or default_workers()
    jobs = [partial(inspect, video, framing, clip_length) for video in videos]
    for video, outcome in zip(videos, outcomes(jobs, workers), strict=True):
        if isinstance(outcome, UnusableFile):
            skipped[video.name] = str(outcome)
        else:
            usable.append(outcome)
    return settled(Draft(source.resolve().name, tasks, usable, skipped, framing, clip_length), workers)


def settled(draft: "Draft", workers: int) -> Plan:
    """Refuse a conflict, or lower the size, only once the videos that cause it have decoded whole."""
    while True:
        conflict = draft.conflict()
        suspects = [*conflict.videos, *draft.by_rate[:1]] if conflict else draft.lowering_alone()
        jobs = {name: partial(read_through, draft.reader(name)) for name in suspects}
        results = zip(jobs, outcomes(jobs.values(), workers), strict=True) if jobs else ()
        if not (failures := {name: why for name, why in results if isinstance(why, UnusableFile)}):
            break
        draft = draft.without(lasting_reasons(failures))
    if conflict:
        raise UserError(conflict.message)
    return replace(draft.plan(), without=lambda unusable: settled(draft.without(unusable), workers))


@dataclass
class Draft:
    """The rate, the size, the columns and the split that follow from the videos that seem usable so far."""

    source: str
    chosen: Sequence[str]  # the tasks, if the user chose them
    inspected: list[Inspected]
    skipped: dict[str, str]
    asked: Framing  # with the rate that the user asked for, if any, and the largest size to store
    clip_length: int

    def __post_init__(self) -> None:
        usable = {one.video.name: one for one in self.inspected if one.video.name not in self.skipped}
        # Two forms of one video could otherwise land on both sides of the split.
        firsts = {one.video.forms: name for name, one in reversed(usable.items())}
        self.copies = {
            name: f"it is a second copy of {firsts[one.video.forms]}"
            for name, one in usable.items()
            if firsts[one.video.forms] != name
        }
        self.videos = {name: one for name, one in usable.items() if name not in self.copies}
        tasks = self.chosen or sorted({one.video.task for one in usable.values()}, key=natural_order)
        self.tasks: dict[str, dict[str, Inspected]] = {task: {} for task in tasks}
        for name, one in self.videos.items():
            self.tasks[one.video.task][name] = one
        self.actions = {
            task: files
            for task, videos in self.tasks.items()
            if (files := {name: one.actions for name, one in videos.items() if one.actions})
        }
        self.orders = column_orders(self.actions)
        self.rates = {name: one.header.rate for name, one in self.videos.items() if one.header.rate}
        self.by_rate = sorted(self.rates, key=self.rates.__getitem__)
        # The lowest, since repeating frames to reach a higher rate would flatter `persistence`.
        fps = (self.asked.fps or round(self.rates[self.by_rate[0]], 3)) if self.rates else None
        self.grids = {name: one.grid for name, one in self.videos.items()}
        size = unenlarged(self.grids.values(), self.asked)
        self.framing = self.asked.model_copy(update={"fps": fps, "size": size})
        self.smallest = sorted(self.grids, key=lambda name: min(self.grids[name]))[:1]

    def without(self, unusable: Mapping[str, str]) -> "Draft":
        return replace(self, skipped={**self.skipped, **unusable})

    def lowering_alone(self) -> list[str]:
        """Return the video without which the frames would be larger, if there is one."""
        others = [grid for name, grid in self.grids.items() if name not in self.smallest]
        return self.smallest if unenlarged(others, self.asked) != self.framing.size else []

    def conflict(self) -> Conflict | None:
        videos = [one.video for one in self.videos.values()]
        if found := conflict_among(videos, self.actions, self.framing.action_columns):
            return found
        asked = self.asked.fps
        if asked and self.rates and asked > SAME_RATE * (rate := self.rates[slowest := self.by_rate[0]]):
            return Conflict([slowest], f"--fps {asked:g} is above the {rate:.4g} of {slowest}. Lower it.")
        return None

    def reader(self, name: str, stride: float = 0) -> "partial[Iterator[FrameSequence]]":
        video, _, summaries, _ = self.videos[name]
        actions, order = (video.action_files[0], self.orders[video.task]) if summaries else (None, ())
        return partial(read_sequences, video.path, actions, self.framing, self.clip_length, order, stride)

    def recordings(self, task: str, uses: Mapping[str, str]) -> Iterator[Recording]:
        strides = {name: stride_for(one.header, self.framing.fps) for name, one in self.tasks[task].items()}
        joins_actions = self.actions and any(stride > 1 for stride in strides.values())
        for name, use in uses.items():
            video, stride = self.videos[name].video, strides[name]
            joining = stride if joins_actions else 0
            files = [*(video.path.iterdir() if video.path.is_dir() else [video.path]), *video.action_files]
            read, stamp = self.reader(name, joining), stamp_of(files, self.orders.get(task), joining)
            head = Head(partial(read_head, video.path, self.framing, stride), stride) if stride > 1 else None
            side: Side = "test" if use == "test" else "train"
            yield Recording(task, side, name, read, stamp, validation=use == "val", head=head)

    def plan(self) -> Plan:
        recordings: list[Recording] = []
        unsplit = not any(deciding(one.video.folders) for one in self.videos.values())
        warnings = [*doubtful_tasks(self.source, self.tasks, unsplit)]
        nesting = nesting_tasks(one.video.folders for one in self.videos.values())
        warnings += [warning for warning in nesting if warning not in warnings]
        for task, videos in self.tasks.items():
            if videos:
                uses, doubts = split(task, {name: one.video.folders for name, one in videos.items()})
                warnings += doubts
                recordings += self.recordings(task, uses)
        for task, files in self.actions.items():
            order = self.orders[task]
            warnings += header_warnings(task, files, order)
            warnings += column_warnings(task, files, order, chosen=bool(self.framing.action_columns))
        return Plan(
            "folder",
            dict.fromkeys(self.tasks, self.clip_length),
            recordings,
            self.framing.model_dump() | {"clip_length": self.clip_length, "actions": bool(self.actions)},
            self.skipped | self.copies,
            standardise=True,
            warnings=warnings,
            remarks=[*self.remarks()],
            action_names={task: [*names] for task, names in self.orders.items()},
            framing=self.framing,
            misfits=self.copies,
        )

    def remarks(self) -> Iterator[str]:
        if self.framing.size != self.asked.size:
            yield not_enlarged(self.framing.size, self.asked.size, self.smallest[0])
        if self.rates and not self.asked.fps:
            slowest, rate = self.by_rate[0], self.rates[self.by_rate[0]]
            if any(stride_for(one.header, rate) > 1 for one in self.videos.values()):
                yield f"The frame rates differ. All are brought to the lowest: {rate:.4g}, of {slowest}."
        for task, files in self.actions.items():
            yield ranges(task, files, self.orders[task])
