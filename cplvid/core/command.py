"""What the commands share: comma-separated options, and ending a user's mistake with one message."""

import csv
import errno
import gc
import io
import re
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Annotated

import typer

from cplvid.core.console import stderr
from cplvid.core.errors import UserError

Device = Annotated[str | None, typer.Option(help="cuda, mps or cpu. By default, the best at hand.")]
JobCount = Annotated[
    int | None,
    typer.Option(
        min=1, help="Runs at a time. By default, one for each GPU, or for each core if the model is small."
    ),
]


def new_app() -> typer.Typer:
    return typer.Typer(add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True)


def launch(app: typer.Typer) -> None:
    # Windows gives a log file a code page that lacks most letters.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except (UserError, OSError) as error:
        full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        mend = ". Make room, and repeat the command: what was finished is kept." if full else ""
        stderr.print(f"Error: {error}{mend}", style="red")
        raise SystemExit(1) from None


def preload(*modules: str) -> None:
    """Import a command's libraries out of the garbage collector's sight. Searching them is slow and vain."""
    if "torch" in sys.modules:  # in a program that has run for a while, there is garbage to collect
        return
    gc.disable()
    try:
        for module in modules:
            import_module(module)
        gc.freeze()
    finally:
        gc.enable()


def launch_alone(command: Callable[..., None]) -> None:
    app = new_app()
    app.command()(command)
    launch(app)


def names(option: str, text: str) -> list[str]:
    return list(dict.fromkeys(filled(option, re.split(r"[,\s]", text))))


def free_names(option: str, text: str) -> list[str]:
    """Return names that may hold spaces, and within double quotes also commas."""
    return filled(
        option, [name for row in csv.reader(text.splitlines(), skipinitialspace=True) for name in row]
    )


def filled(option: str, parts: list[str]) -> list[str]:
    if listed := [name.strip() for name in parts if name.strip()]:
        return listed
    raise UserError(f"{option} is empty. Give it values with commas between them.")


def numbers(option: str, text: str) -> list[int]:
    try:
        return [int(name) for name in names(option, text)]
    except ValueError:
        raise UserError(f"{option} takes whole numbers with commas between them, not '{text}'.") from None
