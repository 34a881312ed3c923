"""Which sequences train, validate and test. The last are held out, as neighbours in time are alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import PurePosixPath

from cplvid.ingest.sources.arrays.sequences import Sequences
from cplvid.ingest.sources.folder.split import deciding, hint_in, side_named, use_of_held

ONE_IN = {"test": 5, "val": 10}


@dataclass(frozen=True)
class Part:
    """One sequence, or some of its frames."""

    array: Sequences
    sequence: int
    frames: range
    use: str

    @property
    def label(self) -> str:
        whole = len(self.frames) == self.array.sizes[1]
        return self.array.label(self.sequence) + f"[{self.frames.start}:{self.frames.stop}]" * (not whole)

    @property
    def name(self) -> str:
        return self.array.name + self.label


def uses_of(names: Sequence[str]) -> list[str]:
    """A folder such as `test` decides, or a file such as `test.npy`, or `x_test.npy` beside `x_train.npy`."""
    parts = [[*name.split("/")[:-1], PurePosixPath(name).stem] for name in names]
    said = [next(filter(None, map(side_named, deciding(each))), "") for each in parts]
    hints = [next((hint[0] for part in each[:0:-1] if (hint := hint_in(part))), "") for each in parts]
    said = [use or hint for use, hint in zip(said, hints, strict=True)] if len({*hints}) > 1 else said
    held = use_of_held(said)
    return [held if use == "held" else use for use in said]


def split(parts: Sequence[Part], clip_length: int) -> list[Part]:
    """Take a task's parts, which train unless they were given another use."""
    for use, one_in in ONE_IN.items():
        training = [part for part in parts if part.use == "train"]
        if training and not any(part.use == use for part in parts):
            others = [part for part in parts if part.use != "train"]
            kept, held = apart(training, one_in, clip_length)
            parts = [*kept, *(replace(part, use=use) for part in held), *others]
    return [*parts]


def apart(parts: Sequence[Part], one_in: int, clip_length: int) -> tuple[list[Part], list[Part]]:
    """Hold out the last sequences, or the last frames of a lone one, if a clip is then left to train."""
    sequences = [[*own] for _, own in groupby(parts, lambda part: (part.array, part.sequence))]
    if len(sequences) > 1:
        count = sum(map(len, sequences[: -max(1, len(sequences) // one_in)]))
        return [*parts[:count]], [*parts[count:]]
    kept, held = [*parts], list[Part]()
    wanted = sum(len(part.frames) for part in parts) // one_in
    while wanted > 0 or not held:
        last = kept[-1]
        if (cut := len(last.frames) - max(clip_length, wanted)) >= clip_length:
            before, after = (replace(last, frames=one) for one in (last.frames[:cut], last.frames[cut:]))
            return [*kept[:-1], before], [after, *held]
        if len(kept) == 1:
            break
        held.insert(0, kept.pop())
        wanted -= len(last.frames)
    return kept, held
