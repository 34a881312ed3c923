"""What the settings of every kind of experiment are built from."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from cplvid.config.keys import dotted

Share = Annotated[float, Field(ge=0, le=1)]
Space = Mapping[str, Sequence[JsonValue]]  # the values of each dotted key, in rising order
TEST_TIME_SECTIONS = ("evaluation", "adaptation", "planning")  # training reads none of their keys


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    key: ClassVar[str]  # its name in a recipe, if a model or a strategy declares it

    @classmethod
    def of(cls, settings: "CommonSettings") -> Self:
        return getattr(settings, cls.key)


class GeneratorSettings(Section):
    patch: PositiveInt = 1  # the side of patches folded into channels
    backdrop: bool = False  # draw only what departs from a learned average frame of the task
    task_gain: PositiveFloat = 1.0  # how much faster per-task values learn than shared weights
    # Channels of each stride-2 convolution.
    widths: list[PositiveInt] = Field(default=[32, 64, 128, 256, 512], min_length=1)
    latent_size: PositiveInt = 128
    frames_per_clip: PositiveInt = 1  # that it learns from, the first among them
    mse_weight: PositiveFloat = 20.0
    kl_weight: NonNegativeFloat = 1e-4


class CommonSettings(Section, extra="allow"):
    """Each kind of experiment extends this. Alone, it holds the stored settings of any kind as they are."""

    baseline: ClassVar[str]  # the method in every table: one below it has learned nothing
    budgets_folder: ClassVar[str]  # under recipes/
    step_name: ClassVar[str] = "steps"  # of the optimiser, as users are told of them
    # Sections that only some methods read. Runs of other methods may differ in them and be ranked together.
    own_sections: ClassVar[tuple[str, ...]] = ()
    protocol: ClassVar[tuple[str, ...]] = ()  # keys and sections that no method may set for itself

    kind: str = "forecasting"  # or `control` or `posterior`, which have other keys
    budget: str = "fast"  # one of the files in recipes/budgets
    tasks: list[str] | None = Field(default=None, min_length=1)  # in training order; by default, as prepared
    split: Literal["test", "val"] = "test"  # whether `test` or `val` data is scored
    shuffle_tasks: bool = False  # give each seed its own random order of tasks

    @classmethod
    def kind_name(cls) -> str:
        return cls.model_fields["kind"].default

    @classmethod
    def usual_recipe(cls, data: str) -> str:
        """Name the bundled recipe that has the methods' usual settings for this data."""
        raise NotImplementedError

    @classmethod
    def defaults_for(cls, data: str) -> dict[str, Any]:
        return {}

    def spending(self) -> dict[str, int]:
        """Return the amounts that all rows of a leaderboard share, however each method divides them."""
        return {}

    def flat(self) -> dict[str, Any]:
        return dotted(self.model_dump())

    def departures_from(self, other: "CommonSettings") -> dict[str, Any]:
        theirs = other.flat()
        return {key: value for key, value in self.flat().items() if key not in theirs or theirs[key] != value}

    @model_validator(mode="after")
    def check_tasks(self) -> Self:
        if self.tasks and len(set(self.tasks)) < len(self.tasks):
            raise ValueError("tasks names a task twice. In forecasting, schedule.order lets one return.")
        return self


def section_of(key: str) -> str:
    return key.partition(".")[0]
