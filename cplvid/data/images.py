"""Numbered images as the frames of a video."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import pairwise
from pathlib import Path, PurePath
from typing import IO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from cplvid.core.errors import UnusableFile
from cplvid.data.video import check_length, check_side

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts frame2 before frame10."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name


def numbers_in(name: str) -> list[int]:
    if re.fullmatch(r"[0-9]+\.[0-9]+", stem := PurePath(name).stem):  # seconds
        return [int(Decimal(stem) * 10**9)]
    return [int(digits) for digits in re.findall("[0-9]+", stem)]


def frame_numbers(names: Iterable[str]) -> dict[str, int]:
    """Return each frame's number, in order: the one number in which the names differ."""
    found = {name: numbers_in(name) for name in names if numbers_in(name)}
    if not found:
        raise UnusableFile("its images have no numbers in their names")
    check_length(len(found))
    series = {re.sub("[0-9]+", "#", name.casefold()): name for name in sorted(found, reverse=True)}
    if len(series) > 1:
        raise UnusableFile(f"it holds more than one series of images: {' and '.join([*series.values()][:2])}")
    varying = [column for column in zip(*found.values(), strict=True) if len(set(column)) > 1]
    if len(varying) > 1:
        raise UnusableFile("more than one number changes in its images' names. Give each video a folder")
    numbers = varying[0] if varying else [own[0] for own in found.values()]
    ordered = dict(sorted(zip(found, numbers, strict=True), key=lambda pair: pair[1]))
    check_steps(list(ordered.values()))
    return ordered


def check_steps(numbers: Sequence[int]) -> None:
    """Numbers that mostly rise by one step have lost frames where they do not. Others are timestamps."""
    steps = Counter(after - before for before, after in pairwise(numbers))
    usual, times = max(steps.items(), key=lambda item: item[1], default=(1, 0))
    for before, after in pairwise(numbers):
        if before == after:
            raise UnusableFile(f"it has two images numbered {before}")
        if after - before >= 2 * usual and 2 * times > len(numbers) - 1:
            raise UnusableFile(f"it lacks the frames between {before} and {after}")


def read_image(file: Path | IO[bytes], name: str) -> NDArray[np.uint8]:
    """Return RGB (H, W, 3), turned as its EXIF tag asks."""
    try:
        with Image.open(file) as stored:
            check_side(*stored.size)
            image = ImageOps.exif_transpose(stored)
            if image.mode in ("I", "F"):
                raise UnusableFile(f"its image {name} has 32-bit pixels of unknown range. Save 8 or 16 bits")
            if image.mode.startswith("I;16"):  # which `convert` would clip to white
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            return np.asarray(image.convert("RGB"))
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise UnusableFile(f"its image {name} is damaged or too large") from error
