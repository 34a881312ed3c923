"""Which axis of an array is which: N sequences, T frames, H rows, W columns and C channels."""

from collections.abc import Sequence

from cplvid.core.errors import UserError

ORDER = "NTHWC"
MEANINGS = "N counts sequences, T frames, H rows, W columns and C channels"
LEAST_SIDE, LEAST_FRAMES = 8, 3
FEW_CHANNELS = 16  # more than these, and more than a side has pixels, are not taken for channels unasked
READINGS = ("THW", "THWC", "TCHW", "NTHW", "NTHWC", "NTCHW")
# Readings that a shape can hint at, which are then asked about, and never taken.
RIVALS = ("HWT", "NHWT", "HWC", "CHW")


def checked(axes: str) -> str:
    letters = axes.upper().replace(",", "").replace(" ", "")
    if len({*letters}) < len(letters) or not {*"HW"} <= {*letters} <= {*(ORDER if "T" in letters else "HWC")}:
        raise UserError(f"--axes takes H and W, and perhaps T, N and C, once each, not '{axes}'. {MEANINGS}.")
    return letters


def axes_of(
    name: str, shape: Sequence[int], stated: str | None, one_sequence: bool = False, one_frame: bool = False
) -> str:
    """Return the `stated` axes, or else the only reading that fits the shape."""
    if stated and one_sequence:
        stated = stated.replace("N", "")
    if stated and "T" not in stated and not one_frame:
        raise UserError(f"--axes {stated} has no T, so each file must be a numbered frame. {name} is not.")
    if stated and len(stated) != len(shape):
        raise UserError(f"{name} has shape {tuple(shape)}, and --axes {stated} names {len(stated)} axes.")
    if stated:
        return stated
    readings = [
        axes
        for axes in (*READINGS, *RIVALS)
        if len(axes) == len(shape) and not (one_sequence and "N" in axes)
    ]
    fitting = [axes for axes in readings if fits(dict(zip(axes, shape, strict=True)), axes)]
    if len(fitting) == 1 and fitting[0] in READINGS:
        return fitting[0]
    if not readings:
        raise UserError(f"{name} has shape {tuple(shape)}. Give frames as [T,H,W(,C)] or [N,T,H,W(,C)].")
    offered = fitting if {*fitting} & {*READINGS} else readings
    offers = " or ".join(f"{axes} ({described(lengths(shape, axes))})" for axes in offered)
    raise UserError(
        f"{name} has shape {tuple(shape)}. Is that {offers}? Say so with --axes, or in Python with `axes`, "
        f"in any order. {MEANINGS}."
    )


def fits(size: dict[str, int], axes: str) -> bool:
    side = min(size["H"], size["W"])
    if side < LEAST_SIDE or size.get("T", LEAST_FRAMES) < LEAST_FRAMES:
        return False
    if axes == "HWC":
        return size["C"] < min(side, FEW_CHANNELS)
    if axes.endswith("HWT"):  # as MATLAB has it; only a square frame hints at it
        return size["H"] == size["W"] != size["T"]
    if axes in ("TCHW", "CHW"):  # or else every [N,T,H,W] and [T,H,W] would be in doubt
        return size["C"] < LEAST_SIDE
    return size.get("C", 1) <= max(FEW_CHANNELS, side - 1)


def lengths(shape: Sequence[int], axes: str) -> list[int]:
    """Return the length of each axis of `ORDER`."""
    return [shape[axes.index(axis)] if axis in axes else 1 for axis in ORDER]


def described(sizes: Sequence[int]) -> str:
    count, frames, height, width, channels = sizes
    sequences = f"{count:,} sequences of " * (count > 1)
    return f"{sequences}{counted(frames, 'frame')} of {height}x{width} in {counted(channels, 'channel')}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
