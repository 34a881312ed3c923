"""A whole `tune` command: its checks, its trials, and the files of what they found."""

import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch

from cplvid.core.console import say, warn
from cplvid.core.errors import UserError
from cplvid.core.locks import holding, taking_turns
from cplvid.data.manifest import Manifest, read_manifest
from cplvid.experiment import KINDS, Experiment
from cplvid.records.run import UNCOMPARED
from cplvid.records.scores import write_table
from cplvid.reports.analysis.leaderboard import as_text
from cplvid.reports.figures.saving import save_figure
from cplvid.runner.lineup import validate
from cplvid.runner.options import check_after, check_before, option_names
from cplvid.runner.tuned_data import data_for
from cplvid.tuning.figure import scores_against_values
from cplvid.tuning.findings import FINDINGS, Findings
from cplvid.tuning.request import Request
from cplvid.tuning.study import TRIALS, Study
from cplvid.tuning.trials import run_trials
from cplvid.tuning.tuned import write_tuned


def tune(
    request: Request,
    data: Path | None,
    out: Path,
    device: torch.device,
    first_tasks: int | None = None,
    overwrite: bool = False,
    mix_code: bool = False,
    jobs: int | None = None,
) -> Findings:
    narrowed = on_first_tasks(request, first_tasks, data) if first_tasks else request
    studies, shared = narrowed.studies(out), Experiment.of(narrowed.recipe(), data, device)
    check_searched(studies, shared, bool(request.grid))
    settings, stream = shared.recipe.settings.flat(), shared.records[0].data
    conditions = {key: value for key, value in settings.items() if key not in ("tasks", *UNCOMPARED)}
    asked = Findings(
        conditions={"the data's fingerprint": stream.fingerprint[:12]} | conditions,
        tasks=stream.tasks,
        seeds=shared.recipe.seeds,
    )
    with taking_turns([out / ".lock"]):
        if overwrite:
            discard_trials(out)
        asked.stored_in(out).write(out)
    run_trials(studies, shared, mix_code, jobs)
    check_tried(studies, shared, bool(request.grid))
    with taking_turns([out / ".lock"]):
        findings = asked.stored_in(out)
        findings.methods |= {study.label: study.finding() for study in studies}
        findings.metric = studies[0].metric
        findings.write(out)
        write_table(findings.table(), out / "trials.csv")
        save_figure(scores_against_values(findings), out / "trials.png")
        write_tuned(request, findings, stream, out / "tuned.yaml")
    return findings


def sharing_keys(studies: list[Study], grid: bool) -> list[tuple[list[str], list[Study]]]:
    """Return the searched options with the studies that may read them: a grid's are those of all."""
    groups = [studies] if grid else [[study] for study in studies]
    return [(option_names(key for one in group for key in one.search.ladders), group) for group in groups]


def check_searched(studies: list[Study], shared: Experiment, grid: bool) -> None:
    """A class that unpacks the whole dict reads only the keys that are set, so each gets a trial's."""
    for names, group in sharing_keys(studies, grid):
        if names:
            entries = [one.entry_with(one.own | one.search.values(one.search.start)) for one in group]
            check_before(names, entries, validate(entries, shared.by_seed, shared.device))


def check_tried(studies: list[Study], shared: Experiment, grid: bool) -> None:
    for names, group in sharing_keys(studies, grid):
        if all(study.runs for study in group):
            check_after(names, [run for study in group for run in study.runs])
    if all(study.runs for study in studies):
        check_after(option_names(shared.recipe.given), [run for study in studies for run in study.runs])


def on_first_tasks(request: Request, count: int, data: Path | None) -> Request:
    recipe = request.recipe()
    if recipe.settings.shuffle_tasks:
        raise UserError("With shuffle_tasks, each seed has other first tasks. Leave out --first-tasks.")
    opened = KINDS[recipe.settings.kind].benchmark.open(recipe, data_for(recipe, data))
    tasks = (stream := opened[recipe.seeds[0]].data).tasks
    if count > len(tasks):
        raise UserError(f"--first-tasks is {count}, and the stream has {len(tasks)} tasks.")
    if count < len(tasks) and stream.folder and has_one_range(read_manifest(Path(stream.folder))):
        raise UserError(
            f"The value range of {stream.folder} was taken over all tasks, so the later ones would not stay "
            "unseen. Repeat its `prepare` command with --overwrite."
        )
    if count == 1:
        warn("With one task there is nothing to forget, so no setting against forgetting can be chosen.")
    return replace(request, overrides=request.overrides | {"tasks": tasks[:count]})


def has_one_range(manifest: Manifest) -> bool:
    """Before format 4, a manifest kept no range for each task."""
    measured = bool(manifest.value_range) and "range" not in manifest.options
    return measured and not any(task.extremes for task in manifest.tasks)


def discard_trials(out: Path) -> None:
    if (out / FINDINGS).exists():  # or the folder is someone else's
        busy = UserError(f"Another command is tuning in {out}. Let it finish, or choose another --out.")
        with holding(dict.fromkeys((out / TRIALS).glob("*/.*.lock"), busy)):
            (out / FINDINGS).unlink()
        with suppress(FileNotFoundError):
            shutil.rmtree(out / TRIALS)


def show_findings(findings: Findings) -> None:
    assert findings.metric
    for label, finding in findings.methods.items():
        best, style = finding.trials[finding.best], findings.metric.style()
        values = as_text(finding.best_values) or "any of the values tried"
        say(f"{label}: validation {findings.metric.label} {best.score:{style}} with {values}")
        for key in filter(finding.is_idle, best.values):
            warn(f"{key} changed no score of {label}, so it has no best value. The method may not read it.")
        if not best.learned:
            warn(f"No trial of {label} beat the baseline on any task, so its best one means little.")
        for key in finding.edges:
            warn(
                f"The best {key} of {label}, {best.values[key]}, is at an edge of those tried. "
                "Raise --trials, or name further values in --grid."
            )
    counts = {label: len(finding.trials) for label, finding in findings.methods.items()}
    if len(set(counts.values())) > 1:
        warn(f"The methods had different numbers of trials, so they are not tuned alike: {as_text(counts)}.")
