"""Running jobs in worker processes, in order, with a bounded number in memory."""

import faulthandler
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from itertools import islice
from multiprocessing.context import BaseContext
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from cplvid.core.errors import UnusableFile

MAX_WORKERS = 8
# Only libraries: on Python 3.11 the server ignores `sys.path`, and might find another cplvid.
PRELOADED = ["torch", "webdataset", "av", "pydantic.main", "PIL.Image", "rich.progress"]
Result = TypeVar("Result")


def default_workers() -> int:
    return min(os.cpu_count() or 1, MAX_WORKERS)


def within(seconds: float | None, job: Callable[[], Result]) -> Result:
    """End this process if the job hangs. This timer works even while a library holds the interpreter."""
    if seconds is None:
        return job()
    with Path(os.devnull).open("w") as nowhere:
        faulthandler.dump_traceback_later(seconds, file=nowhere, exit=True)
        try:
            return job()
        finally:
            faulthandler.cancel_dump_traceback_later()


def outcomes(jobs: Iterable[Callable[[], Result]], workers: int) -> Iterator[Result | UnusableFile]:
    """Yield what each job returns, or why its file is unusable. A crash of the decoder costs one file."""
    waiting = iter(jobs)
    in_flight: deque[Callable[[], Result]] = deque()
    while True:
        try:
            yield from run_in_pool(in_flight, waiting, workers)
            return
        except BrokenProcessPool:
            # Any file in flight may be the cause, so the next one is tried alone.
            try:
                yield from run_in_pool(deque([in_flight.popleft()]), iter(()), workers=1)
            except BrokenProcessPool:
                yield UnusableFile("it crashed the decoder, or hung it")


def run_in_pool(
    in_flight: deque[Callable[[], Result]], waiting: Iterator[Callable[[], Result]], workers: int
) -> Iterator[Result | UnusableFile]:
    """A job stays in `in_flight` until its outcome is known."""
    in_flight.extend(islice(waiting, 2 * workers - len(in_flight)))
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(workers, worker_context(), start_worker) as pool:
        try:
            with interrupts_held():  # the first submissions start the workers
                futures = deque(submit(pool, job) for job in in_flight)
            while futures:
                future = futures.popleft()
                problem = future.exception()
                outcome = problem if isinstance(problem, UnusableFile) else future.result()
                in_flight.popleft()
                yield outcome
                for job in islice(waiting, 1):
                    in_flight.append(job)
                    futures.append(submit(pool, job))
        except BaseException:  # the pool would finish its jobs, and a long video's takes an hour
            for process in set(multiprocessing.active_children()) - others:
                process.kill()
            raise


def submit(pool: ProcessPoolExecutor, job: Callable[[], Result]) -> Future[Result]:
    """A new worker would run the user's script again, and wait for the lock that the script holds."""
    script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        return pool.submit(job)
    finally:
        sys.modules["__main__"] = script


def worker_context() -> BaseContext:
    """A process with threads cannot safely fork, so workers come from a server that imports torch once."""
    if sys.platform != "linux":  # macOS's own libraries do not survive a fork, and Windows has none
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    return context


@contextmanager
def interrupts_held() -> Iterator[None]:
    """Workers inherit the hold, so Ctrl-C prints no traceback from those that are still importing."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def start_worker() -> None:
    import torch

    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()


def exit_with_parent() -> None:
    """Without this, the workers of a killed `prepare` would wait for ever."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
