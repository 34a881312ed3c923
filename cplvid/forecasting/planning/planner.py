"""Planning towards a goal picture with a trained model, in the robot's own units."""

from collections.abc import Callable
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from pydantic import ValidationError
from torch import Tensor

from cplvid.config.planning import PlannerSettings
from cplvid.core.device import full_precision
from cplvid.core.errors import UserError
from cplvid.forecasting.planning.costs import goal_distance
from cplvid.forecasting.planning.optimisers import Search, optimise
from cplvid.forecasting.prediction.rollouts import Rollouts, rows_of
from cplvid.forecasting.prediction.trained import TrainedModel
from cplvid.ingest import limits

# Frames (N, steps, H, W, C), the goal (H, W, C) and the actions (N, steps, A), to costs (N,).
Cost = Callable[[Tensor, Tensor, Tensor], Tensor]


class Plan(NamedTuple):
    actions: NDArray[np.float32]  # (steps, A)
    frames: NDArray[np.floating]  # (steps, H, W, C): what the model expects of them
    cost: float
    task: str | None


@torch.no_grad()
@full_precision()
def plan(
    model: TrainedModel,
    frames: ArrayLike,
    goal: ArrayLike,
    *,
    past_actions: ArrayLike | None = None,
    steps: int | None = None,
    bounds: tuple[ArrayLike, ArrayLike] | None = None,
    cost: Cost | None = None,
    start: ArrayLike | None = None,
    task: str | None = None,
    standardised: bool = False,
    seed: int = 0,
    **planner: Any,
) -> Plan:
    """Search for the actions that lead from `frames` to the picture `goal`.

    `steps` is by default the length of `start`, or else the model's horizon. `start` is the first guess: by
    default 0, or where actions are standardised, the last past action or else the training mean.
    `bounds` is (low, high), each a number, a row (A,) or a row for each step. The default is -1 and 1, or
    where actions are standardised, two deviations around their mean, widened to include the last past action.
    `cost` maps frames (N, steps, H, W, C), the goal and actions (N, steps, A) to N costs, in place of the
    last frame's blurred error. The other arguments are as for `TrainedModel.rollout`.

    `planner` has the keys of a recipe's `planning` section that set the search, such as `optimiser`.
    They have their defaults, whatever the run's recipe said.
    """
    settings = planner_settings(planner)
    ahead = Rollouts(model, frames, past_actions, task, like=start, standardised=standardised)
    search = search_for(ahead, steps, bounds, start)
    shape, wanted = model.shape, ahead.read(goal)[-1]

    def usual_costs(candidates: Tensor) -> Tensor:
        """In the model's own scale, so that an array's channels count alike."""
        ends = ahead.imagination(ahead.for_model(candidates, ahead.scale), 1)
        return goal_distance(shape.cropped(ends), shape.cropped(wanted).masked_fill(ahead.unseen, torch.nan))

    def users_costs(candidates: Tensor) -> Tensor:
        assert cost is not None
        costs = torch.as_tensor(cost(ahead(candidates), ahead.for_user(wanted), candidates.to(model.device)))
        if costs.shape != (len(candidates),):
            raise UserError(
                f"The cost must return a number for each of {len(candidates)} candidates, "
                f"and returned shape {tuple(costs.shape)}."
            )
        return costs

    random = torch.Generator().manual_seed(int(seed))
    actions, least = optimise(users_costs if cost else usual_costs, search, settings, random)
    return Plan(actions.numpy().copy(), ahead(actions).cpu().numpy(), least, ahead.task)


def search_for(
    ahead: Rollouts, steps: int | None, bounds: tuple[ArrayLike, ArrayLike] | None, start: ArrayLike | None
) -> Search:
    first = None if start is None else rows_of(start, "start's actions")
    steps = (ahead.model.shape.horizon if first is None else len(first)) if steps is None else steps
    if not (isinstance(steps, int | np.integer) and 1 <= steps <= limits.HORIZON):
        raise UserError(f"`steps` is a whole number from 1 to {limits.HORIZON:,}, not {steps}.")
    if first is not None and first.shape != (steps, ahead.numbers):
        raise UserError(f"`start` must have shape {(steps, ahead.numbers)}, not {tuple(first.shape)}.")
    low, high = (torch.tensor(end, dtype=torch.float32) for end in ahead.bounds(bounds, steps))
    still = torch.zeros(ahead.numbers)
    if ahead.model.action_scales:  # 0 may be far from a robot's pose, and its last action is not
        usual = torch.tensor(ahead.scale.mean[-ahead.numbers :]) if ahead.scale else still
        still = usual if ahead.last_action is None else ahead.last_action
        if bounds is None:
            low, high = low.minimum(still), high.maximum(still)
    return Search(still.expand(steps, -1), low, high, first)


def planner_settings(keys: dict[str, Any]) -> PlannerSettings:
    known = list(PlannerSettings.model_fields)
    for key in keys.keys() - set(known):
        guess = get_close_matches(key, known, n=1)
        mend = f"Did you mean `{guess[0]}`?" if guess else f"The planner's keys are {', '.join(known)}."
        raise UserError(f"`plan` takes no `{key}`. {mend}")
    try:
        return PlannerSettings.model_validate(keys)
    except ValidationError as error:
        first = error.errors()[0]
        raise UserError(f"`{first['loc'][0]}` cannot be {first['input']!r}. {first['msg']}.") from error
