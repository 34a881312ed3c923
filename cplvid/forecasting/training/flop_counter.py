"""torch's count of matrix products and convolutions, with the operators that it misses or miscounts."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Size
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from cplvid.core.device import full_precision
from cplvid.forecasting.models.layers.convolution import direct_convolutions


@contextmanager
def counting_flops() -> Iterator[FlopCounterMode]:
    """Fused kernels are turned off, since torch cannot see into them and they depend on the device."""
    aten = torch.ops.aten
    formulas = {getattr(aten, name): one for name, one in FORMULAS.items() if hasattr(aten, name)}
    with (
        direct_convolutions(),
        sdpa_kernel(SDPBackend.MATH),
        warnings.catch_warnings(action="ignore"),
        torch.backends.mkldnn.flags(enabled=False),
        torch.backends.cudnn.flags(enabled=False),
        full_precision(),  # which those flags turn off
        FlopCounterMode(display=False, custom_mapping=formulas) as counter,
    ):
        # Its hooks only share the count among modules, and fail on a view of a weight with autograd off.
        counter.mod_tracker.__exit__()
        fast_path = torch.backends.mha.get_fastpath_enabled()
        torch.backends.mha.set_fastpath_enabled(False)
        try:
            yield counter
        finally:
            torch.backends.mha.set_fastpath_enabled(fast_path)


def convolution_gradient(output: Size, maps: Size, weight: Size, *options: Any, **unused: Any) -> int:
    """Each gradient costs what the convolution did. torch's own count ignores a kernel's groups."""
    *_, transposed, _, _, wanted = options
    places = maps if transposed else output
    return 2 * places[0] * math.prod(places[2:]) * math.prod(weight) * sum(wanted[:2])


def attention(query: Size, key: Size, value: Size, *options: Any, **unused: Any) -> int:
    return 2 * math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1])


def attention_gradient(output: Size, *inputs: Any, **unused: Any) -> int:
    return 2 * attention(*inputs)


def product(left: Size, right: Size, **unused: Any) -> int:
    return 2 * math.prod(left) * (right[-1] if len(right) > 1 else 1)


def added_product(added: Size, left: Size, right: Size, **unused: Any) -> int:
    return product(left, right)


def bilinear(*inputs: Any, **unused: Any) -> int:
    """Three tensors are broadcast over the given new axes, multiplied and summed."""
    shapes = [list(shape) for shape in inputs[:3]]
    for shape, axes in zip(shapes, inputs[3:6], strict=True):
        for axis in sorted(axes):
            shape.insert(axis, 1)
    return 2 * math.prod(torch.broadcast_shapes(*shapes))


def recurrent(inputs: Size, state: list[Size], weights: list[Size], *options: Any, **unused: Any) -> int:
    return 2 * math.prod(inputs[:-1]) * sum(math.prod(weight) for weight in weights if len(weight) > 1)


def recurrent_gradient(*inputs: Any, **unused: Any) -> int:
    return 2 * recurrent(inputs[5], *inputs[7:])


FORMULAS: dict[str, Callable[..., int]] = {
    "convolution_backward": convolution_gradient,
    "_scaled_dot_product_flash_attention_for_cpu": attention,  # a model may ask for it by name
    "_scaled_dot_product_flash_attention_for_cpu_backward": attention_gradient,
    "_scaled_dot_product_attention_math_for_mps": attention,
    "_lstm_mps": recurrent,
    "lstm_mps_backward": recurrent_gradient,
    "_trilinear": bilinear,
    **dict.fromkeys(("mv", "dot", "vdot"), product),
    **dict.fromkeys(("addmv", "addmv_", "addbmm", "addbmm_", "addmm_", "baddbmm_"), added_product),
}
