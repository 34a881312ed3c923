"""Which sequences train, validate and test. The last are held out, as neighbours in time are alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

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


def split(arrays: Sequence[tuple[str, Sequences]], clip_length: int) -> list[Part]:
    """Take a task's arrays, each with the use that it was given, if any."""
    parts = [
        Part(array, sequence, range(array.sizes[1]), use or "train")
        for use, array in arrays
        for sequence in range(array.sizes[0])
    ]
    for use, one_in in ONE_IN.items():
        training = [part for part in parts if part.use == "train"]
        if training and not any(part.use == use for part in parts):
            others = [part for part in parts if part.use != "train"]
            parts = [*with_the_last(training, use, one_in, clip_length), *others]
    return parts


def with_the_last(parts: Sequence[Part], use: str, one_in: int, clip_length: int) -> list[Part]:
    """Give the last sequences this use, or the last frames of a lone one, if a clip is then left to train."""
    if len(parts) > 1:
        kept = len(parts) - max(1, len(parts) // one_in)
        return [*parts[:kept], *(replace(part, use=use) for part in parts[kept:])]
    [part] = parts
    kept = len(part.frames) - max(clip_length, len(part.frames) // one_in)
    if kept < clip_length:
        return [part]
    return [replace(part, frames=part.frames[:kept]), replace(part, frames=part.frames[kept:], use=use)]
