import os
import sys
from functools import cache
from pathlib import Path

import hdf5plugin  # noqa: F401 (imported after netCDF4, it cannot write Blosc with h5py 3.16)
import pytest
import torch
from builders import pushers_plan, run_tiny, written
from hypothesis import settings

from cplvid.cli import main

pytest_plugins = ["cpu_graphs", "cpu_times", "no_skips", "stand_ins"]

# With the threads given, no command starts workers unless a test asks for jobs.
os.environ.setdefault("OMP_NUM_THREADS", str(torch.get_num_threads()))

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=["too_slow"]
)
settings.load_profile("seeded")
# So that tests round alike on every processor. Those of oneDNN ask for it.
os.environ.setdefault("CPLVID_PRODUCTS", "default")


@pytest.fixture(autouse=True)
def seeded(on_the_cpu):
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def on_the_cpu(request, monkeypatch):
    """Commands take a GPU if they see one, and its rounding would fail exact comparisons with the CPU."""
    if not request.node.get_closest_marker("gpu"):
        for backend in (torch.cuda, torch.backends.mps):
            monkeypatch.setattr(backend, "is_available", cache(lambda: False))  # torch unwraps it
        # torch's own also seeds each kind of GPU, and formats a traceback for each.
        monkeypatch.setattr(torch, "manual_seed", lambda seed: torch.default_generator.manual_seed(int(seed)))
    elif not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")


@pytest.fixture(autouse=True, scope="module")
def own_plugins(tmp_path_factory):
    """Forget a file's plug-ins, as another file in this process may have its own under the same names."""
    usual = list(sys.path)
    yield
    sys.path[:] = usual
    homes = (str(tmp_path_factory.getbasetemp()), str(Path(__file__).parent / "released" / "recipes"))
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(homes):
            del sys.modules[name]


@pytest.fixture(scope="session")
def samples():
    if "CPLVID_SAMPLES" not in os.environ:
        pytest.skip("set CPLVID_SAMPLES to a folder with the real kth/, robonet/ and lerobot/ samples")
    return Path(os.environ["CPLVID_SAMPLES"])


@pytest.fixture(scope="session")
def tiny_data(tmp_path_factory):
    """Three labs of a few episodes. Tests that change it work on a copy."""
    return written(pushers_plan(), tmp_path_factory.mktemp("data") / "tiny #1 {a,b} [é]")


@pytest.fixture(scope="session")
def finished(tiny_data, tmp_path_factory):
    """The output folder of every method on `tiny_data`. Tests that change it work on a copy."""
    return run_tiny(tiny_data, tmp_path_factory.mktemp("runs") / "tiny")


@pytest.fixture
def cplvid(monkeypatch, capsys, tmp_path):
    """Run a command in an empty folder. Return its status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["cplvid", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return invoke


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("CPLVID_CACHE", str(tmp_path_factory.mktemp("cache")))
