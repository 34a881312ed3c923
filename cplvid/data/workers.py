"""Reading recordings in worker processes, in order, with a bounded number in memory."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from itertools import islice

import torch

from cplvid.data.plan import Recording, Stretch
from cplvid.errors import UnusableFile

MAX_WORKERS = 8
Outcome = list[Stretch] | UnusableFile


def default_workers() -> int:
    return min(os.cpu_count() or 1, MAX_WORKERS)


def read_all(recordings: Sequence[Recording], workers: int) -> Iterator[Outcome]:
    """Yield each recording's stretches, or why it has none. A crash of the decoder costs one file."""
    done = 0
    while done < len(recordings):
        try:
            for outcome in read_in_pool(recordings[done:], workers):
                done += 1
                yield outcome
        except BrokenProcessPool:
            # Any file in flight may be the cause, so the next one is tried alone.
            yield read_alone(recordings[done])
            done += 1


def read_alone(recording: Recording) -> Outcome:
    try:
        [outcome] = read_in_pool([recording], workers=1)
    except BrokenProcessPool:
        return UnusableFile("it crashed the decoder")
    return outcome


def read_in_pool(recordings: Sequence[Recording], workers: int) -> Iterator[Outcome]:
    # Spawned, because a video reader that is inherited across a fork hangs.
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), start_worker) as pool:
        submitted = (pool.submit(recording.read) for recording in recordings)
        with interrupts_held():  # the first submissions start the workers
            in_flight = deque(islice(submitted, 2 * workers))
        while in_flight:
            yield outcome_of(in_flight.popleft())
            in_flight.extend(islice(submitted, 1))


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


def outcome_of(future: Future[list[Stretch]]) -> Outcome:
    try:
        return future.result()
    except UnusableFile as problem:
        return problem


def start_worker() -> None:
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()


def exit_with_parent() -> None:
    """Without this, the workers of a killed `prepare` would wait for ever."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
