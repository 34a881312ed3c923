"""An LSTM cell over a sequence, with one product for the inputs of all steps."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def lstm_over_time(
    cell: nn.LSTMCell, inputs: Tensor, state: tuple[Tensor, Tensor] | None
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """Return h (B, T, hidden) for `inputs` (B, T, *), and the last state. vmap cannot follow `nn.LSTM`."""
    h, c = state or [inputs.new_zeros(len(inputs), cell.hidden_size)] * 2
    recurrent, outputs = cell.weight_hh.T, []
    for from_input in F.linear(inputs, cell.weight_ih, cell.bias_ih + cell.bias_hh).unbind(1):
        i, f, g, o = torch.addmm(from_input, h, recurrent).chunk(4, dim=1)
        c = torch.addcmul(f.sigmoid() * c, i.sigmoid(), g.tanh())
        h = o.sigmoid() * c.tanh()
        outputs.append(h)
    return torch.stack(outputs, dim=1), (h, c)
