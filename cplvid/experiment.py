"""The table of kinds, and the one driver. Nothing else asks which kind of experiment it has."""

from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import pandas as pd
import torch

from cplvid.config.control import ControlSettings
from cplvid.config.entries import entry_of
from cplvid.config.keys import Keys, dotted, stack
from cplvid.config.method import BaseMethod
from cplvid.config.options import noting_reads
from cplvid.config.recipe_files import find_recipe
from cplvid.config.recipes import Recipe, read_recipe
from cplvid.config.settings import TEST_TIME_SECTIONS, CommonSettings, section_of
from cplvid.config.supervised import SupervisedSettings
from cplvid.config.validation import change_settings
from cplvid.control.benchmark import ControlBenchmark
from cplvid.core import ranks
from cplvid.core.console import Meter, say, warn
from cplvid.core.errors import UserError
from cplvid.core.memory import explaining_lack_of_memory
from cplvid.core.products import keeping_to
from cplvid.forecasting.benchmark import ForecastingBenchmark
from cplvid.forecasting.settings import Settings
from cplvid.records.earlier_runs import keep_recorded_statistics
from cplvid.records.mixing import warn_of_edits
from cplvid.records.output import PRETRAINED, start_run
from cplvid.records.rescoring import BASELINE, Rescoring
from cplvid.records.run import DataRecord, RunFolder, RunRecord
from cplvid.records.scores import Row, read_scores
from cplvid.records.tables import check_sources, count_lines
from cplvid.reports.analysis.results import Result
from cplvid.reports.export.boards import Board
from cplvid.reports.export.summary import write_summary
from cplvid.reports.kinds.control import ControlResult
from cplvid.reports.kinds.forecasting import ForecastingResult
from cplvid.reports.kinds.planning import PlanningResult, has_planning
from cplvid.reports.kinds.supervised import SupervisedResult
from cplvid.runner.allotment import Allotment
from cplvid.runner.benchmark import Benchmark, Outline, StartAgain
from cplvid.runner.checkpoint import Checkpoint, Position
from cplvid.runner.command_line import check_fixed
from cplvid.runner.jobs import Jobs
from cplvid.runner.lineup import entries_of, records_of, validate, warn_of_unread_keys
from cplvid.runner.options import check_after, check_recipe, option_names
from cplvid.runner.reuse import hand_over, reuse_training, train_alike
from cplvid.runner.runner import Runner, row_name, score_checkpoints, score_row
from cplvid.runner.sharing import SharedOutput
from cplvid.runner.tuned_data import data_for, with_origin
from cplvid.runner.worker import Job
from cplvid.supervised.benchmark import SupervisedBenchmark


class Kind(NamedTuple):
    settings: type[CommonSettings]
    benchmark: type[Benchmark]  # its methods, its data and its learner
    result: type[Result]  # its columns and figures


KINDS = {
    "forecasting": Kind(Settings, ForecastingBenchmark, ForecastingResult),
    "control": Kind(ControlSettings, ControlBenchmark, ControlResult),
    "posterior": Kind(SupervisedSettings, SupervisedBenchmark, SupervisedResult),
}
SAME_SCORE = 0.005  # as a share of the score: 0.1 dB in 20, which another device's rounding stays under
SCHEMAS = [kind.settings for kind in KINDS.values()]


def find_method(name: str, settings: CommonSettings) -> BaseMethod:
    return KINDS[settings.kind].benchmark.find_method(name, settings)


def load_recipe(recipe: str | Path, overrides: Mapping[str, Any] | None = None) -> Recipe:
    return with_origin(read_recipe(recipe, overrides, SCHEMAS, find_method), find_recipe(recipe))


def result_type(record: RunRecord) -> type[Result]:
    return PlanningResult if has_planning(record) else KINDS[record.kind].result


def read_result(folder: RunFolder) -> Result:
    """An older record does not say all that its method is. No user's class is imported to find out."""
    record = folder.read(*SCHEMAS)
    if not record.strategy and ":" not in record.name:
        record = record.model_copy(update=KINDS[record.kind].benchmark.description(record))
    return result_type(record).read(folder, record)


@dataclass(frozen=True)
class Experiment:
    """Every method with every seed, after all that can be checked has been."""

    recipe: Recipe
    by_seed: dict[int, Benchmark]
    records: list[RunRecord]
    device: torch.device
    earlier: RunFolder | None = None  # the finished run that it goes on from
    last_row_only: bool = False  # as a trial of settings needs no more
    home: Path | None = None  # of the pretraining that its runs share, if that is not their output folder

    @classmethod
    def of(cls, recipe: Recipe, data: Path | None, device: torch.device) -> Self:
        benchmark = KINDS[recipe.settings.kind].benchmark
        with explaining_lack_of_memory(getattr(recipe.settings, "frame_size", None)):
            entries, by_seed = entries_of(recipe, benchmark), benchmark.open(recipe, data_for(recipe, data))
        warn_of_unread_keys(recipe, benchmark)
        check_recipe(recipe, entries, validate(entries, by_seed, device))
        return cls(recipe, by_seed, records_of(recipe, entries, by_seed, device), device)

    @classmethod
    @explaining_lack_of_memory()
    def after(
        cls, run: RunFolder, recipe: Recipe | None, data: Path | None, keys: Keys, device: torch.device
    ) -> Self:
        """Go on from a finished run with new tasks. The method, the seed and the settings are that run's."""
        record = ranks.on_leader(run.read_finished)
        warn_of_edits(record)
        ranks.on_leader(lambda: check_sources(run, record))
        data = data_for(recipe, data) if recipe else data
        benchmark = KINDS[record.kind].benchmark.extend(run, recipe, data, keys)
        settings, name = benchmark.settings, recipe.name if recipe else record.recipe
        # What the method's entry had set stays its own, unless it is changed now.
        changed = settings.departures_from(record.settings)
        shared = change_settings(
            settings, {key: old for key, old in record.method_keys.items() if key not in changed}
        )
        entry = entry_of(record.method, record.name, settings, shared)
        whole, by_seed = (
            Recipe(name, benchmark.data.name, [entry], [record.seed], shared, given=dotted(stack(keys))),
            {record.seed: benchmark},
        )
        validate(entries := entries_of(whole, type(benchmark)), by_seed, device)
        return cls(whole, by_seed, records_of(whole, entries, by_seed, device), device, run)

    @property
    def default_out(self) -> Path:
        tasks = f"-{len(self.records[0].data.tasks)}-tasks" if self.earlier else ""
        return Path(f"{self.recipe.default_out}{tasks}")

    def outlines(self) -> dict[str, Outline]:
        """Say what each method would do with the first seed."""
        outlines = {}
        for record in (record for record in self.records if record.seed == self.records[0].seed):
            with closing(self.by_seed[record.seed].learner(record, self.device)) as learner:
                new = [segment for segment in learner.schedule if segment.seen > record.data.inherited]
                outlines[record.method] = learner.visit_names, new
        return outlines

    def run(
        self,
        out: Path,
        overwrite: bool = False,
        show: Callable[[Board], None] = lambda board: None,
        mix_code: bool = False,
        jobs: int | None = None,
    ) -> None:
        """Run or resume. The leader then ranks the comparable runs in `out`, and hands that to `show`."""
        if self.earlier:
            last = self.records[-1]
            if RunFolder.of(out, last.home, last.seed).path.resolve() == self.earlier.path.resolve():
                raise UserError(f"{self.earlier.path} stays as it is. Choose another --out.")
            say(f"Going on from {self.earlier.path}, with its method, seed and settings.")

        def run_and_check(records: list[RunRecord]) -> None:
            with pool.stopping_at_errors():
                for _ in pool.finish(self.jobs_of(records, out)):
                    ranks.on_leader(lambda: self.check_options(out))

        if not overwrite:
            keep_recorded_statistics(out, self.records)
        first, others = self.records[0], [record for record in self.records if not record.is_baseline]
        with self.pool(jobs, most=len(others)) as pool:
            SharedOutput(out, self.records, mix_code).run_all(
                run_and_check,
                overwrite,
                f"{first.recipe} at the {first.settings.budget} budget, on {pool.allotment.describe(others)}",
                lambda runs: show(write_summary(map(read_result, runs), out)),
            )

    def pool(self, jobs: int | None, most: int | None = None) -> Jobs:
        is_small = self.by_seed[self.records[0].seed].is_small
        return Jobs(self.run_one, Allotment(self.records, self.device, is_small, jobs, most))

    def jobs_of(self, records: list[RunRecord], out: Path) -> list[Job]:
        """A variant at test time waits for the run whose training it takes over."""
        jobs: dict[tuple[str | None, int], Job] = {}
        for record in records:
            original = self.home_of_training(record), record.seed
            jobs[record.home, record.seed] = Job(record, out, after=jobs.get(original))
        return list(jobs.values())

    def home_of_training(self, record: RunRecord) -> str | None:
        """Name the row whose training a variant takes over. If none is listed, it may have run earlier."""
        name = find_method(record.name, record.settings).trains_as
        return next((one.home for one in self.records if one.name == name and train_alike(one, record)), name)

    def check_options(self, out: Path) -> None:
        """Once the first seed is finished, it is known which options are read late."""
        if names := option_names(self.recipe.given):
            folders = [
                RunFolder.of(out, one.home, one.seed)
                for one in self.records
                if one.seed == self.records[0].seed
            ]
            if all(folder.exists() for folder in folders):
                check_after(names, [folder.read() for folder in folders])

    def run_one(
        self, record: RunRecord, out: Path, donor: RunFolder | None, new_meter: Callable[[str], Meter]
    ) -> None:
        """If the `donor` was trained in the same way, its training is taken over."""
        if not ranks.on_leader(lambda: start_run(record, out)):
            return None
        folder = RunFolder.of(out, record.home, record.seed)
        if (earlier := self.earlier) and not record.is_baseline:
            ranks.on_leader(lambda: hand_over(earlier, folder, record.data.inherited))
        elif not donor and (home := self.home_of_training(record)):
            donor = RunFolder.of(out, home, record.seed)
        while True:
            restarts = ranks.on_leader(folder.read).restarts
            record = record.model_copy(update={"restarts": restarts})
            try:
                store = (self.home or out) / PRETRAINED
                return self.train_and_score(record, folder, donor, store, new_meter(record.title))
            except StartAgain as cause:
                say(f"{record.title}: {cause}. Starting again.")
                folder.checkpoint_in_progress.unlink(missing_ok=True)
                folder.update(restarts=restarts + 1)

    def train_and_score(
        self, record: RunRecord, folder: RunFolder, donor: RunFolder | None, store: Path, meter: Meter
    ) -> None:
        benchmark = self.by_seed[record.seed]
        with (
            explaining_lack_of_memory(record.data.frame_size),
            keeping_to(ranks.on_leader(folder.read).products),
            noting_reads() as read,
            closing(benchmark.learner(record, self.device)) as learner,
        ):
            if self.last_row_only:
                learner.schedule[:-1] = [replace(one, scored=False) for one in learner.schedule[:-1]]
                learner.probes = None
            if donor:
                trains_as = find_method(record.name, record.settings).trains_as
                ranks.on_leader(partial(reuse_training, donor, folder, record, trains_as, learner))
            in_one_piece = not any(folder.checkpoint_in_progress.parent.glob("*"))
            with meter:
                runner = Runner(learner, folder, meter)
                runner.position.costs = benchmark.start(record, learner, folder, store, meter)
                runner.run()
            totals = learner.finish(folder, runner.position.costs)
            tried = {"fallbacks": learner.trials.failed, "choices": learner.trials.choices}
        facts = {**tried, "options_read": sorted(read) if in_one_piece else None}
        ranks.on_leader(
            lambda: folder.update(**totals, **facts, table_lines=count_lines(folder), finished=True)
        )


def outline(recipe: Recipe, data: Path | None, device: torch.device) -> dict[str, Outline]:
    """Say what each method would do. Where the data is at hand, also check all that a run would."""
    benchmark = KINDS[recipe.settings.kind].benchmark
    early = {
        entry.label: benchmark.outline_without_data(recipe, entry) for entry in entries_of(recipe, benchmark)
    }
    if data or recipe.tuned_on or not all(early.values()):
        return Experiment.of(recipe, data, device).outlines()
    warn(f"The {recipe.data} data is not prepared yet, so the methods are not checked against it.")
    return {label: one for label, one in early.items() if one}


@explaining_lack_of_memory()
def rescore(
    run: RunFolder,
    device: torch.device,
    data: Path | None = None,
    out: Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> Result:
    """Score a finished run's checkpoints again, on its own data or on `data`, and write the whole matrix.

    At another horizon the clips are others, so the baseline is scored on them too.
    """
    stored, overrides = ranks.on_leader(lambda: run.read_finished(*SCHEMAS)), overrides or {}
    kind, new_horizon = KINDS[stored.kind], "horizon" in overrides
    if new_horizon and ("horizon" not in kind.settings.model_fields or stored.role == "reference"):
        raise UserError(f"{run.path} has no forecasts to score at another horizon.")
    if any(section_of(key) not in (*TEST_TIME_SECTIONS, "horizon") for key in overrides):
        raise UserError(
            "After training, --set can change only keys under evaluation, adaptation and planning, "
            "and a forecast's horizon."
        )
    keys = stack({"planning.goals": 0} if new_horizon else {}, overrides)  # as planning takes no clips
    record = stored.model_copy(update={"settings": change_settings(stored.settings, keys)})
    out = out or run.path / (f"horizon-{record.settings.flat()['horizon']}" if new_horizon else "rescored")
    check_fixed(record.method, find_method(record.name, record.settings), dotted(stack(overrides)))
    benchmark = kind.benchmark.reopen(run, record, data)
    check_data(record.data, benchmark.data, data)
    if benchmark.data.fingerprint != record.data.fingerprint:
        ranks.on_leader(lambda: check_sources(run, record))
    warn_of_edits(record)
    record = record.model_copy(
        update=benchmark.description(record) | benchmark.facts(record.name, record.settings)
    )
    record.data = record.data.model_copy(update={"left_out": benchmark.data.left_out})
    origin = Rescoring(
        method=record.method,
        seed=record.seed,
        trained_on=record.data.fingerprint,
        scored_on=benchmark.data.fingerprint,
        settings=record.settings,
    )
    ranks.on_leader(lambda: origin.claim(out, overwrite))
    with (
        explaining_lack_of_memory(record.data.frame_size),
        keeping_to(record.products),
        closing(benchmark.learner(record, device)) as learner,
        Meter(record.title) as meter,
    ):
        matrix = score_checkpoints(learner, run, meter)
    baseline = score_baseline(benchmark, record, device) if new_horizon else None
    if ranks.on_leader(lambda: run.read(*SCHEMAS).costs) != stored.costs:
        raise UserError(f"{run.path} was run again while it was scored. Repeat the command.")
    if baseline:
        beside = origin.model_copy(update={"method": record.settings.baseline})
        ranks.on_leader(lambda: beside.claim(out / BASELINE, overwrite=True))
        ranks.on_leader(lambda: beside.write(baseline, out / BASELINE))
    ranks.on_leader(lambda: origin.write(matrix, out))
    result = result_type(record)(RunFolder(out), record, ranks.on_leader(lambda: read_scores(out)))
    if (
        not overrides
        and origin.scored_on == origin.trained_on
        and stored.data.left_out == record.data.left_out
    ):
        warn_of_other_scores(ranks.on_leader(lambda: read_scores(run.path)), result)
    return result


def score_baseline(benchmark: Benchmark, record: RunRecord, device: torch.device) -> dict[str, Row]:
    """Return the baseline's last row on the run's clips. It learns nothing, so it needs no run of its own."""
    record = record.model_copy(update={"method": record.settings.baseline, "implementation": ""})
    with closing(benchmark.learner(record, device)) as learner, Meter(record.title) as meter:
        learner.schedule = [last := learner.schedule[-1]]
        learner.restore(Checkpoint(Position(), {}), last)
        return {row_name(learner, last): score_row(learner, last, meter)}


def check_data(learned: DataRecord, found: DataRecord, named: Path | None) -> None:
    if not learned.folder or learned.fingerprint == found.fingerprint:
        return
    change = f"its fingerprint is {found.fingerprint[:12]}, and the run's {learned.fingerprint[:12]}"
    if not named:
        raise UserError(
            f"The data in {learned.folder} has changed since the run: {change}. Name the run's own data in "
            "--data, or this folder to score what it now holds."
        )
    warn(f"{named} is not the data that the run was trained on: {change}.")


def warn_of_other_scores(recorded: pd.DataFrame, result: Result) -> None:
    """Scoring as the run did must give its scores. That also covers checkpoints that have no checksum."""
    metric = result.headline
    if len(recorded) == len(result.scores):
        gap = (recorded[metric.name] - result.scores[metric.name]).abs().max()
        if gap > SAME_SCORE * recorded[metric.name].abs().max():
            warn(
                f"The {metric.label} differs by up to {gap:.3g} from what the run recorded. A checkpoint or "
                "the code has changed, or this device draws other random numbers than the run's did."
            )
