"""Reading shards, which are webdataset tars. webdataset's reader streams, and this one seeks to a clip."""

import hashlib
import io
import json
import math
import os
import re
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from cplvid.core.errors import UserError
from cplvid.data.scales import ActionScale, padded


class ShardFile:
    """A tar that is read over hours, in which time anyone may replace it. No read then returns."""

    def __init__(self, path: Path, sha256: str | None = None) -> None:
        """With `sha256` its bytes are checked first, and again whenever the file has been touched."""
        self.path, self.sha256 = path, sha256
        self.verified: tuple[int, ...] | None = None

    @contextmanager
    def opened(self) -> Iterator[IO[bytes]]:
        try:
            file = self.path.open("rb")
        except FileNotFoundError:
            raise self.refusal("missing") from None
        with file:
            self.verify(file)
            yield file
            self.verify(file)  # it may have been written to in place

    def verify(self, file: io.BufferedReader) -> None:
        facts = os.fstat(file.fileno())
        stamp = facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns
        if self.sha256 and stamp != self.verified:
            file.seek(0)
            # A tar that is cut between two members reads without error, so only the checksum can tell.
            if hashlib.file_digest(file, "sha256").hexdigest() != self.sha256:
                raise self.refusal("damaged")
            file.seek(0)
            self.verified = stamp

    def refusal(self, state: str) -> UserError:
        if self.verified is None:
            return UserError(f"The shard {self.path} is {state}. Run `cplvid prepare` again to rebuild it.")
        return UserError(
            f"The data has changed since it was opened: {self.path} was replaced or removed. Nothing was "
            "learned or scored from the new file. Prepare the same data again, and repeat the command."
        )


@dataclass(frozen=True, slots=True)
class StoredArray:
    """An array inside a tar. Rows are read on demand, so memory does not grow with the data."""

    shard: ShardFile
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def rows(self, start: int, number: int) -> NDArray:
        row = math.prod(self.shape[1:])
        with self.shard.opened() as file:
            file.seek(self.offset + start * row * self.dtype.itemsize)
            values = np.fromfile(file, self.dtype, number * row)
        return values.reshape(number, *self.shape[1:])

    def whole(self) -> NDArray:
        return self.rows(0, len(self))


@dataclass(frozen=True, slots=True, eq=False)
class StoredSequence:
    source: str
    first_frame: int
    validation: bool
    frames: StoredArray
    actions: StoredArray | None
    joined: StoredArray | None = None
    scale: ActionScale | None = None  # a stream gives it its robot's
    stride: int = 1  # between the starts of its training clips
    states: StoredArray | None = None
    views: StoredArray | None = None

    @property
    def recording(self) -> str:
        """Its source, whichever camera saw it."""
        return re.sub(r"#cam\d+$", "", self.source)

    def action_rows(self, start: int, number: int, width: int) -> NDArray[np.float32]:
        """Return actions as a model takes them. Shape (number, width)."""
        assert self.actions is not None
        if self.scale is None:
            return padded(self.actions.rows(start, number), width)
        stored = self.joined if self.scale.joined and self.joined is not None else self.actions
        rows = stored.rows(start, number)
        # Where no frame was dropped, an action is both the sum and the last.
        rows = np.tile(rows, len(self.scale.mean) // rows.shape[1])
        return padded(self.scale.standardised(rows), width)


def action_scale(
    training: Sequence[StoredSequence], held_out: Sequence[StoredSequence], names: list[str]
) -> ActionScale | None:
    """Return a task's statistics. Its held-out sequences can only say how wide an action is."""
    widths = (one.actions.shape[1] for one in (*training, *held_out) if one.actions is not None)
    if not (numbers := next(widths, 0)):
        return None
    scale = ActionScale.of(numbers, (rows.whole() for one in training if (rows := one.joined or one.actions)))
    return scale.model_copy(update={"names": names})


def index_shard(path: Path, sha256: str | None = None) -> Iterator[StoredSequence]:
    with (shard := ShardFile(path, sha256)).opened() as file, tarfile.open(fileobj=file, mode="r:") as tar:
        for _, sample in groupby(tar.getmembers(), key=lambda member: member.name.partition(".")[0]):
            arrays = {}
            for member in sample:
                file.seek(member.offset_data)
                if member.name.endswith(".json"):
                    facts = json.loads(file.read(member.size))
                    continue
                np.lib.format.read_magic(file)
                shape, _, dtype = np.lib.format.read_array_header_1_0(file)
                arrays[member.name.split(".")[1]] = StoredArray(shard, file.tell(), shape, dtype)
            stored = arrays["frames"], arrays.get("actions"), arrays.get("joined")
            place = facts["source"], facts["first_frame"], facts["validation"]
            yield StoredSequence(*place, *stored, states=arrays.get("states"), views=arrays.get("views"))
