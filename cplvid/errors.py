"""The errors that a command reports as one message."""


class UserError(Exception):
    """Something that the user can mend. The message names the cause and the mend."""


class UnusableFile(Exception):
    """A source file that cannot be used whole. `prepare` names it and goes on."""
