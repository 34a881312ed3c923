"""Metrics of planning on recordings: whether a model can tell which actions led to a clip's future."""

import math
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from cplvid.config.planning import PlannerSettings
from cplvid.data.clips import Clips, ClipShape
from cplvid.data.streams import spread
from cplvid.data.windows import Window
from cplvid.forecasting.metrics.action_space import ActionSpace
from cplvid.forecasting.metrics.base import Metric
from cplvid.forecasting.metrics.motion import moving
from cplvid.forecasting.planning.optimisers import Search, optimise

MOVING_SHARE = 0.005  # of the pixels, in some frame
DISTRACTORS = 15
TIE = 1e-5  # errors so close are equal, as rounding may depend on a candidate's place in its batch
RECOVERED_CLIPS = 16  # of a task
REACH = 3.0  # of a plan along each direction, in standard deviations
PRIOR = 0.01  # the share by which a squared deviation raises a cost, so that unseen joints stay still
# These are part of the metric's definition, and so follow no setting and no default.
PLANNER = PlannerSettings(
    optimiser="cem", candidates=24, rounds=4, hold=1, spread=1 / REACH, elites=0.25, least_spread=0.05
)


class Imagine(Protocol):
    def __call__(self, candidates: Tensor, last: int | None = None) -> Tensor: ...


@dataclass(frozen=True)
class Trial:
    """One clip, and a model that has read its context."""

    space: ActionSpace
    window: Window
    clip: Clips
    imagine: Imagine

    def errors(self, actions: Tensor, last: int | None = None) -> Tensor:
        """Return each candidate's squared error on the known pixels of the true future, or of its end."""
        shape, frames = self.space.shape, self.space.shape.cropped(self.clip.frames)
        truth = frames[:, -(last or shape.horizon) :]
        forecasts = shape.cropped(self.imagine(self.space.for_model(actions).to(frames.device), last))
        squares = (forecasts - truth).square_()
        if shape.masked:
            squares.masked_fill_(truth.isnan() | frames[:, shape.context - 1, None].isnan(), 0)
        return squares.flatten(1).sum(1).cpu().nan_to_num(math.inf, math.inf)


def picture_moves(clip: Clips, shape: ClipShape) -> bool:
    context, truth = Clips(shape.cropped(clip.frames), None, clip.task, clip.noise).split(shape.context)
    return bool(moving(truth, context).float().mean((2, 3)).max() >= MOVING_SHARE)


def moving_clips(space: ActionSpace) -> list[int]:
    """Return the clips whose actions ask for motion and whose picture moves. No model has a say."""
    task = space.task
    asked = space.motion(space.read(task.windows)) > space.least_motion
    clips = enumerate(task.batches(1, seed=0))
    return [index for index, clip in clips if asked[index] and picture_moves(clip, task.shape)]


class ActionMetric(Metric):
    """It tries actions of its own on the model, so it scores a `Trial` and not a forecast."""

    higher_is_better = may_be_blank = skips_missing = deep = True
    digits = 2
    last_row_only = False  # otherwise a task is also scored when it has just been learned

    def choose(self, moving: list[int]) -> list[int]:
        return moving

    def score(self, trial: Trial) -> float:
        raise NotImplementedError

    def scale(self, space: ActionSpace, windows: list[Window]) -> float:
        """Return what the scores of these clips are divided by."""
        return 1.0


class ActionRanking(ActionMetric):
    label = "Action ranking"

    def score(self, trial: Trial) -> float:
        """Return the true actions' share of the first place."""
        others = trial.space.distractors(trial.window, DISTRACTORS)
        if len(others) < DISTRACTORS:  # chance would be another
            return math.nan
        errors = trial.errors(torch.cat([trial.space.read([trial.window]), others]))
        first = errors <= errors.min() * (1 + TIE)
        return int(first[0]) / int(first.sum())


class ActionRecovery(ActionMetric):
    """A ratio of sums over clips, since a clip that ends where it began has no ratio of its own."""

    label, last_row_only = "Action recovery", True

    def choose(self, moving: list[int]) -> list[int]:
        return spread(moving, RECOVERED_CLIPS)

    def score(self, trial: Trial) -> float:
        """Return how much nearer to the true net motion the plan comes than holding still does."""
        space, own = trial.space, trial.space.read([trial.window])[0]

        def actions_of(plans: Tensor) -> Tensor:
            return space.straight(own, plans[:, 0].double() @ space.directions)

        def costs_of(plans: Tensor) -> Tensor:
            return trial.errors(actions_of(plans), last=1) * (1 + PRIOR * plans.square().sum((1, 2)))

        still = torch.zeros(1, len(space.directions))
        random = torch.Generator().manual_seed(int(trial.clip.noise.keys[0]))
        plan, _ = optimise(costs_of, Search(still, still - REACH, still + REACH), PLANNER, random)
        true, planned = space.path(own)[-1], space.path(actions_of(plan[None]))[0, -1]
        return float(true.norm() - (planned - true).norm())

    def scale(self, space: ActionSpace, windows: list[Window]) -> float:
        return float(space.path(space.read(windows))[:, -1].norm(dim=1).mean()) or math.nan
