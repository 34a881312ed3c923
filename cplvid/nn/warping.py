"""Sampling maps along a flow, and enlarging coarse maps."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def pixel_centres(size: int) -> Tensor:
    """Return each pixel's x and y, where the frame's edges are -1 and 1. Shape (2, size, size)."""
    places = (2 * torch.arange(size) + 1) / size - 1
    return torch.stack(torch.meshgrid(places, places, indexing="xy"))


def warp(maps: Tensor, sources: Tensor) -> Tensor:
    """Sample `maps` (B, C, H, W) at each of N grids of `sources` (B, N, 2, H, W). Shape (B, N, C, H, W)."""
    # On a CPU, the gradient of a sample at NaN crashes the process, before divergence can be reported.
    tall = sources.movedim(2, -1).flatten(1, 2).nan_to_num()
    warped = F.grid_sample(maps, tall, padding_mode="border", align_corners=False)
    return warped.unflatten(2, (sources.shape[1], -1)).transpose(1, 2)


class Enlarge(nn.Module):
    """Bilinear enlargement as two matrix products, which a CPU differentiates faster than `interpolate`."""

    shares: Tensor  # (small, large)

    def __init__(self, small: int, large: int) -> None:
        super().__init__()
        shares = F.interpolate(torch.eye(small)[None], large, mode="linear")[0]
        self.register_buffer("shares", shares, persistent=False)

    def forward(self, maps: Tensor) -> Tensor:
        return self.shares.T @ maps @ self.shares
