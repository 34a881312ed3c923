"""Records of pictures, each stored as one `.npz` with an array for each field."""

from dataclasses import MISSING, dataclass, fields
from pathlib import Path
from typing import Self
from zipfile import BadZipFile

import numpy as np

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
