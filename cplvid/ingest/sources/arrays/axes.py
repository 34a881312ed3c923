"""Which axis of an array is which: N sequences, T frames, H rows, W columns and C channels."""

import math
from collections.abc import Sequence

from cplvid.core.errors import UserError
from cplvid.ingest.wording import counted

ORDER = "NTHWC"
MEANINGS = "N counts sequences, T frames, H rows, W columns and C channels"
UNNAMED = "?"
LEAST_SIDE, LEAST_FRAMES = 8, 3
FEW_CHANNELS = 16  # more than these, and more than a side has pixels, are not taken for channels unasked
READINGS = ("THW", "THWC", "TCHW", "NTHW", "NTHWC", "NTCHW")
# Other orders that are in use. A shape that fits one is asked about, unless the file names its time axis.
RIVALS = ("TNHW", "TNHWC", "TNCHW", "NCTHW", "HWT", "NHWT", "NHWTC", "HWC", "CHW")
Shape = tuple[int, ...]


def checked(axes: str) -> str:
    letters = axes.upper().replace(",", "").replace(" ", "")
    if len({*letters}) < len(letters) or not {*"HW"} <= {*letters} <= {*(ORDER if "T" in letters else "HWC")}:
        raise UserError(f"--axes takes H and W, and perhaps T, N and C, once each, not '{axes}'. {MEANINGS}.")
    return letters


def axes_of(
    name: str,
    shape: Shape,
    stated: str | None,
    named: str = "",
    clip_length: int = LEAST_FRAMES,
    orders: Sequence[str] = (*READINGS, *RIVALS),
) -> str:
    """Return the `stated` axes, or those that the file `named`, or else the only order that fits."""
    if stated and len(stated) != len(shape):
        raise UserError(f"{name} has shape {shape}, and --axes {stated} names {len(stated)} axes.")
    if stated or is_whole(named):
        return stated or named
    if not (orders := [axes for axes in orders if len(axes) == len(shape)]):
        raise UserError(f"{name} has shape {shape}. Give frames as [T,H,W(,C)] or [N,T,H,W(,C)].")
    fitting: dict[str, str] = {}
    for least_frames in (1,) if "T" in named else (clip_length, LEAST_FRAMES):
        for axes in orders if not fitting else ():
            agrees = all(letter in (UNNAMED, own) for letter, own in zip(named, axes, strict=False))
            if agrees and fits(shape, axes, least_frames, square="T" not in named):
                # Orders that differ only in an axis of length 1 are one reading.
                fitting.setdefault("".join(a for a, n in zip(axes, shape, strict=True) if n != 1), axes)
    offered = [*fitting.values()]
    if len(offered) == 1 and (offered[0] in READINGS or "T" in named):
        return offered[0]
    if not {*offered} & {*READINGS}:
        offered = [*offered, *(axes for axes in orders if axes in READINGS)]
    offers = " or ".join(f"{axes} ({described(lengths(shape, axes))})" for axes in offered)
    raise UserError(
        f"{name} has shape {shape}. Is that {offers}? Say so with --axes, or in Python with `axes`, "
        f"in any order. {MEANINGS}."
    )


def is_whole(named: str) -> bool:
    """Several axes may be channels, as depth and colour are in a microscope's stack."""
    others = "".join(sorted(named.replace("C", "")))
    return others in ("HW", "HTW", "HNTW")


def fits(shape: Shape, axes: str, least_frames: int, square: bool) -> bool:
    _, frames, height, width, channels = lengths(shape, axes)
    side = min(height, width)
    if side < LEAST_SIDE or ("T" in axes and frames < least_frames):
        return False
    if axes == "HWC":
        return channels < min(side, FEW_CHANNELS)
    if axes == "CHW":  # or else every [T,H,W] would be in doubt
        return channels < LEAST_SIDE
    if "HWT" in axes and square and not height == width != frames:  # only a square hints at MATLAB's order
        return False
    return channels <= max(FEW_CHANNELS, side - 1)


def lengths(shape: Sequence[int], axes: str) -> list[int]:
    """Return the length of each axis of `ORDER`."""
    return [math.prod(n for n, own in zip(shape, axes, strict=True) if own == axis) for axis in ORDER]


def described(sizes: Sequence[int]) -> str:
    count, frames, height, width, channels = sizes
    sequences = f"{count:,} sequences of " * (count > 1)
    return f"{sequences}{counted(frames, 'frame')} of {height}x{width} in {counted(channels, 'channel')}"
