"""From actions in a robot's own units to the numbers that a trained model takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from cplvid.core.console import warn
from cplvid.core.errors import UnusableFile, UserError
from cplvid.data.scales import ActionScale
from cplvid.ingest.actions.files import Choice, between, joined, read_action_file

FAR = 20.0  # standard deviations


@dataclass(frozen=True)
class OwnActions:
    rows: NDArray[np.float32]  # one for each of the video's frames
    frames: Sequence[int]  # the numbers of the context's frames, and then of the forecast's
    stride: float

    @classmethod
    def covering(cls, rows: NDArray[np.float32], context: list[int], ahead: list[int], stride: float) -> Self:
        if len(rows) < ahead[-1]:
            raise UserError(
                f"Forecasting {len(ahead)} frames after frame {context[-1]} takes {ahead[-1]} rows of "
                f"actions, and there are {len(rows)}. Row t leads from frame t, counted from the first. "
                "Add rows, lower the horizon, or choose an earlier context with `start`."
            )
        return cls(rows, [*context, *ahead], stride)

    def columns(self, scale: ActionScale | None) -> NDArray[np.float32]:
        """Return a row for each step between two of the frames."""
        if scale and scale.joined:
            return joined(self.rows, self.frames, self.stride)
        return between(self.rows, self.frames)

    def scales_that_fit(
        self, scales: Mapping[str, ActionScale], width: int, task: str | None
    ) -> dict[str, ActionScale]:
        """Return the statistics of the tasks whose actions are as wide as these, the likeliest first."""
        numbers, asked = self.rows.shape[1], {name: scales[name] for name in scales if task in (None, name)}
        fitting = {name: scale for name, scale in asked.items() if scale.numbers == numbers}
        if not fitting and (asked or numbers != width):
            widths = ", ".join(f"{scale.numbers} numbers in {name}" for name, scale in asked.items())
            raise UserError(
                f"This model's actions have {widths or f'{width} numbers'}, and these have {numbers}."
            )
        return dict(sorted(fitting.items(), key=lambda one: one[1].surprise(self.columns(one[1]))))


def read_as_prepared(path: Path, choice: Choice, scales: Mapping[str, ActionScale]) -> NDArray[np.float32]:
    """Read the columns that `prepare` read, in the order that the model learned them."""
    try:
        file = read_action_file(path, choice)
    except UnusableFile as problem:
        raise UserError(f"The actions cannot be used: {problem}.") from problem
    learned = [scale.names for scale in scales.values() if scale.numbers == len(file.used)]
    same = [names for names in learned if sorted(names) == sorted(file.names)]
    if file.names and learned and all(learned) and not same:
        warn(
            f"The model learned from the columns {', '.join(learned[0])}, and {path.name} has "
            f"{', '.join(file.names)}. They are taken by position."
        )
    return file.in_order(same[0]) if same else file.rows


def warn_of_other_units(standardised: Tensor) -> None:
    if (far := float(standardised.abs().amax(2).median())) > FAR:
        warn(f"These actions lie {far:,.0f} standard deviations from the training ones. Check their units.")
