"""Sending a tensor to a device."""

import torch
from torch import Tensor


def sent(tensor: Tensor, device: torch.device) -> Tensor:
    """Do as `tensor.to(device)` does, but without waiting for a GPU to finish its work."""
    if tensor.is_cpu and torch.device(device).type == "cuda":
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
