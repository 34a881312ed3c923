"""What is rounded to bf16 in training, and whether a CPU gains from that."""

import math
from contextlib import AbstractContextManager

import torch

from cplvid.core.products import uses_onednn
from cplvid.forecasting.models.base import Forecaster
from cplvid.forecasting.models.layers.rounding import rounding_cells
from cplvid.forecasting.models.layers.st_lstm import SlimSTLSTMCell

LARGE_CELL = 2**21  # multiplications for a frame; fewer do not repay the casts and the trial


def cpu_gains_from_bf16(model: Forecaster) -> bool:
    """The published cell does not: its 5x5 kernels are faster by Winograd's algorithm, which needs fp32."""
    large = any(
        one.from_x_and_h.weight.numel() * math.prod(one.grid) >= LARGE_CELL for one in slim_cells(model)
    )
    return uses_onednn() and (getattr(model, "cpu_bf16", False) or large)


def in_bf16(model: Forecaster, device: torch.device) -> AbstractContextManager[object]:
    if device.type == "cpu" and uses_onednn() and slim_cells(model):
        return rounding_cells()
    return torch.autocast(device.type, torch.bfloat16)


def slim_cells(model: Forecaster) -> list[SlimSTLSTMCell]:
    return [module for module in model.modules() if isinstance(module, SlimSTLSTMCell)]
