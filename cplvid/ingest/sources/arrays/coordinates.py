"""What a file says of an array's axes: which is which, and the time of each frame."""

import re
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cplvid.ingest.sources.arrays.axes import UNNAMED, lengths
from cplvid.ingest.sources.arrays.calibration import by_xarray
from cplvid.ingest.sources.arrays.variables import Variable, Variables

LEAD_TIME = "(time_?)?steps?|lead(_?time)?|forecast_(period|hour)|prediction_timedelta|frames?"
NAMES = {
    "T": f"n?t|(valid_|x|ocean_)?times?(_counter|[0-9])?|date(time)?|days?|hours?|months?|{LEAD_TIME}",
    "H": "n?y[c0]?|r?lat(itude)?s?|rows?|south_north|h|grid_latitude|projection_y_coordinate",
    "W": "n?x[c0]?|r?lon(gitude)?s?|col(umn)?s?|west_east|w(idth)?|grid_longitude|projection_x_coordinate",
    "C": "n?[cz]|channels?|bands?|p?lev(el)?s?|pressure(_level)?|isobaric.*|depth|height|bottom_top"
    "|var(iable)?s?|features?|fields?|components?|rgb",
    "N": "n|b|batch|samples?|seq(uence)?s?|episodes?|events?|trajector(y|ies)|runs?|ens(emble)?"
    "|(ensemble_)?members?(_id)?|number|realization",
}
CF_AXES = {"T": "T", "Y": "H", "X": "W", "Z": "C"}
CLOCKS = ("valid_time", "time", "times", "timestamp", "timestamps")
DIGITS = {6: "%Y%m", 7: "%Y%j", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


class Times(NamedTuple):
    values: NDArray[np.float64]  # NaN where a frame has none
    dated: bool  # in seconds since 1970, and otherwise in units of their own


def beside(variables: Variables, key: str, name: str) -> Variable | None:
    """Return the variable of this name in the key's group, or in the nearest group above it."""
    groups = key.split("/")[:-1]
    places = ("/".join([*groups[:depth], name]) for depth in range(len(groups), -1, -1))
    return next((variables[place] for place in places if place in variables), None)


def named_axes(variables: Variables, key: str) -> str:
    """Return a letter for each axis, or nothing if the file names none."""
    own = variables[key]
    dims = [dim.lower() for dim in own.dims]
    letters = [letter_of(dim.lower(), beside(variables, key, dim) if dim else None) for dim in own.dims]
    if "height" in dims and "width" in dims:  # of a picture, and not above the ground
        letters[dims.index("height")] = "H"
    if letters.count("C") == 1 and UNNAMED not in letters and len(lacking := {*"HW"} - {*letters}) == 1:
        letters[letters.index("C")] = lacking.pop()  # a vertical section
    if letters.count("T") == 2:  # forecasts, each of which starts at one time and runs along the other
        starts = [p for p, dim in enumerate(dims) if letters[p] == "T" and not re.fullmatch(LEAD_TIME, dim)]
        letters[starts[0] if starts else letters.index("T")] = "N"
    if {*"HW"} <= {*letters}:
        sized = zip(letters, own.shape, strict=True)
        letters = ["C" if length == 1 and letter not in "THW" else letter for letter, length in sized]
    return "".join(letters) if {*letters} - {UNNAMED} else ""


def letter_of(dim: str, coordinate: Variable | None) -> str:
    if coordinate and " since " in coordinate.text("units"):
        return "T"
    if coordinate and (axis := coordinate.text("axis").upper()) in CF_AXES:
        return CF_AXES[axis]
    names = (dim, coordinate.text("standard_name") if coordinate else "")
    return next((one for name in names for one in NAMES if re.fullmatch(NAMES[one], name)), UNNAMED)


def rising_axes(variables: Variables, key: str, axes: str) -> dict[str, bool]:
    """Say whether the coordinates of the rows and of the columns go up, where the file has them."""
    rising = {}
    for axis, dim in zip(axes, variables[key].dims, strict=False):
        coordinate = beside(variables, key, dim) if dim and axis in "HW" else None
        values = np.ma.compressed(coordinate.whole()) if coordinate and len(coordinate.shape) == 1 else None
        if values is not None and values.dtype.kind in "fiu" and len(np.unique(values)) > 1:
            rising[axis] = bool(np.median(np.diff(values.astype(float))) > 0)  # longitudes may wrap around
    return rising


def times_of(variables: Variables, key: str, axes: str) -> Times | None:
    """A file of one frame may carry its time as a single number."""
    own, (count, frames, *_) = variables[key], lengths(variables[key].shape, axes)
    dim = own.dims[axes.index("T")] if own.dims and "T" in axes else ""
    names = [*own.text("coordinates").split(), *CLOCKS]
    near = {name: one for name in [dim, *names] if name and (one := beside(variables, key, name))}
    clocks = [one for name, one in near.items() if name in (dim, *CLOCKS) or " since " in one.text("units")]
    # A forecast's `time` may be when it was made, and then another is the time of its frame.
    for clock in sorted(clocks, key=lambda one: one.text("standard_name") != "time"):
        along = clock.dims == (dim,) if dim and any(clock.dims) else clock.shape == (frames,) != (count,)
        single = frames == 1 and clock.shape in ((), (1,))
        if (along or single) and (times := decoded_times(clock)):
            # In netCDF, one variable may have more records than another.
            return Times(np.append(times.values, np.full(frames, np.nan))[:frames], times.dated)
    return None


def decoded_times(clock: Variable) -> Times | None:
    import netCDF4
    import pandas as pd

    values: Any = clock.whole().ravel()
    if values.dtype.names:
        return None
    known = ~np.ma.getmaskarray(values) & pd.notna(np.ma.getdata(values))
    if not len(values := np.ma.getdata(values)[known]):
        return None
    with suppress(ValueError, OverflowError):  # months, for one, have no length, and stay numbers
        if " since " in clock.text("units"):
            values = by_xarray(values, {k: clock.attrs[k] for k in ("units", "calendar") if k in clock.attrs})
        elif not hasattr(values[0], "calendar"):
            values = written_dates(values)
    dated = values.dtype.kind == "M" or hasattr(values[0], "calendar")
    if hasattr(values[0], "calendar"):
        values = netCDF4.date2num(values, "seconds since 1970-01-01", values[0].calendar)
    elif values.dtype.kind in "Mm":
        values = (values - np.datetime64(0, "s") if dated else values) / np.timedelta64(1, "s")
    elif values.dtype.kind not in "fiu":
        return None
    if len(values) > 1 and np.ptp(values) == 0:  # a clock that was never set
        return None
    times = np.full(len(known), np.nan)
    times[known] = values
    return Times(times, dated)


def written_dates(values: NDArray) -> NDArray:
    """Read dates that are text, or numbers such as 20240131. Return other values as they are."""
    import pandas as pd

    is_whole = values.dtype.kind == "f" and not (values % 1).any()
    texts = (values.astype(np.int64) if is_whole else values).astype(str)
    if re.fullmatch(r"(19|20)\d+", texts[0]) and len(texts[0]) in DIGITS:
        return pd.to_datetime(texts, format=DIGITS[len(texts[0])]).to_numpy()
    if values.dtype.kind in "SUO":
        return pd.to_datetime(texts, format="ISO8601", utc=True).tz_localize(None).to_numpy()
    return values
