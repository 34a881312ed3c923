"""The settings of the planner, and of the goals on which planning is scored."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from cplvid.config.settings import Section, Share


class PlannerSettings(Section):
    optimiser: Literal["cem", "mppi"] = "cem"
    candidates: Annotated[int, Field(ge=4, le=100_000)] = 200  # action sequences in each round
    rounds: PositiveInt = 3  # in each plan
    hold: PositiveInt = 2  # steps for which a drawn action is kept
    spread: PositiveFloat = 0.5  # of the first round's draws, as a share of half the range of the actions
    elites: Annotated[float, Field(gt=0, le=1)] = 0.15  # the share of the candidates that CEM fits
    temperature: PositiveFloat = 0.3  # of MPPI, in standard deviations of a round's costs
    least_spread: Share = 0.2  # the least that CEM's deviation can become


class PlanningSettings(PlannerSettings):
    goals: NonNegativeInt = 0  # of each task; with none, planning is not scored
    simulator: str | None = None  # your own, as module:Class; by default, the one that recorded the data
    goal_steps: PositiveInt = 8  # of the demonstration that makes a goal
    rest_steps: NonNegativeInt = 40  # with no action after it, so that the goal's scene is at rest
    steps: PositiveInt = 12  # that the agent has
    replan: PositiveInt = 2  # steps between two plans

    @model_validator(mode="after")
    def check_steps(self) -> Self:
        if self.replan > self.steps:
            raise ValueError("planning.replan cannot be more than planning.steps.")
        return self
