"""Runs as jobs, which this process does one after another, or hands to workers that do several at once."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import wait
from typing import Self

from cplvid.core.console import Meter
from cplvid.core.errors import Diverged
from cplvid.runner.allotment import Allotment
from cplvid.runner.termination import HeldTermination, Terminated
from cplvid.runner.worker import Job, Work, Worker

POLL_SECONDS = 0.2


class Jobs:
    """Whoever adds a job holds its lock. Leaving this stops the workers, which first save their steps."""

    def __init__(self, work: Work, allotment: Allotment) -> None:
        self.work, self.allotment = work, allotment
        self.waiting: list[Job] = []
        self.workers: list[Worker] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop_workers()

    @contextmanager
    def stopping_at_errors(self) -> Iterator[None]:
        """Use this within the jobs' locks, so that no worker still writes once they are freed."""
        try:
            yield
        except BaseException:
            self.stop_workers()
            raise

    def run_here(self, job: Job) -> None:
        job.do(self.work, self.allotment.device, self.allotment.threads(job.record), Meter)

    def finish(self, jobs: Iterable[Job]) -> Iterator[Job]:
        """Yield each job when it has ended well."""
        self.waiting += jobs
        while self.unfinished:
            job, divergence = self.next_ended()
            if divergence:
                raise divergence
            yield job

    @property
    def running(self) -> list[Job]:
        return [worker.job for worker in self.workers if worker.job]

    @property
    def unfinished(self) -> list[Job]:
        return [*self.running, *self.waiting]

    @property
    def has_room(self) -> bool:
        """Whether one more job might start at once."""
        jobs = self.unfinished
        return len(jobs) < self.allotment.count and all(self.allotment.travels(job.record) for job in jobs)

    def next_ended(self) -> tuple[Job, Diverged | None]:
        """Work until a job ends. Any other error of a job is raised here, wherever it came about."""
        while True:
            unfinished = set(self.unfinished)
            ready = [job for job in self.waiting if job.after not in unfinished]
            if job := self.for_this_process(ready):
                self.waiting.remove(job)
                try:
                    self.run_here(job)
                except Diverged as divergence:
                    return job, divergence
                return job, None
            with HeldTermination() as termination:
                self.hand_out([job for job in ready if self.allotment.travels(job.record)])
                if ended := self.listen(termination):
                    return ended
                self.waiting[:0] = self.running  # a program's own handler may choose to go on
                self.stop_workers()

    def for_this_process(self, ready: list[Job]) -> Job | None:
        """Workers are started only when two jobs can use them."""
        if self.allotment.count == 1:
            return ready[0]
        if finished := next((job for job in ready if job.is_finished()), None):
            return finished
        travelling = [job for job in ready if self.allotment.travels(job.record)]
        if self.running or len(travelling) > (0 if self.workers else 1):
            return None
        self.stop_workers()  # a large run may need their memory
        return ready[0]

    def hand_out(self, ready: list[Job]) -> None:
        ready.sort(key=self.length, reverse=True)
        while len(self.workers) < min(self.allotment.count, len(self.running) + len(ready)):
            self.workers.append(Worker(self.work, self.allotment, len(self.workers)))
        for worker, job in zip([one for one in self.workers if not one.job], ready, strict=False):
            self.waiting.remove(job)
            worker.begin(job, self.allotment.threads(job.record))

    def length(self, job: Job) -> float:
        """Guess at the time until a job and those that wait for it have ended, so that the longest go first.

        All methods take the same steps on real clips, to which each strategy adds work of its own.
        """
        strategies = set(job.record.strategy.split("+")) - {"finetune", "joint"}
        own = 0.5 if job.after or job.donor else 1 + len(strategies) / 2
        return own + max((self.length(one) for one in self.waiting if one.after is job), default=0)

    def listen(self, termination: HeldTermination) -> tuple[Job, Diverged | None] | None:
        """Show what the workers report until a job ends, or until any process is asked to terminate."""
        busy = {worker.connection: worker for worker in self.workers if worker.job}
        while not termination.asked:
            for worker in (busy[one] for one in busy.keys() & wait(list(busy), POLL_SECONDS)):
                job, error = worker.job, worker.receive()
                if isinstance(error, Terminated) or (error is not None and termination.asked):
                    assert job
                    self.waiting.insert(0, job)
                    termination.asked = True
                elif error is not None and not isinstance(error, Diverged):
                    raise error
                elif job and not worker.job:
                    return job, error
        return None

    def stop_workers(self) -> None:
        workers, self.workers = self.workers, []
        try:
            for worker in workers:
                worker.ask_to_stop()
            for worker in workers:
                worker.wait_until_stopped()
        finally:  # a second Ctrl-C does not wait
            for worker in workers:
                worker.kill()
