"""Which features of each data set are read: one camera, and the columns of its actions."""

import hashlib
import re
from collections.abc import Mapping, Sequence

from cplvid.core.errors import UserError
from cplvid.ingest.actions.names import is_bookkeeping
from cplvid.ingest.sources.lerobot.info import Info

WHOLE = ("action", "actions")
PART = re.compile(r"actions?[./](.+)")  # as in `action.left_arm`
NO_COMMAND = re.compile(r"(?:^|[./_])(?:mask|pad|valid)$")


def unsuitability(camera: str) -> tuple[bool, bool]:
    """A fixed camera sees what the actions move. Many sets mark a depth camera by its name alone."""
    return "depth" in camera.lower(), bool(re.search("wrist|hand|gripper", camera.lower()))


def named(cameras: Sequence[str], asked: Sequence[str]) -> list[str]:
    """Return the cameras that answer to the first of these names that any does."""
    for name in asked:
        if found := [name] if name in cameras else [key for key in cameras if key.endswith(f".{name}")]:
            return found
    return []


def candidates(offered: Mapping[str, Sequence[str]], asked: Sequence[str] | None) -> dict[str, list[str]]:
    """Return, for each data set, the cameras that it may use, the best first."""
    if blind := [name for name, cameras in offered.items() if not cameras]:
        raise UserError(f"{blind[0]} has no camera: none of its features is a colour video or image.")
    if not asked:
        return {name: sorted(cameras, key=unsuitability) for name, cameras in offered.items()}
    found = {name: named(cameras, asked) for name, cameras in offered.items()}
    for name, cameras in offered.items():
        if len(found[name]) > 1:
            raise UserError(f"--camera fits {' and '.join(found[name])} of {name}. Give the whole key.")
        if not found[name] and (len(cameras) > 1 or not any(found.values())):
            several = " Name one for each data set, with commas between them." * (len(offered) > 1)
            raise UserError(
                f"{name} has no camera '{','.join(asked)}'. Choose from {', '.join(cameras)}.{several}"
            )
    return {name: found[name] or list(cameras) for name, cameras in offered.items()}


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
