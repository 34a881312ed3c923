"""The convolution of a tiled code, without the tiling."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from cplvid.models.conditioning import TiledConditioning


def tuned_conditioning(conditioning: nn.Module) -> Callable[[Tensor, Tensor], Tensor]:
    return partial(untiled, conditioning) if type(conditioning) is TiledConditioning else conditioning


def untiled(conditioning: TiledConditioning, code: Tensor, task: Tensor) -> Tensor:
    """A code that is constant in space makes one kernel. Each place sums its taps that fall on the grid."""
    weight, bias, grid = conditioning.convolution.weight, conditioning.convolution.bias, conditioning.grid
    assert bias is not None
    kernels = torch.einsum("bc,hct->bht", code, weight.flatten(2)) + conditioning.task_kernels(task)
    maps = conditioning.norm((kernels @ conditioning.taps + bias[:, None]).unflatten(2, (grid, grid)))
    return maps.movedim(1, -1).contiguous().movedim(-1, 1)  # channels last, as the cells take them
