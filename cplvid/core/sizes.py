"""The size of a frame: one number for a square, or its height and width as in `48x64`."""

import re

FrameSize = int | str
Grid = tuple[int, int]  # rows and columns
SIZE_STEP = 16  # every built-in model takes a multiple of this


def sides(size: FrameSize) -> Grid:
    if not (given := re.fullmatch(r"([0-9]{1,6})(?:x([0-9]{1,6}))?", str(size).strip().lower())):
        raise ValueError(f"frame_size takes a number, or a height and a width as in 48x64, not '{size}'.")
    return int(given[1]), int(given[2] or given[1])


def size_of(height: int, width: int) -> FrameSize:
    """Each size has one spelling, so that settings and options can be compared."""
    return height if height == width else f"{height}x{width}"


def enlarges(grid: Grid, size: FrameSize) -> bool:
    return any(asked > side for asked, side in zip(sides(size), grid, strict=True))


def spelled(size: FrameSize) -> str:
    return "{}x{}".format(*sides(size))
