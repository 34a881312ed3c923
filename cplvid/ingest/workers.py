"""Running jobs in worker processes, in order, with a bounded number in memory."""

import faulthandler
import multiprocessing
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import islice
from pathlib import Path
from typing import TypeVar

from cplvid.core.errors import UnusableFile
from cplvid.core.processes import follow_parent, starting, worker_context
from cplvid.core.resources import cores

MAX_WORKERS = 8
PRELOADED = ["torch", "webdataset", "av", "pydantic.main", "PIL.Image", "rich.progress"]
Result = TypeVar("Result")


def default_workers() -> int:
    return min(cores(), MAX_WORKERS)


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
    with ProcessPoolExecutor(workers, worker_context(PRELOADED), start_worker) as pool:
        try:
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
    with starting():  # any submission may start a worker
        return pool.submit(job)


def start_worker() -> None:
    import torch

    torch.set_num_threads(1)
    follow_parent()
