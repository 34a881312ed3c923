"""`examples.npz`: sample forecasts and replayed clips, kept so that pictures need no model."""

from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from cplvid.errors import REDO, UserError
from cplvid.files import atomic


@dataclass(frozen=True)
class Examples:
    tasks: list[str]  # those with scored clips
    truth: NDArray[np.uint8]  # (tasks, context + horizon, H, W, C)
    forecasts: NDArray[np.uint8]  # (tasks, horizon, H, W, C)
    replay: NDArray[np.uint8] | None = None  # (earlier tasks, clips, context + horizon, H, W, C)
    wrong_label: NDArray[np.uint8] | None = (
        None  # (horizon, H, W, C): the first clip, labelled as the last task
    )

    def write(self, path: Path) -> None:
        arrays = {name: array for name, array in vars(self).items() if array is not None}
        with atomic(path) as partial, partial.open("wb") as file:
            np.savez_compressed(file, **arrays)

    @classmethod
    def read(cls, path: Path) -> "Examples":
        try:
            with np.load(path, allow_pickle=False) as stored:
                required = stored["tasks"].tolist(), stored["truth"], stored["forecasts"]
                return cls(*required, stored.get("replay"), stored.get("wrong_label"))
        except (BadZipFile, EOFError, ValueError, FileNotFoundError) as error:
            raise UserError(f"{path} is missing or damaged. {REDO}") from error
