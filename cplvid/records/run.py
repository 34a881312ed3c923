"""`run.json`, and where everything else lies in a run's folder."""

import platform
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from cplvid.config.control import ControlSettings
from cplvid.config.supervised import SupervisedSettings
from cplvid.config.settings import Settings
from cplvid.data.clips import ClipShape
from cplvid.data.manifest import Framing, PathPart
from cplvid.core.errors import REDO, UserError
from cplvid.core.files import atomic
from cplvid.core.formats import read_versioned

FORMAT_VERSION = 4  # earlier ones hold fewer kinds of run, and lack only fields that have defaults
RUN_FILE = "run.json"


class DataRecord(BaseModel):
    name: str
    folder: str  # where `evaluate` looks by default; a run resumes on the same data anywhere
    fingerprint: str
    tasks: list[str]  # in training order
    shape: ClipShape | None = None  # the poster's experiments have no clips
    framing: Framing | None = None
    inherited: int = 0  # how many of the tasks were learned by the run that this one went on from
    earlier_fingerprints: list[str] = []  # of their data


class Costs(BaseModel):
    train_seconds: float = 0.0
    real_steps: int = 0
    optimiser_steps: int = 0  # replay's extra steps included


def installed_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {
        name: version(name) for name in ("cplvid", "torch", "numpy")
    }


class RunRecord(BaseModel):
    format_version: int = FORMAT_VERSION
    recipe: str
    method: PathPart
    seed: int
    settings: Settings | ControlSettings | SupervisedSettings
    sections: list[str] = []  # which of the settings' `own_sections` the method may read
    data: DataRecord
    hardware: str
    versions: dict[str, str] = Field(default_factory=installed_versions)
    costs: Costs = Costs()
    score_seconds: float = 0.0
    parameters: int = 0  # of the forecaster
    state_bytes: int = 0  # of all that the strategy holds, the forecaster included
    kept_bytes: int | None = None  # of all that it holds beside the forecaster
    train_flops: float | None = None
    restarts: int = 0  # of a control run whose first task fell short
    inference: str = ""  # how a posterior run infers the task
    batch_wise: bool = False  # whether it is told which examples share one
    finished: bool = False

    @property
    def title(self) -> str:
        return f"{self.method}, seed {self.seed}"

    @property
    def kind(self) -> str:
        return getattr(self.settings, "kind", "forecasting")

    @property
    def is_baseline(self) -> bool:
        return self.method == self.settings.baseline

    def differences(self, other: "RunRecord") -> list[str]:
        """Name what would make the two runs' scores unfit to be joined or ranked together."""
        if type(self.settings) is not type(other.settings):
            return [f"one is a {self.kind} run and the other a {other.kind} run"]
        # A user's method may read any section, but what it read says nothing of another method's run.
        same_method = self.method == other.method
        mine, theirs = (
            dict(one.conditions(same_method or "options" not in one.sections)) for one in (self, other)
        )
        changed = [key for key in mine if key in theirs and mine[key] != theirs[key]]
        return [f"{key} was {mine[key]} and is now {theirs[key]}" for key in changed]

    def conditions(self, own_sections: bool = True) -> Iterator[tuple[str, Any]]:
        yield "the data's fingerprint", self.data.fingerprint[:12]
        yield "the data learned before", [one[:12] for one in self.data.earlier_fingerprints]
        # The evaluation's batch size changes no score, and may be lowered after running out of memory.
        # Nor does the place where a file lies.
        settings = self.settings.model_dump(exclude={"evaluation": {"batch_size", "lpips_weights"}})
        tasks = sorted(self.data.tasks) if self.settings.shuffle_tasks else self.data.tasks
        for name, value in (settings | {"tasks": tasks}).items():
            if name in self.settings.own_sections and not (own_sections and name in self.sections):
                continue
            if isinstance(value, dict) and name != "options":
                yield from ((f"{name}.{key}", inner) for key, inner in value.items())
            else:
                yield name, value


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def of(cls, out: Path, method: str, seed: int) -> "RunFolder":
        return cls(out / method.replace(":", ".") / f"seed{seed}")

    @classmethod
    def all_in(cls, out: Path) -> list["RunFolder"]:
        return [cls(path.parent) for path in sorted(out.glob(f"*/seed*/{RUN_FILE}"))]

    def exists(self) -> bool:
        return (self.path / RUN_FILE).is_file()

    def read(self) -> RunRecord:
        if not self.exists():
            raise UserError(f"{self.path} is not a run. Name a folder such as runs/kth-fast/cpl-full/seed0.")
        return read_versioned(self.path / RUN_FILE, RunRecord, FORMAT_VERSION, REDO)

    def read_finished_forecaster(self) -> tuple[RunRecord, Settings, ClipShape]:
        record = self.read()
        if not (isinstance(record.settings, Settings) and record.data.shape):
            raise UserError(f"{self.path} is a {record.kind} run, and this takes a forecasting one.")
        if not record.finished:
            raise UserError(f"{self.path} is not finished. Repeat its `run` command first.")
        return record, record.settings, record.data.shape

    def write(self, record: RunRecord) -> None:
        with atomic(self.path / RUN_FILE) as partial:
            current = record.model_copy(update={"format_version": FORMAT_VERSION})
            partial.write_text(current.model_dump_json(indent=1) + "\n", encoding="utf-8")

    def discard(self) -> None:
        """Delete the run. It is renamed first, so that a kill leaves no half of it to resume."""
        discarded = self.path.with_name(f".{self.path.name}.discarded")
        shutil.rmtree(discarded, ignore_errors=True)
        shutil.rmtree(self.path.rename(discarded))

    def remove_partial_files(self) -> None:
        for partial in self.path.rglob(".*.partial"):
            partial.unlink()

    def checkpoint_after(self, tasks: int) -> Path:
        """The strategy as it was when it had learned this many tasks."""
        return self.path / "checkpoints" / f"after-{tasks}.safetensors"

    @property
    def checkpoint_in_progress(self) -> Path:
        return self.path / "checkpoints" / "in-progress.safetensors"

    @property
    def lock(self) -> Path:
        """Beside the folder, which `discard` takes away."""
        return self.path.with_name(f".{self.path.name}.lock")

    @property
    def log(self) -> Path:
        return self.path / "log.csv"

    @property
    def training_sources(self) -> Path:
        return self.path / "training_sources.csv"

    @property
    def examples(self) -> Path:
        return self.path / "examples.npz"

    @property
    def learning_curve(self) -> Path:
        return self.path / "learning.csv"

    @property
    def drift(self) -> Path:
        return self.path / "drift.csv"

    @property
    def showcase(self) -> Path:
        return self.path / "showcase.npz"

    @property
    def maps(self) -> Path:
        return self.path / "maps.npz"
