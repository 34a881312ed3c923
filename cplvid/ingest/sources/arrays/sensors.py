"""Pairing arrays of frames with the robot's states and with further cameras, frame by frame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from posixpath import basename

import numpy as np
from numpy.typing import NDArray

from cplvid.core.errors import UserError
from cplvid.ingest.sources.arrays.actions import as_rows, paired
from cplvid.ingest.sources.arrays.sequences import Sequences
from cplvid.ingest.sources.arrays.variables import Variable
from cplvid.ingest.sources.folder.split import words_in
from cplvid.ingest.states import STATE_WORDS, as_states

STATES = "states"


@dataclass(frozen=True)
class Sensors:
    """What --states and --views ask for. An array's kind is `STATES`, or one of the `views`."""

    states: bool = False
    views: Sequence[str] = ()

    @property
    def kinds(self) -> list[str]:
        return [*[STATES] * self.states, *self.views]

    def kind_of(self, name: str) -> str | None:
        """Of `wrist` and `left_wrist`, the longer has the first claim."""
        kinds, last = sorted(self.kinds, key=len, reverse=True), basename(name)
        return next((kind for kind in kinds if without(kind, last) != words_in(last)), None)

    def attach(
        self, arrays: Mapping[str, Sequences], given: Mapping[str, Variable], within: str = ""
    ) -> dict[str, Sequences]:
        """Pair by name, as actions are. Only `within` a file may some of the `given` fit no array."""
        arrays = dict(arrays)
        for kind in self.kinds if arrays else ():
            names = [name for name in given if self.kind_of(name) == kind]
            pairs = paired([*arrays], names, within, kind, partial(without, kind))
            if (unused := sorted({*names} - {*pairs.values()})) and not (within and pairs):
                raise UserError(
                    f"{within}{unused[0]} fits no array by its name. Name it as its frames are, "
                    f"with _{kind} added."
                )
            for key, own in pairs.items():
                arrays[key] = with_sensor(arrays[key], kind, given[own], within + own)
        return arrays

    def check(self, tasks: Mapping[str, Sequence[Sequences]]) -> list[str]:
        """Return a note on each task that has fewer further cameras than most."""
        for task, arrays in tasks.items():
            for one in arrays:
                if self.states and one.states is None:
                    raise UserError(f"{one.name} has no states. Add them, or leave out --states.")
                if contents(one) != contents(arrays[0]):
                    raise UserError(
                        f"The arrays of {task} must be of one robot, but {one.name} has {contents(one)}, "
                        f"and {arrays[0].name} has {contents(arrays[0])}."
                    )
        views = {task: arrays[0].views for task, arrays in tasks.items() if arrays}
        if absent := [name for name in self.views if not any(name in own for own in views.values())]:
            raise UserError(f"No array is called '{absent[0]}', or has that in its name. Correct --views.")
        most = max(map(len, views.values()), default=0)
        return [
            f"{task} has {len(own)} of {most} further cameras. A model gets zeros for the rest."
            for task, own in views.items()
            if len(own) < most
        ]

    def views_of(self, array: Sequences) -> list[Sequences]:
        return [array.views[name] for name in self.views if name in array.views]


def without(kind: str, name: str) -> list[str]:
    """Return the name's words, less those that say the kind."""
    words = words_in(name)
    for own in [[word] for word in STATE_WORDS] if kind == STATES else [words_in(kind)]:
        for place in reversed(range(len(words))):
            if words[place : place + len(own)] == own:
                return words[:place] + words[place + len(own) :]
    return words


def contents(array: Sequences) -> str:
    states = [] if array.states is None else [f"states of {array.states.shape[2]} numbers"]
    return " and ".join([*states, *sorted(array.views)]) or "no further camera"


def with_sensor(array: Sequences, kind: str, given: Variable, name: str) -> Sequences:
    if array.order is not None:
        raise UserError(f"{array.name} has {kind}, and its times do not rise. Sort both.")
    if kind in array.views or (kind == STATES and array.states is not None):
        raise UserError(f"{array.name} has {kind} of its own, and others in {name}. Keep one.")
    if kind != STATES:
        if given.shape != array.shape:
            raise UserError(f"{name} has shape {given.shape}, and needs that of {array.name}, {array.shape}.")
        view = Sequences(name, given.shape, array.axes, given.open, decode=given.decode)
        return replace(array, views={**array.views, kind: view})
    (count, frames, *_), rows = array.sizes, as_rows(array, given.whole())
    if rows is None or rows.shape[:2] != (count, frames):
        lead = ", ".join(str(count if axis == "N" else frames) for axis in array.axes if axis in "NT")
        raise UserError(
            f"{name} has shape {given.shape}, and the states of {array.name} must be numbers of shape "
            f"({lead}, S): one row for each frame."
        )
    return replace(array, states=rows)


def states_in(array: Sequences, sequence: int, span: range) -> NDArray[np.float32] | None:
    try:
        return None if array.states is None else as_states(array.states[sequence, span.start : span.stop])
    except ValueError as error:
        where = f"{array.name}{array.label(sequence)}" + f"[{span.start}:]" * bool(span.start)
        raise UserError(f"In {where}, {error}.") from error
