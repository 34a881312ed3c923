import json

import pytest
import torch
from builders import random_clips, run_recipe, same_state, scrambled, tiny_recipe
from torch.nn import functional as F

from cplvid.core import products
from cplvid.core.errors import UserError
from cplvid.data.clips import ClipShape
from cplvid.forecasting.models.layers.products import OneDnnProduct
from cplvid.forecasting.models.layers.rounding import RoundedLayer
from cplvid.forecasting.training import precision
from cplvid.forecasting.training.gradients import Gradients
from cplvid.forecasting.training.loop import TrainingLoop
from cplvid.forecasting.training.precision import cpu_gains_from_bf16
from cplvid.records.run import RunFolder
from cplvid.runner.checkpoint import Checkpoint
from cplvid.speed.reference import plain_twin
from cplvid.speed.timing import relative_error

CPU = torch.device("cpu")
SHAPE = ClipShape(context=4, horizon=3, channels=3, size=16, action_size=2)
ZEN_5, ZEN_3, XEON = ("AMD EPYC", True), ("AMD EPYC 7763", False), ("Intel(R) Xeon(R) Platinum 8488C", True)
with_the_switch = pytest.mark.skipif(torch.__version__ < "2.9", reason="the switch came with torch 2.9")


@pytest.fixture
def move_to(monkeypatch):
    products.onednn_keeps_fp32()  # that is found out once, on the true processor
    monkeypatch.delenv(products.VARIABLE)
    monkeypatch.setattr(precision, "LARGE_CELL", 0)

    def move(name, avx512):
        monkeypatch.setattr(products, "processor", lambda: name)
        monkeypatch.setattr(products, "has_avx512", lambda: avx512)

    return move


@pytest.mark.parametrize(
    ("chip", "asked", "chosen"),
    [
        (ZEN_5, "", "onednn"),
        (ZEN_3, "", "default"),
        (XEON, "", "default"),
        (ZEN_5, "default", "default"),
        (XEON, "onednn", "onednn"),
        (ZEN_3, "onednn", "default"),
    ],
)
def test_the_processor_chooses_unless_the_user_does(move_to, monkeypatch, chip, asked, chosen):
    move_to(*chip)
    monkeypatch.setenv(products.VARIABLE, asked)
    assert products.fastest_products() == chosen


@pytest.mark.parametrize(("hidden", "gains"), [(8, False), (48, True)])
def test_only_a_large_cell_trains_in_bf16(monkeypatch, hidden, gains):
    monkeypatch.setattr(precision, "uses_onednn", lambda: True)
    strategy = scrambled("cpl-base", SHAPE, tiny_recipe({"mixture.hidden": hidden}).settings)
    assert cpu_gains_from_bf16(strategy.model) == gains


def test_an_unknown_library_is_refused(monkeypatch):
    monkeypatch.setenv(products.VARIABLE, "mkl")
    with pytest.raises(UserError, match=products.VARIABLE):
        products.fastest_products()


def test_without_avx512_a_run_goes_on_in_the_default_way_and_says_so(move_to, capsys):
    move_to(*ZEN_3)
    with products.keeping_to("onednn"):
        assert not products.uses_onednn()
    assert "AVX-512" in capsys.readouterr().err


@with_the_switch
def test_a_library_that_takes_up_the_offer_to_round_is_not_used(move_to, monkeypatch):
    move_to(*ZEN_5)
    monkeypatch.setattr(products, "through_onednn", lambda: torch.autocast("cpu", torch.bfloat16))
    assert not products.onednn_keeps_fp32.__wrapped__()


@with_the_switch
def test_onednns_product_has_its_gradients_under_vmap_and_leaves_torchs_switch_alone():
    a, b = (torch.randn(2, 3, *size, dtype=torch.float64, requires_grad=True) for size in ((2, 4), (4, 3)))
    before = torch.backends.mkldnn.matmul.fp32_precision
    torch.testing.assert_close(torch.vmap(OneDnnProduct.apply)(a, b), a @ b)
    assert torch.autograd.gradcheck(torch.vmap(OneDnnProduct.apply), (a, b), fast_mode=True)
    assert torch.backends.mkldnn.matmul.fp32_precision == before


@with_the_switch
def test_a_product_with_a_constant_keeps_only_that_for_its_gradient():
    constant, maps = torch.randn(2, 3), torch.randn(3, 50, requires_grad=True)
    outputs = OneDnnProduct.apply(constant, maps)
    assert [one.shape for one in outputs.grad_fn.saved_tensors if one is not None] == [constant.shape]
    torch.testing.assert_close(torch.autograd.grad(outputs.sum(), maps)[0], constant.T @ torch.ones(2, 50))


@pytest.mark.parametrize("kernel", [(), (3, 3)], ids=["linear", "convolution"])
def test_a_rounded_layer_sums_its_weights_gradient_over_the_steps_once(kernel):
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((2, 4, 6, 3), (3, 6, *kernel), (3,))]
    first, weight, bias = inputs

    def exact(*parts):
        maps = torch.cat(parts, -1).movedim(-1, 1)
        return F.conv2d(maps, weight if kernel else weight[..., None, None], bias, padding="same").movedim(
            1, -1
        )

    results = []
    for layer in (RoundedLayer(weight, bias), exact):
        last = layer(first, layer(first, layer(first, -first)))
        torch.autograd.grad(last.sum(), first, retain_graph=True)  # this must leave nothing behind
        results.append([last, *torch.autograd.grad(last.square().sum(), inputs)])
    assert 1e-4 < relative_error(zip(*results, strict=True)) < 0.02


@pytest.mark.parametrize(
    ("size", "bf16", "most"), [("fast", True, 0.15), ("fast", False, 1e-4), ("paper", False, 1e-3)]
)
def test_through_onednn_a_step_equals_the_plain_one(move_to, monkeypatch, size, bf16, most):
    strategy, clips = scrambled("cpl-base", SHAPE, tiny_recipe(size=size).settings), random_clips(SHAPE, 2)
    Gradients(plain := plain_twin(strategy))(clips, 0.3)
    move_to(*ZEN_5)
    monkeypatch.setattr("cplvid.forecasting.models.layers.products.LARGE", 0)
    assert cpu_gains_from_bf16(strategy.model) == (size == "fast")
    Gradients(strategy, bf16=bf16)(clips, 0.3)
    gradients = ([weight.grad for weight in one.trainable()] for one in (strategy, plain))
    assert 1e-4 * bf16 < relative_error(zip(*gradients, strict=True)) < most


@pytest.mark.slow
def test_a_run_keeps_to_its_products_on_a_processor_that_would_choose_others(
    move_to, monkeypatch, tiny_data, tmp_path
):
    recipe, step = (
        tiny_recipe({"methods": ["joint"], "training.steps": 1, "evaluation.max_clips": 1}),
        TrainingLoop.step,
    )
    monkeypatch.setattr("cplvid.runner.runner.CHECKPOINT_SECONDS", 0)

    def stopping(loop, number):
        if number == 2:
            raise InterruptedError
        return step(loop, number)

    def weights(name, chip, then=None):
        move_to(*chip)
        folder = RunFolder.of(tmp_path / name, "joint", 0)
        if then:
            with monkeypatch.context() as patch, pytest.raises(InterruptedError):
                patch.setattr(TrainingLoop, "step", stopping)
                run_recipe(recipe, tiny_data, tmp_path / name, CPU)
            assert folder.checkpoint_in_progress.exists()
            record = json.loads((folder.path / "run.json").read_text())
            if record["products"] == "default":  # as in a run from before the choice
                del record["products"]
            (folder.path / "run.json").write_text(json.dumps(record))
            move_to(*then)
        run_recipe(recipe, tiny_data, tmp_path / name, CPU)
        assert not folder.read().fallbacks
        return Checkpoint.read(folder.checkpoint_after(3)).tensors

    on_amd, on_intel = weights("amd", ZEN_5), weights("intel", XEON)
    assert not same_state(on_amd, on_intel)
    assert same_state(weights("from amd", ZEN_5, then=XEON), on_amd)
    assert same_state(weights("from intel", XEON, then=ZEN_5), on_intel)
