"""The arrays of an HDF5 file, which is also what a netCDF-4 file is."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import h5py
import hdf5plugin  # noqa: F401 (importing it registers Blosc, Zstandard, LZ4 and others)
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cplvid.core.errors import UnusableFile
from cplvid.ingest.sources.arrays.calibration import by_cf, by_knmi, by_odim
from cplvid.ingest.sources.arrays.variables import Decoder, Opener, Variable

NAMES_OF_A_GROUP = 8  # that are followed, since links may form a circle
# An array of more values than these is refused unread if so small a share of it was written.
HOLLOW_VALUES, HOLLOW_SHARE = 2**24, 0.02


def variables_in(path: Path, pattern: str | None) -> dict[str, Variable]:
    with h5py.File(path) as file:
        seen: Counter[Any] = Counter()
        found = {}
        for key, data in data_sets(file, "", pattern, seen):
            seen[data.id] += 1
            auxiliary = seen[data.id] > 1 or data.is_scale or bool(re.search(r"/quality\d+/data$", key))
            found[key] = variable_of(data, partial(opened, path, key), auxiliary)
        if time := radar_time(file):
            found["valid_time"] = Variable.of(np.array(time, "datetime64[us]"))
        return found


def data_sets(
    group: h5py.Group, prefix: str, pattern: str | None, seen: Counter[Any]
) -> Iterator[tuple[str, h5py.Dataset]]:
    """Unlike h5py's `visit`, this follows links. They come last, so that an array keeps its own name."""
    links = {name: group.get(name, getlink=True) for name in group}
    for name in sorted(links, key=lambda name: not isinstance(links[name], h5py.HardLink)):
        key, member = prefix + name, group.get(name)
        if isinstance(member, h5py.Dataset):
            yield key, member
        elif isinstance(member, h5py.Group) and seen[member.id] < NAMES_OF_A_GROUP:
            seen[member.id] += 1
            yield from data_sets(member, f"{key}/", pattern, seen)
        elif member is None and all(map(fnmatchcase, key.split("/"), (pattern or "*").strip("/").split("/"))):
            target = ":".join(
                getattr(links[name], one) for one in ("filename", "path") if hasattr(links[name], one)
            )
            raise UnusableFile(f"{key} is a link to {target}, which is not there")


def variable_of(data: h5py.Dataset, open_stored: Opener, auxiliary: bool = False) -> Variable:
    attrs = attributes(data)
    if str(attrs.get("NAME")).startswith("This is a netCDF dimension but not"):
        return Variable.of(np.empty(0))
    what, place = dict[str, Any](), PurePosixPath(data.name or "/")
    for group in reversed(place.parents):  # the nearest group's attributes win
        what |= attributes(data.file.get(f"{group}/what"))
    if {"gain", "offset", "nodata"} <= attrs.keys() and "scale_factor" not in attrs:
        what |= attrs
    calibration = attributes(data.file.get(f"{place.parent}/calibration"))
    decode: Decoder
    if "calibration_formulas" in calibration:
        decode = partial(by_knmi, calibration=calibration)
    elif what.keys() & {"gain", "offset", "nodata", "undetect"}:
        decode, attrs["units"] = partial(by_odim, what=what), what.get("quantity", "")
    else:
        # A fill value of 0 is HDF5's default, and netCDF sets one for bytes unasked. Both are data.
        if data.dtype.kind in "fiu" and data.dtype.itemsize > 1 and data.fillvalue:
            attrs["_FillValue"] = [*np.ravel(attrs.get("_FillValue", [])), data.fillvalue]
        decode = partial(by_cf, attrs=attrs)
    return Variable(
        data.shape or (),
        partial(written, open_stored),
        tuple(dimension_name(data, axis) for axis in data.dims) if data.shape else (),
        attrs,
        decode,
        auxiliary,
        share_written(data) < 1 and not data.fillvalue,
        (Path(data.file.filename), *sources(data)),
        float(data.fillvalue) if data.dtype.kind in "fiub" and (data.chunks or (0,))[0] != 1 else math.nan,
    )


def dimension_name(data: h5py.Dataset, axis: Any) -> str:
    """netCDF's dimensions are HDF5's scales."""
    with suppress(RuntimeError, KeyError):  # an array that was copied alone has lost its scales
        scales = [data] if data.is_scale and data.ndim == 1 else axis.values()
        return axis.label or next((scale.name.rpartition("/")[2] for scale in scales), "")
    return ""


def attributes(member: Any) -> dict[str, Any]:
    """Writers differ in whether text is bytes, and in whether one number is an array."""
    found = {}
    for name in member.attrs if member is not None else ():
        if name not in ("DIMENSION_LIST", "REFERENCE_LIST"):
            value = member.attrs[name]
            value = value.ravel()[0] if isinstance(value, np.ndarray) and value.size == 1 else value
            found[name] = value.decode(errors="replace") if isinstance(value, bytes) else value
    return found


def radar_time(file: h5py.File) -> datetime | None:
    if {"date", "time"} <= (odim := attributes(file.get("what"))).keys():
        return datetime.strptime(f"{odim['date']}{odim['time']}", "%Y%m%d%H%M%S")
    knmi = attributes(file.get("overview")).get("product_datetime_end")
    # Unlike those of `strptime`, pandas's names of months do not depend on the locale.
    return pd.Timestamp(knmi.replace(";", " ")) if knmi else None


@contextmanager
def opened(path: Path, key: str) -> Iterator[h5py.Dataset]:
    with h5py.File(path) as file:
        yield file[key]


def sources(data: h5py.Dataset) -> list[Path]:
    """Return the other files that a virtual array is made of."""
    names = {one.file_name for one in data.virtual_sources()} - {"."} if data.is_virtual else ()
    return [Path(name) if Path(name).exists() else Path(data.file.filename).parent / name for name in names]


def share_written(data: h5py.Dataset) -> float:
    if not data.size:
        return 1
    if data.is_virtual:
        return sum(one.vspace.get_select_npoints() for one in data.virtual_sources()) / data.size
    if data.chunks:
        return data.id.get_num_chunks() / math.prod(chunk_grid(data))
    return float(data.id.get_storage_size() > 0)


def chunk_grid(data: h5py.Dataset) -> list[int]:
    return [-(-length // chunk) for length, chunk in zip(data.shape, data.chunks or data.shape, strict=True)]


@contextmanager
def written(open_stored: Opener) -> Iterator[Any]:
    """HDF5 reads its fill value, which is usually 0, wherever it has nothing."""
    with open_stored() as data:
        share, creation = share_written(data), data.id.get_create_plist()
        for code, _, _, name in map(creation.get_filter, range(creation.get_nfilters())):
            if not h5py.h5z.filter_avail(code):
                raise UnusableFile(
                    f"neither h5py nor hdf5plugin has its compression, filter {code} "
                    f"({name.decode(errors='replace')}). Save it with gzip"
                )
        if lost := [path for path in sources(data) if not path.exists()]:
            raise UnusableFile(f"it is a virtual array, and its part {lost[0]} is not there")
        is_hollow = share < HOLLOW_SHARE and data.size > HOLLOW_VALUES
        if is_hollow or (share < 1 and data.is_virtual and not data.fillvalue):
            raise UnusableFile(
                f"it declares the shape {data.shape}, and only {share:.0%} of that was written"
            )
        yield data if share >= 1 or data.is_virtual else Unfinished(data)


class Unfinished:
    def __init__(self, data: h5py.Dataset) -> None:
        self.data, self.chunk = data, data.chunks or data.shape
        self.unwritten = np.ones(chunk_grid(data), bool)
        if data.chunks:
            data.id.chunk_iter(self.note)

    def note(self, chunk: Any) -> None:
        self.unwritten[tuple(np.array(chunk.chunk_offset) // self.chunk)] = False

    def __getitem__(self, place: tuple[slice, ...]) -> NDArray:
        sides = zip(place, self.data.shape, self.chunk, strict=True)
        chunks = [np.arange(*span.indices(length)) // chunk for span, length, chunk in sides]
        return np.ma.masked_array(self.data[place], self.unwritten[np.ix_(*chunks)])
