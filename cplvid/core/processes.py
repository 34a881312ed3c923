"""Starting worker processes that leave with their parent, and never run the user's script again."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from multiprocessing import forkserver, resource_tracker
from types import ModuleType
from typing import Any


def worker_context(preloaded: Sequence[str]) -> Any:
    """A process with threads cannot safely fork, so workers come from a server that imports once for all.

    The first call starts the server, and does not wait for its imports.
    """
    if sys.platform != "linux":  # macOS's own libraries do not survive a fork, and Windows has none
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(list(preloaded))
    # On Python 3.11 the server ignores `sys.path`, and might find another cplvid.
    with starting(), replaced(os.environ, PYTHONPATH=os.pathsep.join(map(str, sys.path)), PYTHONSAFEPATH="1"):
        forkserver.ensure_running()
    return context


@contextmanager
def starting() -> Iterator[None]:
    """Start workers within this. A new one would otherwise run the user's script, and wait for its locks."""
    with interrupts_held(), replaced(sys.modules, __main__=ModuleType("__main__")):
        yield


@contextmanager
def replaced(mapping: MutableMapping[str, Any], **values: object) -> Iterator[None]:
    before = {key: mapping[key] for key in values if key in mapping}
    mapping.update(values)
    try:
        yield
    finally:
        for key in values.keys() - before.keys():
            del mapping[key]
        mapping.update(before)


@contextmanager
def interrupts_held() -> Iterator[None]:
    """Workers inherit the hold, so Ctrl-C prints no traceback from those that are still importing."""
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # its start would lift the hold
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end as soon as it does, even if it is killed."""

    def exit_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
