"""`examples.npz`, `plans.npz`, `showcase.npz` and `maps.npz`: outputs kept so that pictures need no model."""

from dataclasses import MISSING, dataclass, fields
from pathlib import Path
from typing import Self
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from cplvid.core.errors import REDO, UserError
from cplvid.core.files import atomic


@dataclass(frozen=True)
class Arrays:
    tasks: list[str]

    def write(self, path: Path) -> None:
        arrays = {name: array for name, array in vars(self).items() if array is not None}
        with atomic(path) as partial, partial.open("wb") as file:
            np.savez_compressed(file, **arrays)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with np.load(path, allow_pickle=False) as stored:
                names = [one.name for one in fields(cls) if one.default is MISSING or one.name in stored]
                return cls(**{name: stored[name] for name in names} | {"tasks": stored["tasks"].tolist()})
        except (BadZipFile, EOFError, KeyError, ValueError, FileNotFoundError) as error:
            raise UserError(f"{path} is missing or damaged. {REDO}") from error


@dataclass(frozen=True)
class Examples(Arrays):
    """A forecaster's. Its tasks are those with scored clips."""

    truth: NDArray[np.uint8]  # (tasks, context + horizon, H, W, C)
    forecasts: NDArray[np.uint8]  # (tasks, horizon, H, W, C)
    replay: NDArray[np.uint8] | None = None  # (earlier tasks, clips, context + horizon, H, W, C)
    wrong_label: NDArray[np.uint8] | None = None  # (horizon, H, W, C): the first clip under the last label
    uncertainty: NDArray[np.float16] | None = None  # (tasks, horizon, H, W): a pixel's std, in grey levels
    replayed_tasks: NDArray[np.str_] | None = None  # of each row of `replay`; if none, the tasks in turn


@dataclass(frozen=True)
class Plans(Arrays):
    """The first goal of each task, tried after the last task. A reference row may imagine nothing."""

    goals: NDArray[np.uint8]  # (tasks, H, W, C)
    happened: NDArray[np.uint8]  # (tasks, steps + 1, H, W, C), from the start
    reached: NDArray[np.bool_]  # (tasks,)
    imagined: NDArray[np.uint8] | None = None  # as `happened`: each frame as the plan before it foresaw it


@dataclass(frozen=True)
class Showcase(Arrays):
    """An agent's, as (tasks, T, H, W, C). One with no world model has only episodes."""

    episodes: NDArray[np.uint8]  # played after the last task
    truth: NDArray[np.uint8] | None = None  # played when the task had just been learned
    forecasts: NDArray[np.uint8] | None = None  # of that, after the last task; white over the context
    imagined_then: NDArray[np.uint8] | None = None  # from its first frame, at that time
    imagined: NDArray[np.uint8] | None = None  # and after the last task
    replay: NDArray[np.uint8] | None = None  # (earlier tasks, clips, T, H, W, C)


@dataclass(frozen=True)
class Maps(Arrays):
    """What a toy problem's posteriors predict at the end, on a line or a square of G places."""

    axis: NDArray[np.float32]  # the line, or each side of the square; its second coordinate runs fastest
    inputs: NDArray[np.float32]  # (tasks, N, 1 or 2): the training points
    targets: NDArray[np.float32]  # (tasks, N)
    mean: NDArray[np.float16]  # (tasks, G): the value, or the second class's probability
    uncertainty: NDArray[np.float16]  # (tasks, G): the standard deviation, or the entropy
    chosen: NDArray[np.uint8]  # (G,): the inferred task
