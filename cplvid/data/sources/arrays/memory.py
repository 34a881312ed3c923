"""Arrays that a program holds: NumPy's, torch's, and the items of a `Dataset`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cplvid.core.errors import UserError
from cplvid.data.sources.arrays.axes import axes_of
from cplvid.data.sources.arrays.planning import Tasks
from cplvid.data.sources.arrays.sequences import Sequences
from cplvid.data.sources.arrays.split import USES


def tasks_in_memory(tasks: Mapping[str, Any], axes: str | None) -> Tasks:
    """Each task has an array, a list or a `Dataset` of sequences, or one of those for each use."""
    found: Tasks = {}
    for task, given in tasks.items():
        uses = given if isinstance(given, Mapping) else {"": given}
        if given is uses and (unknown := [use for use in uses if use not in USES]):
            raise UserError(f"{task} has a part '{unknown[0]}'. Name its parts {', '.join(USES)}.")
        found[task] = [
            (use, one) for use in uses for one in sequences_in(f"{task}/{use}".rstrip("/"), uses[use], axes)
        ]
    return found


def sequences_in(name: str, given: Any, axes: str | None) -> Iterator[Sequences]:
    if hasattr(given, "shape") and not isinstance(given, torch.utils.data.Dataset):
        array = as_numpy(given)
        yield Sequences(name, array.shape, axes_of(name, array.shape, axes), partial(nullcontext, array))
        return
    if isinstance(given, str | torch.utils.data.IterableDataset) or not hasattr(given, "__len__"):
        raise UserError(f"{name} must be an array, or a list or a Dataset that has a length and an index.")
    for place in range(len(given)):
        with item(given, place, label := f"{name}[{place}]") as frames:
            order = axes_of(label, frames.shape, axes, one_sequence=True)
            yield Sequences(label, frames.shape, order, partial(item, given, place, label))


@contextmanager
def item(items: Any, place: int, label: str) -> Iterator[NDArray]:
    """It is fetched when it is needed, so that a `Dataset` is never in memory as a whole."""
    one = items[place]
    if isinstance(one, Mapping):
        one = one.get("frames")
    elif isinstance(one, tuple | list) and len(one) == 1:  # as a TensorDataset gives it
        [one] = one
    if not hasattr(one, "shape"):
        raise UserError(
            f"{label} must be one array of frames, or a dict that has it under 'frames'. "
            "Join a pair of context and future into one."
        )
    yield as_numpy(one)


def as_numpy(array: Any) -> NDArray:
    """Anything else with a shape, such as an open HDF5 data set, is indexed as it is."""
    if isinstance(array, torch.Tensor):
        return np.asarray((array.float() if array.dtype == torch.bfloat16 else array).numpy(force=True))
    return array
