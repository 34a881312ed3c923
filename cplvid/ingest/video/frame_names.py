"""Putting a folder's images in order by the counter, timestamp or clock in their names."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from pathlib import PurePath
from statistics import median_low
from typing import NamedTuple

from cplvid.core.errors import UnusableFile
from cplvid.ingest.video.container import check_length
from cplvid.ingest.video.name_readings import COUNTER, DAY, READINGS, Number, Reading

UNEVEN = (
    "the numbers or times in the images' names are uneven, and images are not resampled, so the speed "
    "varies. Make a video of them to resample by time"
)
MIXED = "several numbers change in its images' names, and do not rise together. Give each video a folder"
EPOCH = 10**9  # a number this large is a time since 1970
Column = list[Number]  # one number of every name


class Order(NamedTuple):
    names: list[str]
    numbers: Column
    times: Column  # the same, or those of a timestamp beside the counter


def frame_numbers(names: Iterable[str], losses: set[str] | None = None) -> dict[str, Number]:
    """Return each frame's number or time, in order."""
    if not (stems := numbered_stems(names)):
        raise UnusableFile("its images have no numbers in their names")
    check_length(len(stems))
    order = best_order(stems)
    check_steps(order)
    if losses is not None and not is_even(order.times):
        losses.add(UNEVEN)
    return dict(zip(order.names, order.numbers, strict=True))


def numbered_stems(names: Iterable[str]) -> dict[str, str]:
    stems = {name: PurePath(name).stem.casefold() for name in sorted(names)}
    # Copies are named img.png, and then from img (1).png or img (2).png on.
    copies = [copy for stem in stems.values() if (copy := re.fullmatch(r"(.*) \(([0-9]+)\)", stem))]
    if copies and (first := min(int(copy[2]) for copy in copies)) in (1, 2):
        stems |= {name: f"{stem} ({first - 1})" for name, stem in stems.items() if stem == copies[0][1]}
    return {name: stem for name, stem in stems.items() if re.search("[0-9]", stem)}


def best_order(stems: dict[str, str]) -> Order:
    """Take the first reading whose steps are even, or else the first that comes near it."""
    text = "/".join(stems.values())
    signed = re.search(r"(?<![^_ =(/])-\d", text) and not re.search(r"-0\d", text)
    uneven, problems = [], []
    for reading in READINGS if signed else [COUNTER, *READINGS]:
        try:
            order = order_by(reading, stems)
        except UnusableFile as problem:
            problems += [problem] * (reading.kind == "number")
            continue
        except ValueError:  # the names are not of this kind
            continue
        if reading is COUNTER:  # which settles most folders at once
            if set(steps_of(order.numbers)) <= {1}:
                return order
        elif is_even(order.numbers):
            return order
        elif reading.kind != "parts":
            uneven.append(order)
    if not uneven:
        # A reading that got as far as comparing the numbers saw one series.
        raise next((problem for problem in problems if str(problem) == MIXED), problems[0])
    return min(uneven, key=lambda order: (0 in steps_of(order.numbers), not is_steady(order.numbers)))


def order_by(reading: Reading, stems: dict[str, str]) -> Order:
    pattern, rows = re.compile(reading.pattern, re.ASCII), []
    series: dict[tuple[str, str], str] = {}
    for name, stem in stems.items():
        if not (matches := [*pattern.finditer(stem)]):
            raise ValueError(f"{stem} does not match")
        rest = pattern.sub("/", stem)
        rows.append([*map(reading.parse, matches), *map(int, re.findall("[0-9]+", rest))])
        series.setdefault((re.sub("[0-9]+", "//", rest), PurePath(name).suffix.casefold()), name)
    if len(series) > 1:
        raise UnusableFile(f"it holds more than one series of images: {' and '.join([*series.values()][:2])}")
    columns = [list(column) for column in zip(*rows, strict=True)]
    varying = [column for column in columns if len(set(column)) > 1]
    if reading.kind == "number":
        return merged([*stems], varying or columns[:1], [one for one in varying if min(one) >= EPOCH])
    if not (times := [column for column in columns[: len(matches)] if column in varying]):
        raise ValueError("the time stands still")
    if reading.kind == "parts" and min(steps_of(sorted(times[0]))) * 10 ** len(matches[0][2]) <= 1:
        raise ValueError("they are an episode and a counter")
    if reading.kind == "clock":
        times[0][:] = past_midnight(times[0])
        # 000059 and then 000100 is likelier a counter that lost frames than the first minute of a day.
        unit = 1 if "S" in pattern.groupindex else 60
        if matches[0][0].isdigit() and min(times[0]) < 60 * unit and unit in steps_of(sorted(times[0])):
            raise ValueError("it is a counter")
    return merged([*stems], varying, times)


def past_midnight(times: Column) -> Column:
    """A clock has wrapped if it stops for a quarter of the day, and its first time follows on its last."""
    ordered = sorted(set(times))
    steps = steps_of(ordered)
    if max(steps) < DAY / 4 or ordered[0] + DAY - ordered[-1] >= min(max(steps), 3 * median_low(steps)):
        return times
    last = ordered[steps.index(max(steps))]
    return [time + DAY * (time <= last) for time in times]


def merged(names: list[str], varying: list[Column], times: list[Column]) -> Order:
    """Several changing numbers must agree: as an index and its time, or a second and the frames in it."""
    first = [*times, *(column for column in varying if not any(column is time for time in times))]
    places = sorted(range(len(names)), key=lambda place: [column[place] for column in first])
    names, columns = [names[place] for place in places], [[one[place] for place in places] for one in first]
    if len(columns) == 1:
        return Order(names, columns[0], columns[0])
    if all(min(steps_of(column)) > 0 for column in columns):
        # An index has the most regular steps, and shows a lost frame more reliably.
        ranked = sorted(columns, key=lambda one: (-commonest_step(one)[1], commonest_step(one)[0] != 1))
        return Order(names, ranked[0], ranked[-1])
    if len(columns) == 2 and len(times) == 1 and set(steps_of(columns[0])) == {0, 1}:
        steps = steps_within_seconds(*columns)
        if median_low(steps) == 1:
            return Order(names, numbers := [*accumulate(steps, initial=columns[1][0])], numbers)
    raise UnusableFile(MIXED)


def steps_within_seconds(seconds: Column, counter: Column) -> Column:
    """Return the steps of a counter that runs on, or that starts again in each second."""
    if min(steps := steps_of(counter)) > 0:
        return steps
    ends = [place for place, step in enumerate(steps_of(seconds)) if step]
    first, usual_last = min(counter), median_low(counter[place] for place in ends)
    for place in ends:  # a second may well hold one frame fewer than most
        steps[place] = 1 + counter[place + 1] - first + max(0, usual_last - 1 - counter[place])
    return steps


def steps_of(numbers: Sequence[Number]) -> Column:
    return [after - before for before, after in pairwise(numbers)]


def commonest_step(numbers: Sequence[Number]) -> tuple[Number, int]:
    """Return it with its count."""
    return max(Counter(steps_of(numbers)).items(), key=lambda item: (item[1], -item[0]), default=(1, 0))


def is_even(numbers: Sequence[Number]) -> bool:
    steps = steps_of(numbers)
    return not steps or 0.4 * median_low(steps) < min(steps) <= max(steps) < 1.6 * median_low(steps)


def is_steady(numbers: Sequence[Number]) -> bool:
    """Say whether most steps are near the usual one."""
    steps: Column = steps_of(numbers) or [1]
    usual = median_low(steps)
    return len([step for step in steps if 2 * usual <= 3 * step <= 4 * usual]) >= 0.7 * len(steps)


def check_steps(order: Order) -> None:
    """Numbers that mostly rise by one step have lost frames where they do not.

    Timestamps jitter, and a camera drops a frame now and then, so they must lack two in a row.
    """
    if not (steps := steps_of(order.numbers)):
        return
    usual, times = commonest_step(order.numbers)
    exact, steady, middle = 2 * times > len(steps), is_steady(order.numbers), median_low(steps)
    for place, step in enumerate(steps):
        if step and not (step >= 1.9 * usual if exact else steady and step >= 2.5 * middle):
            continue
        names, numbers = order.names[place : place + 2], order.numbers[place : place + 2]
        written = [[int(digits) for digits in re.findall("[0-9]+", name)] for name in names]
        counted = numbers[0] in written[0] and numbers[1] in written[1]
        if not step:
            alike = f"numbered {numbers[0]}" if counted else "of one time"
            raise UnusableFile(f"it has two images {alike}: {names[0]} and {names[1]}")
        before, after = numbers if counted else names
        other_cause = ", or holds two videos" * (step > len(steps) * middle)
        raise UnusableFile(f"it lacks the frames between {before} and {after}{other_cause}")
