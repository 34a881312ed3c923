"""Images and TIFF stacks as arrays, with their stored values."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image

from cplvid.core.errors import UnusableFile
from cplvid.ingest.sources.arrays.calibration import by_gdal
from cplvid.ingest.sources.arrays.variables import Variable
from cplvid.ingest.video.images import check_uncut, stored_samples

TIFF_DIMS = {"T": "t", "Y": "y", "X": "x", "Z": "z", "C": "c", "S": "c"}


def image_in(path: Path) -> Variable:
    with Image.open(path) as image:
        if getattr(image, "is_animated", False):
            raise UnusableFile("it is animated. Save each frame as an image, or use `prepare folder`")
        colours = bytes(image.getpalette() or ()) if image.mode == "P" else b""
        attrs = {"palette": zlib.crc32(colours.rstrip(b"\0"))} if colours else {}
        shape = (image.height, image.width, len(image.getbands()))
    read = palette_indices if colours else stored_samples
    return Variable(shape, lambda: nullcontext(np.atleast_3d(read(path))), ("y", "x", "c"), attrs)


def palette_indices(path: Path) -> NDArray:
    """In a radar's picture the index is the measurement, and the palette only displays it."""
    with Image.open(path) as image:
        return np.asarray(image)


def tiff_in(path: Path) -> Variable:
    with tifffile.TiffFile(path) as tiff:
        check_stack(tiff)
        first = tiff.pages.first
        series = [one for one in tiff.series if not (one.keyframe.is_reduced or one.keyframe.is_mask)]
        shape, axes = series[0].shape, series[0].axes
        if len(series) > 1:  # as a stack has that was written a page at a time
            if any(one.shape != first.shape for one in series):
                raise UnusableFile(f"it holds {len(series)} separate stacks or pictures. Give each a file")
            shape, axes = (len(series), *shape), f"I{axes}"
        # Where a writer named no axis, tifffile calls the last two Y and X whatever they are.
        dims = () if "Q" in axes else tuple(TIFF_DIMS.get(axis, "") for axis in axes)
        decode = partial(
            by_gdal,
            metadata=first.tags.valueof("GDAL_METADATA", ""),
            no_data=first.tags.valueof("GDAL_NODATA"),
            band_axis=axes.index("S") if "S" in axes else None,
        )
        return Variable(shape, partial(stack, path, len(series) > 1), dims, decode=decode)


@contextmanager
def stack(path: Path, by_page: bool) -> Iterator[NDArray]:
    with tifffile.TiffFile(path) as tiff:
        values = tiff.asarray(key=slice(None) if by_page else None, out="memmap")
        masks = [one for one in tiff.series if one.keyframe.is_mask and not one.keyframe.is_reduced]
        if masks:  # GDAL's other way to mark missing pixels
            axes = tiff.pages.first.axes
            missing = np.expand_dims(masks[0].asarray() == 0, [axes.index("S")] if "S" in axes else [])
            values = np.ma.masked_array(values, np.broadcast_to(missing, values.shape))
        yield values


def check_stack(tiff: tifffile.TiffFile) -> None:
    """Of a stack that is cut short, tifffile reads the pages that are left."""
    for page in tiff.pages:
        check_uncut(page)
    if link := tiff.pages.next_page_offset:
        tiff.filehandle.seek(link)
        [following] = struct.unpack(tiff.tiff.offsetformat, tiff.filehandle.read(tiff.tiff.offsetsize))
        if following and following + tiff.tiff.tagnosize + tiff.tiff.tagsize > tiff.filehandle.size:
            raise tifffile.TiffFileError("it is cut short")
