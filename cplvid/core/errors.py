"""The errors that a command reports as one message."""

REDO = "Delete that run's folder, and repeat the `run` command to make it again."


class UserError(Exception):
    """Something that the user can mend. The message names the cause and the mend."""


class UnusableFile(Exception):
    """A source file that cannot be used whole. `prepare` names it and goes on."""
