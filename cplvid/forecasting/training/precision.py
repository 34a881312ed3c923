"""What is rounded to bf16 in training, and whether a CPU gains from that."""

from contextlib import AbstractContextManager

import torch

from cplvid.core.products import uses_onednn
from cplvid.forecasting.models.base import Forecaster
from cplvid.forecasting.models.layers.rounding import rounding_cells
from cplvid.forecasting.models.layers.st_lstm import SlimSTLSTMCell


def cpu_gains_from_bf16(model: Forecaster) -> bool:
    """The published cell does not: its 5x5 kernels are faster by Winograd's algorithm, which needs fp32."""
    return uses_onednn() and (getattr(model, "cpu_bf16", False) or has_slim_cells(model))


def in_bf16(model: Forecaster, device: torch.device) -> AbstractContextManager[object]:
    if device.type == "cpu" and uses_onednn() and has_slim_cells(model):
        return rounding_cells()
    return torch.autocast(device.type, torch.bfloat16)


def has_slim_cells(model: Forecaster) -> bool:
    return any(isinstance(module, SlimSTLSTMCell) for module in model.modules())
