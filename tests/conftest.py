import os
from pathlib import Path

import pytest
import torch
from builders import pushers_plan, run_tiny, written


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def samples():
    if "CPLVID_SAMPLES" not in os.environ:
        pytest.skip("set CPLVID_SAMPLES to a folder with the real kth/ and robonet/ samples")
    return Path(os.environ["CPLVID_SAMPLES"])


@pytest.fixture(scope="session")
def tiny_data(tmp_path_factory):
    """Three labs of a few episodes. Tests that change it work on a copy."""
    return written(pushers_plan(), tmp_path_factory.mktemp("data") / "tiny #1 {a,b} [é]")


@pytest.fixture(scope="session")
def finished(tiny_data, tmp_path_factory):
    """The output folder of every method on `tiny_data`. Tests that change it work on a copy."""
    return run_tiny(tiny_data, tmp_path_factory.mktemp("runs") / "tiny")
