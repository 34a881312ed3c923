"""Which sequences train, validate and test. The last are held out, as neighbours in time are alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from cplvid.data.sources.arrays.sequences import Sequences

USES = ("train", "val", "test")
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
