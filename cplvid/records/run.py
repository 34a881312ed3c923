"""`run.json`, and where everything else lies in a run's folder."""

import platform
import shutil
from collections.abc import Container, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, JsonValue, SerializeAsAny, ValidationError, model_validator

from cplvid.config.entries import folder_name
from cplvid.config.settings import CommonSettings, section_of
from cplvid.core.backbones import BackboneRecord
from cplvid.core.errors import REDO, UserError
from cplvid.core.files import atomic
from cplvid.core.formats import read_versioned
from cplvid.core.products import Products
from cplvid.core.sizes import FrameSize
from cplvid.data.clips import ClipShape
from cplvid.data.manifest import Framing, PathPart
from cplvid.data.scales import ActionScale
from cplvid.records.code import Code
from cplvid.records.migration import upgraded
from cplvid.records.scores import MetricRecord

FORMAT_VERSION = 10
RUN_FILE = "run.json"
# None changes a score: one may be lowered after running out of memory, and the others say where files lie.
UNCOMPARED = ("evaluation.batch_size", "evaluation.lpips_weights", "evaluation.dinov2_weights")
Change = tuple[str, Any, Any]  # a key, and its value in each of two runs


class DataRecord(BaseModel):
    name: str
    folder: str  # where `evaluate` looks by default; a run resumes on the same data anywhere
    fingerprint: str  # as the manifest has it
    tasks: list[str]  # in training order
    order: list[str] = []  # the task of each visit, where some task returns
    shape: ClipShape | None = None  # the supervised problems have no clips
    framing: Framing | None = None
    action_scales: dict[str, ActionScale] = {}  # by task; none where actions were taken as stored
    robots: dict[str, str] = {}  # by task; none in runs from before a robot's tasks shared their statistics
    inherited: int = 0  # how many of the tasks were learned by the run that this one went on from
    earlier_fingerprints: list[str] = []  # of their data
    left_out: dict[str, int] = {}  # by task, the clips not scored because they share frames with training
    seen_before: list[tuple[str, str]] = []  # held-out videos, with their tasks, that an `init` learned from

    @property
    def visits(self) -> list[str]:
        return self.order or self.tasks

    @property
    def shared_statistics(self) -> list[list[str]]:
        """The sets of tasks that are of one robot."""
        robots = self.robots
        sets = {tuple(sorted(task for task in robots if robots[task] == one)) for one in robots.values()}
        return sorted(list(tasks) for tasks in sets if len(tasks) > 1)

    @property
    def frame_size(self) -> FrameSize | None:
        return self.shape.frame_size if self.shape else None


class Costs(BaseModel):
    train_seconds: float = 0.0
    real_steps: int = 0  # on the stream's own data
    optimiser_steps: int = 0  # replay's extra steps included
    machines: list[str] = []  # that spent the seconds; a blank one is not known, and none are before format 7

    def note_machine(self, machine: str) -> None:
        """Call it before training. Checkpoints carry the list, so it follows training that is taken over."""
        earlier = self.machines or ([""] if self.train_seconds else [])
        self.machines = list(dict.fromkeys([*earlier, machine]))


class Pretrained(BaseModel):
    costs: Costs = Costs()
    flops: float | None = None


class StartRecord(BaseModel):
    """Where the weights came from, in a run that did not start from random ones."""

    init: str = ""  # as the recipe named it
    afresh: list[str] = []  # the layers that it did not fit
    pretrained: Pretrained | None = None


def installed_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {
        name: version(name) for name in ("cplvid", "torch", "numpy")
    }


class RunRecord(BaseModel):
    format_version: int = FORMAT_VERSION
    recipe: str
    method: PathPart  # the label of its row
    implementation: str = ""  # the method's name, where that is not its label
    formerly: str = ""  # the name that it was begun under, if that has since come to mean another method
    role: str = ""  # baseline, joint, single or reference, for a run that others are measured against
    about: str = ""  # what the method is, for the page
    ours: bool = False  # whether cplvid's authors designed it
    model: str = ""  # the network; a baseline has its own name here
    strategy: str = ""  # a stack is joined by +; both are blank where an older record does not tell
    seed: int
    settings: SerializeAsAny[CommonSettings]  # resolved, with those that the method fixes for itself
    sections: list[str] = []  # which of the settings' `own_sections` the method may read
    own_settings: dict[str, JsonValue] = {}  # the values in those that are not the bundled ones
    method_keys: dict[str, JsonValue] = {}  # the keys that its entry changed, with the recipe's values
    # After an upgrade, a repeated command takes all keys but these from the record.
    stated: list[str] | None = None  # the keys that the user set, and no bundled file; none before format 10
    metrics: list[MetricRecord] = []  # beside those that its kind always has
    backbones: list[BackboneRecord] = []  # whose weights no checkpoint holds
    data: DataRecord
    start: StartRecord | None = None
    hardware: str
    processor: str = ""  # where the run began
    products: Products = "default"  # the library that multiplies on a CPU, which a resumed run keeps to
    versions: dict[str, str] = Field(default_factory=installed_versions)
    code: list[Code] = []  # each version of cplvid or of a plug-in that worked on it; none before format 6
    mixed_with: list[str] = []  # the keys of other code in its row, which --mix-code allowed
    fallbacks: dict[str, str] = {}  # the keys under `speed` that failed their trial, with the cause
    choices: dict[str, str] = {}  # those that the machine or a timing decided, with the outcome
    costs: Costs = Costs()
    score_seconds: float = 0.0
    parameters: int = 0  # of the forecaster, or of one agent's networks
    forecast_weights: int | None = None  # all that a forecast can use, those of every task included
    state_bytes: int = 0  # of all that the strategy holds, the forecaster included
    kept_bytes: int | None = None  # of all that it holds beyond one model for a single task
    train_flops: float | None = None
    score_flops: float | None = None  # of one clip after the last task, with task inference
    superseded: dict[str, float] = {}  # the figures above as an earlier format counted them, if otherwise
    restarts: int = 0  # of a control run whose first task fell short
    inference: str = ""  # how a posterior run infers the task
    batch_wise: bool = False  # whether it is told which examples share one
    table_lines: dict[str, int] = {}  # of each CSV file when the run finished; none before format 9
    options_read: list[str] | None = None  # the keys under `options` that it read, if it ran in one piece
    finished: bool = False

    @property
    def title(self) -> str:
        return f"{self.method}, seed {self.seed}"

    @property
    def name(self) -> str:
        return self.implementation or self.method

    @property
    def home(self) -> str:
        """The name of its row's folder, which stays as it is when a method is renamed."""
        return folder_name(self.formerly if self.formerly and not self.implementation else self.method)

    @property
    def kind(self) -> str:
        return self.settings.kind

    @property
    def is_baseline(self) -> bool:
        return self.role == "baseline"

    @property
    def code_keys(self) -> set[str]:
        return {one.key for one in self.code}

    @property
    def allowed_code(self) -> set[str]:
        return self.code_keys | set(self.mixed_with)

    @model_validator(mode="before")
    @classmethod
    def migrate(cls, stored: Any) -> Any:
        return upgraded(stored) if isinstance(stored, dict) else stored

    def entry_settings(self) -> dict[str, Any]:
        return {key: value for key, value in self.settings.flat().items() if key in self.method_keys}

    def differences(self, other: "RunRecord", exact: bool = False) -> list[str]:
        """Name what would make the two runs' scores unfit to be joined or ranked together."""
        if self.kind != other.kind:
            return [f"one is a {self.kind} run and the other a {other.kind} run"]
        return [f"{key} was {was} and is now {now}" for key, was, now in self.changes_to(other, exact)]

    def changes_to(self, other: "RunRecord", exact: bool = False) -> list[Change]:
        """Two methods must come from like recipes, but their entries may differ.

        An `exact` comparison is of the settings that each really had.
        """
        # A user's method may read any section, but what it read says nothing of another method's run.
        same_method = self.method == other.method
        mine, theirs = (
            dict(one.conditions(same_method or "options" not in one.sections)) for one in (self, other)
        )
        found = changes(mine, theirs) if exact or same_method else []
        if same_method:
            found += changes({"the method": self.name}, {"the method": other.name})
        if found or exact:
            return found
        return changes(mine | self.recipe_values(mine), theirs | other.recipe_values(theirs))

    def recipe_values(self, keys: Container[str]) -> dict[str, Any]:
        return {key: value for key, value in self.method_keys.items() if key in keys}

    def conditions(self, own_sections: bool = True) -> Iterator[tuple[str, Any]]:
        yield "the data's fingerprint", self.data.fingerprint[:12]
        yield "the data learned before", [one[:12] for one in self.data.earlier_fingerprints]
        left_out = dict(sorted(self.data.left_out.items()))
        yield "the number of clips left out for frames shared with training", left_out
        yield "the list of tasks that share action statistics", self.data.shared_statistics
        if self.data.shape:
            yield "the grid that is scored", self.data.shape.scored_grid
            yield "the range of the values", self.data.shape.value_range
        tasks = sorted(self.data.tasks) if self.settings.shuffle_tasks else self.data.tasks
        unread = set(self.settings.own_sections) - set(self.sections if own_sections else ())
        for key, value in (self.settings.flat() | {"tasks": tasks}).items():
            if key not in UNCOMPARED and section_of(key) not in (*unread, "options"):
                yield key, value
        if own_sections and "options" in self.sections:  # as a whole, so that a new key counts
            yield "options", self.settings.model_dump()["options"]
        yield from self.settings.spending().items()
        if self.backbones:  # another method may have another
            hashes = ", ".join(one.sha256[:12] for one in self.backbones)
            yield f"the hash of the backbone of {self.method}", hashes
        yield from (
            (f"the hash of the metric {one.name}", one.source[:7]) for one in self.metrics if one.source
        )


def changes(was: dict[str, Any], now: dict[str, Any]) -> list[Change]:
    return [(key, was[key], now[key]) for key in was if key in now and was[key] != now[key]]


def within(name: str) -> Any:
    return property(lambda folder: folder.path / name)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    checkpoint_in_progress = within("checkpoints/in-progress.safetensors")
    init = within("checkpoints/init.safetensors")
    log, training_sources = within("log.csv"), within("training_sources.csv")
    learning_curve, drift = within("learning.csv"), within("drift.csv")
    timeline, visits, alarms = within("timeline.csv"), within("visits.csv"), within("alarms.csv")
    examples, showcase, maps = within("examples.npz"), within("showcase.npz"), within("maps.npz")
    plans = within("plans.npz")

    @classmethod
    def of(cls, out: Path, method: str, seed: int) -> "RunFolder":
        return cls(out / folder_name(method) / f"seed{seed}")

    @classmethod
    def all_in(cls, out: Path) -> list["RunFolder"]:
        return [cls(path.parent) for path in sorted(out.glob(f"*/seed*/{RUN_FILE}"))]

    def exists(self) -> bool:
        return (self.path / RUN_FILE).is_file()

    def read(self, *schemas: type[CommonSettings]) -> RunRecord:
        """If one of `schemas` is of the run's kind, the settings take its type and its newer defaults."""
        if not self.exists():
            example = "runs/mine-demo/mine.Net" if ":" in self.path.parent.name else "runs/kth-fast/cpl-full"
            raise UserError(f"{self.path} is not a run. Name a folder such as {example}/seed0.")
        record = read_versioned(self.path / RUN_FILE, RunRecord, FORMAT_VERSION, REDO)
        if not record.implementation and self.path.parent.name == folder_name(record.method):
            record.formerly = ""  # the folder has been given the true name
        for schema in (schema for schema in schemas if schema.kind_name() == record.kind):
            try:
                record.settings = schema.model_validate(record.settings.model_dump())
            except ValidationError as error:
                raise UserError(f"{self.path / RUN_FILE} is damaged. {REDO}") from error
        return record

    def read_finished(self, *schemas: type[CommonSettings]) -> RunRecord:
        if not (record := self.read(*schemas)).finished:
            raise UserError(f"{self.path} is not finished. Repeat its `run` command first.")
        return record

    def write(self, record: RunRecord) -> None:
        with atomic(self.path / RUN_FILE) as partial:
            current = record.model_copy(update={"format_version": FORMAT_VERSION})
            partial.write_text(current.model_dump_json(indent=1) + "\n", encoding="utf-8")

    def update(self, **fields: object) -> None:
        self.write(self.read().model_copy(update=fields))

    def discard(self) -> None:
        """Delete the run. It is renamed first, so that a kill leaves no half of it to resume."""
        discarded = self.path.with_name(f".{self.path.name}.discarded")
        shutil.rmtree(discarded, ignore_errors=True)
        shutil.rmtree(self.path.rename(discarded))

    def remove_partial_files(self) -> None:
        for partial in self.path.rglob(".*.partial"):
            partial.unlink()

    def checkpoint_after(self, visits: int) -> Path:
        """The strategy as it was after this many visits, which are tasks where none returns."""
        return self.path / "checkpoints" / f"after-{visits}.safetensors"

    @property
    def lock(self) -> Path:
        """Beside the folder, which `discard` takes away."""
        return self.path.with_name(f".{self.path.name}.lock")
