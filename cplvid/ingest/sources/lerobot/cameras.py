"""Which camera of each data set is read."""

import re
from collections.abc import Mapping, Sequence

from cplvid.core.errors import UserError


def by_preference(cameras: Sequence[str]) -> list[str]:
    """A fixed camera sees what the actions move. Many sets mark a depth camera by its name alone."""
    return sorted(
        cameras, key=lambda key: ("depth" in key.lower(), bool(re.search("wrist|hand|gripper", key.lower())))
    )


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
        return {name: by_preference(cameras) for name, cameras in offered.items()}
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
