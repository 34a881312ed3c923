"""The report: what the machine has, and then each check."""

import os
import platform
from collections.abc import Iterator
from importlib.metadata import distributions
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from cplvid.core.console import stdout
from cplvid.core.device import describe, lack_of_kernels, set_up_device
from cplvid.diagnosis import pictures, training
from cplvid.diagnosis.findings import Finding, attempted
from cplvid.ingest.preparation import write_prepared
from cplvid.ingest.sources.dispatch import plan_for
from cplvid.records.code import Code

LIBRARIES = ("av", "decord2", "dm-control", "h5py", "metaworld", "mujoco", "numpy", "pandas", "pillow")


def machine() -> Iterator[str]:
    yield f"{Code.of().label}, Python {platform.python_version()}"
    yield f"{platform.platform()}, {os.cpu_count()} cores, {torch.backends.cpu.get_cpu_capability()}"
    yield f"torch {torch.__version__}, CUDA {torch.version.cuda or 'none'}"
    installed = {str(one.name).lower().replace("_", "-"): one.version for one in distributions()}
    yield ", ".join(f"{name} {installed[name]}" for name in LIBRARIES if name in installed)


def gpus() -> Iterator[Finding]:
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        gpu = torch.cuda.get_device_properties(index)
        facts = f"{gpu.name}, {gpu.total_memory / 2**30:.0f} GiB, compute capability {gpu.major}.{gpu.minor}"
        lack = lack_of_kernels(index)
        yield Finding(f"GPU {index}", "FAILED" if lack else "ok", lack or facts)


def examine(name: str | None) -> Iterator[Finding]:
    yield from attempted("GPUs", gpus)
    device = set_up_device(name)
    yield Finding("device", "ok", describe(device))
    with TemporaryDirectory() as scratch:
        yield from attempted("preparing data", preparing, data := Path(scratch, "data"))
        for model in training.MODELS:
            yield from attempted(model, training.forecasting, model, data, device)
        yield from attempted("Dreamer", training.control, device)
        yield from attempted("decoding", pictures.decoding, Path(scratch))
    for suite in ("pushers", "dmc"):
        yield from attempted(f"rendering {suite}", pictures.rendering, suite)


def preparing(folder: Path) -> Iterator[Finding]:
    with stdout.capture():  # its progress is no part of the report
        manifest = write_prepared(plan_for("pushers", None, ["oak"], None, 2), folder, workers=1)
    detail = f"three simulated episodes have the fingerprint {manifest.fingerprint[:12]}"
    yield Finding("preparing data", "ok", detail)
