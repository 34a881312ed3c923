"""One method's search. A trial is an ordinary run of each seed, in a folder that its values name."""

import json
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

import pandas as pd

from cplvid.config.entries import Entry, folder_name
from cplvid.config.keys import Keys
from cplvid.config.settings import TEST_TIME_SECTIONS, section_of
from cplvid.core.console import say
from cplvid.core.errors import Diverged, UserError
from cplvid.core.locks import taking_turns
from cplvid.core.sources import digest
from cplvid.experiment import SAME_SCORE, Experiment, read_result
from cplvid.records.earlier_runs import keep_recorded_statistics
from cplvid.records.output import claim_folders
from cplvid.records.run import RunFolder, RunRecord
from cplvid.records.scores import MetricRecord
from cplvid.reports.analysis.leaderboard import as_text
from cplvid.reports.analysis.matrices import final
from cplvid.reports.analysis.results import Result, task_means
from cplvid.runner.jobs import Jobs
from cplvid.runner.lineup import records_of, validate
from cplvid.runner.worker import Job
from cplvid.tuning.findings import Finding, Trial
from cplvid.tuning.search import Point, Search

TRIALS = "trials"


def for_training(keys: Keys) -> Keys:
    return {key: value for key, value in keys.items() if section_of(key) not in TEST_TIME_SECTIONS}


def last_row(runs: list[Result]) -> pd.Series:
    return task_means(runs, runs[0].headline.name)


@dataclass
class Study:
    label: str
    own: Keys  # those of its entry in the recipe
    entry_with: Callable[[Keys], Entry]
    search: Search
    out: Path
    original: "Study | None" = None  # of a variant at test time, which takes that study's best training
    scores: dict[Point, float] = field(default_factory=dict)  # a diverged trial has -inf
    learned: set[Point] = field(default_factory=set)  # the trials that beat the baseline on some task
    metric: MetricRecord | None = None
    runs: list[RunRecord] = field(default_factory=list)  # of the trials that did not diverge

    @property
    def base(self) -> Keys:
        original = self.original
        return self.own | (for_training(original.keys(original.best)) if original else {})

    @property
    def ranking(self) -> dict[Point, tuple[bool, float]]:
        """A model that learns nothing forgets nothing, so by score alone it could win."""
        return {point: (point in self.learned, score) for point, score in self.scores.items()}

    @property
    def best(self) -> Point:
        return self.search.best(self.ranking)

    def keys(self, point: Point) -> Keys:
        return self.base | self.search.values(point)

    def pending(self) -> list[Point]:
        return [] if self.original and self.original.pending() else self.search.pending(self.ranking)

    def folder(self, point: Point) -> Path:
        name = digest([json.dumps(self.keys(point), sort_keys=True)])[:10]
        return self.out / TRIALS / name

    def lock(self, point: Point) -> Path:
        return self.folder(point) / f".{folder_name(self.label)}.lock"

    def trains_alike(self, point: Point, other: Point) -> bool:
        return for_training(self.keys(point)) == for_training(self.keys(other))

    def donor(self, point: Point, seed: int) -> RunFolder | None:
        """Return the run of an earlier trial that was trained as this one would be."""
        wanted = for_training(self.keys(point))
        alike = (
            RunFolder.of(study.folder(tried), study.label, seed)
            for study in filter(None, (self, self.original))
            for tried in study.scores
            if for_training(study.keys(tried)) == wanted
        )
        return next(alike, None)

    def begin(self, point: Point, number: int, shared: Experiment, mix_code: bool) -> list[Job]:
        """Return a job for each seed of the trial, or none if it has diverged. Its lock must be held."""
        entry, folder = self.entry_with(self.keys(point)), self.folder(point)
        say(f"{self.label}, trial {number} of {self.search.trials}: {self.described(point)}")
        with suppress(Diverged):  # a user's class takes a few steps in its check, but the trial decides
            validate([entry], shared.by_seed, shared.device)
        records = records_of(shared.recipe, [entry], shared.by_seed, shared.device)
        baseline = [one.model_copy() for one in shared.records if one.is_baseline]
        keep_recorded_statistics(self.out / TRIALS / "baseline", [*baseline, *records])
        claim_folders(folder, records, overwrite=False, mix_code=mix_code)
        records = [] if self.diverged(point).exists() else records
        return [Job(record, folder, self.donor(point, record.seed)) for record in records]

    def diverged(self, point: Point) -> Path:
        return self.lock(point).with_suffix(".diverged")

    def conclude(self, point: Point, shared: Experiment, pool: Jobs) -> None:
        """Read the trial's score, once its jobs have ended."""
        if self.diverged(point).exists():
            say(f"{self.label} diverged with {self.described(point)}.")
            self.scores[point] = -math.inf
            return
        folder = self.folder(point)
        results = [read_result(RunFolder.of(folder, self.label, seed)) for seed in shared.by_seed]
        self.runs += [one.record for one in results]
        self.metric = metric = results[0].headline
        self.scores[point] = metric.sign * fmean(final(one.matrix(metric.name)) for one in results)
        ends, level = last_row(results), last_row(self.baseline(shared, pool))
        if (metric.sign * (ends - level) > SAME_SCORE * level.abs()).any():
            self.learned.add(point)

    def baseline(self, shared: Experiment, pool: Jobs) -> list[Result]:
        """All studies share these runs."""
        folder = self.out / TRIALS / "baseline"
        records = [one.model_copy() for one in shared.records if one.is_baseline]
        keep_recorded_statistics(folder, records)
        with taking_turns([folder / ".lock"]):
            claim_folders(folder, records, overwrite=False)
            for job in (Job(record, folder) for record in records):
                if not job.is_finished():
                    pool.run_here(job)
        return [read_result(RunFolder.of(folder, record.home, record.seed)) for record in records]

    def described(self, point: Point) -> str:
        return as_text(self.search.values(point))

    def edges(self) -> list[str]:
        """A value that the setting's own limits stop, as 1 does a count, is at no edge."""
        values, found = self.search.values(self.best), []
        for key, side in self.search.open_sides(self.ranking):
            rungs, value = self.search.ladders[key], values[key]
            further = [one for one in rungs if side * (one - value) > 0][::side]
            whole = all(isinstance(one, int) for one in rungs)
            beyond = further[0] if further else value + side * (1 if whole else abs(value) / 100 or 1e-9)
            try:
                self.entry_with(self.keys(self.best) | {key: beyond})
            except UserError:
                continue
            found.append(key)
        return list(dict.fromkeys(found))

    def finding(self) -> Finding:
        if self.metric is None:
            raise UserError(f"Every trial of {self.label} diverged. Give it lower learning rates in --grid.")
        points = self.search.ordered(self.scores)
        trials = [
            Trial(
                values=self.search.values(point),
                score=self.metric.sign * self.scores[point] if self.scores[point] > -math.inf else None,
                learned=point in self.learned,
                folder=(self.folder(point).relative_to(self.out) / folder_name(self.label)).as_posix(),
            )
            for point in points
        ]
        run, best = self.runs[0], points.index(self.best)
        finding = Finding(name=run.name, base=self.base, trials=trials, best=best, edges=[])
        finding.parts, finding.ours = (run.model, run.strategy), run.ours
        finding.edges = [key for key in self.edges() if key in finding.best_values]
        return finding
