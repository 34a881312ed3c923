"""The layers' matrix products, which are oneDNN's where `core/products.py` says so and they are large."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from cplvid.core.products import onednn_keeps_fp32, through_onednn, uses_onednn

LARGE = 2**22  # multiplications; fewer do not repay a call of oneDNN


def product(a: Tensor, b: Tensor) -> Tensor:
    """Multiply two matrices, or two stacks of as many."""
    return OneDnnProduct.apply(a, b) if suits_onednn(a, b.shape[-1]) else a @ b


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if not suits_onednn(x, len(weight)):
        return F.linear(x, weight, bias)
    outputs = OneDnnProduct.apply(x.flatten(0, -2), weight.T)
    return (outputs if bias is None else outputs + bias).unflatten(0, x.shape[:-1])


def suits_onednn(a: Tensor, columns: int) -> bool:
    if not on_onednn(a) or a.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
        return False
    return a.numel() * columns >= LARGE and onednn_keeps_fp32()


def on_onednn(values: Tensor) -> bool:
    return not torch.compiler.is_compiling() and values.is_cpu and uses_onednn()


class OneDnnProduct(torch.autograd.Function):
    """torch's switch holds for the whole process, so it is on only during a product or its gradient."""

    generate_vmap_rule = True

    @staticmethod
    def forward(a: Tensor, b: Tensor) -> Tensor:
        with through_onednn():
            return a @ b

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
        (a, b), (for_a, for_b) = inputs, ctx.needs_input_grad
        ctx.save_for_backward(a if for_b else None, b if for_a else None)  # Winograd's products are large

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (a, b), (for_a, for_b) = ctx.saved_tensors, ctx.needs_input_grad
        with through_onednn():
            return gradient @ b.mT if for_a else None, a.mT @ gradient if for_b else None
