"""Which code made a run."""

import shutil
import subprocess
from collections.abc import Iterable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from cplvid.core.sources import digest, plugin_hash
from cplvid.records.revisions import revisions_of

CHECKOUT = Path(__file__).parents[2]


class Code(BaseModel):
    version: str  # of cplvid
    commit: str = ""  # in a git checkout
    revisions: dict[str, int] = {}  # of the method's built-in parts, where they are above 0
    plugins: dict[str, str] = {}  # the hash of each `module:Class` in the method's name
    source: str = ""  # the hash of cplvid's Python files, in formats 6 to 9

    @classmethod
    def of(cls, method: str = "", kind: str = "", model: str = "", strategy: str = "") -> Self:
        return cls(
            version=version("cplvid"),
            commit=commit(),
            revisions=revisions_of(kind, method, model, strategy),
            plugins={part: plugin_hash(part) for part in method.split("+") if ":" in part},
        )

    @property
    def key(self) -> str:
        """Runs with one key give the same results, whichever versions of cplvid made them."""
        return digest([str(self.revisions), *self.plugins.values()])[:12]

    @property
    def former_key(self) -> str:
        """The key as `mixed_with` holds it in formats 6 to 9."""
        return digest([self.source, *self.plugins.values()])[:12]

    @property
    def label(self) -> str:
        hashed = f"{self.commit or self.version} ({self.source[:7]})"
        own = hashed if self.source else f"{self.version} {self.commit}".strip()
        return ", ".join([f"cplvid {own}", *(f"{name} {one[:7]}" for name, one in self.plugins.items())])

    def same_release(self, other: "Code") -> bool:
        return (self.version, self.commit, self.source) == (other.version, other.commit, other.source)

    def edited_plugins(self, earlier: Iterable["Code"]) -> list[str]:
        was = [one.plugins for one in earlier]
        return [
            name for name, now in self.plugins.items() if was and all(one.get(name) != now for one in was)
        ]

    def change_from(self, earlier: "Code") -> str:
        if edited := self.edited_plugins([earlier]):
            return f"the source of {' and '.join(edited)} differs"
        revised = sorted({name for name, _ in self.revisions.items() ^ earlier.revisions.items()})
        return f"the results of {' and '.join(revised)} differ between {earlier.label} and {self.label}"


@cache
def commit() -> str:
    if not ((CHECKOUT / ".git").exists() and shutil.which("git")):
        return ""
    command = ["git", "--no-optional-locks", "rev-parse", "--short", "HEAD"]
    return subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True).stdout.strip()
