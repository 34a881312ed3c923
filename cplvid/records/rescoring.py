"""Scoring a finished run's checkpoints again, on the same or other prepared data."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from pydantic import BaseModel, ValidationError

from cplvid.core import ranks
from cplvid.config.control import ControlSettings
from cplvid.config.supervised import SupervisedSettings
from cplvid.config.recipes import change_settings, stack
from cplvid.config.settings import Settings
from cplvid.core.console import Meter, warn
from cplvid.control import experiment as control
from cplvid.data.manifest import read_manifest
from cplvid.data.streams import Stream
from cplvid.core.errors import UserError
from cplvid.forecasting.evaluator import Evaluator
from cplvid.forecasting.methods import find_method
from cplvid.posterior.experiments import runs as poster
from cplvid.records.output import TEST_TIME_SECTIONS
from cplvid.records.run import RunFolder, RunRecord
from cplvid.records.scores import SCORES, Row, append_row, read_table
from cplvid.runner.checkpoint import Checkpoint
from cplvid.core.device import explaining_lack_of_memory
from cplvid.forecasting.inputs import check_scorable, open_as

RESCORING_FILE = "rescoring.json"


class Rescoring(BaseModel):
    """What a folder of rescored tables came from."""

    format_version: int = 1
    method: str
    seed: int
    trained_on: str  # fingerprints
    scored_on: str
    settings: Settings | ControlSettings | SupervisedSettings


@explaining_lack_of_memory()
def rescore(
    run: RunFolder,
    device: torch.device,
    data: Path | None = None,
    out: Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> Path:
    """Write the run's whole matrix for `data`, and return the folder that holds it."""
    record = ranks.on_leader(run.read)
    if not record.finished:
        raise UserError(f"{run.path} is not finished. Repeat its `run` command first.")
    if any(key.split(".")[0] not in TEST_TIME_SECTIONS for key in overrides or {}):
        raise UserError("After training, --set can change only keys under evaluation and adaptation.")
    settings = change_settings(record.settings, overrides or {})
    out = out or run.path / "rescored"

    def claim_out(scored_on: str) -> str:
        origin = Rescoring(
            method=record.method,
            seed=record.seed,
            trained_on=record.data.fingerprint,
            scored_on=scored_on,
            settings=settings,
        ).model_dump_json(indent=1)
        ranks.on_leader(lambda: claim(out, origin, overwrite))
        return origin

    if isinstance(settings, ControlSettings):
        control.refuse_data_and_ranks(data)
        origin = claim_out(record.data.fingerprint)
        matrix = control.score_again(run, settings, device)
    elif isinstance(settings, SupervisedSettings):
        problem = poster.problem_of(record, settings, data)
        origin = claim_out(problem.fingerprint)
        matrix = poster.score_again(run, problem, settings, device)
    else:
        warn_of_overruled_keys(record.method, overrides or {})
        stream = open_like(record, settings, data or Path(record.data.folder))
        origin = claim_out(stream.manifest.fingerprint)
        if stream.manifest.fingerprint != record.data.fingerprint:
            ranks.on_leader(lambda: warn_of_training_videos(run, stream))
        matrix = forecast_again(run, record, settings, stream, device)
    ranks.on_leader(lambda: write_matrix(matrix, origin, out))
    return out


def forecast_again(
    run: RunFolder, record: RunRecord, settings: Settings, stream: Stream, device: torch.device
) -> Mapping[str, Row]:
    method, tasks = find_method(record.method), record.data.tasks
    strategy, rows = (
        method.build(stream.shape, settings).to(device),
        method.rows(len(tasks), record.data.inherited),
    )
    per_row, matrix = stream.scored_clips, {}
    with Meter(record.title) as meter:
        for row, seen in enumerate(rows):
            meter.show("score", f"after {tasks[seen - 1]}", row * per_row, len(rows) * per_row)
            ranks.on_leader(partial(Checkpoint.read, run.checkpoint_after(seen))).restore_strategy(strategy)
            evaluator = Evaluator(
                strategy,
                tasks[:seen],
                method.at_test_time(settings),
                record.seed,
                device,
                method.adapts,
                method.pure,
            )
            matrix[tasks[seen - 1]] = evaluator.score_row(stream.scored, meter.advance)
    return matrix


def write_matrix(matrix: Mapping[str, Row], origin: str, out: Path) -> None:
    with TemporaryDirectory(dir=out, prefix=".") as staging:
        for after_task, cells in matrix.items():
            append_row(Path(staging), after_task, cells)
        Path(staging, RESCORING_FILE).write_text(origin, encoding="utf-8")
        for path in sorted(Path(staging).iterdir(), key=lambda path: path.name == SCORES):
            path.replace(out / path.name)


def open_like(record: RunRecord, settings: Settings, data: Path) -> Stream:
    """Open `data` as the run would see it: the run's tasks first, then any that are new to it."""
    manifest, shape = read_manifest(data), record.data.shape
    assert shape
    names = [task.name for task in manifest.tasks]
    order = [name for name in record.data.tasks if name in names]
    if manifest.fingerprint != record.data.fingerprint:
        order += [name for name in names if name not in order]
    stream = open_as(shape, settings, data, order)
    check_scorable(stream, settings, data)
    return stream


def warn_of_overruled_keys(method: str, overrides: Mapping[str, Any]) -> None:
    asked = stack(overrides).get("evaluation", {})
    for key, fixed in find_method(method).fixed_evaluation.items():
        if asked.get(key, fixed) != fixed:
            warn(f"{method} always has evaluation.{key}={fixed}, so {asked[key]} is ignored.")


def warn_of_training_videos(run: RunFolder, stream: Stream) -> None:
    scored = {window.stretch.source for task in stream.scored for window in task.windows}
    if leaked := sorted(scored & set(read_table(run.training_sources, ["source"])["source"])):
        warn(
            f"The run was trained on {len(leaked)} of the {len(scored)} videos scored here, such as "
            f"{leaked[0]}, so these are not held-out scores."
        )


def claim(out: Path, origin: str, overwrite: bool) -> None:
    if RunFolder(out).exists():
        raise UserError(f"{out} is a run, whose own scores stay as they are. Choose another --out.")
    earlier = out / RESCORING_FILE
    repeated = earlier.exists() and in_full(earlier) == origin
    if (out / SCORES).exists() and not (repeated or overwrite):
        raise UserError(
            f"{out} holds other scores. Choose another --out, or add --overwrite to replace them."
        )
    out.mkdir(parents=True, exist_ok=True)


def in_full(path: Path) -> str | None:
    """Return the stored record with any keys that are newer than it, or None if it is damaged."""
    try:
        stored = Rescoring.model_validate_json(path.read_bytes())
    except ValidationError:
        return None
    return stored.model_dump_json(indent=1)
