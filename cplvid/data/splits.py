"""Which of a prepared folder's sequences train, and which are held out."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from cplvid.data.manifest import Manifest, Side, Split, TaskEntry
from cplvid.data.shards import StoredSequence, index_shard
from cplvid.data.validation import whole_persons

HoldOut = Literal["persons", "ranges"]


class Sides(NamedTuple):
    training: list[StoredSequence]
    held_out: list[StoredSequence]


class Splits:
    """Each shard is checked and indexed once, when it is first needed."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest
        self.entries = {entry.name: entry for entry in manifest.tasks}
        self.side = cache(lambda task, side: index_side(folder, self.entries[task], side))

    def of(self, tasks: Iterable[str], split: Split, hold_out: HoldOut = "persons") -> dict[str, Sides]:
        stored = {task: Sides(self.side(task, "train"), self.side(task, "test")) for task in tasks}
        if split == "test":
            return stored
        videos, sides = set[str](), {}
        if self.manifest.by_person and hold_out == "persons":
            # Every task counts, chosen or not, so that a task's validation clips are the same in any stream.
            videos = whole_persons(
                {task: {one.source for one in self.side(task, "train")} for task in self.entries}
            )
        for task, (training, _) in stored.items():
            by_person = any(one.source in videos for one in training)
            sides[task] = Sides([], [])
            for one in training:
                sides[task][one.source in videos if by_person else one.validation].append(one)
        return sides


def index_side(folder: Path, task: TaskEntry, side: Side) -> list[StoredSequence]:
    within = folder / task.name / side
    return [one for shard in task.shards[side] for one in index_shard(within / shard.file, shard.sha256)]
