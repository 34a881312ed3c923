"""The runner: task order, checkpoints, resuming and the matrix, for any kind of learner."""

import time
from functools import partial

import pandas as pd
import torch

from cplvid.core import ranks
from cplvid.core.console import Meter
from cplvid.core.device import full_precision, machine
from cplvid.data.schedule import START, Segment
from cplvid.records.run import RunFolder
from cplvid.records.scores import Row, append_row, scored_rows, write_table
from cplvid.runner.benchmark import Learner, Loop
from cplvid.runner.checkpoint import Checkpoint, Position, save_checkpoint
from cplvid.runner.termination import HeldTermination
from cplvid.runner.unsaved import Unsaved

CHECKPOINT_SECONDS = 20.0
QUICK_SAVE_SECONDS = 0.2
LOG_ROWS_PER_SEGMENT = 30
CHECK_STEPS = (3, 24, 1000)  # of a task, in ever longer contract checks


class Runner:
    """Every file that it writes appears whole, and it reads from them where to go on.

    Under `torchrun` each process has a runner, and only the leader's reads and writes.
    """

    def __init__(self, learner: Learner, folder: RunFolder, meter: Meter) -> None:
        self.learner, self.folder, self.meter = learner, folder, meter
        self.position = Position()
        self.termination = HeldTermination()
        self.rows: set[str] = set()  # of the matrix, that are scored
        self.has_scored = False
        record = ranks.on_leader(folder.read)
        name, self.inherited = record.name, record.data.inherited
        self.unsaved = Unsaved(learner.method_state, name) if ":" in name else None
        self.caches: set[str] = set()

    def run(self) -> None:
        done = ranks.on_leader(self.tasks_done)
        self.rows = set(ranks.on_leader(lambda: scored_rows(self.folder.path)))
        for segment in self.learner.schedule:
            if segment.seen > done:
                self.learn(segment)
                self.score(segment)
            elif segment.seen == done or self.lacks_row(segment):  # as when training was taken over
                self.restore(checkpoint_of(self.folder, segment.seen), segment)
                self.score(segment)
        if ranks.is_leader():
            self.folder.checkpoint_in_progress.unlink(missing_ok=True)

    def tasks_done(self) -> int:
        ends = [segment.seen for segment in self.learner.schedule]
        return max((seen for seen in ends if self.folder.checkpoint_after(seen).exists()), default=-1)

    def learn(self, segment: Segment) -> None:
        loop = self.begin_or_resume(segment)
        with self.termination:
            if not self.position.step:
                self.probe(segment)
            if loop:
                self.train(loop, segment)
            started = time.monotonic()
            self.learner.end(segment)
            if loop:  # a strategy may do much of its training here, as a generator's
                self.position.costs.train_seconds += time.monotonic() - started
            self.require_all_saved(segment)
            self.position.tasks_done, self.position.step = segment.seen, 0
            carried = loop.optimiser if loop and self.learner.keeps_optimiser else None
            ranks.on_leader(lambda: self.save(carried))

    def train(self, loop: Loop, segment: Segment) -> None:
        position, costs = self.position, self.position.costs
        name = "all tasks" if len(segment.visits) > 1 else self.learner.visit_names[segment.visits.start]
        self.meter.show("train", name, costs.real_steps, sum(one.steps for one in self.learner.schedule))
        save_at = time.monotonic() + CHECKPOINT_SECONDS
        costs.note_machine(machine(self.learner.device))
        while position.step < segment.steps:
            started = time.monotonic()
            losses = loop.step(position.step)
            position.step += 1
            costs.real_steps += 1
            costs.optimiser_steps += len(losses)
            logs = position.step % max(1, segment.steps // LOG_ROWS_PER_SEGMENT) == 0
            probes = bool(self.learner.probes and self.learner.probes.are_due(segment, position.step))
            stops, saves = ranks.anyone(self.termination.asked), time.monotonic() >= save_at
            # Reading the losses waits for the device, and stops a diverged run before it is saved or scored.
            last = (
                dict(losses[-1]) if logs or probes or stops or saves or position.step == segment.steps else {}
            )
            costs.train_seconds += time.monotonic() - started
            if logs:
                position.log.append({"task": name, "step": position.step, **last})
            if probes:
                self.probe(segment)
            if position.step.bit_count() == 1:  # at ever longer intervals
                self.require_all_saved(segment)
            if stops:
                ranks.on_leader(lambda: self.save(loop.optimiser))
                self.termination.release()
            elif saves and ranks.is_leader():
                now = time.monotonic()
                self.save(loop.optimiser)
                # A large model saves less often, so that saving stays near 1% of the time.
                slowness = max(1, (time.monotonic() - now) / QUICK_SAVE_SECONDS)
                save_at = time.monotonic() + CHECKPOINT_SECONDS * slowness
            self.meter.advance()

    def unsaved_places(self) -> set[str]:
        return self.unsaved.beyond(self.caches, self.position.costs.real_steps) if self.unsaved else set()

    def require_all_saved(self, segment: Segment) -> None:
        """A method may begin to keep data only after the few steps of its first contract check."""
        if not (unsaved := self.unsaved):
            return
        for steps in sorted({min(one, segment.steps) for one in CHECK_STEPS}):
            if not ranks.anyone(bool(self.unsaved_places())):
                return
            self.caches |= self.learner.caches(unsaved.method, max(2, segment.seen), steps)
        ranks.on_each(lambda: unsaved.refuse(self.unsaved_places()))

    def probe(self, segment: Segment) -> None:
        if self.learner.probes:
            self.position.timeline += self.learner.probes(segment, self.position.step)

    def begin_or_resume(self, segment: Segment) -> Loop | None:
        checkpoint = ranks.on_leader(lambda: self.left_in_progress(segment)) if segment.visits else None
        if checkpoint:
            self.restore(checkpoint, segment)
        else:
            self.learner.begin(segment)
        loop = self.learner.loop(segment) if segment.steps else None
        if loop and not checkpoint and self.learner.keeps_optimiser and segment.visits.start:
            checkpoint = checkpoint_of(self.folder, segment.visits.start)
        if checkpoint and loop:
            checkpoint.restore_optimiser(loop.optimiser)
        return loop

    def left_in_progress(self, segment: Segment) -> Checkpoint | None:
        path = self.folder.checkpoint_in_progress
        checkpoint = Checkpoint.read(path, "Delete it to begin that task again.") if path.exists() else None
        return checkpoint if checkpoint and checkpoint.position.tasks_done == segment.visits.start else None

    def lacks_row(self, segment: Segment) -> bool:
        return segment.scored and row_name(self.learner, segment) not in self.rows

    def score(self, segment: Segment) -> None:
        started, seconds = time.monotonic(), 0.0
        if self.lacks_row(segment):
            name, cells = row_name(self.learner, segment), score_row(self.learner, segment, self.meter)
            ranks.on_leader(lambda: append_row(self.folder.path, name, cells, checked=self.has_scored))
            seconds, self.has_scored = time.monotonic() - started, True
        ranks.on_leader(lambda: self.record_costs(seconds))

    def record_costs(self, score_seconds: float) -> None:
        record = self.folder.read()
        record.costs = self.position.costs
        record.score_seconds += score_seconds
        self.folder.write(record)

    def save(self, optimiser: torch.optim.Optimizer | None) -> None:
        """Save a segment in progress, or a finished one."""
        folder, position = self.folder, self.position
        if position.step and self.unsaved_places():  # it could not be resumed from here
            return
        position.labels = self.learner.labels
        position.fallbacks, position.choices = self.learner.trials.failed, self.learner.trials.choices
        path = (
            folder.checkpoint_in_progress if position.step else folder.checkpoint_after(position.tasks_done)
        )
        save_checkpoint(path, position, self.learner.state, optimiser)
        self.write_log()

    def restore(self, checkpoint: Checkpoint, segment: Segment) -> None:
        self.learner.restore(checkpoint, segment)
        self.position = position = checkpoint.position
        if position.step or position.tasks_done > self.inherited:  # an earlier run's do not bind this one
            self.learner.trials.failed |= position.fallbacks
            self.learner.trials.choices |= position.choices
        if not self.learner.probes:  # training that is taken over comes with another method's scores
            self.position.timeline = []
        self.write_log()

    def write_log(self) -> None:
        tables = (self.position.log, self.folder.log), (self.position.timeline, self.folder.timeline)
        for lines, path in tables if ranks.is_leader() else ():
            if lines:
                write_table(pd.DataFrame(lines), path)


def checkpoint_of(run: RunFolder, visits: int) -> Checkpoint:
    return ranks.on_leader(partial(Checkpoint.read, run.checkpoint_after(visits)))


def row_name(learner: Learner, segment: Segment) -> str:
    return learner.visit_names[segment.seen - 1] if segment.seen else START


@full_precision()
def score_row(learner: Learner, segment: Segment, meter: Meter) -> Row:
    rows = {one.seen: learner.scored_after(one.seen) for one in learner.schedule if one.scored}
    done = sum(clips for seen, clips in rows.items() if seen < segment.seen)
    meter.show("score", f"after {row_name(learner, segment)}", done, sum(rows.values()))
    return learner.score(segment.seen, meter.advance)


def score_checkpoints(learner: Learner, run: RunFolder, meter: Meter) -> dict[str, Row]:
    """Return the matrix of a finished run, as `learner` scores it."""
    matrix = {}
    for segment in (segment for segment in learner.schedule if segment.scored):
        learner.restore(checkpoint_of(run, segment.seen), segment)
        matrix[row_name(learner, segment)] = score_row(learner, segment, meter)
    return matrix
