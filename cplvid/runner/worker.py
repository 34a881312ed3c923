"""A process that does one job after another. All that it prints goes to its parent, which has the display."""

import io
import multiprocessing
import os
import pickle
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self, TextIO

import torch

from cplvid.core.console import Meter, note, say
from cplvid.core.device import describe, set_up_device
from cplvid.core.errors import Diverged, UserError
from cplvid.core.processes import follow_parent, starting
from cplvid.core.sources import plugin_hash
from cplvid.records.run import RunFolder, RunRecord
from cplvid.runner.allotment import Allotment, using_threads
from cplvid.runner.server import job_context
from cplvid.runner.termination import raising_terminated

Work = Callable[[RunRecord, Path, RunFolder | None, Callable[[str], Meter]], None]
Send = Callable[..., None]
ADVANCE_SECONDS, EXIT_SECONDS = 0.2, 10.0


@dataclass(frozen=True, eq=False)
class Job:
    record: RunRecord
    out: Path
    donor: RunFolder | None = None  # whose training it may take over
    after: "Job | None" = None  # the job that must end first

    def is_finished(self) -> bool:
        folder = RunFolder.of(self.out, self.record.home, self.record.seed)
        return folder.exists() and folder.read().finished

    def do(self, work: Work, device: torch.device, threads: int, new_meter: Callable[[str], Meter]) -> None:
        with using_threads(threads):
            record = self.record.model_copy(update={"hardware": describe(device)})
            work(record, self.out, self.donor, new_meter)


class Worker:
    """The parent's side."""

    def __init__(self, work: Work, allotment: Allotment, number: int) -> None:
        self.job: Job | None = None
        self.connection: Connection
        device, gpu = allotment.device, None
        if device.type == "cuda":
            gpu = (torch.cuda.current_device() + number) % torch.cuda.device_count()
            torch.cuda.empty_cache()
        # Some imports ask whether there is a GPU, after which a forked process could not use it.
        context = job_context() if gpu is None else multiprocessing.get_context("spawn")
        self.connection, theirs = multiprocessing.Pipe()
        # Plain pickle, as torch would send tensors through shared memory, of which a container has little.
        self.unsent: bytes | None = pickle.dumps(work)
        given = allotment.plugins, device.type, gpu, dict(os.environ)
        self.process = context.Process(target=serve, args=(theirs, *given))
        with theirs, starting():
            self.process.start()

    def begin(self, job: Job, threads: int) -> None:
        self.job, self.meter = job, Meter(job.record.title).__enter__()
        with suppress(OSError):  # it has ended, and `receive` says how
            if self.unsent:  # this waits for its imports, so it comes after all workers have been started
                self.connection.send_bytes(self.unsent)
                self.unsent = None
            self.connection.send((job, threads))

    def receive(self) -> BaseException | None:
        """Take one message. If it ends the job, return any error."""
        try:
            kind, *contents = self.connection.recv()
        except (EOFError, OSError):
            kind, contents = "ended", [self.death(), ""]
        if kind != "ended":
            acts: Mapping[str, Send] = {"show": self.meter.show, "advance": self.meter.advance}
            return {"say": say, "note": note, **acts}[kind](*contents)
        self.end_job()
        error, trace = contents
        if trace:
            error.__cause__ = WorkerTraceback(trace)
        return error

    def death(self) -> UserError:
        assert self.job
        self.process.join()
        return UserError(
            f"The process of {self.job.record.title} ended with status {self.process.exitcode}. If memory "
            "ran out, lower --jobs. Repeating the command resumes it."
        )

    def end_job(self) -> None:
        if self.job:
            self.job = None
            self.meter.__exit__()

    def ask_to_stop(self) -> None:
        if self.job:
            self.process.terminate()

    def wait_until_stopped(self) -> None:
        while self.job:
            self.receive()
        self.connection.close()
        self.process.join(EXIT_SECONDS)

    def kill(self) -> None:
        self.end_job()
        self.connection.close()
        self.process.kill()
        self.process.join()


class WorkerTraceback(Exception):
    pass


def serve(
    connection: Connection,
    plugins: Mapping[str, str],
    device_name: str,
    gpu: int | None,
    environment: Mapping[str, str],
) -> None:
    """The worker's side."""
    follow_parent()
    os.environ.clear()  # the server's is that of its own start
    os.environ.update(environment)
    sending = threading.RLock()

    def send(*message: object) -> None:
        with sending, suppress(OSError):  # the parent has stopped listening
            connection.send(message)

    sys.stdout, sys.stderr = SentLines(send, "say", sys.stdout), SentLines(send, "note", sys.stderr)
    try:
        with raising_terminated():
            check_plugins(plugins)
            if gpu is not None:
                torch.cuda.set_device(gpu)
            device, work = set_up_device(device_name), pickle.loads(connection.recv_bytes())
            for job, threads in received(connection):
                try:
                    job.do(work, device, threads, lambda title: SentMeter(title, send))
                    send("ended", None, "")
                except Diverged as divergence:
                    send("ended", divergence, "")
    except BaseException as error:
        send("ended", portable(error), traceback.format_exc())


def received(connection: Connection) -> Iterator[tuple[Job, int]]:
    with suppress(EOFError, OSError):
        while True:
            yield connection.recv()


def check_plugins(hashes: Mapping[str, str]) -> None:
    """Load the user's classes now, so that editing them later changes nothing, as in a single process."""
    for name, loaded in hashes.items():
        if plugin_hash(name) != loaded:
            raise UserError(
                f"The file of {name} has changed since it was imported, so other processes would run other "
                "code. Import it again, or use --jobs 1."
            )


def portable(error: BaseException) -> BaseException:
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")
    return error


class SentLines(io.TextIOBase):
    encoding = "utf-8"

    def __init__(self, send: Send, kind: str, own: TextIO | Any) -> None:
        self.send, self.kind, self.own, self.begun = send, kind, own, ""

    def write(self, text: str) -> int:
        *lines, self.begun = (self.begun + text).split("\n")
        for line in lines:
            self.send(self.kind, line.rstrip("\r").rpartition("\r")[2])  # of a redrawn line, the last
        return len(text)

    def fileno(self) -> int:
        return self.own.fileno()


class SentMeter(Meter):
    def __init__(self, title: str, send: Send) -> None:
        self.title, self.send, self.unsent, self.sent_at = title, send, 0, 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.flush()

    def show(self, activity: str, subject: str, done: int, total: int) -> None:
        self.flush()
        self.send("show", activity, subject, done, total)

    def advance(self, amount: int = 1) -> None:
        self.unsent += amount
        if time.monotonic() - self.sent_at > ADVANCE_SECONDS:
            self.flush()

    def flush(self) -> None:
        if self.unsent:
            self.send("advance", self.unsent)
        self.unsent, self.sent_at = 0, time.monotonic()
