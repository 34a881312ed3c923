"""What a model that reads a window of frames is told of the actions."""

import torch
from torch import Tensor, nn

CHANGE_GAIN = 4.0  # a robot's targets move little from one frame to the next


class ActionCode(nn.Module):
    """A linear map of the actions, which suits velocities, and of their changes, which suits positions."""

    def __init__(self, rows: int, action_size: int, code_size: int) -> None:
        super().__init__()
        self.linear = nn.Linear((2 * rows - 1) * action_size, code_size)

    def forward(self, actions: Tensor) -> Tensor:
        """Shape (B, rows, A) to (B, code_size)."""
        # A row of zeros stands for an action that does not exist, so nothing changes to it or from it.
        exists = actions.abs().sum(2, keepdim=True) > 0
        changes = CHANGE_GAIN * actions.diff(dim=1) * (exists[:, 1:] & exists[:, :-1])
        return self.linear(torch.cat([actions, changes], dim=1).flatten(1).asinh())
