"""Test-time adaptation: a few steps on one clip's own context, discarded after its forecast."""

from copy import deepcopy

import torch
from torch import Tensor
from torch.nn import functional as F

from cplvid.config.forecasting import AdaptationSettings
from cplvid.core.noise import Noise
from cplvid.data.clips import Context
from cplvid.forecasting.strategies.base import Strategy


@torch.enable_grad()
def adapted(
    strategy: Strategy, clip: Context, task: Tensor, noise: Noise, settings: AdaptationSettings
) -> Strategy:
    """Return a copy that has learned to forecast the second half of this one context from its first."""
    copy = deepcopy(strategy)
    optimiser = torch.optim.Adam(copy.trainable(), settings.learning_rate)
    first, second = clip.halves()
    for step in range(settings.steps):
        forecast = copy.predict(first, second.shape[1], task, noise.fork(f"adaptation {step}")).frames
        optimiser.zero_grad()
        F.mse_loss(forecast, second).backward()
        optimiser.step()
    return copy
