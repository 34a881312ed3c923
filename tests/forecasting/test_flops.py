"""FLOP counts against counts by hand, for the operators that torch fuses."""

import pytest
import torch
from builders import CPU, run_recipe, tiny_recipe
from torch import nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from cplvid import api
from cplvid.forecasting.training.flop_counter import FORMULAS, counting_flops
from cplvid.records.run import RunFolder

TOKENS, WIDTH, HIDDEN = 48, 16, 32
PROJECTIONS, ATTENTION = 2 * TOKENS * 4 * WIDTH**2, 2 * 2 * TOKENS**2 * WIDTH
LAYER = PROJECTIONS + ATTENTION + 2 * TOKENS * 2 * WIDTH * HIDDEN
GATE = 2 * TOKENS * HIDDEN * (WIDTH + HIDDEN)


def encoder_layer():
    return nn.TransformerEncoderLayer(WIDTH, 2, HIDDEN, dropout=0, batch_first=True)


def flash(x):
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        return F.scaled_dot_product_attention(*[x[None]] * 3)


def recurrent(layer, x):
    state = torch.ones(1, 1, HIDDEN, requires_grad=True)
    return layer(WIDTH, HIDDEN, batch_first=True)(x, (state, state) if layer is nn.LSTM else state)[0]


CASES = {
    "encoder": (lambda x: nn.TransformerEncoder(encoder_layer(), 2).eval()(x), 2 * LAYER),
    "multihead": (
        lambda x: nn.MultiheadAttention(WIDTH, 2, batch_first=True).eval()(x, x, x, need_weights=False)[0],
        PROJECTIONS + ATTENTION,
    ),
    "attention": (lambda x: F.scaled_dot_product_attention(*[x[None]] * 3), ATTENTION),
    "flash": (flash, ATTENTION),
    "lstm": (lambda x: recurrent(nn.LSTM, x), 4 * GATE),
    "gru": (lambda x: recurrent(nn.GRU, x), 3 * GATE),
    "bilinear": (lambda x: nn.Bilinear(WIDTH, WIDTH, 5)(x, x), 2 * TOKENS * WIDTH**2 * 5),
    "vector": (lambda x: x[0] @ torch.ones(WIDTH), 2 * TOKENS * WIDTH),
    "in place": (lambda x: torch.ones(TOKENS, TOKENS).addmm_(x[0], x[0].T), ATTENTION // 2),
}


@pytest.mark.parametrize("name", CASES)
def test_a_forward_pass_counts_as_by_hand(name):
    run, flops = CASES[name]
    with counting_flops() as counter, torch.no_grad():
        run(torch.ones(1, TOKENS, WIDTH))
    assert counter.get_total_flops() == flops
    assert torch.backends.mha.get_fastpath_enabled()


@pytest.mark.parametrize("name", ["encoder", "multihead", "attention", "flash", "lstm", "gru"])
def test_each_product_has_two_gradients(name):
    run, flops = CASES[name]
    with counting_flops() as counter:
        run(torch.ones(1, TOKENS, WIDTH, requires_grad=True)).sum().backward()
    assert counter.get_total_flops() == 3 * flops


@pytest.mark.parametrize(("name", "passes"), [("_lstm_mps", 1), ("lstm_mps_backward", 2)])
def test_apples_lstm_counts_by_the_arguments_that_torch_declares(name, passes):
    weights = [weight.shape for weight in nn.LSTM(WIDTH, HIDDEN).parameters()]
    shapes = {"input": (1, TOKENS, WIDTH), "params": weights}
    declared = getattr(torch.ops.aten, name).default._schema.arguments
    assert FORMULAS[name](*(shapes.get(one.name) for one in declared)) == passes * 4 * GATE


class Transformer(api.FixedWindow):
    def __init__(self, shape, settings):
        super().__init__(shape, settings)
        self.places, self.layer = nn.Parameter(torch.zeros(TOKENS, WIDTH)), encoder_layer()

    def predict_window(self, frames, actions, task, noise):
        last = frames[:, -1:]
        return self.layer(last.reshape(-1, TOKENS, WIDTH) + self.places).view_as(last)


def test_a_run_records_a_transformers_whole_cost(tiny_data, tmp_path):
    name, keys = f"{__name__}:Transformer", {"tasks": ["oak"], "training.steps": 1, "horizon": 1}
    run_recipe(tiny_recipe(keys | {"methods": [name], "evaluation.max_clips": 1}), tiny_data, tmp_path, CPU)
    record = RunFolder.of(tmp_path, name, 0).read()
    assert (record.score_flops, record.train_flops) == (LAYER, 2 * 3 * LAYER)
