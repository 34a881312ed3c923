"""Which axis of an array is which: N sequences, T frames, H rows, W columns and C channels."""

from collections.abc import Sequence

from cplvid.core.errors import UserError

ORDER = "NTHWC"
MEANINGS = "N counts sequences, T frames, H rows, W columns and C channels"
LEAST_SIDE, LEAST_FRAMES = 8, 3
FEW_CHANNELS = 16  # more than these, and more than a side has pixels, are not taken for channels unasked
READINGS = ("THW", "THWC", "TCHW", "NTHW", "NTHWC", "NTCHW", "HWT")


def checked(axes: str) -> str:
    letters = axes.upper().replace(",", "").replace(" ", "")
    if len({*letters}) < len(letters) or not {*"THW"} <= {*letters} <= {*ORDER}:
        raise UserError(f"--axes takes T, H and W, and perhaps N and C, once each, not '{axes}'. {MEANINGS}.")
    return letters


def axes_of(name: str, shape: Sequence[int], stated: str | None, one_sequence: bool = False) -> str:
    """Return the `stated` axes, or else the only reading that fits the shape."""
    if stated and len(stated) != len(shape):
        raise UserError(f"{name} has shape {tuple(shape)}, and --axes {stated} names {len(stated)} axes.")
    if stated:
        return stated
    readings = [axes for axes in READINGS if len(axes) == len(shape) and not (one_sequence and "N" in axes)]
    fitting = [axes for axes in readings if fits(dict(zip(axes, shape, strict=True)), axes)]
    if len(fitting) == 1 and fitting != ["HWT"]:
        return fitting[0]
    if not readings:
        raise UserError(f"{name} has shape {tuple(shape)}. Give frames as [T,H,W(,C)] or [N,T,H,W(,C)].")
    offers = " or ".join(f"{axes} ({described(lengths(shape, axes))})" for axes in fitting or readings)
    raise UserError(
        f"{name} has shape {tuple(shape)}. Is that {offers}? Say so with --axes, or in Python with `axes`, "
        f"in any order. {MEANINGS}."
    )


def fits(size: dict[str, int], axes: str) -> bool:
    side = min(size["H"], size["W"])
    if side < LEAST_SIDE or size["T"] < LEAST_FRAMES:
        return False
    if axes == "HWT":  # as MATLAB has it; only a square frame hints at it
        return size["H"] == size["W"] != size["T"]
    if axes == "TCHW":  # or else every [N,T,H,W] would be in doubt
        return size["C"] < LEAST_SIDE
    return size.get("C", 1) <= max(FEW_CHANNELS, side - 1)


def lengths(shape: Sequence[int], axes: str) -> list[int]:
    """Return the length of each axis of `ORDER`."""
    return [shape[axes.index(axis)] if axis in axes else 1 for axis in ORDER]


def described(sizes: Sequence[int]) -> str:
    count, frames, height, width, channels = sizes
    sequences = f"{count:,} sequences of " * (count > 1)
    return f"{sequences}{frames:,} frames of {height}x{width} in {channels} channel{'s' * (channels != 1)}"
