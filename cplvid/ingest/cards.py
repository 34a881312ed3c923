"""The cards under datasets/: where a data set comes from, its terms and its tasks."""

from collections.abc import Sequence

import yaml
from pydantic import BaseModel

from cplvid.core.errors import UserError
from cplvid.core.files import bundled


class Download(BaseModel, extra="forbid", frozen=True):
    url: str
    bytes: int
    recordings: int = 0  # about how many of its videos a task takes


class Damage(BaseModel, extra="forbid", frozen=True):
    report: str
    source: str


class Card(BaseModel, extra="forbid", frozen=True):
    title: str
    credit: str
    terms: str
    source: str
    files: dict[str, str | None]  # name -> checksum
    downloads: dict[str, Download] = {}  # by the same names
    tasks: dict[str, int | None]  # name -> stride of its test clips, in training order
    split: str
    known_damage: dict[str, Damage] = {}  # by the name of a file that is damaged as published

    def choose_tasks(self, names: Sequence[str] | None) -> dict[str, int | None]:
        """Return the named tasks in the order given, or all of them."""
        for name in names or ():
            if name not in self.tasks:
                raise UserError(f"{self.title} has no task '{name}'. Choose from {', '.join(self.tasks)}.")
        return {name: self.tasks[name] for name in names or self.tasks}


def read_card(name: str) -> Card:
    return Card.model_validate(yaml.safe_load((bundled("datasets") / f"{name}.yaml").read_bytes()))
