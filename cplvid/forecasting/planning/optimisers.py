"""Searching for the action sequence of least cost, by the cross-entropy method or by MPPI."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from cplvid.config.planning import PlannerSettings
from cplvid.core.errors import UserError


class Search(NamedTuple):
    """Where to look. Each is (steps, A) on the CPU, or broadcasts to that."""

    still: Tensor  # (steps, A): the actions that hold still, which win a tie
    low: Tensor
    high: Tensor
    start: Tensor | None = None  # the first round's mean, such as the rest of the last plan


def optimise(
    costs_of: Callable[[Tensor], Tensor], search: Search, settings: PlannerSettings, random: torch.Generator
) -> tuple[Tensor, float]:
    """Return the best sequence that was tried (steps, A), and its cost.

    `costs_of` takes candidates (N, steps, A) and returns (N,). All draws are made on the CPU, so that a seed
    gives the same ones on any device.
    """
    (steps, width), low, high = search.still.shape, search.low, search.high
    best = search.still.clamp(low, high)
    mean, half_range = best if search.start is None else search.start, (high - low) / 2
    spread, least = settings.spread * half_range, math.inf
    for _ in range(settings.rounds):
        draws = torch.randn(settings.candidates, math.ceil(steps / settings.hold), width, generator=random)
        draws = draws.repeat_interleave(settings.hold, dim=1)[:, :steps]
        draws[1] = 0
        candidates = (mean + spread * draws).clamp(low, high)
        candidates[0] = best
        costs = costs_of(candidates).detach().float().cpu().nan_to_num(math.inf, math.inf, -math.inf)
        if not (known := costs.isfinite()).any():
            raise UserError("No candidate's cost is a number. Check the cost, and the actions' units.")
        order = costs.argsort(stable=True)
        best, least = candidates[order[0]], float(costs[order[0]])
        if settings.optimiser == "cem":
            elites = candidates[order[: max(2, round(settings.elites * settings.candidates))]]
            mean, spread = elites.mean(0), elites.std(0).maximum(settings.least_spread * half_range)
        else:
            scale = settings.temperature * costs[known].std(correction=0).clamp(min=1e-12)
            weights = ((least - costs[known]) / scale).softmax(0)
            mean = torch.einsum("n,nta->ta", weights, candidates[known])
    return best, least
