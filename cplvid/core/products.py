"""Which library multiplies on this CPU. The processor decides and no timing, so that a seed has one result.

torch gives fp32 products to MKL, which on AMD's chips leaves AVX-512 unused. oneDNN uses it, and bf16 too.
The gain has been timed on a Zen 5 only. Intel's chips with AMX may gain as well, but have not been tried.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, Literal

import torch

from cplvid.core import ranks
from cplvid.core.console import warn
from cplvid.core.device import processor
from cplvid.core.errors import UserError

Products = Literal["default", "onednn"]
VARIABLE = "CPLVID_PRODUCTS"
OF_THE_RUN = ContextVar[Products | None]("products", default=None)


def fastest_products() -> Products:
    match os.environ.get(VARIABLE, ""):
        case "":
            return "onednn" if has_avx512() and "AMD" in processor() else "default"
        case "onednn":
            return "onednn" if has_avx512() else "default"
        case "default":
            return "default"
        case other:
            raise UserError(f"{VARIABLE} is '{other}'. Set it to default or onednn, or unset it.")


def uses_onednn() -> bool:
    return (OF_THE_RUN.get() or fastest_products()) == "onednn"


@contextmanager
def keeping_to(products: Products) -> Iterator[None]:
    """Multiply as a run did when it began, whatever this processor would choose."""
    if products == "onednn" and ranks.anyone(not has_avx512()):  # bf16 would take many times as long
        warn("This run began with oneDNN's products, which need AVX-512. Here it rounds a little otherwise.")
        products = "default"
    token = OF_THE_RUN.set(products)
    try:
        yield
    finally:
        OF_THE_RUN.reset(token)


@cache
def has_avx512() -> bool:
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


@contextmanager
def through_onednn() -> Iterator[None]:
    """torch has one way to give oneDNN an fp32 product, which is to allow it to round to bf16."""
    backend: Any = torch.backends.mkldnn  # its stub lacks `matmul`
    switch = backend.matmul
    before, switch.fp32_precision = switch.fp32_precision, "bf16"
    try:
        yield
    finally:
        switch.fp32_precision = before


@cache
def onednn_keeps_fp32() -> bool:
    """It takes up that offer only with Intel's AMX. The switch came with torch 2.9."""
    if not hasattr(torch.backends.mkldnn, "matmul") or "AMD" not in processor():
        return False
    fine = torch.full((256, 256), 1 + 2**-20, dtype=torch.float32, device="cpu")
    with through_onednn():
        return torch.equal(fine @ torch.eye(256, dtype=torch.float32, device="cpu"), fine)
