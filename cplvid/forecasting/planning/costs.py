"""How far imagined frames end from a goal picture."""

import math
from functools import cache

import torch
from torch import Tensor

BLURS = (0.06, 0.2)  # standard deviations, as shares of the frame's side


def goal_distance(frames: Tensor, goal: Tensor) -> Tensor:
    """Return the RMS error of the last frame under two blurs. Shape (N,).

    Unblurred, an object that is not yet touching its place would cost the same however far away it is.
    """
    difference = torch.where(goal.isnan(), 0, frames[:, -1] - goal)
    total = difference.new_zeros(len(frames))
    for blur in BLURS:
        down, across = (blurring(side, blur).to(difference) for side in goal.shape[1:])
        blurred = down @ (difference @ across.T)
        total = total + blur * blurred.flatten(1).norm(dim=1) / math.sqrt(blurred[0].numel())
    return total


@cache
def blurring(side: int, blur: float) -> Tensor:
    """Return the matrix that blurs a line of pixels, and samples it as often as the blur allows."""
    pixels, samples = (
        (torch.arange(count) + 0.5) / count for count in (side, min(side, math.ceil(1 / blur)))
    )
    return (-(((samples[:, None] - pixels) / blur) ** 2) / 2).softmax(1)
