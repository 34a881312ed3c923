"""`manifest.json`: what a prepared folder holds."""

import hashlib
import math
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field, JsonValue, PositiveInt, SerializerFunctionWrapHandler, model_serializer

from cplvid.core.errors import UserError
from cplvid.core.files import atomic
from cplvid.core.formats import read_versioned
from cplvid.core.sizes import FrameSize, sides, size_of
from cplvid.data.scales import ActionScale
from cplvid.data.value_range import Extremes, ValueRange, range_over

# Format 2 adds `action_scale`, 3 adds `value_range` and frames that are not square, 4 adds missing pixels,
# `shared`, and each task's `extremes` and `robot`, and 5 adds `framing`, `by_person`, `train_stride`,
# `state_widths` and `views`.
FORMAT_VERSION = 5
MANIFEST = "manifest.json"
FRAME_SIZE = 64
KTH = ("kth", "kth_action")  # for formats 1 to 4, in which the name said how to read the data

# Names become paths, so none may lead out of the folder.
PATH_PART = r"^[^./\\][^/\\]*$"
PathPart = Annotated[str, Field(pattern=PATH_PART)]
Levels = tuple[float, float]
Decoder = Literal["pyav", "decord"]
Side = Literal["train", "test"]
Split = Literal["test", "val"]


class Shard(BaseModel):
    file: PathPart
    samples: int
    frames: int
    sha256: str


class TaskEntry(BaseModel):
    name: PathPart
    test_stride: PositiveInt | None  # with none, a sequence gives one test clip: its first window
    train_stride: PositiveInt = 1
    shards: dict[Side, list[Shard]]
    action_scale: ActionScale | None = None
    robot: str | None = None  # tasks of one robot share their action statistics
    extremes: Extremes | None = None  # of an array's training values, unless the range was stated
    missing: int = 0  # values that are NaN


class Shared(NamedTuple):
    """Moving frames of a held-out sequence that are also trained on."""

    task: str
    sequence: int  # its place among the task's held-out sequences
    trained_in: str  # a task
    spans: list[tuple[int, int]]  # each with its first frame, and the one after its last


class Skipped(BaseModel):
    source: str
    reason: str


class Framing(BaseModel, frozen=True):
    """How a data set's frames were made of its videos, and so how `predict` must make its own."""

    size: PositiveInt | str = FRAME_SIZE
    grey: bool = False
    crop: bool = False  # to the centre; otherwise the whole frame is stretched
    fps: float | None = None  # faster videos lose frames
    antialias_above: int = 0  # pixels of the longer side
    levels: Levels | None = None  # the values that become 0 and 255, in data of more than 8 bits
    decoder: Decoder = "pyav"
    action_columns: tuple[str, ...] | None = None  # as --action-columns chose them
    missing: tuple[float, ...] = ()  # the values that --missing named
    views: tuple[str, ...] = ()  # the further cameras, as --views named them

    @property
    def rgb_bytes(self) -> int:
        return 3 * math.prod(sides(self.size))

    def fitted_to(self, frame_shape: Sequence[int]) -> "Framing":
        return self.model_copy(update={"size": size_of(*frame_shape[:2]), "grey": frame_shape[2] == 1})

    @model_serializer(mode="wrap")
    def as_options(self, dump: SerializerFunctionWrapHandler) -> dict[str, JsonValue]:
        """The last five are left out unless chosen, so that data prepared without them is the same data."""
        usual = {"levels": None, "decoder": "pyav", "action_columns": None, "missing": (), "views": ()}
        return {
            key: list(value) if isinstance(value, tuple) else value
            for key, value in dump(self).items()
            if (key, value) not in usual.items()
        }

    @classmethod
    def of(cls, name: str, size: FrameSize, options: dict[str, JsonValue]) -> "Framing":
        """Return the framing of data whose manifest or record is too early to state it."""
        if name in KTH:
            decoder: Decoder = "decord" if options.get("decoder") == "decord" else "pyav"
            return cls(size=size, grey=True, fps=25, antialias_above=160, decoder=decoder)
        if name == "arrays":
            return cls.model_validate({"size": size, "missing": options.get("missing") or ()})
        return cls.model_validate(options if name in ("folder", "lerobot") else {"size": size})


class Manifest(BaseModel):
    format_version: int = 1
    name: str
    options: dict[str, JsonValue]
    fingerprint: str  # a hash of the frames, all that goes with them, and the split
    frame_shape: tuple[int, int, int]  # height, width, channels
    action_size: int  # of the widest task, as stored; 0 where there are no actions
    state_widths: tuple[int, ...] = ()  # each that some task's states have
    views: int = 0  # further cameras, of the task that has the most
    tasks: list[TaskEntry]
    framing: Framing = Framing()
    by_person: bool = False  # whether its videos are named PERSON_..., and validation holds out whole persons
    skipped: list[Skipped]
    notes: list[str] = []  # what the source's form lacks
    value_range: ValueRange | None = None  # of data that is not 8-bit video
    shared: dict[Split, list[Shared]] = {}  # a split that is not named has not been searched

    @property
    def action_scales(self) -> dict[str, ActionScale]:
        return {task.name: task.action_scale for task in self.tasks if task.action_scale}

    def range_of(self, tasks: Collection[str]) -> ValueRange | None:
        """Return the range of these tasks alone, so that no other can change what is learned from them."""
        own = [task.extremes for task in self.tasks if task.name in tasks and task.extremes]
        return range_over(own, self.value_range.unit) if own and self.value_range else self.value_range

    def shard_paths(self) -> list[Path]:
        """Return every shard's path within the prepared folder."""
        return [
            Path(task.name, side, shard.file)
            for task in self.tasks
            for side, shards in task.shards.items()
            for shard in shards
        ]

    def write(self, folder: Path) -> None:
        with atomic(folder / MANIFEST) as path:
            path.write_text(self.model_dump_json(indent=1) + "\n", encoding="utf-8")


def read_manifest(folder: Path) -> Manifest:
    if not (folder / MANIFEST).is_file():
        raise UserError(f"There is no prepared data in {folder}. Run `cplvid prepare`, or correct --data.")
    advice = "If cplvid wrote it, prepare again with --overwrite; if not, use another folder."
    manifest = read_versioned(folder / MANIFEST, Manifest, FORMAT_VERSION, advice)
    if manifest.format_version < 5:
        framing = Framing.of(manifest.name, FRAME_SIZE, manifest.options)
        manifest.framing, manifest.by_person = framing.fitted_to(manifest.frame_shape), manifest.name in KTH
        for task in manifest.tasks if manifest.name == "kth_action" else ():
            task.train_stride = task.test_stride or 1
    return manifest


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
