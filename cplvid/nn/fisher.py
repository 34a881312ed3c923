"""The quadratic penalty of elastic weight consolidation."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class FisherPenalty(nn.Module):
    """All earlier tasks' penalties on one parameter, summed into one quadratic about their weighted mean."""

    fisher: Tensor
    anchor: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("fisher", torch.empty(0))
        self.register_buffer("anchor", torch.empty(0))

    def add(self, fisher: Tensor, weight: Tensor) -> None:
        grown = (0, len(weight) - len(self.anchor))  # a new task's rows come last
        earlier, anchor = F.pad(self.fisher, grown), F.pad(self.anchor, grown)
        self.fisher = earlier + fisher
        self.anchor = torch.lerp(anchor, weight, (fisher / self.fisher).nan_to_num(1.0))

    def forward(self, weight: Tensor) -> Tensor:
        return (self.fisher * (weight[: len(self.anchor)] - self.anchor).square()).sum()
