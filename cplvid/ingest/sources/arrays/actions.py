"""Pairing arrays of frames with their actions, of which row t leads from frame t to frame t + 1."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cplvid.core.errors import UserError
from cplvid.ingest.sources.arrays.calibration import with_missing
from cplvid.ingest.sources.arrays.sequences import Sequences
from cplvid.ingest.sources.arrays.variables import ACTION_WORDS
from cplvid.ingest.sources.folder.split import words_in
from cplvid.ingest.wording import some

IGNORE = "To go without actions, add --no-actions."
Place = tuple[str, tuple[str, ...]]  # a folder or a group, and the words of a name in it


def without_actions(name: str) -> list[str]:
    return [word for word in words_in(name) if word not in ACTION_WORDS]


def paired(
    frames: Sequence[str],
    others: Iterable[str],
    within: str = "",
    kind: str = "actions",
    rest: Callable[[str], Iterable[str]] = without_actions,
) -> dict[str, str]:
    """Return the name among `others` for each name of frames that has one. Both are paths with no suffix.

    `rest` gives the words of a name but for those that say its `kind`.
    """
    places: dict[Place, str] = {}
    advice = f" {IGNORE}" * (kind == "actions")
    for name in others:
        group, _, last = name.rpartition("/")
        if places.setdefault(place := (group, tuple(rest(last))), name) != name:
            raise UserError(f"{within}{name} and {places[place]} are both {kind}. Keep one.{advice}")
    owners: dict[str, str] = {}
    for name in frames:
        own = next((places[place] for place in places_for(name) if place in places), None)
        if own and owners.setdefault(own, name) != name:
            raise UserError(
                f"{within}{own} could be the {kind} of {owners[own]} or of {name}. Give each its own, "
                f"named as it is with _{kind} added.{advice}"
            )
    return {name: own for own, name in owners.items()}


def places_for(name: str) -> Iterator[Place]:
    """For `a/rain_1`: `a/rain_1/actions`, `a/rain_1_actions`, `a/actions_1`, `a/actions`, and so upwards."""
    while True:
        yield name, ()
        if not name:
            return
        name, _, last = name.rpartition("/")
        words = tuple(words_in(last))
        yield name, words
        yield from ((name, words[:p] + words[p + 1 :]) for p, word in enumerate(words) if not word.isdigit())


def as_rows(array: Sequences, table: NDArray) -> NDArray | None:
    """Take the frames' N and T in the same order, and then any numbers. Shape (N, T, numbers)."""
    lead = [axis for axis in array.axes if axis in "NT"]
    if not (table.dtype.kind in "fiub" and table.size and table.ndim - len(lead) in (0, 1)):
        return None
    rows = table.reshape(*table.shape[: len(lead)], -1)
    return rows[None] if len(lead) == 1 else rows.swapaxes(0, 1) if lead[0] == "T" else rows


def with_actions(array: Sequences, given: Any, name: str) -> Sequences:
    (count, frames, *_), actions = array.sizes, np.asanyarray(given)
    lead = [axis for axis in array.axes if axis in "NT"]
    if (rows := as_rows(array, actions)) is not None:
        if array.order is not None:
            raise UserError(f"{array.name} has actions, and its times do not rise. Sort both. {IGNORE}")
        if len(rows) == count and rows.shape[1] in (frames - 1, frames):
            return replace(array, actions=with_missing(rows[:, : frames - 1], ()))
    shape = ", ".join(str(count) if axis == "N" else f"{frames - 1} or {frames}" for axis in lead)
    raise UserError(
        f"{name} holds {actions.dtype} of shape {actions.shape}, and the actions of {array.name} must be "
        f"numbers of shape ({shape}, A). {IGNORE}"
    )


def action_widths(tasks: Mapping[str, Sequence[Sequences]]) -> dict[str, int]:
    """Return how many numbers each task's actions have, or nothing if there are none."""
    every = [one for arrays in tasks.values() for one in arrays]
    having = [one.name for one in every if one.actions is not None]
    lacking = [one.name for one in every if one.actions is None]
    if having and lacking:
        raise UserError(f"{having[0]} has actions, and {lacking[0]} has none. {IGNORE}")
    widths = {}
    for task, arrays in tasks.items():
        own = {one.actions.shape[2]: one.name for one in arrays if one.actions is not None}
        if len(own) > 1:
            said = some([f"{width} in {name}" for width, name in own.items()])
            raise UserError(f"The actions of {task} must have one width, and have {said}.")
        if own:
            [widths[task]] = own
    return widths


def actions_in(array: Sequences, sequence: int, span: range) -> NDArray[np.float32] | None:
    if array.actions is None:
        return None
    with np.errstate(over="ignore"):
        rows = array.actions[sequence, span.start : span.stop - 1].astype(np.float32)
    if not (finite := np.isfinite(rows).all(1)).all():
        step = span.start + int(finite.argmin())
        raise UserError(f"In {array.name}{array.label(sequence)}, the action of step {step} is not a number.")
    return rows
