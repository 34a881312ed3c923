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
Steps = dict[object, tuple[Tensor, Tensor]]  # each one's input, and the gradient of its output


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
        self.steps: Steps = {}
        self.weight = weight.movedim(1, -1).contiguous().movedim(-1, 1).detach().bfloat16()
        self.bias = bias.detach().bfloat16()
        self.link = AllSteps.apply(weight, bias, self.steps)

    def __call__(self, *parts: Tensor) -> Tensor:
        maps = torch.cat(parts, dim=-1) if parts[1:] else parts[0]
        return OneStep.apply(maps, self.link, self.weight, self.bias, self.steps)


class OneStep(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, link: Tensor, weight: Tensor, bias: Tensor, steps: Steps) -> Tensor:
        ctx.save_for_backward(maps := maps.bfloat16(), weight)
        ctx.steps = steps
        if weight.dim() == 2:
            return F.linear(maps, weight, bias).float()
        return (
            F.conv2d(maps.movedim(-1, 1), weight, bias, padding=weight.shape[-1] // 2).movedim(1, -1).float()
        )

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (maps, weight), gradient = ctx.saved_tensors, gradient.bfloat16()
        ctx.steps[id(ctx)] = maps, gradient
        if weight.dim() == 2:
            return (gradient @ weight).float(), None, None, None, None
        return (
            gradients(maps, weight, gradient, (True, False, False))[0].movedim(1, -1).float(),
            None,
            None,
            None,
            None,
        )


class AllSteps(torch.autograd.Function):
    """Every step takes its output, so autograd comes here after the last of them."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, bias: Tensor, steps: Steps) -> Tensor:
        ctx.shape, ctx.steps = weight.shape, steps
        return weight.new_zeros(())

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor, Tensor, None]:
        maps, gradient = map(torch.cat, zip(*ctx.steps.values(), strict=True))
        ctx.steps.clear()
        kernel = maps.new_empty((*ctx.shape, 1, 1)[:4])
        _, of_weight, of_bias = gradients(maps, kernel, gradient, (False, True, True))
        return of_weight.reshape(ctx.shape), of_bias, None


def gradients(maps: Tensor, kernel: Tensor, gradient: Tensor, wanted: tuple[bool, ...]) -> tuple[Tensor, ...]:
    """Return those wanted of a convolution's maps, kernel and bias."""
    inputs, padding = (gradient.movedim(-1, 1), maps.movedim(-1, 1), kernel), kernel.shape[-1] // 2
    return torch.ops.aten.convolution_backward(
        *inputs, [len(kernel)], [1], [padding], [1], False, [0], 1, wanted
    )
