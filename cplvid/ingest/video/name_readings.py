"""The ways in which a file's name may give a number or a time. Names are in lower case.

- A counter, with any step: `frame2`, `000010`, `f_-3`.
- Seconds or their parts: `t_0.05`, `t_0,05`, `t1.5e+01`, `1700000000033`, `1700000000_33000000`.
- A clock, which may cross midnight: `cam_125959`, `12-59-59.250`, `radar2355`, `01m59s`.
- A date, with or without a time: `2024-01-31t23-59-59.900z`, `202401312350`, `31.01.2024`, `31-jan-2024`.
- An index and a time: `0007_1700000000231`, `20240131_120000_3`.
"""

import re
from collections.abc import Callable, Iterator
from datetime import date
from fractions import Fraction
from functools import partial
from itertools import product
from typing import Literal, NamedTuple

DAY = 86_400
Number = int | Fraction
# A clock has no date, and `parts` are seconds and their parts, or else an episode and a counter.
Kind = Literal["number", "time", "clock", "parts"]
NO_WORD = "(?<![a-su-z])"  # as in ep01, although t may lead a time
NOON = r"(?:[\s_]?(?P<noon>[ap])m)?"
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
# Decimals, and then milliseconds and microseconds that were written without their leading zeros.
FRACTIONS = (r"(?:\D?(?P<f>\d{1,9}))?", r"\D(?P<milli>\d{1,3})", r"\D(?P<micro>\d{1,6})", "")


class Reading(NamedTuple):
    pattern: str
    parse: Callable[[re.Match[str]], Number]  # raises ValueError if the match is no time
    kind: Kind


def plain(match: re.Match[str]) -> Number:
    return int(match[0]) if match[0].isdigit() else Fraction(match[0].replace(",", "."))


def seconds_and_parts(digits: int, match: re.Match[str]) -> Number:
    return int(match[1]) + Fraction(int(match[2]), 10**digits)


def seconds_of(match: re.Match[str]) -> Number:
    parts = {key: text for key, text in match.groupdict().items() if text}
    if "b" in parts:
        parts["m"] = str(MONTHS.index(parts["b"]) + 1)
    year, month, day, of_year = (int(parts.get(key, 1)) for key in "Ymdj")
    hour, minute, second, milli, micro = (int(parts.get(key, 0)) for key in (*"HMS", "milli", "micro"))
    if "noon" in parts:
        hour = hour % 12 + 12 * (parts["noon"] == "p")
    year += 2000 * (len(parts.get("Y", "")) == 2)
    if hour > 23 or minute > 59 or second > 59 or of_year > 366 or ("Y" in parts and not 1800 < year < 2200):
        raise ValueError(f"{match[0]} is no time")
    days = date(year, month, day).toordinal() + of_year - 2
    fraction = Fraction(f"0.{parts.get('f', 0)}") + Fraction(1000 * milli + micro, 10**6)
    return DAY * days + 3600 * hour + 60 * minute + second + fraction


def two(name: str) -> str:
    return rf"(?P<{name}>\d\d)"


def loose(name: str) -> str:
    """Two digits, or one that stands alone."""
    return rf"(?P<{name}>\d\d|(?<!\d)\d(?!\d))"


def dates() -> Iterator[str]:
    year, month, day = r"(?P<Y>\d{4})", loose("m"), loose("d")
    named = rf"(?P<b>{'|'.join(MONTHS)})[a-z]{{0,6}}"
    days = [
        (year, month, day),
        (day, month, year),
        (month, day, year),
        map(two, "Ymd"),
        (year, r"(?P<j>\d{3})"),
        (day, named, year),
        (year, named, day),
        (named, day, f" ?{year}"),
    ]
    hour, minute, second = loose("H"), r"\D?" + loose("M"), r"\D?" + loose("S")
    times = [*(hour + minute + second + fraction for fraction in FRACTIONS), hour + minute, hour]
    for parts, time in product(map(r"\D?".join, days), [*(rf"\D{{0,4}}{time}{NOON}" for time in times), ""]):
        yield parts + time
    yield rf"{year}\D?{two('m')}"
    yield two("Y") + r"(?P<j>\d{3})" + two("H") + two("M")  # as MeteoSwiss names its radar pictures


def clocks() -> Iterator[str]:
    """More is asked of a time with no date, or ep01_59 and ep02_00 would be one."""
    hour, minute, second = map(two, "HMS")
    parted = rf"{NO_WORD}{loose('H')}\D{minute}\D{second}"
    yield from (parted + fraction for fraction in (*FRACTIONS, r"(?!\D\d)"))
    # Not any run of digits, which would take in the seconds and milliseconds since 1970.
    joined = (r"(?:\D?(?P<f>(?<!\d)\d{1,9}|\d{3}|\d{6}))?", *FRACTIONS[1:])
    yield from (hour + minute + second + fraction for fraction in joined)
    yield hour + minute
    yield rf"{NO_WORD}{hour}[-:.h]{minute}"
    yield from (rf"{loose('M')}m(?:in)?_?{loose('S')}s?{fraction}" for fraction in FRACTIONS)


COUNTER = Reading(r"\d+", plain, "number")
# A hyphen parts words. It is a sign after a space or the like, or if only some of the names have it.
SIGNS = (r"(?:(?<![^_ =(])[-+])?", r"(?:(?<!\d)[-+])?", r"(?:(?<=-)-)?")
WHOLE_SECONDS: dict[str, Kind] = {r"(\d{10})": "time", rf"{NO_WORD}(\d+)": "parts"}
READINGS = [  # the likeliest first
    *(Reading(rf"(?<!\d){pattern}(?!\d)", seconds_of, "time") for pattern in dates()),
    *(Reading(rf"(?<!\d){pattern}{NOON}(?!\d)", seconds_of, "clock") for pattern in clocks()),
    *(Reading(sign + r"\d+(?:\.\d+)?(?:e(?:-0|\+\d)\d(?!\d))?", plain, "number") for sign in SIGNS),
    Reading(r"\d+(?:,\d+)?", plain, "number"),
    *(Reading(sign + r"\d+", plain, "number") for sign in SIGNS),
    *(
        Reading(rf"(?<!\d){seconds}\D+(\d{{1,{digits}}})(?!\d)", partial(seconds_and_parts, digits), kind)
        for seconds, kind in WHOLE_SECONDS.items()
        for digits in (3, 6, 9)
    ),
]
