"""Prepared data as a stream of tasks, with clips cut as they are read."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from cplvid.core.errors import UserError, check_tasks
from cplvid.core.noise import Noise, stable_seed
from cplvid.core.sizes import FrameSize, sides
from cplvid.data.clips import Clips, ClipShape
from cplvid.data.leaks.search import Search
from cplvid.data.manifest import Manifest, Split, read_manifest
from cplvid.data.robots import robot_scales
from cplvid.data.scales import ActionScale
from cplvid.data.shards import StoredSequence
from cplvid.data.splits import HoldOut, Sides, Splits
from cplvid.data.windows import Window, padded_shape, read_clips, read_item

Item = TypeVar("Item")


class TrainingTask(Dataset):
    """One task's training side, as a torch `Dataset` with a `name`. It is all that a strategy is handed.

    An item is a dict of `frames` (T, C, H, W) in [0, 1], `task`, and any `actions` (T - 1, A).
    """

    later_tasks = 0  # how many follow it, which its stream fills in

    def __init__(self, name: str, index: int, sequences: Sequence[StoredSequence], shape: ClipShape) -> None:
        self.name, self.index, self.shape = name, index, shape
        self.sequences = [sequence for sequence in sequences if len(sequence.frames) >= shape.length]
        counts = [(len(one.frames) - shape.length) // one.stride + 1 for one in self.sequences]
        self._offsets = np.cumsum([0, *counts])

    def __len__(self) -> int:
        """The number of different clips."""
        return int(self._offsets[-1])

    def __getitem__(self, number: int) -> dict[str, Tensor]:
        return read_item(self.window(range(len(self))[number]), self.shape)

    def window(self, number: int) -> Window:
        which = int(np.searchsorted(self._offsets, number, side="right")) - 1
        sequence = self.sequences[which]
        return Window(sequence, (number - int(self._offsets[which])) * sequence.stride, self.index)

    def evenly(self, most: int, at_once: int = 16) -> Iterator[Clips]:
        """Yield at most `most` clips, evenly spaced over the task, in batches."""
        windows = [self.window(number) for number in spread(range(len(self)), most)]
        for batch in (windows[start : start + at_once] for start in range(0, len(windows), at_once)):
            yield read_clips(batch, self.shape, Noise(torch.zeros(len(batch), dtype=torch.long)))

    def action_sequence(self, sequence: int) -> Tensor:
        """Return all of one sequence's actions. Shape (T - 1, A)."""
        whole = self.sequences[sequence]
        return torch.from_numpy(whole.action_rows(0, len(whole.frames) - 1, self.shape.action_size))


def sample_windows(tasks: Sequence[TrainingTask], clips: int) -> list[Window]:
    drawn = [tasks[which] for which in torch.randint(len(tasks), (clips,)).tolist()]
    return [task.window(int(torch.randint(len(task), ()))) for task in drawn]


def sample_clips(tasks: Sequence[TrainingTask], clips: int) -> Clips:
    """Draw a task for each clip, then any of its windows, with torch's global generator."""
    return read_clips(sample_windows(tasks, clips), tasks[0].shape, Noise.fresh(clips))


@dataclass(frozen=True)
class ScoredTask(Dataset):
    """One task's test or validation clips, with items as in a `TrainingTask`."""

    name: str
    windows: list[Window]
    shape: ClipShape
    left_out: int = 0  # clips that share moving frames with training
    # Whole sequences, whatever clips are scored, from which metrics learn what its actions are like.
    held_out: Sequence[StoredSequence] = field(default=(), repr=False)
    training: Sequence[StoredSequence] = field(default=(), repr=False)
    cache: dict[object, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.windows)

    def __getitem__(self, number: int) -> dict[str, Tensor]:
        return read_item(self.windows[number], self.shape)

    @cached_property
    def others(self) -> list[Window]:
        """For each clip, the next from half the task away that is not a view of it. None if one has none."""
        moments = [(window.sequence.recording, window.first_frame) for window in self.windows]
        if len(set(moments)) < 2:
            return []
        count, others = len(moments), []
        for own, moment in enumerate(moments):
            places = (at % count for at in range(own + count // 2, own + 2 * count))
            others.append(next(self.windows[place] for place in places if moments[place] != moment))
        return others

    def read(self, windows: Sequence[Window], seed: int) -> Clips:
        keys = [
            stable_seed(seed, self.name, window.sequence.source, window.first_frame) for window in windows
        ]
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
    """The `training` and `scored` tasks in order, and their clips' `shape`."""

    manifest: Manifest
    shape: ClipShape
    training: list[TrainingTask]
    scored: list[ScoredTask]
    action_scales: dict[str, ActionScale] = field(default_factory=dict)  # by task; none for raw actions
    robots: dict[str, str] = field(default_factory=dict)  # of the tasks that have statistics

    def __post_init__(self) -> None:
        for later, task in enumerate(reversed(self.training)):
            task.later_tasks = later

    @property
    def task_names(self) -> list[str]:
        return [task.name for task in self.training]

    @property
    def scored_clips(self) -> int:
        return sum(len(task.windows) for task in self.scored)

    @property
    def left_out(self) -> dict[str, int]:
        """By task, the count of test clips that share frames with training."""
        return {task.name: task.left_out for task in self.scored if task.left_out}

    def carrying(self, sensors: Collection[str]) -> "Stream":
        """Read only these sensors, so that the others cost nothing. `shape` still describes the data."""
        if (shape := self.shape.carrying(sensors)) == self.shape:
            return self
        training = [TrainingTask(task.name, task.index, task.sequences, shape) for task in self.training]
        scored = [replace(task, shape=task.shape.carrying(sensors)) for task in self.scored]
        return replace(self, training=training, scored=scored)

    def with_scales(self, scales: dict[str, ActionScale]) -> "Stream":
        training, scored = [], []
        for task, held_out in zip(self.training, self.scored, strict=True):
            scaled = cache(partial(replace, scale=scales.get(task.name)))  # its windows share a sequence
            training.append(TrainingTask(task.name, task.index, [*map(scaled, task.sequences)], self.shape))
            windows = [window._replace(sequence=scaled(window.sequence)) for window in held_out.windows]
            scored.append(replace(held_out, windows=windows))
        return replace(self, training=training, scored=scored, action_scales=scales)


class ModelInput(NamedTuple):
    """How a trained model takes frames and actions."""

    shape: ClipShape
    scales: Mapping[str, ActionScale]  # by task; none if it learned from raw actions
    robots: Mapping[str, str] = {}
    sequences: Sequence[StoredSequence] = ()  # that it was trained on, where they are of other data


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
    numbers = manifest.action_size if actions else 0
    if standardise:  # every task counts, chosen or not, so that a run can go on to the others
        widest = max((len(scale.mean) for scale in manifest.action_scales.values()), default=0)
        numbers = max(numbers, trained.shape.action_size if trained else widest)
    splits = Splits(folder, manifest)
    entries = splits.entries
    check_tasks(folder, tasks or (), entries, "`tasks`")
    value_range = trained.shape.value_range if trained else manifest.range_of(tasks or [*entries])
    other_width = None if width == height else width
    shape = ClipShape(context, horizon, manifest.frame_shape[2], height, numbers, other_width, value_range)
    shape = replace(shape, masked=any(entries[name].missing for name in tasks or entries))
    shape = with_sensors(shape, manifest, trained.shape if trained else None)
    if padded:
        shape = padded_shape(shape, trained.shape.frame[1:] if trained else None)
    chosen = splits.of(tasks or entries, split, hold_out)
    learned = (trained.scales, trained.robots) if trained else ({}, {})
    scales, robots = robot_scales(entries, chosen if standardise else {}, numbers, *learned)
    spans = shared_spans(manifest, chosen, split, hold_out, trained.sequences if trained else ())
    training, scored = [], []
    for index, (name, (train, held_out)) in enumerate(chosen.items()):
        stride = entries[name].test_stride
        train = [replace(one, stride=entries[name].train_stride) for one in train]
        windows, left_out = [], 0
        for place, sequence in enumerate(held_out):
            touched = np.zeros(len(sequence.frames), bool)
            for first, end in spans[name, place]:
                touched[max(0, first - shape.length + 1) : end] = True
            starts = scored_starts(len(sequence.frames), shape.length, stride)
            windows += [Window(sequence, start, index) for start in starts if not touched[start]]
            left_out += int(touched[starts].sum())
        training.append(TrainingTask(name, index, train, shape))
        scored.append(ScoredTask(name, spread(windows, max_clips), shape, left_out, held_out, train))
    return Stream(manifest, shape, training, scored, robots=robots).with_scales(scales)


def with_sensors(shape: ClipShape, manifest: Manifest, trained: ClipShape | None) -> ClipShape:
    """A `trained` model's sizes stay. States or views that it has no room for count as absent."""
    widths, views = manifest.state_widths, manifest.views
    if trained:
        fit = 0 < max(widths, default=0) <= trained.state_size
        widths = tuple(sorted({*widths, *trained.state_widths})) if fit else ()
        views = trained.views if 0 < views <= trained.views else 0
    return replace(shape, state_widths=widths, views=views)


def shared_spans(
    manifest: Manifest,
    tasks: Mapping[str, Sides],
    split: Split,
    hold_out: HoldOut,
    earlier: Sequence[StoredSequence],
) -> dict[tuple[str, int], list[tuple[int, int]]]:
    """Return, by task and held-out sequence, the frames in these tasks' or the `earlier` training."""
    other_split = split == "val" and manifest.by_person and hold_out != "persons"  # than `prepare` searched
    shared = None if other_split else manifest.shared.get(split)
    tasks = {**tasks, "": Sides([*earlier], [])} if earlier else tasks
    if earlier or shared is None:
        shared = (shared or []) + Search([tasks], manifest.value_range).shared(tasks)
    spans: dict[tuple[str, int], list[tuple[int, int]]] = defaultdict(list)
    for one in (one for one in shared if one.trained_in in tasks):
        spans[one.task, one.sequence] += one.spans
    return spans


def scored_starts(frames: int, clip_length: int, stride: int | None) -> range:
    starts = range(frames - clip_length + 1)
    return starts[::stride] if stride else starts[:1]


def spread(items: Sequence[Item], most: int | None) -> list[Item]:
    """Return at most `most` items, evenly spaced."""
    if most is None or len(items) <= most:
        return list(items)
    return [items[place * len(items) // most] for place in range(most)]
