"""Naming files in a message."""

from collections.abc import Sequence


def some(names: Sequence[str], most: int = 3) -> str:
    """As in `a, b, c and 7 more`."""
    *first, last = names if len(names) <= most + 1 else [*names[:most], f"{len(names) - most:,} more"]
    return f"{', '.join(first)} and {last}" if first else last


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
