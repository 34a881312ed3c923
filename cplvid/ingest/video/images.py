"""Decoding images, which may be the frames of a video."""

import io
import logging
import re
import struct
import zlib
from contextlib import suppress
from pathlib import Path
from typing import IO

import av
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from cplvid.core.errors import UnusableFile
from cplvid.core.sizes import Grid
from cplvid.ingest.video.container import check_side
from cplvid.ingest.video.pixels import RGB, Conversion

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
PNG_DEPTH_AT = 24  # in its header chunk, which comes first
PAGES = "only the first picture of a multi-page or animated image was used. Save each as an image of its own"
BANDS = "an image's extra bands were dropped. Save them as frames of their own"
# What Pillow, FFmpeg, tifffile and its codecs raise on bytes that make no sense.
DAMAGE = (
    OSError,
    SyntaxError,
    ValueError,
    TypeError,
    LookupError,
    ArithmeticError,
    RuntimeError,
    struct.error,
    tifffile.TiffFileError,
    zlib.error,
    av.FFmpegError,
    Image.DecompressionBombError,
)

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # or it prints each odd tag


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts frame2 before frame10."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name


def numbers_in(name: str) -> list[int]:
    return [int(digits) for digits in re.findall("[0-9]+", Path(name).stem)]


def images_in(folder: Path) -> list[str]:
    names = (path.name for path in folder.iterdir())
    return [name for name in names if name.lower().endswith(IMAGE_SUFFIXES) and not name.startswith(".")]


def read_image(file: Path | IO[bytes], name: str, convert: Conversion | None = None) -> RGB:
    """Return RGB (H, W, 3), turned as its EXIF tag asks."""
    convert = convert or Conversion()
    try:
        data = file.read_bytes() if isinstance(file, Path) else file.read()
        if data.startswith(TIFF_STARTS):
            with tifffile.TiffFile(io.BytesIO(data)) as tiff:
                if sum(not page.aspage().is_reduced for page in tiff.pages) > 1:
                    convert.losses.add(PAGES)
                if (page := tiff.pages.first).dtype and page.dtype.itemsize > 1:
                    return read_deep_tiff(page, convert)
        with Image.open(io.BytesIO(data)) as image:
            check_side(*image.size)
            if image.format in ("PNG", "WEBP") and getattr(image, "is_animated", False):
                convert.losses.add(PAGES)
            if image.format == "PNG" and data[PNG_DEPTH_AT] == 16:
                image.load()  # which finds damage that FFmpeg passes over
                orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
                rgb = convert.of_frame(deep_png(data))
                return as_tagged(rgb, image.info.get("icc_profile"), orientation, convert)
            return convert.of_image(ImageOps.exif_transpose(image))
    except DAMAGE as error:
        raise UnusableFile(f"its image {name} is damaged or too large") from error


def upright_grid(path: Path) -> Grid:
    """Return the height and width that `read_image` will give, from the header."""
    try:
        if path.suffix.lower().startswith(".tif"):
            with suppress(tifffile.TiffFileError), tifffile.TiffFile(path) as tiff:
                page = tiff.pages.first
                return turned_grid(page.imagelength, page.imagewidth, page.tags.valueof("Orientation", 1))
        with Image.open(path) as image:
            # A PNG's own `getexif` decodes the whole picture.
            exif = Image.Image.getexif(image)
            return turned_grid(image.height, image.width, exif.get(ExifTags.Base.Orientation, 1))
    except DAMAGE as error:
        raise UnusableFile(f"its image {path.name} is damaged or too large") from error


def turned_grid(height: int, width: int, orientation: int) -> Grid:
    return (width, height) if orientation in (5, 6, 7, 8) else (height, width)


def deep_png(data: bytes) -> av.VideoFrame:
    """Pillow cuts 16-bit colour to 8 bits silently."""
    decoder = av.CodecContext.create("png", "r")
    assert isinstance(decoder, av.VideoCodecContext)
    decoder.thread_count = 1
    return [*decoder.decode(av.Packet(data)), *decoder.decode(None)][0]


def stored_samples(path: Path) -> NDArray:
    """Return an image's values with all of their bits and no conversion of colour. (H, W) or (H, W, C)."""
    with Image.open(io.BytesIO(data := path.read_bytes())) as image:
        check_side(*image.size)
        samples = np.asarray(image.convert("RGB") if image.mode == "P" else image)
        if image.format == "PNG" and data[PNG_DEPTH_AT] == 16 and samples.ndim == 3:
            return deep_png(data).to_ndarray(format="rgba64le")[..., : samples.shape[2]]
        return samples


def read_deep_tiff(page: tifffile.TiffPage, convert: Conversion) -> RGB:
    kinds = tifffile.PHOTOMETRIC
    if page.photometric not in (kinds.MINISBLACK, kinds.MINISWHITE, kinds.RGB) or page.imagedepth > 1:
        raise UnusableFile(
            "it holds a TIFF of more than 8 bits that is neither grey nor RGB. Save it as either"
        )
    check_side(page.imagewidth, page.imagelength)
    check_uncut(page)
    # Stored as (planes, depth, H, W, samples), where either planes or samples is 1.
    samples = np.concatenate([*page.asarray(squeeze=False)[:, 0]], 2)
    channels = 3 if page.photometric == kinds.RGB or samples.shape[2] == 3 else 1
    colours, extra = samples[..., :channels], samples[..., channels:]
    opaque = np.iinfo(extra.dtype).max if extra.dtype.kind in "iu" else 1
    if any(page.extrasamples) and extra.shape[2] == 1:
        convert.drop_alpha(colours, extra[..., 0], opaque)
    elif (extra != opaque).any():
        convert.losses.add(BANDS)
    rgb = convert.of_samples(colours, page.bitspersample)
    if page.photometric == kinds.MINISWHITE:
        rgb = 255 - rgb
    profile = page.tags.valueof("InterColorProfile")
    return as_tagged(rgb, profile, page.tags.valueof("Orientation", 1), convert)


def check_uncut(page: tifffile.TiffPage | tifffile.TiffFrame) -> None:
    """tifffile fills the lost part of a strip or a tile with zeros."""
    ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
    # Contiguous samples are read by their number, and fail by themselves. Their counts may be overstated.
    if not page.is_contiguous and max(ends, default=0) > page.parent.filehandle.size:
        raise tifffile.TiffFileError("it is cut short")


def as_tagged(rgb: RGB, profile: bytes | None, orientation: int, convert: Conversion) -> RGB:
    """Apply a deep image's profile and orientation. With a stated range, its values are measurements."""
    if profile and not convert.levels:
        rgb = convert.in_srgb(Image.fromarray(rgb[..., 0] if profile[16:20] == b"GRAY" else rgb), profile)
    image = Image.fromarray(rgb)
    image.getexif()[ExifTags.Base.Orientation] = orientation
    return np.asarray(ImageOps.exif_transpose(image))
