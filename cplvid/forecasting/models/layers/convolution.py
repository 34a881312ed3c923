"""Convolutions of channels-last maps, in the way that is fastest for the device and the sizes."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cplvid.core.sizes import Grid
from cplvid.forecasting.models.layers.winograd import POINTS, TILE, WinogradConvolution

DIRECT = ContextVar("direct", default=False)


class Convolution(Protocol):
    def __call__(self, *parts: Tensor) -> Tensor:
        """Convolve maps (B, H, W, *) that are joined along their channels. Shape (B, H, W, outputs)."""


def convolution(weight: Tensor, bias: Tensor, grid: Grid) -> Convolution:
    # A GPU's own kernels choose their algorithm, and Winograd's transforms need more digits than bf16 has.
    exact_cpu = weight.is_cpu and weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    whole_tiles = all(side % TILE == 0 for side in grid)
    if exact_cpu and weight.shape[-1] in POINTS and whole_tiles and not DIRECT.get():
        return WinogradConvolution(weight, bias, grid)
    return DirectConvolution(weight, bias)


@contextmanager
def direct_convolutions() -> Iterator[None]:
    token = DIRECT.set(True)
    try:
        yield
    finally:
        DIRECT.reset(token)


class DirectConvolution:
    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        if weight.is_cuda and torch.is_autocast_enabled("cuda"):  # it would cast them again at every step
            precision = torch.get_autocast_dtype("cuda")
            weight, bias = weight.to(precision), bias.to(precision)
        self.weight, self.bias = weight.movedim(1, -1).contiguous().movedim(-1, 1), bias

    def __call__(self, *parts: Tensor) -> Tensor:
        maps = torch.cat(parts, dim=-1).movedim(-1, 1)
        return F.conv2d(maps, self.weight, self.bias, padding=self.weight.shape[-1] // 2).movedim(1, -1)


class Pointwise(nn.Linear):
    """A 1x1 convolution as a matrix product, which costs half as much for small maps on a CPU."""

    def forward(self, maps: Tensor) -> Tensor:
        return super().forward(maps.movedim(1, -1)).movedim(-1, 1)
