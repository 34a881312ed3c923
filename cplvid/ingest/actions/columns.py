"""What `prepare` says of the columns of action files: their ranges, and those that look like no action."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from cplvid.ingest.actions.files import ActionFile
from cplvid.ingest.actions.tables import Column
from cplvid.ingest.wording import some

EPOCH = 1e9  # Unix time passed this in 2001, and no action comes near it
STEADY_ROWS = 8  # fewer rise by chance
Files = Mapping[str, "FileSummary"]  # by the name of the video
CHOOSE = "Choose the columns with --action-columns."


class ColumnSummary(NamedTuple):
    """One column of one file, without its rows."""

    label: str
    low: float
    high: float
    rises: bool  # all but always
    ticks: bool  # by one step, or at the size of a date
    falls: bool  # often

    @classmethod
    def of(cls, column: Column) -> Self:
        if column.values is None or not np.isfinite(column.values).all():
            return cls(str(column), 0, 0, rises=False, ticks=False, falls=False)
        low, high, steps = float(column.values.min()), float(column.values.max()), np.diff(column.values)
        up, down = int((steps > 0).sum()), int((steps < 0).sum())
        even = len(steps) >= STEADY_ROWS and steps[0] != 0 and np.ptp(steps) <= 0.05 * abs(steps[0])
        # A coarse clock stands still between ticks, and one of milliseconds starts again each second.
        rises = up >= 2 and (down == 0 or up >= 0.9 * len(steps))
        return cls(str(column), low, high, rises, bool(even or low >= EPOCH), down > 0.2 * len(steps))


class FileSummary(NamedTuple):
    names: tuple[str, ...]  # as `ActionFile.names`
    used: list[ColumnSummary]
    left_out: list[ColumnSummary]

    @classmethod
    def of(cls, file: ActionFile) -> Self:
        return cls(file.names, [*map(ColumnSummary.of, file.used)], [*map(ColumnSummary.of, file.left_out)])

    def in_order(self, names: Sequence[str]) -> list[ColumnSummary]:
        if names and sorted(names) == sorted(self.names):
            return [self.used[self.names.index(name)] for name in names]
        return self.used


def by_column(files: Files, names: Sequence[str]) -> Iterator[tuple[str, dict[str, ColumnSummary]]]:
    """Yield each stored column's label, and its summary in each file."""
    named = next((one for one in files.values() if names and one.names), next(iter(files.values())))
    rows = (one.in_order(names) for one in files.values())
    for first, *summaries in zip(named.in_order(names), *rows, strict=True):
        yield first.label, dict(zip(files, summaries, strict=True))


def ranges(task: str, files: Files, names: Sequence[str]) -> str:
    used = []
    for label, each in by_column(files, names):
        low, high = min(one.low for one in each.values()), max(one.high for one in each.values())
        used.append(f"{label} ({low:z.4g} to {high:z.4g})")
    left_out = dict.fromkeys(column.label for one in files.values() for column in one.left_out)
    return f"Actions of {task}: {', '.join(used)}." + (
        f" Left out: {', '.join(left_out)}." if left_out else ""
    )


def column_warnings(task: str, files: Files, names: Sequence[str], chosen: bool) -> Iterator[str]:
    for label, each in by_column(files, names):
        rising = [name for name, one in each.items() if one.rises]
        ticking = [name for name, one in each.items() if one.ticks]
        stored = f"In {task}, {label} is stored as an action, but"
        levels = {one.low for one in each.values()}
        if ticking or 2 * len(rising) > len(each):
            sign = "looks like a clock or a counter" if ticking else "only rises, as a clock does,"
            yield f"{stored} {sign} in {some(ticking or rising)}. {CHOOSE}"
        elif len(levels) > 1 and all(one.low == one.high and one.low.is_integer() for one in each.values()):
            yield f"{stored} is one whole number in each file. {CHOOSE}"
    falling = defaultdict(list)
    for name, one in files.items() if not chosen else ():
        for column in (column for column in one.left_out if column.falls):
            falling[column.label].append(name)
    for label, where in falling.items():
        yield f"In {task}, {label} is left out for its name, but goes up and down in {some(where)}. {CHOOSE}"
