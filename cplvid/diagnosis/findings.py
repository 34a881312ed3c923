"""What a check found."""

from pathlib import Path
from typing import Literal, NamedTuple


class Finding(NamedTuple):
    check: str
    verdict: Literal["ok", "skipped", "falls back", "FAILED"]
    detail: str

    def __str__(self) -> str:
        # The report is pasted in public, and a home folder has its owner's name.
        return f"{self.verdict:<11}{self.check}: {self.detail}".replace(str(Path.home() / "_")[:-1], "~/")
