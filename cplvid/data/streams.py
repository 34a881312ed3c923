"""Prepared data as a stream of tasks, with clips cut as they are read."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from cplvid.core.errors import UserError
from cplvid.core.noise import Noise, stable_seed
from cplvid.core.sizes import FrameSize, sides
from cplvid.data.clips import Clips, ClipShape
from cplvid.data.manifest import KTH, Manifest, TaskEntry, read_manifest
from cplvid.data.plan import Side
from cplvid.data.scales import ActionScale
from cplvid.data.shards import StoredStretch, action_scale, index_shard
from cplvid.data.validation import whole_persons
from cplvid.data.windows import Window, padded_shape, read_clips, read_item

Split = Literal["test", "val"]
HoldOut = Literal["persons", "ranges"]
Item = TypeVar("Item")


class TrainingTask(Dataset):
    """One task's training side. This is all of the data that a strategy is handed."""

    later_tasks = 0  # how many follow it, which its stream fills in

    def __init__(self, name: str, index: int, stretches: Sequence[StoredStretch], shape: ClipShape) -> None:
        self.name, self.index, self.shape = name, index, shape
        self.stretches = [stretch for stretch in stretches if len(stretch.frames) >= shape.length]
        self._offsets = np.cumsum(
            [0, *((len(one.frames) - shape.length) // one.stride + 1 for one in self.stretches)]
        )

    def __len__(self) -> int:
        """The number of different clips."""
        return int(self._offsets[-1])

    def __getitem__(self, number: int) -> dict[str, Tensor]:
        return read_item(self.window(range(len(self))[number]), self.shape)

    def window(self, number: int) -> Window:
        which = int(np.searchsorted(self._offsets, number, side="right")) - 1
        stretch = self.stretches[which]
        return Window(stretch, (number - int(self._offsets[which])) * stretch.stride, self.index)

    def evenly(self, most: int, at_once: int = 16) -> Iterator[Clips]:
        """Yield at most `most` clips, evenly spaced over the task, in batches."""
        windows = [self.window(number) for number in spread(range(len(self)), most)]
        for batch in (windows[start : start + at_once] for start in range(0, len(windows), at_once)):
            yield read_clips(batch, self.shape, Noise(torch.zeros(len(batch), dtype=torch.long)))

    def action_sequence(self, stretch: int) -> Tensor:
        """Return all of one stretch's actions. Shape (T - 1, A)."""
        whole = self.stretches[stretch]
        return torch.from_numpy(whole.action_rows(0, len(whole.frames) - 1, self.shape.action_size))


def sample_windows(tasks: Sequence[TrainingTask], clips: int) -> list[Window]:
    drawn = [tasks[which] for which in torch.randint(len(tasks), (clips,)).tolist()]
    return [task.window(int(torch.randint(len(task), ()))) for task in drawn]


def sample_clips(tasks: Sequence[TrainingTask], clips: int) -> Clips:
    """Draw a task for each clip, then any of its windows, with torch's global generator."""
    return read_clips(sample_windows(tasks, clips), tasks[0].shape, Noise.fresh(clips))


@dataclass(frozen=True)
class ScoredTask(Dataset):
    """One task's test or validation clips."""

    name: str
    windows: list[Window]
    shape: ClipShape

    def __len__(self) -> int:
        return len(self.windows)

    def __getitem__(self, number: int) -> dict[str, Tensor]:
        return read_item(self.windows[number], self.shape)

    @cached_property
    def others(self) -> list[Window]:
        """For each clip, the next from half the task away that is not a view of it. None if one has none."""
        moments = [(window.stretch.recording, window.first_frame) for window in self.windows]
        if len(set(moments)) < 2:
            return []
        count = len(moments)
        places = (
            next(
                at % count for at in range(own + count // 2, own + 2 * count) if moments[at % count] != moment
            )
            for own, moment in enumerate(moments)
        )
        return [self.windows[place] for place in places]

    def read(self, windows: Sequence[Window], seed: int) -> Clips:
        keys = [stable_seed(seed, self.name, window.stretch.source, window.first_frame) for window in windows]
        return read_clips(windows, self.shape, Noise(torch.tensor(keys)))

    def batches(
        self, size: int, seed: int, shuffle_actions: bool = False, only: range | None = None
    ) -> Iterator[Clips]:
        """Yield every clip once, or `only` some. Shuffled, each has the actions of another."""
        others = (shuffle_actions and self.others) or self.windows
        only = range(len(self.windows)) if only is None else only
        for start in only[::size]:
            batch = slice(start, min(start + size, only.stop))
            clips = self.read(self.windows[batch], seed)
            if shuffle_actions:
                clips = replace(clips, actions=self.read(others[batch], seed).actions)
            yield clips


@dataclass(frozen=True)
class Stream:
    manifest: Manifest
    shape: ClipShape
    training: list[TrainingTask]
    scored: list[ScoredTask]
    action_scales: dict[str, ActionScale] = field(default_factory=dict)  # by task; none for raw actions

    def __post_init__(self) -> None:
        for later, task in enumerate(reversed(self.training)):
            task.later_tasks = later

    @property
    def task_names(self) -> list[str]:
        return [task.name for task in self.training]

    @property
    def scored_clips(self) -> int:
        return sum(len(task.windows) for task in self.scored)


class ModelInput(NamedTuple):
    """How a trained model takes frames and actions."""

    shape: ClipShape
    scales: Mapping[str, ActionScale]  # by task; none if it learned from raw actions


def open_stream(
    folder: Path,
    *,
    context: int,
    horizon: int,
    actions: bool = False,
    tasks: Sequence[str] | None = None,
    split: Split = "test",
    hold_out: HoldOut = "persons",
    frame_size: FrameSize | None = None,
    max_clips: int | None = None,
    standardise: bool | None = None,
    trained: ModelInput | None = None,
    padded: bool = True,
) -> Stream:
    """Check a prepared folder against its manifest, and index it.

    Actions are standardised as a `trained` model's were, or as asked, or else if the data has statistics.
    """
    manifest = read_manifest(folder)
    if actions and not manifest.action_size:
        raise UserError(f"The {manifest.name} data in {folder} has no actions. Use an action-free recipe.")
    height, width = sides(frame_size) if frame_size else manifest.frame_shape[:2]
    asked = bool(manifest.action_scales) if standardise is None else standardise
    standardise = actions and (bool(trained.scales) if trained else asked)
    numbers = action_width(manifest, standardise, trained) if actions else 0
    entries = {entry.name: entry for entry in manifest.tasks}
    if unknown := [name for name in tasks or () if name not in entries]:
        raise UserError(f"{folder} has no task '{unknown[0]}', only {', '.join(entries)}. Correct `tasks`.")
    value_range = trained.shape.value_range if trained else manifest.range_of(tasks or [*entries])
    other_width = None if width == height else width
    shape = ClipShape(context, horizon, manifest.frame_shape[2], height, numbers, other_width, value_range)
    shape = replace(shape, masked=any(entries[name].missing for name in tasks or entries))
    if padded:
        shape = padded_shape(shape, trained.shape.frame[1:] if trained else None)
    training, scored, scales = [], [], {}
    by_person = split == "val" and manifest.name in KTH and hold_out == "persons"
    held_videos = whole_persons(training_videos(folder, manifest)) if by_person else set()
    for index, name in enumerate(tasks or entries):
        train, held_out = (index_side(folder, entries[name], side) for side in ("train", "test"))
        if manifest.name == "kth_action":  # the paper's code cuts training clips as it cuts test clips
            train = [replace(one, stride=entries[name].test_stride or 1) for one in train]
        stored = entries[name].action_scale
        if split == "val":  # the stored statistics include the validation episodes
            if any(stretch.source in held_videos for stretch in train):
                train = [replace(one, validation=one.source in held_videos) for one in train]
            stored, held_out = None, [stretch for stretch in train if stretch.validation]
            train = [stretch for stretch in train if not stretch.validation]
        if standardise and (scale := stored or action_scale(train, held_out)):
            learned = trained.scales.get(name) if trained else None
            scales[name] = learned if learned and learned.numbers == scale.numbers else scale.within(numbers)
            train, held_out = (
                [replace(one, scale=scales[name]) for one in side] for side in (train, held_out)
            )
        windows = [
            Window(stretch, start, index)
            for stretch in held_out
            for start in scored_starts(len(stretch.frames), shape.length, entries[name].test_stride)
        ]
        training.append(TrainingTask(name, index, train, shape))
        scored.append(ScoredTask(name, spread(windows, max_clips), shape))
    return Stream(manifest, shape, training, scored, scales)


def action_width(manifest: Manifest, standardised: bool, trained: ModelInput | None) -> int:
    """Every task counts, chosen or not, so that a run can go on to the others."""
    if not standardised:
        return manifest.action_size
    widths = (
        [trained.shape.action_size]
        if trained
        else [len(scale.mean) for scale in manifest.action_scales.values()]
    )
    return max(manifest.action_size, *widths, 0)


def training_videos(folder: Path, manifest: Manifest) -> dict[str, set[str]]:
    """Every task counts, chosen or not, so that a task's validation clips are the same in any stream."""
    return {task.name: {one.source for one in index_side(folder, task, "train")} for task in manifest.tasks}


def index_side(folder: Path, task: TaskEntry, side: Side) -> list[StoredStretch]:
    within = folder / task.name / side
    return [one for shard in task.shards[side] for one in index_shard(within / shard.file, shard.sha256)]


def scored_starts(frames: int, clip_length: int, stride: int | None) -> range:
    starts = range(frames - clip_length + 1)
    return starts[::stride] if stride else starts[:1]


def spread(items: Sequence[Item], most: int | None) -> list[Item]:
    """Return at most `most` items, evenly spaced."""
    if most is None or len(items) <= most:
        return list(items)
    return [items[place * len(items) // most] for place in range(most)]
