"""The runner: task order, checkpoints, resuming and the matrix, for any kind of learner."""

import time
from collections.abc import Callable
from functools import partial
from typing import Protocol

import pandas as pd
import torch
from torch import nn

from cplvid.core import ranks
from cplvid.core.console import Meter
from cplvid.records.run import RunFolder
from cplvid.records.scores import Row, append_row, scored_rows, write_table
from cplvid.runner.checkpoint import Checkpoint, Position, save_checkpoint
from cplvid.runner.termination import HeldTermination

CHECKPOINT_SECONDS = 20.0
QUICK_SAVE_SECONDS = 0.2
LOG_ROWS_PER_PERIOD = 30


class Loop(Protocol):
    """A learner's inner loop over one period."""

    steps: int
    optimiser: torch.optim.Optimizer

    def step(self, step: int) -> list[dict[str, float]]: ...


class Learner(Protocol):
    """A period is the range of tasks that are learned together: one, or for joint training all."""

    tasks: list[str]
    periods: list[range]
    rows: list[int]  # the matrix has a row when this many tasks are learned
    total_steps: int
    clips_per_row: int

    @property
    def state(self) -> nn.Module: ...
    def begin(self, period: range) -> None: ...
    def loop(self, period: range) -> Loop | None: ...  # none for a method with nothing to train
    def end(self, period: range) -> None: ...
    def score(self, seen: int, advance: Callable[[int], None]) -> Row: ...


class Runner:
    """Every file that it writes appears whole, and it reads from them where to go on.

    Under `torchrun` each process has a runner, and only the leader's reads and writes.
    """

    def __init__(self, learner: Learner, folder: RunFolder, meter: Meter) -> None:
        self.learner, self.folder, self.meter = learner, folder, meter
        self.position = Position()
        self.termination = HeldTermination()

    def run(self) -> None:
        done = ranks.on_leader(self.tasks_done)
        for period in self.learner.periods:
            if period.stop > done:
                self.learn(period)
                self.score(period.stop)
            elif period.stop == done or self.lacks_row(period.stop):  # as when training was taken over
                self.restore(
                    ranks.on_leader(partial(Checkpoint.read, self.folder.checkpoint_after(period.stop)))
                )
                self.score(period.stop)
        if ranks.is_leader():
            self.folder.checkpoint_in_progress.unlink(missing_ok=True)

    def tasks_done(self) -> int:
        stops = [period.stop for period in self.learner.periods]
        return max((stop for stop in stops if self.folder.checkpoint_after(stop).exists()), default=0)

    def learn(self, period: range) -> None:
        loop = self.begin_or_resume(period)
        with self.termination:
            if loop:
                self.train(loop, "all tasks" if len(period) > 1 else self.learner.tasks[period.start])
            self.learner.end(period)
            self.position.tasks_done, self.position.step = period.stop, 0
            ranks.on_leader(lambda: self.save(None))

    def train(self, loop: Loop, name: str) -> None:
        position, costs = self.position, self.position.costs
        self.meter.show("train", name, costs.real_steps, self.learner.total_steps)
        save_at = time.monotonic() + CHECKPOINT_SECONDS
        while position.step < loop.steps:
            started = time.monotonic()
            losses = loop.step(position.step)
            position.step += 1
            costs.real_steps += 1
            costs.optimiser_steps += len(losses)
            costs.train_seconds += time.monotonic() - started
            if position.step % max(1, loop.steps // LOG_ROWS_PER_PERIOD) == 0:
                position.log.append({"task": name, "step": position.step, **losses[-1]})
            if ranks.anyone(self.termination.asked):
                ranks.on_leader(lambda: self.save(loop.optimiser))
                self.termination.release()
            elif ranks.is_leader() and (now := time.monotonic()) >= save_at:
                self.save(loop.optimiser)
                # A large model saves less often, so that saving stays near 1% of the time.
                save_at = time.monotonic() + CHECKPOINT_SECONDS * max(
                    1, (time.monotonic() - now) / QUICK_SAVE_SECONDS
                )
            self.meter.advance()

    def begin_or_resume(self, period: range) -> Loop | None:
        if checkpoint := ranks.on_leader(lambda: self.left_in_progress(period)):
            self.restore(checkpoint)
            if loop := self.learner.loop(period):
                checkpoint.restore_optimiser(loop.optimiser)
            return loop
        self.learner.begin(period)
        return self.learner.loop(period)

    def left_in_progress(self, period: range) -> Checkpoint | None:
        path = self.folder.checkpoint_in_progress
        checkpoint = Checkpoint.read(path, "Delete it to begin that task again.") if path.exists() else None
        return checkpoint if checkpoint and checkpoint.position.tasks_done == period.start else None

    def lacks_row(self, seen: int) -> bool:
        scored = ranks.on_leader(lambda: scored_rows(self.folder.path))
        return seen in self.learner.rows and self.learner.tasks[seen - 1] not in scored

    def score(self, seen: int) -> None:
        learner, after, seconds = self.learner, self.learner.tasks[seen - 1], 0.0
        if self.lacks_row(seen):
            started, per_row = time.monotonic(), learner.clips_per_row
            self.meter.show(
                "score", f"after {after}", learner.rows.index(seen) * per_row, len(learner.rows) * per_row
            )
            cells = learner.score(seen, self.meter.advance)
            ranks.on_leader(lambda: append_row(self.folder.path, after, cells))
            seconds = time.monotonic() - started
        ranks.on_leader(lambda: self.record_costs(seconds))

    def record_costs(self, score_seconds: float) -> None:
        record = self.folder.read()
        record.costs = self.position.costs
        record.score_seconds += score_seconds
        self.folder.write(record)

    def save(self, optimiser: torch.optim.Optimizer | None) -> None:
        """Save a period in progress, with its optimiser, or a finished one."""
        folder, position = self.folder, self.position
        path = folder.checkpoint_in_progress if optimiser else folder.checkpoint_after(position.tasks_done)
        save_checkpoint(path, position, self.learner.state, optimiser)
        self.write_log()

    def restore(self, checkpoint: Checkpoint) -> None:
        checkpoint.restore_strategy(self.learner.state)
        self.position = checkpoint.position
        self.write_log()

    def write_log(self) -> None:
        if self.position.log and ranks.is_leader():
            write_table(pd.DataFrame(self.position.log), self.folder.log)


def score_checkpoints(learner: Learner, run: RunFolder) -> dict[str, Row]:
    """Return the matrix of a finished run, as `learner` scores it."""
    matrix, per_row = {}, learner.clips_per_row
    with Meter(run.read().title) as meter:
        for row, seen in enumerate(learner.rows):
            meter.show(
                "score", f"after {learner.tasks[seen - 1]}", row * per_row, len(learner.rows) * per_row
            )
            Checkpoint.read(run.checkpoint_after(seen)).restore_strategy(learner.state)
            matrix[learner.tasks[seen - 1]] = learner.score(seen, meter.advance)
    return matrix
