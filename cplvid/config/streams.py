"""The settings of a stream whose tasks return or come unannounced, and of what watches it."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from cplvid.config.settings import Section, Share

Signal = Literal["appearance", "error"]


class ScheduleSettings(Section):
    # The task of each visit, as in [oak, ice, oak]; by default each task once.
    order: list[str] | None = Field(default=None, min_length=1)
    rounds: Annotated[int, Field(ge=1, le=1000)] = 1  # times through that order
    steps: list[PositiveInt] | None = None  # of each visit; by default its share of `training.steps`
    uneven: Annotated[float, Field(ge=0, lt=1)] = 0.0  # each seed varies visits' lengths by up to this share
    boundaries: Literal["given", "hidden"] = "given"
    ramp: Share = 0.0  # the length of a gradual change, as a share of the shorter visit beside it
    single_pass: bool = False  # learn from each clip at most once, in time order

    @property
    def hidden(self) -> bool:
        return self.boundaries == "hidden"

    @property
    def is_plain(self) -> bool:
        return self == ScheduleSettings()

    @property
    def withholds_tasks(self) -> bool:
        """Whether a strategy may see only the clips that it has met, and not a task's whole data."""
        return self.hidden or self.single_pass

    def visits(self, tasks: Sequence[str]) -> list[str]:
        """Return the task of each visit. Those to other tasks than `tasks` are left out."""
        chosen = set(tasks)
        return [task for task in self.order or tasks if task in chosen] * self.rounds

    def stated_steps(self, tasks: Sequence[str]) -> list[int] | None:
        if not (self.steps and self.order):
            return None
        chosen = set(tasks)
        return [n for task, n in zip(self.order, self.steps, strict=True) if task in chosen] * self.rounds

    @model_validator(mode="after")
    def check_agreement(self) -> Self:
        if self.steps is not None and len(self.steps) != len(self.order or ()):
            raise ValueError("schedule.steps needs one number for each name in schedule.order.")
        if self.ramp and not self.hidden:
            raise ValueError("A gradual change has no boundary to give. Set schedule.boundaries=hidden.")
        if self.ramp and self.single_pass:
            raise ValueError("schedule.ramp draws clips at random, so it cannot go with a single pass.")
        return self


class ProbeSettings(Section):
    points: NonNegativeInt = 0  # evenly spaced in each visit, at which the tasks are scored
    clips: PositiveInt = 32  # of each task


class DetectorSettings(Section):
    signal: Signal | None = None  # for strategies that need boundaries; by default only `experts` has one
    distance: PositiveFloat = 4.0  # at which a frame no longer looks like a task's
    warm_up: PositiveInt = 192  # clips that a new task must have before another can start
    threshold: PositiveFloat = 2.0  # of the Page-Hinkley test on the error
