"""One attempt at a goal: plan to the last step, act a little, look, and plan again."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cplvid.config.planning import PlanningSettings
from cplvid.data.clips import ClipShape
from cplvid.data.windows import for_model
from cplvid.envs.resettable.base import Simulator, wander
from cplvid.forecasting.planning.costs import goal_distance
from cplvid.forecasting.planning.goals import Goal
from cplvid.forecasting.planning.optimisers import Search, optimise

Foresight = Callable[[Tensor, int], Tensor]  # from candidates (N, steps, A), frames (N, last, C, H, W)
Model = Callable[[Tensor, Tensor], Foresight]  # from the recent frames (T, C, H, W) and actions (T - 1, A)


@dataclass(frozen=True)
class Outcome:
    reached: bool
    closed: float  # the share of the distance at the start; below 0 if it has grown
    happened: Tensor  # (steps + 1, C, H, W)
    imagined: Tensor | None


@dataclass(frozen=True)
class Attempt:
    simulator: Simulator
    goal: Goal
    shape: ClipShape
    settings: PlanningSettings
    seed: int

    def as_seen(self, pictures: NDArray[np.uint8]) -> Tensor:
        return for_model(pictures, self.shape)

    def look(self) -> Tensor:
        return self.as_seen(self.simulator.render(len(self.goal.picture))[None])[0]

    def true_model(self, frames: Tensor, actions: Tensor) -> Foresight:
        """The simulator itself, from its present state."""

        def foresee(candidates: Tensor, last: int) -> Tensor:
            pictures = self.simulator.outcomes(candidates.numpy(), len(self.goal.picture), last)
            return self.as_seen(np.concatenate(pictures)).unflatten(0, (-1, last))

        return foresee

    @torch.no_grad()
    def run(self, model: Model | None, at_random: bool = False, filmed: bool = False) -> Outcome:
        """With no model, it does nothing or acts `at_random`. A model sees only pictures and its actions."""
        simulator, goal, own = self.simulator, self.goal, self.settings
        simulator.reset(goal.seed)
        frames, actions = [self.look()], list[Tensor]()

        def act(sequence: Tensor) -> None:
            for action in sequence:
                simulator.step(action.numpy().copy())
                frames.append(self.look())
                actions.append(action)

        act(torch.from_numpy(goal.opening))
        at_first, context, imagined = goal.distance(simulator.positions()), len(frames), frames[-1:]
        plan, random = torch.zeros(own.steps, simulator.action_size), torch.Generator().manual_seed(self.seed)
        if at_random:
            plan = torch.from_numpy(wander(np.random.default_rng(self.seed), *plan.shape))
        while len(plan):
            if model:
                foresee = model(torch.stack(frames[-context:]), torch.stack(actions[1 - context :]))
                search = Search(torch.zeros_like(plan), -torch.ones(()), torch.ones(()), start=plan)
                costs_of = partial(costs, foresee, self.as_seen(goal.picture[None])[0])
                plan, _ = optimise(costs_of, search, own, random)
                if filmed:
                    imagined += foresee((now := plan[: own.replan])[None], len(now))[0].cpu().unbind()
            act(plan[: own.replan])
            plan = plan[own.replan :]
        left = goal.distance(simulator.positions())
        film = torch.stack(imagined) if model and filmed else None
        return Outcome(
            left <= simulator.tolerance, 1 - left / at_first, torch.stack(frames[context - 1 :]), film
        )


def costs(foresee: Foresight, goal: Tensor, candidates: Tensor) -> Tensor:
    frames = foresee(candidates, 1)
    return goal_distance(frames, goal.to(frames))
