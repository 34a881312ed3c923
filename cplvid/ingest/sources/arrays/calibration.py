"""From stored numbers to values, as a file declares: by CF, ODIM, KNMI or GDAL."""

import html
import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cplvid.core.errors import UnusableFile
from cplvid.ingest.sources.arrays.variables import Attributes

PACKING, MARKS = ("scale_factor", "add_offset"), ("_FillValue", "missing_value", "nodata")
NO_ECHO = -32.0  # dBZ: the lowest level of ODIM's usual 8-bit scale
NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


def marked(values: NDArray, marks: ArrayLike) -> NDArray[np.bool_]:
    """Marks are rounded as the values were, but never wrapped into a type that cannot hold them."""
    with np.errstate(over="ignore"):
        marks = np.array(marks, values.dtype if values.dtype.kind == "f" else np.float64)
    return np.isin(np.ma.getdata(values), marks)


def by_xarray(stored: NDArray, attrs: Attributes) -> NDArray:
    import xarray

    with warnings.catch_warnings(action="ignore", category=xarray.SerializationWarning):
        variable = xarray.Variable("flat", stored.ravel(), attrs)
        return xarray.decode_cf(xarray.Dataset({"values": variable}))["values"].values.reshape(stored.shape)


def numbers_of(attrs: Attributes, key: str) -> list[Any]:
    """Some writers give numbers as text."""
    if (given := np.ravel(attrs.get(key, []))).dtype.kind in "fiu":
        return [*given]
    words = re.findall(NUMBER, " ".join(given.astype(str)))
    return [np.int64(word) if re.fullmatch(r"-?\d{1,18}", word) else np.float64(word) for word in words]


def by_cf(stored: NDArray, attrs: Attributes) -> NDArray:
    """xarray unpacks. It would turn whole numbers into floats for a mark that none of them has."""
    if stored.dtype.kind not in "fiu":
        return stored
    unwritten, stored = np.ma.getmaskarray(stored), np.ma.getdata(stored)
    signs = {"_Unsigned": str(attrs["_Unsigned"]).lower()} if "_Unsigned" in attrs else {}
    packed = by_xarray(stored, signs) if signs else stored
    packing = {key: number for key in PACKING for number in numbers_of(attrs, key)[:1]}
    unchanged = (packing.get("scale_factor", 1), packing.get("add_offset", 0)) == (1, 0)
    exact = np.result_type(packed, np.float32, *map(np.asarray, packing.values())).type
    values = packed if unchanged else by_xarray(packed, {key: exact(packing[key]) for key in packing})

    def declared(*keys: str) -> list[Any]:
        """Marks and limits are written in the stored type, so they have the wrong sign too."""
        numbers = [number for key in keys for number in numbers_of(attrs, key)]
        wraps = packed.dtype != stored.dtype
        return [n.astype(packed.dtype) if wraps and n.dtype == stored.dtype else n for n in numbers]

    missing = unwritten | marked(packed, marks := declared(*MARKS))
    missing |= marked(stored, marks) if signs else False
    limits = declared("valid_range")
    for beyond, ends in (
        (np.less, limits[:1] or declared("valid_min")),
        (np.greater, limits[1:] or declared("valid_max")),
    ):
        for end in ends:  # a float can only limit whole numbers once they are unpacked
            limited = values if end.dtype.kind == "f" != packed.dtype.kind else packed
            missing |= beyond(limited, limited.dtype.type(end) if limited.dtype.kind == "f" else end)
    return np.ma.masked_array(values, missing)


def linear(stored: NDArray, gain: Any, offset: Any, marks: Sequence[float]) -> NDArray:
    values = np.ma.getdata(stored)
    if np.any(gain != 1) or np.any(offset != 0):
        values = values * np.asarray(gain, np.float64) + offset
    return np.ma.masked_array(values, np.ma.getmaskarray(stored) | marked(stored, marks))


def by_odim(stored: NDArray, what: Attributes) -> NDArray:
    """`undetect` marks where the radar looked and saw nothing. That is dry weather, and is not missing."""
    marks = np.ravel(what.get("nodata", [])).tolist()
    values = linear(stored, what.get("gain", 1), what.get("offset", 0), marks)
    if not (dry := marked(stored, what.get("undetect", [])) & ~np.ma.getmaskarray(values)).any():
        return values
    quantity = what.get("quantity", "DBZH")
    if quantity in ("RATE", "URATE", "ACRR", "VIL"):
        values[dry] = 0
    elif not re.fullmatch("U?DBZ.*|T[HV]", quantity):  # no echo has no velocity
        values[dry] = np.ma.masked
    elif stored.dtype.kind == "f" or what["undetect"] > 1:  # otherwise it is the scale's own lowest level
        values = np.ma.where(dry, np.float32(NO_ECHO), values)
    return values


def by_knmi(stored: NDArray, calibration: Attributes) -> NDArray:
    formula = calibration["calibration_formulas"]
    if not (terms := re.fullmatch(rf"GEO=(?:({NUMBER})\*)?PV(?:\+?({NUMBER}))?", formula.replace(" ", ""))):
        raise UnusableFile(f"its calibration is {formula}, and only GEO=a*PV+b can be applied")
    keys = ("calibration_missing_data", "calibration_out_of_image")
    marks = [calibration[key] for key in keys if key in calibration]
    return linear(stored, float(terms[1] or 1), float(terms[2] or 0), marks)


def by_gdal(stored: NDArray, metadata: str, no_data: str | None, band_axis: int | None) -> NDArray:
    """Each band has a scale and an offset. Finland's radars nest ODIM's attributes among the items."""
    bands = 1 if band_axis is None else stored.shape[band_axis]
    terms, what = {"scale": np.ones(bands), "offset": np.zeros(bands)}, {}
    for tag, text in re.findall(r"<Item ([^<>]*)>([^<>]*)</Item>", html.unescape(html.unescape(metadata))):
        item = dict(re.findall(r'(\w+)="([^"]*)"', tag))
        if item.get("role") in terms:
            terms[item["role"]][int(item.get("sample", 0))] = float(text)
        elif (name := item.get("name", "").lower()) in ("gain", "offset", "nodata", "undetect"):
            what[name] = text
    shape = [bands if axis == band_axis else 1 for axis in range(stored.ndim)]
    gain, offset = (one.reshape(shape) for one in terms.values())
    values = linear(stored, gain, offset, [float(no_data)] if no_data else [])
    if {"gain", "nodata"} <= what.keys() and (gain == 1).all() and not offset.any():
        return by_odim(values, {name: float(text) for name, text in what.items()})
    return values


def with_missing(values: NDArray, marks: Sequence[float]) -> NDArray:
    """Return plain values, with NaN for each that is masked, not finite, or one of the user's marks.

    The `marks` are compared with the calibrated values, and not with the stored numbers.
    """
    missing = np.ma.getmaskarray(values) | ~np.isfinite(plain := np.ma.getdata(values))
    for mark in marks:
        missing |= marked(plain, mark)
        if plain.dtype.kind == "f" or abs(mark) >= 1e6:  # messages show six digits of a value
            missing |= np.isclose(plain, np.float64(mark), rtol=5e-6, atol=0)
    if not missing.any():
        return plain
    exact = plain.dtype if plain.dtype.kind == "f" else np.result_type(plain.dtype, np.float32)
    return np.where(missing, exact.type(np.nan), plain.astype(exact, copy=False))
