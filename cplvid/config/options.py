"""`settings.options`: a dict that can tell which of its keys a user's class reads."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Annotated, Any

from pydantic import AfterValidator, JsonValue

# Settings are copied and validated anew on their way to a class, so no single dict could keep the account.
ACCOUNTS: list[set[str]] = []


@contextmanager
def noting_reads() -> Iterator[set[str]]:
    """Yield the keys that are asked for meanwhile, whether they are set or not."""
    ACCOUNTS.append(read := set[str]())
    try:
        yield read
    finally:
        ACCOUNTS.pop()


def reading(name: str, whole: bool) -> Any:
    def method(self: dict[str, Any], *arguments: Any) -> Any:
        # cplvid's own look through all that a strategy holds is no read.
        if not (whole and sys._getframe(1).f_globals.get("__name__", "").startswith("cplvid.")):
            for account in ACCOUNTS:
                account.update(map(str, dict.keys(self) if whole else arguments[:1]))
        return getattr(dict, name)(self, *arguments)

    return method


class WatchedOptions(dict[str, Any]):
    """Whatever hands out all values counts as reading each, since what becomes of them cannot be seen."""

    __getitem__, __contains__, get, pop, setdefault = (
        reading(name, whole=False) for name in ("__getitem__", "__contains__", "get", "pop", "setdefault")
    )
    __iter__, items, values = (reading(name, whole=True) for name in ("__iter__", "items", "values"))

    def __deepcopy__(self, memo: dict[int, Any]) -> "WatchedOptions":
        """Freezing a model copies the settings that it holds, and reads none."""
        return WatchedOptions(deepcopy(list(dict.items(self)), memo))


Options = Annotated[dict[str, JsonValue], AfterValidator(WatchedOptions)]
