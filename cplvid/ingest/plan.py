"""What a source hands to `prepare`: the files to read, and the video that comes out of them."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from cplvid.core.errors import UnusableFile
from cplvid.core.sizes import FrameSize
from cplvid.data.manifest import FRAME_SIZE, Framing, Side


class Misfit(UnusableFile):
    """Unusable at the plan's rate or width, which a file that is itself unusable may have set."""


@dataclass(frozen=True)
class FrameSequence:
    """One unbroken sequence of frames, which becomes one sample of a shard."""

    frames: NDArray  # (T, H, W, C), and uint8 for video
    actions: NDArray[np.float32] | None = None  # (T - 1, A); row t leads from frame t to frame t + 1
    first_frame: int = 0  # where it starts in its file, from 0
    validation: bool = False  # held out of training, and scored, under `--split val`
    view: str = ""  # added to its source's name, where a file has several cameras
    joined: NDArray[np.float32] | None = None  # (T - 1, 2A), where frames were dropped: see `actions.joined`
    losses: Collection[str] = ()  # clauses on what decoding changed; they may grow until the file ends
    states: NDArray[np.float32] | None = None  # (T, S); row t was recorded with frame t
    views: NDArray | None = None  # (T, V, H, W, C): the same moments, as further cameras saw them

    @property
    def sensors(self) -> dict[str, NDArray]:
        return {
            name: one for name, one in (("states", self.states), ("views", self.views)) if one is not None
        }


@dataclass(frozen=True)
class Head:
    """A video's first frames, with none dropped.

    Two cuts of one video may keep no frame in common. But the later one starts within the other, so
    its head holds frames that the other kept.
    """

    read: Callable[[], NDArray[np.uint8]]
    stride: float


@dataclass(frozen=True)
class Recording:
    """One file or episode. `read` runs in a worker process, so it must pickle."""

    task: str
    side: Side
    source: str
    read: Callable[[], Iterable[FrameSequence]]
    stamp: str | None = None  # changes if what `read` gives may have; with one, a stopped `prepare` keeps it
    file: str | None = None  # its name on the disk, if that is not `source`
    seconds: float | None = None  # after which its reader counts as hung
    known_damage: bool = False  # in the published set too, so `--strict` skips it if it is unusable
    validation: bool = False  # for all its sequences; set here, a new split needs no new decoding
    head: Head | None = None  # where the rate drops frames
    part: str = ""  # tells apart the recordings of one source


class Values(NamedTuple):
    """How to scale data whose values are stored as they are."""

    levels: tuple[float, float] | None  # that become 0 and 1; with none, the training data's extremes do
    unit: str


@dataclass(frozen=True)
class Plan:
    name: str
    tasks: dict[str, int | None]  # name -> stride of its test clips, in training order
    recordings: list[Recording]
    options: dict[str, JsonValue] = field(default_factory=dict)  # choices that shape the data
    skipped: dict[str, str] = field(default_factory=dict)  # file -> why it is left out
    notes: list[str] = field(default_factory=list)  # what this form of the data set lacks
    # Yields the recordings that it is given, in any order and ready to read: an archive has its own order.
    deliver: Callable[[Sequence[Recording]], Iterable[Recording]] = iter
    standardise: bool = False  # whether each task's actions have units of their own, and perhaps a width
    warnings: list[str] = field(default_factory=list)  # what the user may not have meant; kept as notes
    remarks: list[str] = field(default_factory=list)  # only printed
    action_names: dict[str, list[str]] = field(default_factory=dict)  # by task, where files name them
    robots: dict[str, str] = field(default_factory=dict)  # by task; tasks of one robot share its action units
    framing: Framing = field(default_factory=Framing)  # its size and channels are taken from the frames
    by_person: bool = False  # as in the manifest
    strided_training: bool = False  # whether training clips start as far apart as test clips
    scores_leaks: bool = False  # whether test frames are scored even if they are also trained on
    misfits: Collection[str] = ()  # those of `skipped` that a plan without other files may take
    # Where files shape the plan, this plans again as if those that proved unusable (source -> why) were gone.
    without: Callable[[Mapping[str, str]], "Plan"] | None = None
    values: Values | None = None  # of arrays, which are read in this process, as they may lie in its memory


def lasting_reasons(failures: Mapping[str, UnusableFile]) -> dict[str, str]:
    """Return the reasons that will hold in the next plan. Misfits get another try if others go first."""
    damaged = {name: str(why) for name, why in failures.items() if not isinstance(why, Misfit)}
    return damaged or {name: str(why) for name, why in failures.items()}


def stamp_of(files: Iterable[Path], *choices: object) -> str:
    facts = [
        (str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in files if path.exists()
    ]
    return hashlib.sha256(repr((sorted(facts), choices)).encode()).hexdigest()


def size_option(size: FrameSize) -> dict[str, JsonValue]:
    """The usual size is left out, so that data prepared without the option is the same data."""
    return {} if size == FRAME_SIZE else {"size": size}


def episodes_by_side(training: int) -> dict[Side, int]:
    """A simulated task has a test episode for every five that train."""
    return {"train": training, "test": -(-training // 5)}
