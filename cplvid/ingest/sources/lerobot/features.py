"""Which features of each data set are read: its cameras, and the columns of its actions and states."""

import hashlib
import re
from collections.abc import Mapping, Sequence

from cplvid.core.errors import UserError
from cplvid.ingest.actions.names import is_bookkeeping
from cplvid.ingest.sources.lerobot.info import Info

WHOLE = ("action", "actions")
PART = re.compile(r"actions?[./](.+)")  # as in `action.left_arm`
STATE = ("observation.state", "state")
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


def candidates(
    offered: Mapping[str, Sequence[str]], asked: Sequence[str] | None, views: Sequence[str] = ()
) -> dict[str, list[str]]:
    """Return, for each data set, the cameras that it may use, the best first and the `views` last."""
    if blind := [name for name, cameras in offered.items() if not cameras]:
        raise UserError(f"{blind[0]} has no camera: none of its features is a colour video or image.")
    if not asked:
        return {
            name: sorted(cameras, key=lambda key: (bool(named([key], views)), unsuitability(key)))
            for name, cameras in offered.items()
        }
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


def further_cameras(name: str, info: Info, main: str, views: Sequence[str]) -> list[str]:
    """Return those of the `views` that a data set has beside its `main` camera, in their order."""
    found = [named([key for key in info.cameras if key != main], [view]) for view in views]
    for keys in (keys for keys in found if len(keys) > 1):
        raise UserError(f"--views fits {' and '.join(keys)} of {name}. Give the whole key.")
    return [*dict.fromkeys(keys[0] for keys in found if keys)]


def state_columns(name: str, info: Info) -> tuple[str, ...]:
    """Return the one column of the state, or its parts, as in `observation.state.left_arm`."""
    parts = [key for key in numeric_columns(info) if key.rpartition(".")[0] in STATE]
    if not (found := [key for key in STATE if key in info.features][:1] or parts):
        raise UserError(
            f"{name} has no column `{STATE[0]}`. Leave out --states, or leave the data set out with --tasks."
        )
    return tuple(found)


def numeric_columns(info: Info) -> list[str]:
    return [key for key, feature in info.features.items() if re.match("float|u?int|bool", feature.dtype)]


def action_columns(name: str, info: Info, asked: Sequence[str] | None = None) -> tuple[str, ...]:
    """Return the columns to join. Of those that are `asked` for, a data set takes the ones that it has."""
    numeric = numeric_columns(info)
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
