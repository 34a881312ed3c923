"""An array as its file describes it, and which of a file's arrays hold the frames."""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from posixpath import basename
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cplvid.core.errors import UserError
from cplvid.ingest.sources.arrays.axes import LEAST_SIDE, Shape
from cplvid.ingest.sources.folder.split import words_in
from cplvid.ingest.video.images import natural_order
from cplvid.ingest.wording import some

Opener = Callable[[], AbstractContextManager[Any]]  # gives something that is indexed by slices
Attributes = Mapping[str, Any]
Decoder = Callable[[NDArray], NDArray]  # from stored numbers to values, masked where they are missing
ACTION_WORDS = ("action", "actions")


@dataclass(frozen=True, eq=False)
class Variable:
    shape: Shape
    open: Opener
    dims: tuple[str, ...] = ()  # the axes' names, where it has any
    attrs: Attributes = field(default_factory=dict)
    decode: Decoder = np.asanyarray
    auxiliary: bool = False  # describes another array, or is its second name
    unfinished: bool = False  # some of it was never written
    files: tuple[Path, ...] = ()  # other files that hold its values
    fill: float = math.nan  # what unwritten frames would hold, where the file keeps no record of them

    @classmethod
    def of(cls, values: Any) -> "Variable":
        return cls(tuple(values.shape), partial(nullcontext, values))

    def text(self, attribute: str) -> str:
        return str(self.attrs.get(attribute, ""))

    def whole(self) -> NDArray:
        with self.open() as values:
            return self.decode(np.asanyarray(values[(slice(None),) * len(self.shape)])).copy()


Variables = Mapping[str, Variable]  # by key, which is empty in a file of one array


def is_actions(name: str) -> bool:
    return any(word in ACTION_WORDS for word in words_in(name))


def frame_keys(name: str, variables: Variables, pattern: str | None) -> list[str]:
    """Return the keys that match. With no `pattern`, return those of the arrays that could be frames."""
    references = [one.text(kind) for one in variables.values() for kind in ("coordinates", "bounds")]
    described = {*" ".join(references).split()}
    data = {
        key: one.shape
        for key, one in variables.items()
        if not (one.auxiliary or basename(key) in described or is_actions(basename(key)))
        if not (is_actions(key) and sum(length >= LEAST_SIDE for length in one.shape) < 3)
    }
    keys = [key for key, shape in data.items() if len(shape) > 2]
    keys = keys or [key for key, shape in data.items() if len(shape) == 2 and min(shape) >= LEAST_SIDE]
    if not pattern or "" in variables:
        return keys
    if (wanted := pattern.strip("/")) in variables:
        return [wanted]
    matches = [key for key in variables if fnmatchcase(key, wanted) and len(variables[key].shape) > 1]
    if keys and not matches:
        if len(variables[keys[0]].shape) == 2 and not re.search("[0-9]", Path(name).stem):
            return []  # as a map of the terrain that lies beside the data
        raise UserError(f"{name} has no array '{pattern}'. It holds {listed(variables)}. Correct --key.")
    usual = {*keys}
    return sorted([key for key in matches if key in usual] or matches, key=natural_order)


def listed(variables: Variables) -> str:
    largest = sorted(variables.items(), key=lambda item: -len(item[1].shape))
    shown = [f"{key} {one.shape} {one.text('units')}".strip() for key, one in largest if one.shape != (0,)]
    return some(shown, 12)
