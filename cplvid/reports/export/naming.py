"""Naming boards by what differs between them."""

import re
import textwrap
from collections.abc import Collection, Iterable, Sequence
from itertools import product
from typing import Any

from cplvid.records.run import RunRecord

LONGEST = 32  # of a value in a folder's name


def base_name(record: RunRecord) -> str:
    words = slug(f"{record.data.name}-{record.recipe}-{record.settings.budget}").split("-")
    return "-".join(dict.fromkeys([*words, *(["val"] if record.settings.split == "val" else [])]))


def folder_name(board: Sequence[RunRecord], others: Iterable[Sequence[RunRecord]]) -> str:
    """Add the first setting that differs from each board that would have the same name."""
    base = base_name(board[0])
    parted = (own_values(board, other) for other in others if base_name(other[0]) == base)
    firsts = dict(next(iter(values.items())) for values in parted if values)
    starts = {key: (textwrap.wrap(as_words(value), LONGEST) or [""])[0] for key, value in firsts.items()}
    return "-".join([base, *(slug(f"{key}_{start}") for key, start in starts.items())])


def differences(board: Collection[RunRecord], other: Iterable[RunRecord]) -> list[str]:
    """Say what this board has that another on the same data has not."""
    values, rows = (
        own_values(board, other),
        [record.settings.flat() for record in board if record.costs.real_steps],
    )
    # With other data or another budget, the other settings are beside the point.
    broad = {key: values[key] for key in ("fingerprint", "budget", "tasks", "split") if key in values}
    # Tuned values may have replaced the recipe's in every row.
    used = {
        key: one for key, one in values.items() if not rows or any(row.get(key, one) == one for row in rows)
    }
    shown = broad if broad.keys() & {"fingerprint", "budget"} else used
    return [f"{key}: {as_words(value)}" for key, value in shown.items()]


def own_values(board: Iterable[RunRecord], other: Iterable[RunRecord]) -> dict[str, Any]:
    rows = ({record.method: record for record in one}.values() for one in (board, other))
    return {
        key.removeprefix("the data's ").removeprefix("the "): value
        for mine, theirs in product(*rows)
        if (mine.kind, mine.data.name) == (theirs.kind, theirs.data.name)
        for key, value, _ in mine.changes_to(theirs)
    }


def as_words(value: Any) -> str:
    return ", ".join(map(str, value)) or "none" if isinstance(value, list) else str(value)


def slug(words: str) -> str:
    return re.sub(r"[^\w.-]+", "_", words).strip("._")
