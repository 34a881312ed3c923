"""Choosing a device, its precision, and running out of its memory."""

import pytest
import torch
from builders import CPU, TINY, run_recipe, tiny_recipe

from cplvid import api
from cplvid.core.device import full_precision, set_up_device
from cplvid.core.errors import UserError
from cplvid.core.memory import explaining_lack_of_memory
from cplvid.forecasting.metrics.pixels import PSNR
from cplvid.forecasting.strategies.base import Strategy


@pytest.fixture
def gpu(monkeypatch):
    """Return a function that installs a GPU whose kernels fail with the given message, or work."""

    def install(failure=None):
        def ones(*size, device):
            if failure:
                raise RuntimeError(f"CUDA error: {failure}")

        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda gpu: "Tesla V100")
        monkeypatch.setattr(torch, "ones", ones)

    monkeypatch.setattr(torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
    return install


def test_the_best_device_at_hand_is_chosen(gpu, monkeypatch):
    assert set_up_device() == CPU
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert set_up_device().type == "mps"
    gpu()
    assert set_up_device().type == "cuda"
    assert set_up_device("cpu") == CPU


def test_a_gpu_with_no_kernels_is_passed_over_by_name(gpu, capsys):
    gpu("no kernel image is available for execution on the device")
    assert set_up_device() == CPU
    assert "Tesla V100" in capsys.readouterr().err
    with pytest.raises(UserError, match="kernels"):
        set_up_device("cuda")


def test_a_full_gpu_is_not_taken_for_an_old_one(gpu):
    gpu("out of memory")
    assert set_up_device().type == "cuda"


def rounds_to_tf32():
    return [torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32]


def test_full_precision_leaves_a_users_choice_as_it_was(request):
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_float32_matmul_precision("high")
    with full_precision():
        assert rounds_to_tf32() == [False, False]
    assert rounds_to_tf32() == [True, True]


@pytest.mark.skipif(torch.__version__ < "2.9", reason="these switches came with torch 2.9")
def test_full_precision_also_follows_torchs_newer_switches(request):
    products, convolutions = torch.backends.cuda.matmul, torch.backends.cudnn.conv
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    products.fp32_precision = "tf32"
    with full_precision():
        assert products.fp32_precision == convolutions.fp32_precision == "ieee"
    assert products.fp32_precision == convolutions.fp32_precision == "tf32"


def test_scoring_the_contract_and_predict_never_round_to_tf32(tiny_data, tmp_path, monkeypatch):
    seen, predict = [], Strategy.predict

    def noting(*arguments):
        seen.append(any(rounds_to_tf32()))
        return predict(*arguments)

    monkeypatch.setattr(Strategy, "predict", noting)
    run_recipe(tiny_recipe({"methods": ["cpl-base"], "actions": False}), tiny_data, tmp_path, CPU)
    api.check("cpl-base", data=tiny_data, overrides=TINY, device="cpu")
    api.TrainedModel(tmp_path / "cpl-base/seed0", "cpu").forecast(torch.rand(4, 3, 16, 16))
    assert seen and not any(seen)


def test_a_refused_allocation_gets_the_advice():
    with pytest.raises(UserError, match="batch_size"), explaining_lack_of_memory(64):
        torch.empty(2**60, dtype=torch.uint8)


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory")])
def test_so_does_a_gpus(error):
    with pytest.raises(UserError, match="batch_size"), explaining_lack_of_memory(64):
        raise error


def test_another_error_is_not_blamed_on_memory():
    with pytest.raises(RuntimeError, match="shapes"), explaining_lack_of_memory():
        raise RuntimeError("mat1 and mat2 shapes cannot be multiplied")


@pytest.mark.parametrize(("owner", "name"), [(PSNR, "__call__"), (Strategy, "predict")])
def test_a_huge_frame_is_blamed_before_the_batch(tmp_path, monkeypatch, owner, name):
    def failing(*arguments):
        raise MemoryError

    monkeypatch.setattr(owner, name, failing)
    frames = torch.rand(2, 10, 256, 256)
    data = api.prepare_arrays({"a": frames}, tmp_path / "data", axes="NTHW")
    recipe = tiny_recipe({"methods": ["persistence"], "frame_size": 256, "actions": False})
    with pytest.raises(
        UserError, match=r"^Out of memory. Frames of 256x256 take 16 times .* Lower frame_size"
    ):
        run_recipe(recipe, data, tmp_path / "runs", CPU)
