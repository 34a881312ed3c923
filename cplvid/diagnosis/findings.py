"""What a check found."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple


class Finding(NamedTuple):
    check: str
    verdict: Literal["ok", "skipped", "falls back", "FAILED"]
    detail: str

    def __str__(self) -> str:
        # The report is pasted in public, and a home folder has its owner's name.
        return f"{self.verdict:<11}{self.check}: {self.detail}".replace(str(Path.home() / "_")[:-1], "~/")


def attempted(name: str, check: Callable[..., Iterable[Finding]], *arguments: object) -> Iterator[Finding]:
    """Whatever goes wrong is a finding, and the other checks still run."""
    try:
        yield from check(*arguments)
    except Exception as error:
        yield Finding(name, "FAILED", f"{type(error).__name__}: {error}".splitlines()[0])
