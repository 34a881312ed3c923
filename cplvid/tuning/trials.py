"""Running the trials. Commands that share a folder each take the next trial that no other holds."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace

from filelock import FileLock, Timeout

from cplvid.core.locks import taking_turns
from cplvid.experiment import Experiment
from cplvid.runner.jobs import Jobs
from cplvid.runner.worker import Job
from cplvid.tuning.search import Point
from cplvid.tuning.study import TRIALS, Study


def run_trials(studies: list[Study], shared: Experiment, mix_code: bool, jobs: int | None) -> None:
    most = len(shared.by_seed) * sum(one.search.trials if one.search.whole else 1 for one in studies)
    pool = replace(shared, last_row_only=True, home=studies[0].out / TRIALS).pool(jobs, most)
    # The workers stop before the locks are freed.
    with closing(Trials(studies, shared, mix_code, pool)) as trials, pool:
        while trials.begun or any(trials.pending()):
            trials.advance()


@dataclass(eq=False)
class Attempt:
    """A trial while this command works on it."""

    study: Study
    point: Point
    lock: ExitStack = field(default_factory=ExitStack)
    jobs: list[Job] = field(default_factory=list)


@dataclass
class Trials:
    studies: list[Study]
    shared: Experiment
    mix_code: bool
    pool: Jobs
    begun: list[Attempt] = field(default_factory=list)

    def close(self) -> None:
        for trial in self.begun:
            trial.lock.close()

    def pending(self) -> Iterator[Attempt]:
        for study in self.studies:
            yield from (Attempt(study, one) for one in study.pending() if not self.must_wait(study, one))

    def must_wait(self, study: Study, point: Point) -> bool:
        """A trial that differs from another only at test time waits, and takes over its training."""
        others = [trial.point for trial in self.begun if trial.study is study]
        if point in others:
            return True
        is_being_trained = any(study.trains_alike(point, other) for other in others)
        return is_being_trained and not study.donor(point, self.shared.recipe.seeds[0])

    def advance(self) -> None:
        """Conclude one trial, or begin one, or else wait for a job to end."""
        unfinished = set(self.pool.unfinished)
        if ended := next((trial for trial in self.begun if unfinished.isdisjoint(trial.jobs)), None):
            with ended.lock:
                ended.study.conclude(ended.point, self.shared, self.pool)
            self.begun.remove(ended)
        elif self.pool.has_room and (trial := self.take_next()):
            self.begun.append(trial)
            study = trial.study
            number = len(study.scores) + sum(one.study is study for one in self.begun)
            trial.jobs = study.begin(trial.point, number, self.shared, self.mix_code)
            self.pool.waiting += trial.jobs
        else:
            job, divergence = self.pool.next_ended()
            if divergence:
                [trial] = (trial for trial in self.begun if job in trial.jobs)
                trial.study.diverged(trial.point).touch()
                self.pool.waiting = [one for one in self.pool.waiting if one not in trial.jobs]

    def take_next(self) -> Attempt | None:
        """Lock a trial. Only with nothing else to do does this wait for one that another command holds."""
        for trial in self.pending():
            try:
                trial.lock.enter_context(FileLock(trial.study.lock(trial.point), blocking=False))
            except Timeout:
                continue
            return trial
        if self.begun:
            return None
        trial = next(self.pending())
        trial.lock.enter_context(taking_turns([trial.study.lock(trial.point)]))
        return trial
