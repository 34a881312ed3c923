"""Which columns of a data set are its actions, and which data sets are of one robot."""

import hashlib
import re
from collections.abc import Mapping, Sequence

from cplvid.core.errors import UserError
from cplvid.ingest.actions.names import is_bookkeeping
from cplvid.ingest.sources.lerobot.info import Info

WHOLE = ("action", "actions")
PART = re.compile(r"actions?[./](.+)")  # as in `action.left_arm`
NO_COMMAND = re.compile(r"(?:^|[./_])(?:mask|pad|valid)$")


def action_columns(name: str, info: Info, asked: Sequence[str] | None = None) -> tuple[str, ...]:
    """Return the columns to join. Of those that are `asked` for, a data set takes the ones that it has."""
    numeric = [key for key, feature in info.features.items() if re.match("float|u?int|bool", feature.dtype)]
    if asked:
        found = [key for key in asked if key in info.features]
    else:
        found = [key for key in WHOLE if key in info.features][:1] or [*filter(is_part, numeric)]
    if not found:
        wanted = " or ".join(f"`{key}`" for key in asked or WHOLE)
        raise UserError(
            f"{name} has no column {wanted}. Its numeric columns are: {', '.join(numeric) or 'none'}. "
            "Add --no-actions to prepare the video alone, or name the actions in --action-columns."
        )
    return tuple(found)


def is_part(key: str) -> bool:
    part = PART.fullmatch(key)
    return bool(part and not is_bookkeeping(part[1]) and not NO_COMMAND.search(key))


def columns_by_set(sets: Mapping[str, Info], asked: Sequence[str] | None) -> dict[str, tuple[str, ...]]:
    for key in asked or ():
        if not any(key in info.features for info in sets.values()):
            action_columns(*next(iter(sets.items())), [key])  # which refuses it
    return {name: action_columns(name, info, asked) for name, info in sets.items()}


def robot_id(name: str, info: Info, columns: Sequence[str], width: int) -> str:
    """Data sets of one `robot_type` and one layout of actions share it. Without a type, each has its own."""
    if (info.robot_type or "unknown").casefold() == "unknown":
        return name
    layout = [width, *((key, info.features[key].names) for key in columns)]
    return f"{info.robot_type}-{hashlib.sha256(repr(layout).encode()).hexdigest()[:6]}"
