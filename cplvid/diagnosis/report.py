"""The report: what the machine has, and then each check."""

import os
import platform
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import distributions
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from cplvid.core.console import stdout
from cplvid.core.device import describe, lack_of_kernels, set_up_device
from cplvid.core.errors import UnusableFile
from cplvid.diagnosis import pictures, training
from cplvid.diagnosis.findings import Finding
from cplvid.envs import simulators
from cplvid.ingest.preparation import write_prepared
from cplvid.ingest.sources.dispatch import plan_for
from cplvid.ingest.workers import outcomes, within
from cplvid.records.code import Code

LIBRARIES = ("av", "decord2", "dm-control", "h5py", "metaworld", "mujoco", "numpy", "pandas", "pillow")
WORKER_SECONDS = 120


def machine() -> Iterator[str]:
    yield f"{Code.of().label}, Python {platform.python_version()}"
    yield f"{platform.platform()}, {os.cpu_count()} cores, {torch.backends.cpu.get_cpu_capability()}"
    yield f"torch {torch.__version__}, CUDA {torch.version.cuda or 'none'}"
    installed = {str(one.name).lower().replace("_", "-"): one.version for one in distributions()}
    yield ", ".join(f"{name} {installed[name]}" for name in LIBRARIES if name in installed)


def gpus(name: str) -> Iterator[Finding]:
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        gpu = torch.cuda.get_device_properties(index)
        facts = f"{gpu.name}, {gpu.total_memory / 2**30:.0f} GiB, compute capability {gpu.major}.{gpu.minor}"
        lack = lack_of_kernels(index)
        yield Finding(f"{name} {index}", "FAILED" if lack else "ok", lack or facts)


def examine(name: str | None) -> Iterator[Finding]:
    yield from attempted("GPU", gpus)
    device = set_up_device(name)
    yield Finding("device", "ok", describe(device))
    with TemporaryDirectory() as scratch:
        data, video = Path(scratch, "data"), Path(scratch, "colours.mp4")
        yield from attempted("preparing data", preparing, data)
        for model in training.MODELS:
            yield from attempted(model, training.forecasting, data, device)
        yield from attempted("Dreamer", training.control, device)
        yield from attempted("decoding", in_a_worker, partial(pictures.decode, video))
    yield from attempted("rendering pushers", in_a_worker, partial(pictures.render, "pushers"))
    if simulators.installed():
        yield from attempted("rendering dmc", in_a_worker, partial(pictures.render, "dmc"))
    else:
        yield Finding("rendering dmc", "skipped", "the extra `control` is not installed")


def attempted(name: str, check: Callable[..., Iterator[Finding]], *arguments: object) -> Iterator[Finding]:
    """Call a check with its name. Whatever goes wrong is a finding, and the other checks still run."""
    try:
        yield from check(name, *arguments)
    except Exception as error:
        yield Finding(name, "FAILED", f"{type(error).__name__}: {error}".splitlines()[0])


def in_a_worker(name: str, check: Callable[[], tuple[bool, str]]) -> Iterator[Finding]:
    """A driver or a codec that fails may crash its process."""
    [outcome] = outcomes([partial(within, WORKER_SECONDS, check)], workers=1)
    if isinstance(outcome, UnusableFile):
        outcome = False, "its process crashed or hung, or could not read its own file"
    yield Finding(name, "ok" if outcome[0] else "FAILED", outcome[1])


def preparing(name: str, folder: Path) -> Iterator[Finding]:
    with stdout.capture():  # its progress is no part of the report
        manifest = write_prepared(plan_for("pushers", tasks=["oak"], episodes=2), folder, workers=1)
    yield Finding(name, "ok", f"three simulated episodes have the fingerprint {manifest.fingerprint[:12]}")
