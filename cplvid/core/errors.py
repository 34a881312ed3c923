"""The errors that a command reports as one message."""

from collections.abc import Collection, Iterable

REDO = "Delete that run's folder, and repeat the `run` command to make it again."


class UserError(Exception):
    """Something that the user can mend. The message names the cause and the mend."""


class Diverged(UserError):
    """A loss, a gradient or a forecast is not a number. To a search, that is one more bad trial."""


class UnusableFile(Exception):
    """A source file that cannot be used whole. `prepare` names it and goes on."""


def check_tasks(data: object, asked: Iterable[str], known: Collection[str], key: str) -> None:
    if unknown := [name for name in asked if name not in known]:
        raise UserError(f"{data} has no task '{unknown[0]}', only {', '.join(known)}. Correct {key}.")
