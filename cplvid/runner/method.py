"""What the driver knows of any method. It imports no torch, so that `cplvid list` answers at once."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from cplvid.config.settings import Space


@dataclass(frozen=True, kw_only=True)
class BaseMethod:
    about: str = ""
    sections: tuple[str, ...] = ()  # those of the settings' `own_sections` that it reads
    fixed: Mapping[str, object] = field(default_factory=dict)  # keys that it has in place of the recipe's
    search: Space = field(default_factory=dict)  # what `cplvid tune` may try
    trains_as: str | None = None  # a method that differs only at test time, whose training can be reused
    # A row that others are measured against: it learns nothing, all tasks at once, or each task afresh.
    role: Literal["", "baseline", "joint", "single"] = ""

    def under(self, settings: Any) -> "BaseMethod":
        """Return the method as these settings make it."""
        return self

    def ignores(self) -> set[str]:
        """Name the keys and sections that it has no use for, outside the settings' `own_sections`."""
        return set()
