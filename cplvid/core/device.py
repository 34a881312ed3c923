"""Choosing the device, and setting the process up for it."""

import ctypes
import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from cplvid.core import ranks
from cplvid.core.errors import UserError

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def set_up_device(name: str | None = None) -> torch.device:
    """Return the named device, or else the best at hand: CUDA, then MPS, then the CPU."""
    mps = torch.backends.mps.is_available() and not ranks.launched()  # DDP does not run on it
    at_hand = {"cuda": torch.cuda.is_available(), "mps": mps, "cpu": True}
    available = [kind for kind, present in at_hand.items() if present]
    if name is not None and name not in available:
        raise UserError(f"This machine has no device '{name}'. Choose from {', '.join(available)}.")
    keep_freed_memory()
    device = torch.device(name or available[0])
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True
        if ranks.launched():
            return own_gpu(int(os.environ["LOCAL_RANK"]))
    return device


def own_gpu(local_rank: int) -> torch.device:
    if local_rank >= (gpus := torch.cuda.device_count()):
        raise UserError(f"Each process needs a GPU, and this machine has {gpus}. Lower --nproc-per-node.")
    torch.cuda.set_device(local_rank)
    return torch.device("cuda", local_rank)


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Do as `tensor.to(device)` does, but without waiting for a GPU to finish its work."""
    if tensor.is_cpu and torch.device(device).type == "cuda":
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def keep_freed_memory() -> None:
    """Stop glibc from handing a step's activations back to the kernel, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_TRIM_THRESHOLD, -1)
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
            "Out of memory. While scoring, lower evaluation.batch_size with --set; while training, "
            "speed.clips_per_pass. The run then resumes. In a control recipe, lower the agent's "
            "buffer_frames or batch_size, and start again with --overwrite."
        ) from error


def describe(device: torch.device) -> str:
    processes = f"{ranks.count} x " if ranks.count > 1 else ""
    if device.type == "cuda":
        return processes + torch.cuda.get_device_name(device)
    return f"{processes}{platform.machine()} {device.type}, {torch.get_num_threads()} threads"
