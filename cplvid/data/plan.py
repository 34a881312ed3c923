"""What a source hands to `prepare`: the files to read, and the video that comes out of them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

Side = Literal["train", "test"]
FRAME_SIZE = 64


@dataclass(frozen=True)
class Stretch:
    """One unbroken stretch of video, which becomes one sample of a shard."""

    frames: NDArray[np.uint8]  # (T, H, W, C)
    actions: NDArray[np.float32] | None = None  # (T - 1, A); row t leads from frame t to frame t + 1
    first_frame: int = 0  # where it starts in its file, from 0
    validation: bool = False  # held out of training, and scored, under `--split val`


@dataclass(frozen=True)
class Recording:
    """One file or episode. `read` runs in a worker process, so it must pickle."""

    task: str
    side: Side
    source: str
    read: Callable[[], list[Stretch]]


@dataclass(frozen=True)
class Plan:
    name: str
    tasks: dict[str, int | None]  # name -> stride of its test clips, in training order
    recordings: list[Recording]
    options: dict[str, JsonValue] = field(default_factory=dict)  # choices that shape the data
    skipped: dict[str, str] = field(default_factory=dict)  # file -> why it is left out


def is_validation(position: int) -> bool:
    """Say whether a task's training recording, counted from 0, is among the tenth that validates."""
    return position % 10 == 9


def episodes_by_side(training: int) -> dict[Side, int]:
    """A simulated task has a test episode for every five that train."""
    return {"train": training, "test": -(-training // 5)}
