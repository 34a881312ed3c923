"""Sampling maps along a flow, and enlarging coarse maps."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cplvid.core.sizes import Grid


def pixel_centres(grid: Grid) -> Tensor:
    """Return each pixel's x and y, where the frame's edges are -1 and 1. Shape (2, rows, columns)."""
    y, x = ((2 * torch.arange(side) + 1) / side - 1 for side in grid)
    return torch.stack(torch.meshgrid(x, y, indexing="xy"))


def warp(maps: Tensor, sources: Tensor, mode: str = "bilinear") -> Tensor:
    """Sample `maps` (B, C, H, W) at each of N grids of `sources` (B, N, 2, H, W). Shape (B, N, C, H, W)."""
    # On a CPU, the gradient of a sample at NaN crashes the process, before divergence can be reported.
    tall = sources.movedim(2, -1).flatten(1, 2).nan_to_num()
    warped = F.grid_sample(maps, tall, mode, padding_mode="border", align_corners=False)
    return warped.unflatten(2, (sources.shape[1], -1)).transpose(1, 2)


class Enlarge(nn.Module):
    """Bilinear enlargement as two matrix products, which a CPU differentiates faster than `interpolate`."""

    down: Tensor  # (small, large), as is the other
    across: Tensor

    def __init__(self, small: Grid, large: Grid) -> None:
        super().__init__()
        for name, few, many in zip(("down", "across"), small, large, strict=True):
            shares = F.interpolate(torch.eye(few)[None], many, mode="linear")[0]
            self.register_buffer(name, shares, persistent=False)

    def forward(self, maps: Tensor) -> Tensor:
        return self.down.T @ maps @ self.across
