"""The actor, the critic, and the critic's targets."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.special import ndtr, ndtri

from cplvid.config.control import DreamerSettings
from cplvid.control.dreamer.layers import Head

MIN_STD = 0.1
EDGE = 1e-5  # keeps a quantile off 0 and 1, where the normal's is infinite


def standard_normal_at(quantile: Tensor) -> Tensor:
    # MPS has no kernel for `ndtri`, which keeps more digits in the lower tail.
    return math.sqrt(2) * torch.erfinv(2 * quantile - 1) if quantile.is_mps else ndtri(quantile)


class TruncatedNormal(NamedTuple):
    """A normal distribution truncated to [-1, 1], whose centre lies in that range."""

    centre: Tensor
    std: Tensor

    def standardised_bounds(self) -> tuple[Tensor, Tensor]:
        return (-1 - self.centre) / self.std, (1 - self.centre) / self.std

    def sample(self) -> Tensor:
        """Sample by the inverse CDF, so that the sample is differentiable."""
        low, high = map(ndtr, self.standardised_bounds())
        quantile = torch.lerp(low, high, torch.rand_like(low)).clamp(EDGE, 1 - EDGE)
        return torch.addcmul(self.centre, self.std, standard_normal_at(quantile)).clamp(-1, 1)

    def entropy(self) -> Tensor:
        low, high = self.standardised_bounds()
        mass = ndtr(high) - ndtr(low)
        tails = (low * (-(low**2) / 2).exp() - high * (-(high**2) / 2).exp()) / math.sqrt(2 * math.pi)
        return ((math.sqrt(2 * math.pi * math.e) * self.std * mass).log() + tails / (2 * mass)).sum(-1)


class Actor(nn.Module):
    def __init__(self, state_size: int, action_size: int, settings: DreamerSettings, uses_task: bool) -> None:
        super().__init__()
        self.head = Head(
            state_size, settings.units, settings.actor_layers, 2 * action_size, settings.layer_norm, uses_task
        )

    def forward(self, states: Tensor, task: Tensor) -> TruncatedNormal:
        centre, raw = self.head(states, task).chunk(2, dim=-1)
        return TruncatedNormal(centre.tanh(), 2 * (raw / 2).sigmoid() + MIN_STD)


class Critic(nn.Module):
    def __init__(self, state_size: int, settings: DreamerSettings, uses_task: bool) -> None:
        super().__init__()
        self.unit = settings.value_unit
        self.head = Head(
            state_size, settings.units, settings.critic_layers, 1, settings.layer_norm, uses_task
        )
        nn.init.zeros_(self.head.out.weight)  # or the actor would first maximise random values

    def forward(self, states: Tensor, task: Tensor) -> Tensor:
        return self.unit * self.head(states, task).squeeze(-1)


def lambda_returns(rewards: Tensor, values: Tensor, discount: float, td_lambda: float) -> Tensor:
    """Equation 13. Step t earns `rewards[t]` and reaches a state worth `values[t]`. Shapes (T, ...)."""
    own_parts = rewards + discount * (1 - td_lambda) * values
    later, returns = values[-1], []
    for own in reversed(own_parts.unbind()):
        returns.append(later := own + discount * td_lambda * later)
    return torch.stack(returns[::-1])
