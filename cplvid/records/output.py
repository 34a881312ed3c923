"""An output folder of runs: which may be started in it, and which may be ranked together."""

import json
import shlex
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from cplvid.config.settings import TEST_TIME_SECTIONS
from cplvid.core.console import say, warn
from cplvid.core.errors import UserError
from cplvid.core.locks import taking_turns
from cplvid.core.sources import digest
from cplvid.records.earlier_runs import as_scored_again, score_again_if_leaked
from cplvid.records.mixing import check_code, runs_with_other_code
from cplvid.records.run import RunFolder, RunRecord
from cplvid.records.tables import check_details

DIFFERENCES_SHOWN = 4
PRETRAINED = ".pretrained"  # the folder of the pretraining that runs share


def pretraining_name(record: RunRecord) -> str:
    """Return how the folders of that seed and model begin. A hash of their settings follows."""
    return f"{record.seed}-{digest([record.model])[:6]}"


def claim_folders(out: Path, records: list[RunRecord], overwrite: bool, mix_code: bool = False) -> None:
    """Make sure that each run's folder is free, or holds an earlier part of that run."""
    folders = [RunFolder.of(out, record.home, record.seed) for record in records]
    for folder, record in zip(folders, records, strict=True):
        if not folder.exists() and any(folder.path.glob("[!.]*")):
            raise UserError(f"{folder.path} holds files but no run. Move them, or choose another --out.")
        if folder.exists() and not overwrite:
            require_same_experiment(folder, record)
    for method in dict.fromkeys(record.method for record in records if not record.is_baseline):
        check_code(out, [record for record in records if record.method == method], overwrite, mix_code)
    for name in {pretraining_name(record) for record in records if record.start} if overwrite else ():
        for folder in map(RunFolder, out.glob(f"{PRETRAINED}/{name}-*")):
            with taking_turns([folder.lock]):
                folder.discard()
    for folder, record in zip(folders, records, strict=True):
        if overwrite:
            discard_earlier(folder, record)
        elif folder.exists():
            score_again_if_leaked(folder, record)


def discard_earlier(folder: RunFolder, record: RunRecord) -> None:
    """An earlier run of this row may lie under a former name, and this folder may hold another row's."""
    for other in (RunFolder(path) for path in folder.path.parents[1].glob(f"*/{folder.path.name}")):
        with suppress(UserError):  # a damaged run is replaced only in its own folder
            stored = other.read()
            if other != folder and stored.method == record.method and stored.home == other.path.parent.name:
                other.discard()
            elif other == folder and stored.method != record.method:
                warn(f"{folder.path} held the method that is now called {stored.method}, and is replaced.")
    if folder.exists():
        folder.discard()


def start_run(record: RunRecord, out: Path) -> bool:
    """Make the run's folder ready. Return whether there is work left."""
    folder = RunFolder.of(out, record.home, record.seed)
    if not folder.exists():
        folder.write(record)
    elif folder.read().finished:
        say(f"{record.title}: already finished")
        return False
    else:
        check_details(folder, record)
        say(f"{record.title}: resuming")
    folder.remove_partial_files()
    return True


def require_same_experiment(folder: RunFolder, record: RunRecord) -> None:
    stored = as_scored_again(folder.read(type(record.settings)), record)
    if stored.method != record.method:
        raise UserError(
            f"{folder.path} holds the method that is now called {stored.method}. "
            "Give its folder that name, or choose another --out."
        )
    if not (differences := stored.differences(record)):
        return
    shown = "; ".join(differences[:DIFFERENCES_SHOWN]) + (
        "; and more" if differences[DIFFERENCES_SHOWN:] else ""
    )
    mend = "Choose another --out, or add --overwrite to replace it."
    if all(difference.startswith(TEST_TIME_SECTIONS) for difference in differences):
        mend += " `cplvid evaluate RUN --set ...` rescores a finished run without training it again."
    mend += way_to_go_on(stored, record)
    raise UserError(f"{folder.path} holds another experiment: {shown}. {mend}")


def way_to_go_on(stored: RunRecord, asked: RunRecord) -> str:
    """Name the options that restore a run's settings, as when a default has changed since it was begun."""
    was = stored.settings.departures_from(asked.settings)
    changed = stored.model_copy(update={"settings": asked.settings})
    if changed.differences(asked) or was.keys() & {*stored.method_keys, *asked.method_keys}:
        return ""  # `--set` cannot change the data, or one row alone
    options = [f"--set {shlex.quote(f'{key}={json.dumps(value)}')}" for key, value in was.items()]
    return f" To go on with it, add {' '.join(options)}"


def comparable_runs(out: Path, reference: RunRecord, others: Iterable[RunRecord] = ()) -> list[RunFolder]:
    """Return the finished runs that share the references' data and settings. Warn of the rest."""
    runs, references = list[tuple[RunFolder, RunRecord]](), [reference, *others]
    for folder in RunFolder.all_in(out):
        try:
            record = folder.read(type(reference.settings))
        except UserError as problem:
            warn(f"One run is not ranked. {problem}")
            continue
        if folder != RunFolder.of(out, record.home, record.seed) or record.title in {
            one.title for _, one in runs
        }:
            warn(f"{folder.path} is not ranked: it is a copy of {record.method}/seed{record.seed}.")
        elif differences := [one for other in references for one in record.differences(other)]:
            warn(f"{folder.path} is not ranked: {differences[0]}.")
        elif record.finished:
            runs.append((folder, record))
            references.append(record)  # it may read sections that the others do not
    # Two commands that start together cannot see each other's code.
    for method in dict.fromkeys(record.method for _, record in runs):
        for stranger, cause in runs_with_other_code(
            [record for _, record in runs if record.method == method]
        ):
            warn(f"{stranger.title} is not ranked, as other code made it than the other seeds: {cause}.")
            runs = [run for run in runs if run[1] is not stranger]
    return [folder for folder, _ in runs]
