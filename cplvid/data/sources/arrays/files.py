"""Opening the arrays in .npy, .npz, HDF5 and TIFF files without loading them."""

import struct
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import h5py
import numpy as np
import tifffile
from numpy.typing import NDArray

from cplvid.core.errors import UnusableFile, UserError
from cplvid.data.images import DAMAGE, check_uncut, natural_order, tifffile_reads
from cplvid.data.plan import stamp_of
from cplvid.data.sources.arrays.sequences import Sequences
from cplvid.data.sources.folder_split import side_named
from cplvid.data.wording import some

HDF5, TIFF = (".h5", ".hdf5", ".hdf", ".nc"), (".tif", ".tiff")
SUFFIXES = (".npy", ".npz", *HDF5, *TIFF)
Shape = tuple[int, ...]


@contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        yield
    except UnusableFile as problem:
        raise UserError(f"{name} cannot be used: {problem}.") from problem
    except (*DAMAGE, EOFError, RuntimeError, zipfile.BadZipFile) as error:
        raise UserError(f"{name} is damaged, or is not an array of numbers ({error}).") from error


def open_sequences(
    path: Path, name: str, axes_of: Callable[[str, Shape], str], pattern: str | None = None
) -> list[Sequences]:
    """Return the file's arrays of frames. Where there are several, each is named by its key."""
    if path.suffix.lower() not in SUFFIXES:
        raise UserError(f"{name} is not read as an array. Give {', '.join(SUFFIXES)} or a folder of frames.")
    with reading(name):
        keys = chosen(name, shapes := shapes_in(path), pattern)
    found = []
    for key in keys:
        label = f"{name}/{key}" if len(keys) > 1 else name
        axes = axes_of(label, shapes[key])
        found.append(
            Sequences(label, shapes[key], axes, partial(opened, path, key), stamp_of([path], key, axes))
        )
    return found


def shapes_in(path: Path) -> dict[str, Shape]:
    """Return each array's shape by its key, which is empty in a file of one array."""
    if (suffix := path.suffix.lower()) == ".npy":
        with path.open("rb") as file:
            return {"": shape_in_header(file)}
    if suffix == ".npz":
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.namelist() if member.endswith(".npy")]
            return {member.removesuffix(".npy"): shape_in_header(archive.open(member)) for member in members}
    if suffix in TIFF:
        with tifffile.TiffFile(path) as tiff:
            check_stack(tiff)
            first, count = tiff.series[0].shape, len(tiff.series)
            return {"": (count, *first) if count > 1 else first}
    if not h5py.is_hdf5(path):
        raise UnusableFile("it is not HDF5. If it is netCDF-3, convert it with `nccopy -k netCDF-4`")
    with h5py.File(path) as hdf5:
        hdf5.visit((keys := list[str]()).append)
        return {key: hdf5[key].shape or () for key in keys if isinstance(hdf5[key], h5py.Dataset)}


def check_stack(tiff: tifffile.TiffFile) -> None:
    """Of a stack that is cut short, tifffile reads the pages that are left."""
    for page in tiff.pages:
        check_uncut(page)
    if link := tiff.pages.next_page_offset:
        tiff.filehandle.seek(link)
        [following] = struct.unpack(tiff.tiff.offsetformat, tiff.filehandle.read(tiff.tiff.offsetsize))
        if following and following + tiff.tiff.tagnosize + tiff.tiff.tagsize > tiff.filehandle.size:
            raise tifffile.TiffFileError("it is cut short")


def shape_in_header(file: IO[bytes]) -> Shape:
    formats = np.lib.format
    short = formats.read_magic(file) == (1, 0)
    return (formats.read_array_header_1_0 if short else formats.read_array_header_2_0)(file)[0]


def chosen(name: str, shapes: Mapping[str, Shape], pattern: str | None, least_axes: int = 3) -> list[str]:
    """With no `pattern`, take the only array that is large enough, or all if their keys name a split."""
    if "" in shapes:
        return [""]
    held = some([f"{key} {shape}" for key, shape in shapes.items()] or ["nothing"], 12)
    if pattern:
        wanted = pattern.strip("/")
        if not (keys := [key for key in shapes if key == wanted or fnmatchcase(key, wanted)]):
            raise UserError(f"{name} has no array '{pattern}'. It holds {held}. Correct --key.")
        return sorted(keys, key=natural_order)
    keys = [key for key, shape in shapes.items() if len(shape) >= least_axes]
    if len(keys) > 1 and not all(map(side_named, keys)):
        raise UserError(
            f"{name} holds {held}. Which has the frames? Name it in --key, where * matches any text."
        )
    return keys


@contextmanager
def opened(path: Path, key: str) -> Iterator[Any]:
    if (suffix := path.suffix.lower()) == ".npy":
        yield np.load(path, mmap_mode="r")
    elif suffix == ".npz":  # a compressed array cannot be read in pieces, so it is unpacked first
        with TemporaryDirectory(ignore_cleanup_errors=True) as folder, zipfile.ZipFile(path) as archive:
            yield np.load(archive.extract(f"{key}.npy", folder), mmap_mode="r")
    elif suffix in TIFF:
        with tifffile.TiffFile(path) as tiff:
            if not tifffile_reads(tiff.pages.first):
                raise UnusableFile(
                    "a stack with its compression cannot be read. Save it with deflate, or none"
                )
            # A stack that was written a page at a time has a series for each.
            pages = tiff.asarray(key=slice(None) if len(tiff.series) > 1 else None, out="memmap")
            yield Marked(pages, no_data(tiff))
    else:
        with h5py.File(path) as file:
            yield Marked.of(file[key])


def no_data(tiff: tifffile.TiffFile) -> list[float]:
    mark = tiff.pages.first.tags.valueof("GDAL_NODATA")
    return [float(mark)] if mark else []


@dataclass(frozen=True)
class Marked:
    """Stored values whose file says which are missing, and perhaps how to scale the others."""

    stored: Any
    missing: Sequence[float]
    scale: float = 1
    offset: float = 0

    @classmethod
    def of(cls, data: h5py.Dataset) -> "Marked":
        """Follow netCDF's attributes. HDF5's own fill value is 0 unless a writer sets it, and 0 is data."""
        missing = [
            one for name in ("_FillValue", "missing_value") for one in np.ravel(data.attrs.get(name, []))
        ]
        # netCDF sets it for bytes too, where it is a value like any other.
        missing += [data.fillvalue] if data.dtype.itemsize > 1 and data.fillvalue else []
        scale, offset = (
            np.asarray(data.attrs.get(name, usual), np.float64).item()
            for name, usual in (("scale_factor", 1), ("add_offset", 0))
        )
        return cls(data, missing, scale, offset)

    def __getitem__(self, place: Any) -> NDArray:
        values = stored = self.stored[place]
        if (self.scale, self.offset) != (1, 0):
            values = stored * np.float64(self.scale) + self.offset
        # Rounded as the values were, but never wrapped into a type that cannot hold them.
        marks = np.array(self.missing, stored.dtype if stored.dtype.kind == "f" else None)
        return np.ma.masked_array(values, np.isin(stored, marks))
