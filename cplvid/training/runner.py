"""The runner: task order, checkpoints, resuming and the matrix, for any kind of learner."""

import time
from collections.abc import Callable, Mapping
from typing import Protocol

import pandas as pd
import torch
from torch import nn

from cplvid.console import Meter
from cplvid.records.run import RunFolder
from cplvid.records.scores import Cell, append_row, scored_rows, write_table
from cplvid.training.checkpoint import Checkpoint, Position, save_checkpoint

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
    def score(self, seen: int, advance: Callable[[int], None]) -> Mapping[str, Cell]: ...


class Runner:
    """Every file that it writes appears whole, and it reads from them where to go on."""

    def __init__(self, learner: Learner, folder: RunFolder, meter: Meter) -> None:
        self.learner, self.folder, self.meter = learner, folder, meter
        self.position = Position()

    def run(self) -> None:
        learner, folder = self.learner, self.folder
        stops = [period.stop for period in learner.periods]
        done = max((stop for stop in stops if folder.checkpoint_after(stop).exists()), default=0)
        if done:
            self.restore(Checkpoint.read(folder.checkpoint_after(done)))
            self.score(done)
        for period in learner.periods:
            if period.start >= done:
                self.learn(period)
                self.score(period.stop)
        folder.checkpoint_in_progress.unlink(missing_ok=True)

    def learn(self, period: range) -> None:
        if loop := self.begin_or_resume(period):
            self.train(loop, "all tasks" if len(period) > 1 else self.learner.tasks[period.start])
        self.learner.end(period)
        self.position.tasks_done, self.position.step = period.stop, 0
        self.save(None)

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
            if (now := time.monotonic()) >= save_at:
                self.save(loop.optimiser)
                # A large model saves less often, so that saving stays near 1% of the time.
                save_at = time.monotonic() + CHECKPOINT_SECONDS * max(
                    1, (time.monotonic() - now) / QUICK_SAVE_SECONDS
                )
            self.meter.advance()

    def begin_or_resume(self, period: range) -> Loop | None:
        path = self.folder.checkpoint_in_progress
        checkpoint = Checkpoint.read(path, "Delete it to begin that task again.") if path.exists() else None
        if checkpoint and checkpoint.position.tasks_done == period.start:
            self.restore(checkpoint)
            if loop := self.learner.loop(period):
                checkpoint.restore_optimiser(loop.optimiser)
            return loop
        self.learner.begin(period)
        return self.learner.loop(period)

    def score(self, seen: int) -> None:
        learner, after = self.learner, self.learner.tasks[seen - 1]
        record = self.folder.read()
        record.costs = self.position.costs
        if seen in learner.rows and after not in scored_rows(self.folder.path):
            started, per_row = time.monotonic(), learner.clips_per_row
            self.meter.show(
                "score", f"after {after}", learner.rows.index(seen) * per_row, len(learner.rows) * per_row
            )
            append_row(self.folder.path, after, learner.score(seen, self.meter.advance))
            record.score_seconds += time.monotonic() - started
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
        if self.position.log:
            write_table(pd.DataFrame(self.position.log), self.folder.log)
