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

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


@pytest.fixture
def gpu(monkeypatch):
    def install(capability, built=CUDA_13):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: capability is not None)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda gpu: capability)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda gpu: "Tesla V100")
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: built)

    monkeypatch.setattr(torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
    return install


@pytest.mark.parametrize(
    ("capability", "mps", "chosen"), [((9, 0), True, "cuda"), (None, True, "mps"), (None, False, "cpu")]
)
def test_the_best_device_at_hand_is_chosen(gpu, monkeypatch, capability, mps, chosen):
    gpu(capability)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert set_up_device().type == chosen
    assert set_up_device("cpu").type == "cpu"


@pytest.mark.parametrize(
    ("capability", "built"),
    [
        ((7, 5), CUDA_13),
        ((8, 9), CUDA_13),
        ((13, 0), CUDA_13),
        ((6, 1), ["sm_50", "sm_60", "sm_90a"]),
        ((9, 4), ["gfx90a", "gfx942"]),
    ],
)
def test_a_gpu_that_torch_was_built_for_is_used(gpu, capability, built):
    gpu(capability, built)
    assert set_up_device().type == "cuda"


@pytest.mark.parametrize(
    ("capability", "built", "advice"),
    [
        ((7, 0), CUDA_13, "CUDA 12.6"),
        ((6, 1), CUDA_13, "CUDA 12.6"),
        ((12, 0), ["sm_50", "sm_90"], "a newer CUDA"),
    ],
)
def test_a_gpu_with_no_kernels_is_passed_over_by_name(gpu, capsys, capability, built, advice):
    gpu(capability, built)
    assert set_up_device() == CPU
    assert "no kernels for the Tesla V100" in capsys.readouterr().err
    with pytest.raises(UserError, match=advice):
        set_up_device("cuda")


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


@pytest.mark.parametrize(
    "message",
    [
        "CUDA out of memory. Tried to allocate 20.00 MiB",
        "DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes",
        "DefaultCPUAllocator: not enough memory: you tried to allocate 9 bytes.",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "MPS backend out of memory (MPS allocated: 9.02 GB)",
        "Invalid buffer size: 36.00 GB",
        "std::bad_alloc",
    ],
)
def test_each_allocators_refusal_gets_the_advice(message):
    with pytest.raises(UserError, match=r"^Out of memory. While scoring"), explaining_lack_of_memory(64):
        raise RuntimeError(message)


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
