"""Choosing the device, and setting the process up for it."""

import ctypes
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from cplvid.errors import UserError

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def set_up_device(name: str | None = None) -> torch.device:
    """Return the named device, or else the best at hand: CUDA, then MPS, then the CPU."""
    at_hand = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    available = [kind for kind, present in at_hand.items() if present]
    if name is not None and name not in available:
        raise UserError(f"This machine has no device '{name}'. Choose from {', '.join(available)}.")
    keep_freed_memory()
    return torch.device(name or available[0])


def keep_freed_memory() -> None:
    """Stop glibc from handing a step's activations back to the kernel, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_TRIM_THRESHOLD, 2**30)
        mallopt(M_MMAP_THRESHOLD, 2**25)


@contextmanager
def explaining_lack_of_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # Only CUDA has an error type for this.
        if isinstance(error, RuntimeError) and not re.search(
            "out of memory|can't allocate memory", str(error)
        ):
            raise
        raise UserError(
            "Out of memory. While scoring, lower evaluation.batch_size with --set: the run then resumes. "
            "While training, lower training.batch_size."
        ) from error


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()} {device.type}, {torch.get_num_threads()} threads"
