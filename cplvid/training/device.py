"""Choosing the device, and setting the process up for it."""

import platform

import torch

from cplvid.errors import UserError


def set_up_device(name: str | None = None) -> torch.device:
    """Return the named device, or else the best at hand: CUDA, then MPS, then the CPU."""
    at_hand = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    available = [kind for kind, present in at_hand.items() if present]
    if name is not None and name not in available:
        raise UserError(f"This machine has no device '{name}'. Choose from {', '.join(available)}.")
    return torch.device(name or available[0])


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()} {device.type}, {torch.get_num_threads()} threads"
