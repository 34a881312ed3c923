"""The critic's targets."""

import torch
from torch import Tensor


def lambda_returns(rewards: Tensor, values: Tensor, discount: float, td_lambda: float) -> Tensor:
    """Equation 13. Step t earns `rewards[t]` and reaches a state worth `values[t]`. Shapes (T, ...)."""
    own_parts = rewards + discount * (1 - td_lambda) * values
    later, returns = values[-1], []
    for own in reversed(own_parts.unbind()):
        returns.append(later := own + discount * td_lambda * later)
    return torch.stack(returns[::-1])


def conservative_returns(
    rewards: Tensor, values: Tensor, frozen_values: Tensor, discount: float, td_lambda: float
) -> Tensor:
    """Equation 14: at each step, the lower of the returns under the two critics."""
    current, frozen = (lambda_returns(rewards, one, discount, td_lambda) for one in (values, frozen_values))
    return torch.minimum(current, frozen)
