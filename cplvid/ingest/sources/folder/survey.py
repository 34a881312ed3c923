"""From the usable videos of a user's folder to its rate, its size, its columns and its split."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from cplvid.core.errors import UnusableFile, UserError
from cplvid.data.manifest import Framing
from cplvid.ingest.actions.columns import column_warnings, ranges
from cplvid.ingest.plan import FrameSequence, Head, Plan, Recording, lasting_reasons, stamp_of
from cplvid.ingest.sources.folder.actions import Conflict, column_orders, conflicts, header_warnings
from cplvid.ingest.sources.folder.reading import Inspected, read_head, read_sequences, read_through
from cplvid.ingest.sources.folder.split import Placed, deciding, doubtful_tasks, nesting_tasks, split
from cplvid.ingest.video.footage import not_enlarged, stride_for, unenlarged
from cplvid.ingest.video.images import natural_order
from cplvid.ingest.video.timing import SAME_RATE


@dataclass(frozen=True)
class Survey:
    """The videos that seem usable so far. The plan follows from them alone, so no other file shapes it."""

    source: str
    asked: Sequence[str]  # the tasks, if the user chose them
    usable: list[Inspected]
    skipped: dict[str, str]
    framing: Framing  # with the rate that the user asked for, if any, and the largest size to store
    clip_length: int
    run: Callable[[list[Callable[[], None]]], Iterable[UnusableFile | None]]  # in workers

    def without(self, unusable: Mapping[str, str]) -> Plan:
        return self.less(unusable).plan()

    def less(self, unusable: Mapping[str, str]) -> "Survey":
        usable = [one for one in self.usable if one.video.name not in unusable]
        return replace(self, usable=usable, skipped={**self.skipped, **unusable})

    def plan(self) -> Plan:
        """Refuse a conflict, or lower the size, only once the videos that cause it have decoded whole."""
        survey = self
        while (conflict := (draft := Draft(survey)).conflict()) or draft.lowering_alone():
            suspects = (
                [*dict.fromkeys([*conflict.videos, *draft.by_rate[:1]])] if conflict else draft.smallest
            )
            jobs = [partial(read_through, draft.reader(name)) for name in suspects]
            results = zip(suspects, list(self.run([*jobs])), strict=True)
            if not (failures := {name: why for name, why in results if isinstance(why, UnusableFile)}):
                if conflict:
                    raise UserError(conflict.message)
                break
            survey = survey.less(lasting_reasons(failures))
        return draft.plan()


class Draft:
    """The rate, the size, the columns and the split that a survey's videos lead to."""

    def __init__(self, survey: Survey) -> None:
        self.survey = survey
        # Two forms of one video could otherwise land on both sides of the split.
        firsts = {one.video.forms: one.video.name for one in reversed(survey.usable)}
        self.videos = {
            one.video.name: one for one in survey.usable if firsts[one.video.forms] == one.video.name
        }
        self.copies = {
            one.video.name: f"it is a second copy of {firsts[one.video.forms]}"
            for one in survey.usable
            if one.video.name not in self.videos
        }
        tasks = survey.asked or sorted({one.video.task for one in survey.usable}, key=natural_order)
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
        fps = (survey.framing.fps or round(self.rates[self.by_rate[0]], 3)) if self.rates else None
        self.grids = {name: one.grid for name, one in self.videos.items()}
        size = unenlarged(self.grids.values(), survey.framing)
        self.framing = survey.framing.model_copy(update={"fps": fps, "size": size})
        self.smallest = sorted(self.grids, key=lambda name: min(self.grids[name]))[:1]

    def lowering_alone(self) -> list[str]:
        """Return the video without which the frames would be larger, if there is one."""
        others = [grid for name, grid in self.grids.items() if name not in self.smallest]
        return self.smallest if unenlarged(others, self.survey.framing) != self.framing.size else []

    def conflict(self) -> Conflict | None:
        videos = [one.video for one in self.videos.values()]
        if found := next(conflicts(videos, self.actions, self.framing.action_columns), None):
            return found
        asked = self.survey.framing.fps
        if asked and self.rates and asked > SAME_RATE * (rate := self.rates[slowest := self.by_rate[0]]):
            return Conflict([slowest], f"--fps {asked:g} is above the {rate:.4g} of {slowest}. Lower it.")
        return None

    def reader(self, name: str, stride: float = 0) -> "partial[Iterator[FrameSequence]]":
        video, _, summaries, _ = self.videos[name]
        actions, order = (video.action_files[0], self.orders[video.task]) if summaries else (None, ())
        return partial(
            read_sequences, video.path, actions, self.framing, self.survey.clip_length, order, stride
        )

    def recording(self, place: Placed, stride: float, task_drops: bool) -> Recording:
        video = self.videos[place.name].video
        joining = stride if task_drops and self.actions else 0
        files = [*(video.path.iterdir() if video.path.is_dir() else [video.path]), *video.action_files]
        head = Head(partial(read_head, video.path, self.framing, stride), stride)
        return Recording(
            video.task,
            place.side,
            place.name,
            self.reader(place.name, joining),
            stamp_of(files, self.orders.get(video.task), joining),
            validation=place.validation,
            head=head if stride > 1 else None,
        )

    def plan(self) -> Plan:
        survey, recordings = self.survey, []
        unsplit = not any(deciding(one.video.folders) for one in self.videos.values())
        warnings = [*doubtful_tasks(survey.source, self.tasks, unsplit)]
        nesting = nesting_tasks(one.video.folders for one in self.videos.values())
        warnings += [warning for warning in nesting if warning not in warnings]
        for task, videos in ((task, videos) for task, videos in self.tasks.items() if videos):
            strides = {name: stride_for(one.header, self.framing.fps) for name, one in videos.items()}
            drops = any(stride > 1 for stride in strides.values())
            places, found_warnings = split(task, {name: one.video.folders for name, one in videos.items()})
            warnings += found_warnings
            recordings += [self.recording(place, strides[place.name], drops) for place in places]
        for task, each in self.actions.items():
            warnings += header_warnings(task, each, self.orders[task])
            warnings += column_warnings(
                task, each, self.orders[task], chosen=bool(self.framing.action_columns)
            )
        return Plan(
            "folder",
            dict.fromkeys(self.tasks, survey.clip_length),
            recordings,
            self.framing.model_dump() | {"clip_length": survey.clip_length, "actions": bool(self.actions)},
            survey.skipped | self.copies,
            standardise=True,
            warnings=warnings,
            remarks=[*self.remarks()],
            action_names={task: [*names] for task, names in self.orders.items()},
            framing=self.framing,
            misfits=self.copies,
            without=survey.without,
        )

    def remarks(self) -> Iterator[str]:
        if (size := self.framing.size) != (asked := self.survey.framing.size):
            yield not_enlarged(size, asked, self.smallest[0])
        if self.rates and not self.survey.framing.fps:
            slowest, rate = self.by_rate[0], self.rates[self.by_rate[0]]
            if any(stride_for(one.header, rate) > 1 for one in self.videos.values()):
                yield f"The frame rates differ. All are brought to the lowest: {rate:.4g}, of {slowest}."
        for task, files in self.actions.items():
            yield ranges(task, files, self.orders[task])
