"""Choosing the device, and setting the process up for it."""

import ctypes
import os
import platform
import re
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cplvid.core import ranks
from cplvid.core.console import warn
from cplvid.core.errors import UserError
from cplvid.core.resources import cores, threads_are_given

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h
RESIDENT_HOST_BYTES = 500_000_000
RESIDENT_GPU_SHARE = 8  # one part in so many of what is free, which leaves room for other processes too
CPU_INFO = Path("/proc/cpuinfo")


def set_up_device(name: str | None = None) -> torch.device:
    """Return the named device, or else the best at hand: CUDA, then MPS, then the CPU."""
    mps = torch.backends.mps.is_available() and not ranks.launched()  # DDP does not run on it
    at_hand = {"cuda": torch.cuda.is_available(), "mps": mps, "cpu": True}
    available = [kind for kind, present in at_hand.items() if present]
    if name is not None and name not in available:
        raise UserError(f"This machine has no device '{name}'. Choose from {', '.join(available)}.")
    keep_freed_memory()
    if not threads_are_given() and torch.get_num_threads() > cores():  # torch knows of no cgroup's quota
        torch.set_num_threads(cores())
    device = torch.device(name or available[0])
    if device.type != "cuda":
        return device
    device = own_gpu(int(os.environ["LOCAL_RANK"])) if ranks.launched() else device
    if lack := lack_of_kernels():
        if name or ranks.launched():
            raise UserError(lack)
        warn(f"{lack} Until then, the CPU is used.")
        return torch.device("cpu")
    # Turning this off would not make runs repeat exactly, as some kernels add in no fixed order.
    torch.backends.cudnn.benchmark = True
    return device


def lack_of_kernels(gpu: int | None = None) -> str:
    """Say so if this torch cannot run on the GPU. It calls such a GPU available all the same."""
    try:
        torch.ones(1, device="cuda" if gpu is None else f"cuda:{gpu}")
    except RuntimeError as error:
        if "no kernel image" in str(error):  # any other error comes again where it can be explained
            return (
                f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(gpu)}. "
                "Install a build for CUDA 12.6 if the GPU is old, or for a newer CUDA if it is new."
            )
    return ""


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


def room_for_data(device: torch.device, asked: int | None) -> int:
    """Return the bytes that training data may take on the device."""
    if asked is not None:
        return asked
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] // RESIDENT_GPU_SHARE
    return RESIDENT_HOST_BYTES


def keep_freed_memory() -> None:
    """Stop glibc from handing a step's activations back to the kernel, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_TRIM_THRESHOLD, -1)
        mallopt(M_MMAP_THRESHOLD, 2**25)


@contextmanager
def full_precision() -> Iterator[None]:
    """Keep fp32 whole. cuDNN by default, and matrix products if anyone has asked, round it to TF32."""
    backends: Any = torch.backends
    with ExitStack() as restoring:
        try:
            products, convolutions = torch.get_float32_matmul_precision(), backends.cudnn.allow_tf32
        except RuntimeError:  # since 2.9 torch has two sets of switches, and a process must keep to one
            for owner in (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn):
                restoring.callback(setattr, owner, "fp32_precision", owner.fp32_precision)
                owner.fp32_precision = "ieee"
        else:
            restoring.callback(setattr, backends.cudnn, "allow_tf32", convolutions)
            backends.cudnn.allow_tf32 = False
            if products != "highest":
                restoring.callback(torch.set_float32_matmul_precision, products)
                torch.set_float32_matmul_precision("highest")
        yield


def describe(device: torch.device) -> str:
    processes = f"{ranks.count} x " if ranks.count > 1 else ""
    if device.type == "cuda":
        return processes + torch.cuda.get_device_name(device)
    return f"{processes}{platform.machine()} {device.type}, {torch.get_num_threads()} threads"


def machine(device: torch.device) -> str:
    """Name all that two times must share to be compared. It is blank if the processor is not known."""
    return f"{describe(device)} on {processor()}" if processor() else ""


@cache
def processor() -> str:
    with suppress(OSError, subprocess.CalledProcessError):
        if platform.system() == "Linux":
            return processor_in(CPU_INFO.read_text(encoding="utf-8", errors="replace"))
        if platform.system() == "Darwin":
            return subprocess.check_output(["sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
        return platform.processor()
    return ""


def processor_in(cpu_info: str) -> str:
    """A virtual machine gives many processors one name, and Arm gives none, so their numbers are added."""
    fields = dict(re.findall(r"^(\w[\w ]*?)[ \t]*: (.+)$", cpu_info, re.MULTILINE))
    numbers = [f"{key} {fields[key]}" for key in ("model", "CPU implementer", "CPU part") if key in fields]
    return ", ".join(filter(None, [" ".join(fields.get("model name", "").split()), *numbers]))
