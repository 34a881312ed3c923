"""What recipes and the driver know of any method. It imports no torch, so `cplvid list` answers at once."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from cplvid.config.settings import CommonSettings, Space, section_of


@dataclass(frozen=True, kw_only=True)
class BaseMethod:
    about: str = ""
    parts: tuple[str, str] = ("", "")  # the names of its model and of its strategy
    ours: bool = False  # designed by cplvid's authors
    sections: tuple[str, ...] = ()  # those of the settings' `own_sections` that it reads
    unread: tuple[str, ...] = ()  # keys that it has no use for, although it reads their section
    fixed: Mapping[str, object] = field(default_factory=dict)  # keys that it has in place of the recipe's
    adapts: bool = False  # to each test clip
    search: Space = field(default_factory=dict)  # what `cplvid tune` may try
    trains_as: str | None = None  # a method that differs only at test time, whose training can be reused
    # A row that others are measured against: it learns nothing, all tasks at once or each task afresh, or it
    # acts with no forecaster.
    role: Literal["", "baseline", "joint", "single", "reference"] = ""

    @property
    def identity(self) -> tuple[object, ...]:
        """What all spellings of one method share."""
        return self.parts, self.fixed, self.adapts

    def reads(self, key: str, settings: CommonSettings) -> bool:
        """Whether this key's value can change the method's scores."""
        section = section_of(key)
        if section == "adaptation":
            return self.adapts or "options" in self.sections  # a user's class may read any key
        in_reach = section in self.sections or section not in settings.own_sections
        return in_reach and key not in (*self.fixed, *self.unread)
