"""What a kind of experiment gives the driver: a `Benchmark` for its data, and a `Learner` for each run."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from cplvid.config.entries import Entry
from cplvid.config.keys import Keys
from cplvid.config.method import BaseMethod
from cplvid.config.recipes import Recipe
from cplvid.config.settings import CommonSettings
from cplvid.core.console import Meter, warn
from cplvid.core.errors import UserError
from cplvid.core.files import copy_whole
from cplvid.core.memory import LARGE_FRAME
from cplvid.core.plugins import explaining
from cplvid.core.sizes import sides
from cplvid.data.schedule import Segment, Segments
from cplvid.nn.trials import Trials
from cplvid.records.run import Costs, DataRecord, RunFolder, RunRecord
from cplvid.records.scores import Lines, Row
from cplvid.runner.checkpoint import Checkpoint

Outline = tuple[list[str], Segments]  # the visits' names, and when they are learned
SMALL_BUDGETS, SMALL_WEIGHTS = ("smoke", "demo", "fast"), 2_000_000


class StartAgain(Exception):
    """A learner asks for its run to begin anew. The message says why."""


class Loop(Protocol):
    """A learner's inner loop over one segment."""

    optimiser: torch.optim.Optimizer

    def step(self, step: int) -> Sequence[Mapping[str, float]]:
        """Return each batch's losses. A device may still be at work, until one of them is looked at.

        Looking raises `Diverged` if this step or an earlier one has diverged.
        """


class Probing(Protocol):
    """What a learner scores after some steps of a segment."""

    def are_due(self, segment: Segment, step: int) -> bool: ...
    def __call__(self, segment: Segment, step: int) -> Lines: ...


class Learner(Protocol):
    """One method with one seed."""

    tasks: list[str]
    schedule: Segments
    device: torch.device
    state: nn.Module  # all that a checkpoint holds
    trials: Trials  # of the shortcuts under `speed`
    keeps_optimiser: bool = False  # from one segment to the next
    probes: Probing | None = None

    @property
    def visit_names(self) -> list[str]:
        return self.tasks

    @property
    def labels(self) -> list[str]:
        """What a checkpoint's `Position` says of the method's labels."""
        return []

    @property
    def method_state(self) -> nn.Module:
        """The part of `state` that is the method's."""
        return self.state

    def caches(self, name: str, tasks: int, steps: int) -> set[str]:
        """Run the contract check of a user's method for so long, and return the places of its caches."""
        return set()

    def begin(self, segment: Segment) -> None: ...
    def loop(self, segment: Segment) -> Loop: ...  # only for a segment that has steps
    def end(self, segment: Segment) -> None: ...
    def scored_after(self, seen: int) -> int: ...  # the clips, episodes or examples in that row
    def score(self, seen: int, advance: Callable[[int], None]) -> Row: ...
    def finish(self, folder: RunFolder, costs: Costs) -> dict[str, float]:
        """Write what the pictures need, and return the totals for `run.json`. This is the last call."""

    def restore(self, checkpoint: Checkpoint, segment: Segment) -> None:
        """Load a checkpoint that was saved during the segment, or at its end."""
        checkpoint.restore_strategy(self.state)

    def take_over(self, donor: RunFolder, folder: RunFolder) -> None:
        """Make the checkpoints of its scored rows from those of a run that was trained in the same way."""
        for seen in (segment.seen for segment in self.schedule if segment.scored):
            Checkpoint.read(donor.checkpoint_after(seen))  # so that damage is reported where it lies
            copy_whole(donor.checkpoint_after(seen), folder.checkpoint_after(seen))

    def close(self) -> None:
        return None


class Benchmark(Protocol):
    """The tasks of one seed, opened and checked."""

    methods: ClassVar[Mapping[str, object]]  # the built-in ones, by name
    settings: CommonSettings
    data: DataRecord

    @staticmethod
    def find_method(name: str, settings: Any) -> BaseMethod: ...

    @classmethod
    def description(cls, record: RunRecord) -> dict[str, Any]:
        """Return the fields of `run.json` that say what its method is."""
        method = cls.find_method(record.name, record.settings)
        model, strategy = method.parts
        return {"about": method.about, "ours": method.ours, "model": model, "strategy": strategy}

    @classmethod
    def open(cls, recipe: Recipe, folder: Path | None) -> dict[int, Self]:
        """Return a benchmark for each of the recipe's seeds. `folder` is --data."""

    @classmethod
    def reopen(cls, run: RunFolder, record: RunRecord, folder: Path | None) -> Self:
        """Open a finished run's tasks to score it again, or in their place those in `folder`."""

    @classmethod
    def extend(cls, run: RunFolder, recipe: Recipe | None, folder: Path | None, keys: Keys) -> Self:
        """Open a finished run's tasks and then new ones, for `run --from`."""
        raise UserError(f"{run.path} is a {run.read().kind} run, and this takes a forecasting one.")

    @classmethod
    def outline_without_data(cls, recipe: Recipe, entry: Entry) -> Outline | None:
        """Say what a dry run can, if the recipe's data is not prepared yet."""
        return None

    def validate(self, entry: Entry, device: torch.device) -> None:
        """Refuse, before any training, a method that cannot work here."""

    def is_small(self, record: RunRecord) -> bool:
        """Whether one core and 2 GB do for this run, on a CPU."""

    def facts(self, name: str, settings: Any) -> dict[str, Any]:
        """Return the fields of `run.json` that only this kind can fill."""

    def pinned(self, record: RunRecord) -> RunRecord:
        """Return the record with what it starts from, named by its content."""
        return record

    def start(self, record: RunRecord, learner: Any, folder: RunFolder, store: Path, meter: Meter) -> Costs:
        """Give a new run its first weights, and return their cost. Runs share what is trained in `store`."""
        return Costs()

    def learner(self, record: RunRecord, device: torch.device) -> Learner: ...


def has_small_model(record: RunRecord, build: Callable[[], nn.Module]) -> bool:
    """A small budget is not enough, as a recipe or a user's class may make the model as large as it likes."""
    pixels = math.prod(sides(record.data.frame_size or 1))
    if record.settings.budget not in SMALL_BUDGETS or pixels > LARGE_FRAME**2:
        return False
    return sum(weight.numel() for weight in build().parameters() if not is_lazy(weight)) <= SMALL_WEIGHTS


@contextmanager
def counting(cost: str) -> Iterator[None]:
    """A cost stays unknown if its count fails, as it may for lack of memory."""
    try:
        with explaining(f"{cost} could not be counted"):
            yield
    except UserError as problem:
        warn(str(problem))


def sizes(
    state: nn.Module, weights: Sequence[nn.Parameter], single_task_bytes: Callable[[], int] | None = None
) -> dict[str, float]:
    """Return the totals for `run.json`, where all but a single task's model, or `weights`, is kept."""
    whole = sum(tensor.nbytes for tensor in state.state_dict().values())
    totals: dict[str, float] = {"parameters": sum(weight.numel() for weight in weights), "state_bytes": whole}
    with counting("The kept bytes"):
        own = single_task_bytes() if single_task_bytes else sum(weight.nbytes for weight in weights)
        totals["kept_bytes"] = whole - own
    return totals
