"""Which code made a run."""

import shutil
import subprocess
from collections.abc import Iterable
from functools import cache
from importlib.metadata import version
from typing import Self

from pydantic import BaseModel

from cplvid.core.sources import PACKAGE, digest, package_hash, plugin_hash


class Code(BaseModel):
    version: str  # of cplvid
    commit: str = ""  # in a git checkout; for readers, since most commits change no score
    source: str  # the hash of cplvid's Python files
    plugins: dict[str, str] = {}  # the hash of each `module:Class` in the method's name

    @classmethod
    def of(cls, method: str = "") -> Self:
        plugins = {part: plugin_hash(part) for part in method.split("+") if ":" in part}
        return cls(version=version("cplvid"), commit=commit(), source=package_hash(), plugins=plugins)

    @property
    def key(self) -> str:
        return digest([self.source, *self.plugins.values()])[:12]

    @property
    def label(self) -> str:
        own = f"cplvid {self.commit or self.version} ({self.source[:7]})"
        return ", ".join([own, *(f"{name} {source[:7]}" for name, source in self.plugins.items())])

    def same_release(self, other: "Code") -> bool:
        return (self.version, self.commit) == (other.version, other.commit)

    def edited_plugins(self, earlier: Iterable["Code"]) -> list[str]:
        was = [one.plugins for one in earlier]
        return [
            name for name, now in self.plugins.items() if was and all(one.get(name) != now for one in was)
        ]

    def change_from(self, earlier: "Code") -> str:
        if edited := self.edited_plugins([earlier]):
            return f"the source of {' and '.join(edited)} differs"
        return f"cplvid's own source differs: {earlier.label} against {self.label}"


@cache
def commit() -> str:
    if not ((PACKAGE.parent / ".git").exists() and shutil.which("git")):
        return ""
    command = ["git", "--no-optional-locks", "rev-parse", "--short", "HEAD"]
    return subprocess.run(command, cwd=PACKAGE.parent, capture_output=True, text=True).stdout.strip()
