"""The entries of a recipe's `methods`: each is a row of the leaderboard, and may have settings of its own."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Generic, Self

from pydantic import Field, model_validator

from cplvid.config.keys import Keys, dotted, stack
from cplvid.config.settings import CommonSettings, Section, section_of
from cplvid.config.validation import Schema, validate
from cplvid.core.errors import UserError

# A label names a folder, which lies beside the leaderboard's files.
LABEL = re.compile(r"(?!.*\.(csv|html|png|gif)$)[^\W_]([\w.+-]{0,62}[\w+-])?", re.IGNORECASE)


class EntryKeys(Section):
    """An entry as a recipe has it: a name alone, or `{name: ..., as: ..., set: {...}}`."""

    name: str = Field(min_length=1)
    alias: str | None = Field(default=None, alias="as")
    set: Keys = Field(default={})

    @property
    def label(self) -> str:
        return self.alias or self.name

    @model_validator(mode="before")
    @classmethod
    def from_name(cls, given: object) -> object:
        return given if isinstance(given, dict) else {"name": given}

    @model_validator(mode="after")
    def check_alias(self) -> Self:
        if self.alias is not None and not LABEL.fullmatch(self.alias):
            raise ValueError(
                f"'{self.alias}' cannot name a row and its folder. After `as`, write up to 64 letters, "
                "digits and . _ + -, as in si-0.1, with no file's suffix."
            )
        return self


@dataclass(frozen=True)
class Entry(Generic[Schema]):
    label: str  # of its row and its folder
    name: str  # of the method
    settings: Schema
    keys: Keys = field(default_factory=dict)  # those that it changes, with the recipe's values
    written: tuple[str, ...] = ()  # the keys of its `set`, which may undo a tuned value and so change nothing
    origins: Mapping[str, str] = field(default_factory=dict)  # of its own keys
    formerly: str = ""  # the name under which its runs were begun, if that meant another method then


@dataclass(frozen=True)
class Wish:
    """What a recipe asks for one row, before the command line changes it."""

    label: str
    name: str
    keys: Keys  # its tuned ones, and its `set`

    def overruled(self, given: Keys) -> list[str]:
        """Name the keys that a renamed row loses to the command line."""
        renamed = self.label != self.name
        return [key for key, value in self.keys.items() if renamed and given.get(key, value) != value]


def resolve(entry: EntryKeys, recipe: Keys, tuned: Keys, given: Keys, shared: Schema) -> Entry[Schema]:
    """The method's layer has its `tuned` values and then its entry's. The command line's are `given`."""
    origin = f"the entry of {entry.label}"
    if shared.baseline in (entry.name, entry.label) and (entry.set or entry.label != entry.name):
        raise UserError(f"In {origin}: {shared.baseline} is every row's baseline, so it takes no set or as.")
    settings = validate(type(shared), stack(recipe, tuned, entry.set, given), origin)
    written = tuple(key for key in dotted(stack(entry.set)) if key not in dotted(given))
    origins = dict.fromkeys(tuned, "method, as tuned") | dict.fromkeys(written, "method, by its entry")
    return replace(entry_of(entry.label, entry.name, settings, shared), written=written, origins=origins)


def entry_of(label: str, name: str, settings: Schema, shared: Schema) -> Entry[Schema]:
    """Refuse settings under which the row could not be ranked with those that have the `shared` ones."""
    origin, protocol = f"the entry of {label}", {*CommonSettings.model_fields, *shared.protocol}
    values = shared.flat()
    keys = {key: values.get(key) for key in settings.departures_from(shared)}
    for key in keys:
        if protocol & {key, section_of(key)}:
            raise UserError(
                f"In {origin}: all rows of a leaderboard share {key}. Set it for the whole recipe."
            )
    for what, amount in shared.spending().items():
        if (own := settings.spending()[what]) != amount:
            raise UserError(
                f"In {origin}: {what} is {own}, and the recipe's is {amount}. "
                "All rows of a leaderboard learn from as much data, so keep that product."
            )
    return Entry(label, name, settings, keys)


def distinct(entries: Iterable[EntryKeys]) -> list[EntryKeys]:
    """Drop repeats. Some file systems ignore case, so two labels must differ in more."""
    by_folder: dict[str, EntryKeys] = {}
    for entry in entries:
        if by_folder.setdefault(folder_name(entry.label).casefold(), entry) != entry:
            raise UserError(f"Two methods are called {entry.label}. Give one another name with `as`.")
    return list(by_folder.values())


def folder_name(label: str) -> str:
    return label.replace(":", ".")
