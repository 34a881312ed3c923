"""The errors that a command reports as one message."""

REDO = "Delete that run's folder, and repeat the `run` command to make it again."


class UserError(Exception):
    """Something that the user can mend. The message names the cause and the mend."""


class Diverged(UserError):
    """A loss, a gradient or a forecast is not a number. To a search, that is one more bad trial."""


class UnusableFile(Exception):
    """A source file that cannot be used whole. `prepare` names it and goes on."""
