import shutil
import tarfile

import pytest
import torch

from .stored import HERE


@pytest.fixture(scope="module")
def old(request, tmp_path_factory):
    """The files as the module's `RELEASE` wrote them. No command is run on this copy."""
    with tarfile.open(HERE / f"{request.module.RELEASE}.tar.xz") as tar:
        tar.extractall(folder := tmp_path_factory.mktemp("released"), filter="data")
    return folder


@pytest.fixture
def take(old, tmp_path, monkeypatch):
    """Work beside a copy of the data, where the runs look for it. Return a function that copies more."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(HERE / "recipes")  # `evaluate` needs the module of a user's method

    def copy(name):
        return shutil.copytree(old / name, tmp_path / name)

    copy("data")
    shutil.copytree(HERE / "recipes", "recipes")
    return copy


@pytest.fixture(autouse=True)
def one_thread():
    """As when the fixtures were written. It is also the fastest for models this small."""
    usual = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(usual)
