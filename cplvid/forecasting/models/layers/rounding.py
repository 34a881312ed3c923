"""Training small recurrent layers in bf16 on a CPU, where autocast would slow the layers around them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

ROUNDING = ContextVar("rounding", default=False)
Steps = dict[int, tuple[Tensor, Tensor]]  # the gradient of each one's output, and its input


@contextmanager
def rounding_cells() -> Iterator[None]:
    token = ROUNDING.set(True)
    try:
        yield
    finally:
        ROUNDING.reset(token)


def rounds_cells() -> bool:
    return not torch.compiler.is_compiling() and ROUNDING.get()


class RoundedLayer:
    """A convolution or a linear layer on channels-last fp32 maps, which multiplies in bf16.

    Build it once for a rollout. The weights' gradient is then one convolution over all of its time steps.
    """

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        kernel = weight if weight.dim() == 4 else weight[..., None, None]
        self.kernel = kernel.detach().to(torch.bfloat16, memory_format=torch.channels_last)
        self.bias = bias.detach().bfloat16()
        self.steps: Steps = {}
        self.link = AllSteps.apply(kernel, bias, self.kernel, self.steps)

    def __call__(self, *parts: Tensor) -> Tensor:
        maps = torch.cat(parts, dim=-1) if parts[1:] else parts[0]
        return OneStep.apply(maps, self.link, self.kernel, self.bias, self.steps)


class OneStep(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, link: Tensor, kernel: Tensor, bias: Tensor, steps: Steps) -> Tensor:
        ctx.save_for_backward(maps := maps.bfloat16().movedim(-1, 1), kernel)
        ctx.steps = steps
        return F.conv2d(maps, kernel, bias, padding=kernel.shape[-1] // 2).movedim(1, -1).float()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (maps, kernel), gradient = ctx.saved_tensors, gradient.bfloat16().movedim(-1, 1)
        ctx.steps[id(ctx)] = gradient, maps
        of_maps, _, _ = gradients(gradient, maps, kernel, (True, False, False))
        return of_maps.movedim(1, -1).float(), None, None, None, None


class AllSteps(torch.autograd.Function):
    """Every step takes its output, so autograd comes here after the last of them."""

    @staticmethod
    def forward(ctx: Any, kernel: Tensor, bias: Tensor, rounded: Tensor, steps: Steps) -> Tensor:
        ctx.save_for_backward(rounded)
        ctx.steps = steps
        return kernel.new_zeros(())

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor | None, ...]:
        gradient, maps = map(torch.cat, zip(*ctx.steps.values(), strict=True))
        ctx.steps.clear()
        return *gradients(gradient, maps, ctx.saved_tensors[0], (False, True, True))[1:], None, None


def gradients(gradient: Tensor, maps: Tensor, kernel: Tensor, wanted: tuple[bool, ...]) -> tuple[Tensor, ...]:
    """Return those that are wanted of a convolution's maps, kernel and bias."""
    layout = [1], [kernel.shape[-1] // 2], [1], False, [0], 1  # strides, padding and so on
    return torch.ops.aten.convolution_backward(gradient, maps, kernel, [len(kernel)], *layout, wanted)
