"""Convolutions of channels-last maps, in the way that is fastest for the device and the sizes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cplvid.core.sizes import Grid
from cplvid.forecasting.models.layers.products import linear, product

DIRECT = ContextVar("direct", default=False)
TILE = 4
# Where Winograd's polynomials are evaluated, beside infinity. These keep the relative error under 1e-5.
POINTS = {3: (0, 1, -1, 0.5, -2), 5: (0, 1, -1, 0.5, -0.5, 2, -2)}
# It takes maps (B, H, W, *), joins them along their channels, and returns (B, H, W, outputs).
Convolution = Callable[..., Tensor]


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


class Transforms(NamedTuple):
    kernel: Tensor  # (points^2, kernel^2)
    axis: Tensor  # (points * tiles, side): pads one axis, cuts it into overlapping tiles and transforms each
    output: Tensor  # (TILE^2, points^2)


@cache
@torch.inference_mode(False)  # a cached inference tensor would stop later training
def transforms(kernel: int, side: int) -> Transforms:
    points = TILE + kernel - 1

    def evaluation(terms: int) -> Tensor:
        finite = torch.tensor(POINTS[kernel], dtype=torch.float64)[:, None] ** torch.arange(terms)
        return torch.cat([finite, torch.eye(terms)[-1:]])

    padded = torch.eye(side + kernel - 1, dtype=torch.float64)[:, kernel // 2 : side + kernel // 2]
    axis = torch.einsum("np,tgn->ptg", evaluation(points).inverse(), padded.unfold(0, points, TILE))
    of_kernel, of_output = (torch.kron(evaluation(terms), evaluation(terms)) for terms in (kernel, TILE))
    return Transforms(*(one.float().contiguous() for one in (of_kernel, axis.flatten(0, 1), of_output.T)))


class WinogradConvolution:
    """Lavin and Gray's (2016), as four matrix products that autograd and vmap can follow.

    For a 4x4 tile of outputs it multiplies 64 times where a 5x5 kernel takes 400, and 36 where a 3x3 takes
    144. It keeps the grid's size. Build it once for a rollout: that transforms the weights.
    """

    def __init__(self, weight: Tensor, bias: Tensor, grid: Grid) -> None:
        outputs, inputs, kernel, _ = weight.shape
        self.down, self.across = (transforms(kernel, side) for side in grid)
        self.points, self.bias = TILE + kernel - 1, bias
        taps = weight.permute(3, 2, 1, 0).reshape(kernel**2, -1)
        self.weights = (self.down.kernel @ taps).view(-1, inputs, outputs)

    def __call__(self, *parts: Tensor) -> Tensor:
        (batch, rows, columns), points = parts[0].shape[:3], self.points
        maps = torch.cat([part.permute(1, 2, 0, 3) for part in parts], dim=3)
        # In this order of axes, no product needs its operand copied.
        along_rows = self.across.axis.expand(rows, -1, -1).bmm(maps.reshape(rows, columns, -1))
        along_both = self.down.axis.expand(points, -1, -1).bmm(
            along_rows.view(rows, points, -1).transpose(0, 1)
        )
        products = product(along_both.view(points**2, -1, maps.shape[3]), self.weights)
        tiles = product(self.down.output, products.flatten(1))
        tiles = tiles.view(TILE, TILE, rows // TILE, columns // TILE, batch, -1).permute(4, 2, 1, 3, 0, 5)
        return tiles.reshape(batch, rows, columns, -1).add_(self.bias)


class Pointwise(nn.Linear):
    """A 1x1 convolution as a matrix product, which costs half as much for small maps on a CPU."""

    def forward(self, maps: Tensor) -> Tensor:
        return linear(maps.movedim(1, -1), self.weight, self.bias).movedim(-1, 1)
