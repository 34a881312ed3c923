"""Timing two ways of doing a job in turns, so that background load affects both equally."""

import multiprocessing
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from statistics import median
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from cplvid.core.device import full_precision
from cplvid.nn.trials import Trials

TURN_SECONDS = 2.0
PERTURBATION = 0.3
Measured = TypeVar("Measured")


class Workload(NamedTuple):
    work: Callable[[], object]  # returns only when the device has finished
    items: int
    step: Callable[[], object] | None = None  # where `work` takes several

    def speed(self) -> float:
        """Work for one turn. Return the items a second."""
        started, done = time.perf_counter(), 0
        while not done or time.perf_counter() - started < TURN_SECONDS:
            self.work()
            done += self.items
        return done / (time.perf_counter() - started)

    def profile(self, device: torch.device) -> str:
        """Return a table of the slowest kernels or operators in one step."""
        cuda, kinds = device.type == "cuda", torch.profiler.ProfilerActivity
        with torch.profiler.profile(activities=[kinds.CUDA if cuda else kinds.CPU]) as profile:
            (self.step or self.work)()
            torch.get_device_module(device).synchronize()
        order = "self_device_time_total" if cuda else "self_cpu_time_total"
        return profile.key_averages().table(order, row_limit=40, max_name_column_width=120)


class Case(NamedTuple):
    plain: Workload | None
    tuned: Workload
    error: Callable[[], float] | None  # how far the tuned way's results are from the plain way's
    trials: Trials | None = None  # of the tuned way's shortcuts


def time_alternately(case: Case, rounds: int, device: torch.device) -> dict[str, float]:
    """Return the median speeds, their ratio, the tuned way's peak memory and its error."""
    case.tuned.work()
    peak = peak_megabytes(device)  # before the plain way can raise it
    with full_precision():  # training may round to TF32 when it is timed, but not when it is compared
        error = case.error() if case.error else float("nan")
    if case.plain:
        case.plain.work()
    turns = [(case.plain.speed() if case.plain else float("nan"), case.tuned.speed()) for _ in range(rounds)]
    plain, tuned = map(median, zip(*turns, strict=True))
    return {"plain": plain, "tuned": tuned, "ratio": tuned / plain, "peak_memory_mb": peak, "error": error}


@torch.no_grad()
def perturb(weights: Iterable[Tensor], scale: float = 1.0) -> None:
    """Perturb the weights. An untrained `fast` model copies its input, which would hide any difference."""
    for weight in weights:
        weight.add_(torch.randn_like(weight), alpha=scale * PERTURBATION / weight[0].numel() ** 0.5)


@torch.no_grad()
def relative_error(pairs: Iterable[tuple[Tensor, Tensor]]) -> float:
    """Return the largest |tuned - plain| / |plain| of any pair, or NaN if there is one."""
    errors = [
        (tuned.float() - plain.float()).norm() / plain.float().norm().clamp(min=1e-30)
        for tuned, plain in pairs
    ]
    return float(torch.stack([error.cpu() for error in errors]).max())


def peak_megabytes(device: torch.device) -> float:
    """Return the most that this process or one of its workers has held, on a GPU if that is the device."""
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device) / 1e6
    try:
        import resource
    except ImportError:  # Windows keeps no account of workers that have ended
        return float("nan")
    most = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return most * (1 if sys.platform == "darwin" else 1024) / 1e6


def in_new_process(measure: Callable[..., Measured], *arguments: object) -> Measured:
    """A process's peak memory cannot be reset, so each measurement gets its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()
