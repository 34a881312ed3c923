"""Listing a file's arrays without loading them."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from cplvid.core.errors import UnusableFile, UserError
from cplvid.ingest.plan import stamp_of
from cplvid.ingest.sources.arrays.axes import Shape
from cplvid.ingest.sources.arrays.calibration import by_cf
from cplvid.ingest.sources.arrays.coordinates import CLOCKS
from cplvid.ingest.sources.arrays.pictures import image_in, tiff_in
from cplvid.ingest.sources.arrays.variables import Variable, Variables
from cplvid.ingest.video.images import DAMAGE, IMAGE_SUFFIXES

FORMATS = ".npy, .npz, HDF5, netCDF, TIFF and images"
TIFF, IMAGES = (".tif", ".tiff"), (*IMAGE_SUFFIXES, ".gif", ".pgm")
SUFFIXES = (".npy", ".npz", ".h5", ".hdf5", ".hdf", ".he5", ".nc", ".nc3", ".nc4", ".cdf", ".netcdf", *IMAGES)
CLASSIC_NETCDF, HDF5 = (b"CDF\x01", b"CDF\x02", b"CDF\x05"), b"\x89HDF"


@contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        yield
    except UnusableFile as problem:
        raise UserError(f"{name} cannot be used: {problem}.") from problem
    except (*DAMAGE, EOFError, zipfile.BadZipFile) as error:
        raise UserError(f"{name} is damaged, or is not an array of numbers ({error}).") from error


def is_readable(path: Path) -> bool:
    """netCDF and HDF5 go by many suffixes, and weather models write them with none."""
    return path.suffix.lower() in SUFFIXES or (path.is_file() and magic(path) in (*CLASSIC_NETCDF, HDF5))


def magic(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4)


def variables_in(path: Path, pattern: str | None = None) -> Variables:
    if (suffix := path.suffix.lower()) == ".npy":
        with path.open("rb") as file:
            return {"": Variable(header(file)[0], lambda: nullcontext(np.load(path, mmap_mode="r")))}
    if suffix == ".npz":
        return npz_variables(path)
    if suffix in IMAGES:
        return {"": tiff_in(path) if suffix in TIFF else image_in(path)}
    if magic(path) in CLASSIC_NETCDF:
        return classic_variables(path)
    from cplvid.ingest.sources.arrays import hdf5  # here, as its libraries are slow to load

    if not hdf5.h5py.is_hdf5(path):
        raise UnusableFile("it is not HDF5 or netCDF")
    return hdf5.variables_in(path, pattern)


def header(file: IO[bytes]) -> tuple[Shape, bool, np.dtype]:
    formats = np.lib.format
    short = formats.read_magic(file) == (1, 0)
    return (formats.read_array_header_1_0 if short else formats.read_array_header_2_0)(file)


def npz_variables(path: Path) -> Variables:
    found, stamp = {}, stamp_of([path])
    archive = archive_at(path, stamp)
    for name in archive.namelist():
        if name.endswith(".npy"):
            shape, _, dtype = header(archive.open(name))
            if not (dtype.hasobject and name[:-4] in CLOCKS):  # such dates would have to be unpickled
                found[name[:-4]] = Variable(shape, partial(member, path, stamp, name))
    return found


@lru_cache(maxsize=1)
def archive_at(path: Path, stamp: str) -> zipfile.ZipFile:
    """Opening a zip reads the names of all its members, so it is not opened anew for each."""
    return zipfile.ZipFile(path)


@contextmanager
def member(path: Path, stamp: str, name: str) -> Iterator[NDArray]:
    """A compressed array cannot be read in pieces, so it is unpacked first."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        yield np.load(archive_at(path, stamp).extract(name, folder), mmap_mode="r")


def classic_variables(path: Path) -> Variables:
    import netCDF4

    found = {}
    with netCDF4.Dataset(path.resolve()) as file:
        for key, one in file.variables.items():
            attrs = dict(one.__dict__)
            if one.dtype.itemsize > 1:
                attrs.setdefault("_FillValue", netCDF4.default_fillvals[one.dtype.str[1:]])
            opener = partial(classic_variable, path, key)
            found[key] = Variable(one.shape, opener, one.dimensions, attrs, partial(by_cf, attrs=attrs))
        value_bytes = sum(one.size * one.dtype.itemsize for one in file.variables.values())
    if value_bytes > path.stat().st_size or lacks_its_end(path):
        raise UnusableFile("it is cut short")
    return found


def lacks_its_end(path: Path) -> bool:
    """From the disk, netCDF reads zeros past the end of a file. From memory it fails."""
    import netCDF4

    try:
        with netCDF4.Dataset("mapped", memory=np.memmap(path, mode="r").data) as file:
            file.set_auto_maskandscale(False)
            for one in file.variables.values():
                one[(slice(-1, None),) * one.ndim]
    except PermissionError:  # in memory, a sound file does not open if it is little more than its header
        return False
    except RuntimeError:
        return True
    return False


@contextmanager
def classic_variable(path: Path, key: str) -> Iterator[Any]:
    import netCDF4

    with netCDF4.Dataset(path.resolve()) as file:
        file.set_auto_maskandscale(False)
        yield file[key]
