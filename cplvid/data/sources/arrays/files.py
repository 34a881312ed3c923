"""Opening the arrays in .npy, .npz, HDF5 and TIFF files, and in folders of frames, without loading them."""

import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import h5py
import numpy as np
import tifffile
from numpy.typing import NDArray

from cplvid.core.errors import UnusableFile, UserError
from cplvid.data.frame_names import frame_numbers
from cplvid.data.images import DAMAGE, IMAGE_SUFFIXES, numbers_in, stored_samples
from cplvid.data.plan import stamp_of
from cplvid.data.sources.arrays.axes import LEAST_SIDE
from cplvid.data.sources.arrays.sequences import Opener, Sequences
from cplvid.data.sources.listing import find_all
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
    except (*DAMAGE, EOFError, zipfile.BadZipFile) as error:
        raise UserError(f"{name} is damaged, or is not an array of numbers ({error}).") from error


def is_frame(path: Path, name: str) -> bool:
    """Say whether a file is one numbered frame of its folder's sequence."""
    suffix = path.suffix.lower()
    if not numbers_in(path.name) or suffix not in (*IMAGE_SUFFIXES, ".npy"):
        return False
    with reading(name):
        shape = shapes_in(path)[""] if suffix in SUFFIXES else ()
    return len(shape) < 3 or (len(shape) == 3 and shape[2] < LEAST_SIDE)


def open_sequences(
    path: Path, name: str, axes_of: Callable[[str, Shape], str], key: str | None = None
) -> Sequences:
    with reading(name):
        if path.is_dir():
            frames = [one for one in find_all(path, "*") if one.parent == path and is_frame(one, name)]
            return folder_of_frames(frames, name)
        if (suffix := path.suffix.lower()) not in SUFFIXES:
            raise UserError(
                f"{name} is not read as an array. Give {', '.join(SUFFIXES)} or a folder of frames."
            )
        key = chosen(name, shapes := shapes_in(path), key)
    openers = {".npy": mapped, ".npz": unzipped} | dict.fromkeys(HDF5, data_set) | dict.fromkeys(TIFF, pages)
    opener: Opener = partial(openers[suffix], path, key)
    axes = axes_of(name, shapes[key])
    return Sequences(name, shapes[key], axes, opener, stamp_of([path], key, axes))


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
            first, count = tiff.series[0].shape, len(tiff.series)
            return {"": (count, *first) if count > 1 else first}
    with h5py.File(path) as hdf5:
        hdf5.visit((keys := list[str]()).append)
        return {key: hdf5[key].shape or () for key in keys if isinstance(hdf5[key], h5py.Dataset)}


def shape_in_header(file: IO[bytes]) -> Shape:
    formats = np.lib.format
    short = formats.read_magic(file) == (1, 0)
    return (formats.read_array_header_1_0 if short else formats.read_array_header_2_0)(file)[0]


def chosen(name: str, shapes: Mapping[str, Shape], key: str | None) -> str:
    if "" in shapes:
        return ""
    keys = [one for one in shapes if (one == key.strip("/") if key else len(shapes[one]) > 2)]
    if len(keys) != 1:
        held = some([f"{one} {shape}" for one, shape in shapes.items()] or ["nothing"], 12)
        raise UserError(f"{name} holds {held}. Which has the frames? Name it in --key.")
    return keys[0]


@contextmanager
def mapped(path: Path, key: str = "") -> Iterator[NDArray]:
    yield np.load(path, mmap_mode="r")


@contextmanager
def unzipped(path: Path, key: str) -> Iterator[NDArray]:
    """A compressed array cannot be read in pieces, so it is unpacked to the disk first."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder, zipfile.ZipFile(path) as archive:
        yield np.load(archive.extract(f"{key}.npy", folder), mmap_mode="r")


@contextmanager
def pages(path: Path, key: str) -> Iterator[NDArray]:
    with tifffile.TiffFile(path) as tiff:
        # A stack that was written a page at a time has a series for each.
        yield tiff.asarray(key=slice(None) if len(tiff.series) > 1 else None, out="memmap")


@contextmanager
def data_set(path: Path, key: str) -> Iterator["Unpacked"]:
    with h5py.File(path) as file:
        yield Unpacked(file[key])


class Unpacked:
    """An HDF5 data set under netCDF's conventions, by which attributes scale values and mark missing ones."""

    def __init__(self, data: h5py.Dataset) -> None:
        self.data, marks = data, data.attrs
        self.missing = [
            one for name in ("_FillValue", "missing_value") for one in np.ravel(marks.get(name, []))
        ]
        self.scale, self.offset = (
            np.asarray(marks.get(name, usual), np.float64).item()
            for name, usual in (("scale_factor", 1), ("add_offset", 0))
        )

    def __getitem__(self, place: Any) -> NDArray:
        stored = self.data[place]
        values = (
            stored if (self.scale, self.offset) == (1, 0) else stored * np.float64(self.scale) + self.offset
        )
        return np.ma.masked_array(values, np.isin(stored, self.missing))


def folder_of_frames(files: Sequence[Path], name: str) -> Sequences:
    by_name = {path.name: path for path in files}
    with reading(name):
        frames = FrameFiles([by_name[one] for one in frame_numbers(by_name)])
    shape = (len(frames.files), *frames.shape)
    return Sequences(name, shape, "THWC", frames.opened, stamp_of(files))


class FrameFiles:
    def __init__(self, files: Sequence[Path]) -> None:
        self.files, self.shape = files, frame_in(files[0]).shape

    @contextmanager
    def opened(self) -> Iterator["FrameFiles"]:
        yield self

    def __getitem__(self, place: tuple[slice, ...]) -> NDArray:
        frames = {path.name: frame_in(path) for path in self.files[place[0]]}
        if odd := [name for name, frame in frames.items() if frame.shape != self.shape]:
            raise UnusableFile(f"{odd[0]} has shape {frames[odd[0]].shape}, and its first frame {self.shape}")
        return np.stack([*frames.values()])


def frame_in(path: Path) -> NDArray:
    return np.atleast_3d(np.load(path) if path.suffix.lower() == ".npy" else stored_samples(path))
