"""SIGTERM, with which a cluster asks a job to leave."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Self

from cplvid.core.console import say


class Terminated(SystemExit):
    pass


@contextmanager
def raising_terminated() -> Iterator[None]:
    """Make SIGTERM unwind the program as Ctrl-C does, and end it with the status that a shell would give."""

    def terminate(number: int, frame: FrameType | None) -> None:
        raise Terminated(128 + number)

    if not can_handle():
        yield
        return
    usual = signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, usual)


@contextmanager
def resumable() -> Iterator[None]:
    try:
        with raising_terminated():
            yield
    except (KeyboardInterrupt, Terminated):
        say("Stopped. Repeat the command, without --overwrite, to resume.")
        raise


def can_handle() -> bool:
    """Python sets handlers only in its main thread, and cannot put back one that C code set."""
    return (
        threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) is not None
    )


class HeldTermination:
    """Within this, SIGTERM is only noted. It takes its usual course at `release`, or at the end."""

    def __init__(self) -> None:
        self.asked = False
        self.usual = signal.getsignal(signal.SIGTERM)

    def __enter__(self) -> Self:
        if can_handle():
            signal.signal(signal.SIGTERM, self.note)
        return self

    def __exit__(self, *exception: object) -> None:
        if can_handle():
            signal.signal(signal.SIGTERM, self.usual)
        if self.asked:
            self.asked = False
            signal.raise_signal(signal.SIGTERM)

    def release(self) -> None:
        """Terminate, though it may be another process that was asked. A handler may choose to go on."""
        self.asked = True
        self.__exit__()
        self.__enter__()

    def note(self, number: int, frame: FrameType | None) -> None:
        self.asked = True
