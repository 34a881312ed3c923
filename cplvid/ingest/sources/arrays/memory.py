"""Arrays that a program holds: NumPy's, torch's, xarray's, and the items of a `Dataset`."""

from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from cplvid.core.errors import UserError
from cplvid.ingest.sources.arrays.calibration import PACKING, by_cf
from cplvid.ingest.sources.arrays.contents import Choices, sequences_in
from cplvid.ingest.sources.arrays.files import reading
from cplvid.ingest.sources.arrays.sequences import Sequences
from cplvid.ingest.sources.arrays.source import Tasks
from cplvid.ingest.sources.arrays.variables import Variable, Variables, is_actions
from cplvid.ingest.sources.folder.split import USES

FRAMES = "frames"
LIMITS = ("valid_range", "valid_min", "valid_max")


def tasks_in_memory(tasks: Mapping[str, Any], choices: Choices) -> Tasks:
    """Each task has an array, a list or a `Dataset` of sequences, or one of those for each use."""
    found: Tasks = {}
    for task, given in tasks.items():
        uses = given if isinstance(given, Mapping) and not holds_frames(given) else {"": given}
        if given is uses and (unknown := [use for use in uses if use not in USES]):
            raise UserError(
                f"{task} has a part '{unknown[0]}'. Name its parts {', '.join(USES)}, or frames and actions, "
                "which must be one array each."
            )
        found[task] = [
            (use, one) for use in uses for one in each_array(f"{task}/{use}".rstrip("/"), uses[use], choices)
        ]
    return found


def comes_from(library: str, given: Any) -> bool:
    """This tells without importing the library."""
    return type(given).__module__.partition(".")[0] == library


def holds_frames(given: Any) -> bool:
    if isinstance(given, Mapping):
        return comes_from("xarray", given) or hasattr(given.get(FRAMES), "shape")
    return hasattr(given, "shape") and not isinstance(given, torch.utils.data.Dataset)


def each_array(name: str, given: Any, choices: Choices) -> Iterator[Sequences]:
    if holds_frames(given):
        yield array_in(name, given, choices)
        return
    if isinstance(given, str | Mapping | torch.utils.data.IterableDataset) or not hasattr(given, "__len__"):
        raise UserError(f"{name} must be an array, or a list or a Dataset that has a length and an index.")
    choices = replace(choices, one_sequence=True)
    for place in range(len(given)):
        yield lazy_item(f"{name}[{place}]", given, place, choices)


def lazy_item(name: str, items: Any, place: int, choices: Choices) -> Sequences:
    """An item is fetched whenever it is needed, so that a `Dataset` is never in memory as a whole.

    That is three times in all. Only its actions and states are held.
    """

    def fetch() -> Sequences:
        one = items[place]
        if isinstance(one, tuple | list) and len(one) == 1:  # as a TensorDataset gives it
            [one] = one
        if not holds_frames(one):
            raise UserError(
                f"{name} must be one array of frames, or a dict that has it under 'frames', and perhaps "
                "'actions'. Join a pair of context and future into one."
            )
        return array_in(name, one, choices)

    def lazy(view: str, own: Sequences) -> Sequences:
        return replace(own, open=lambda: fetch().views[view].open())

    first = fetch()
    views = {view: lazy(view, own) for view, own in first.views.items()}
    return replace(first, open=lambda: fetch().open(), views=views)


def array_in(name: str, given: Any, choices: Choices) -> Sequences:
    with reading(name):
        variables = variables_of(given, choices)
        key = FRAMES if FRAMES in variables else choices.key
        found = sequences_in(name, variables, replace(choices, key=key))
    if len(found) != 1 or "T" not in found[0].axes:
        raise UserError(f"{name} must be one array with an axis of time, as [T,H,W(,C)] or [N,T,H,W(,C)].")
    return found[0]


def variables_of(given: Any, choices: Choices) -> Variables:
    if comes_from("xarray", given) and hasattr(given, "data_vars"):
        return {str(key): from_xarray(one, key in given.coords) for key, one in given.variables.items()}
    parts = given if isinstance(given, Mapping) else {FRAMES: given}
    keys = [
        key for key in parts if key == FRAMES or is_actions(str(key)) or choices.sensors.kind_of(str(key))
    ]
    found = {key: variable_of(parts[key]) for key in keys}
    return coordinates_of(parts[FRAMES]) | found


def coordinates_of(array: Any) -> dict[str, Variable]:
    """An array in an open file has its times there."""
    if comes_from("xarray", array):
        return {str(key): from_xarray(one, True) for key, one in getattr(array, "coords", {}).items()}
    if comes_from("h5py", array):
        return {one.name.rpartition("/")[2]: variable_of(one) for axis in array.dims for one in axis.values()}
    if comes_from("netCDF4", array):
        others = array.group().variables
        return {dim: variable_of(others[dim]) for dim in array.dimensions if dim in others}
    return {}


def variable_of(array: Any) -> Variable:
    if comes_from("h5py", array):
        from cplvid.ingest.sources.arrays import hdf5

        return hdf5.variable_of(array, partial(nullcontext, array))
    if comes_from("xarray", array):
        return from_xarray(array, False)
    if isinstance(array, torch.Tensor):
        array = (array.float() if array.dtype == torch.bfloat16 else array).numpy(force=True)
    if comes_from("netCDF4", array):  # which calibrates as it is indexed
        return Variable(array.shape, partial(nullcontext, array), array.dimensions, array.__dict__)
    is_table = comes_from("pandas", array) or not hasattr(array, "shape")
    return Variable.of(np.asarray(array) if is_table else array)


def from_xarray(one: Any, is_coordinate: bool) -> Variable:
    """xarray unpacks the values as it opens a file, and leaves their limits packed and unapplied."""
    attrs = dict(one.attrs)
    packing = {key: one.encoding[key] for key in (*PACKING, "_Unsigned") if key in one.encoding}
    for key in attrs.keys() & LIMITS if packing else ():
        if (limit := np.asarray(attrs[key])).dtype.kind != "f":
            attrs[key] = np.ma.getdata(by_cf(limit.astype(one.encoding.get("dtype", limit.dtype)), packing))
    dims, decode = tuple(map(str, one.dims)), partial(by_cf, attrs=attrs)
    return Variable(one.shape, partial(nullcontext, one), dims, attrs, decode, auxiliary=is_coordinate)
