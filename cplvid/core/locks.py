"""File locks between commands. The system frees one when its process dies."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from cplvid.core.console import say
from cplvid.core.errors import UserError

PATIENCE_SECONDS = 5.0


@contextmanager
def holding(refusals: Mapping[Path, UserError]) -> Iterator[None]:
    """Take each lock, or raise its refusal if another command has it."""
    with ExitStack() as held:
        for path in sorted(refusals):
            try:
                held.enter_context(FileLock(path, blocking=False))
            except Timeout:
                raise refusals[path] from None
        yield


@contextmanager
def taking_turns(locks: Iterable[Path]) -> Iterator[None]:
    """Wait for each lock. All commands take them in one order, so none waits for one that waits for it."""
    with ExitStack() as held:
        for path in sorted(locks):
            try:
                held.enter_context(FileLock(path, timeout=PATIENCE_SECONDS))
            except Timeout:
                say(f"Waiting for the command that holds {path}")
                held.enter_context(FileLock(path))
        yield
