"""What `prepare` learns of arrays' values as it stores them: their range, their gaps and their glitches."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cplvid.data.manifest import TaskEntry
from cplvid.data.shards import StoredArray, index_shard
from cplvid.data.value_range import Extremes, ValueRange, range_over
from cplvid.ingest.decoded import Decoded
from cplvid.ingest.plan import FrameSequence, Recording, Values
from cplvid.ingest.values.outliers import bounds_of
from cplvid.ingest.wording import some


class ValueStatistics:
    """A stated range says that every value is real."""

    def __init__(self, decoded: Decoded, recordings: Sequence[Recording], values: Values) -> None:
        self.values, frames = values, defaultdict[str, list[StoredArray]](list)
        for recording in () if values.levels else recordings:
            frames[recording.task] += [one.frames for one in index_shard(decoded.path(recording))]
        self.bounds = {task: bounds_of(task, own) for task, own in frames.items() if own}
        self.extremes = defaultdict[str, list[Extremes]](list)
        self.glitches = defaultdict[str, list[float]](list)
        self.missing, self.stored = Counter[str](), Counter[str]()

    def cleaned(self, recording: Recording, sequence: FrameSequence) -> FrameSequence:
        frames, task = sequence.frames, recording.task
        if task in self.bounds:
            frames, glitches = self.bounds[task].masked(frames)
            self.glitches[task] += glitches.tolist()
            self.extremes[task] += [Extremes.of(frames)] if recording.side == "train" else []
        self.missing[task] += int(np.isnan(frames).sum())
        self.stored[task] += frames.size
        return replace(sequence, frames=frames)

    def describe(self, task: TaskEntry) -> None:
        task.missing = self.missing[task.name]
        task.extremes = Extremes.joined(own) if (own := self.extremes[task.name]) else None

    def value_range(self, channels: int) -> ValueRange:
        levels, unit = self.values
        if levels:
            return ValueRange(low=(levels[0],) * channels, high=(levels[1],) * channels, unit=unit)
        return range_over([part for own in self.extremes.values() for part in own], unit)

    def notes(self) -> list[str]:
        glitches = [
            f"{task} has values far from all its others: {some([f'{one:g}' for one in sorted({*own})])}. "
            "They are taken as missing. If they are real, state --range."
            for task, own in self.glitches.items()
            if own
        ]
        return glitches + [
            f"{task} lacks {100 * count / self.stored[task]:.2g}% of its values, which are masked."
            for task, count in self.missing.items()
            if count
        ]
