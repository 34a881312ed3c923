"""The ST-LSTM cells for one rollout: channels last, with all that depends on weights alone done once.

tanh(x) is 2 sigmoid(2x) - 1. With that 2x and the forget bias folded into the weights, one sigmoid serves the
three gates of a memory.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cplvid.kernels.convolution import Convolution, convolution
from cplvid.models.st_lstm import FORGET_BIAS, CellState, SlimSTLSTMCell, STLSTMCell

Cell = Callable[..., tuple[CellState, Tensor]]


def tuned_cell(cell: nn.Module, grid: int) -> Cell:
    """Return what computes `cell`, until its weights change."""
    if type(cell) is STLSTMCell:
        return full_cell(cell, grid)
    if type(cell) is SlimSTLSTMCell:
        return slim_cell(cell, grid)
    return cell


def full_cell(cell: STLSTMCell, grid: int) -> Cell:
    from_x = normalised(cell.from_x, grid, "ifgoifg")
    from_h = normalised(cell.from_h, grid, "i-go")  # `from_x` brings the forget bias
    from_m = normalised(cell.from_m, grid, "i-g")
    from_memories = normalised(cell.from_memories, grid, "o")
    fuse = folded(cell.fuse.weight.flatten(1), cell.fuse.bias, "g")
    three_and_one = [3 * cell.hidden, cell.hidden]

    def step(
        x: Tensor, state: CellState, m: Tensor, h_gains: Tensor | None = None
    ) -> tuple[CellState, Tensor]:
        x, h, c, m = (maps.movedim(1, -1) for maps in (x, *state, m))
        x_for_c, x_for_o, x_for_m = from_x(x).split([*three_and_one, 3 * cell.hidden], dim=-1)
        h_maps = from_h(h) if h_gains is None else h_gains.movedim(1, -1) * from_h(h)
        h_for_c, h_for_o = h_maps.split(three_and_one, dim=-1)
        c, m = remember(c, x_for_c + h_for_c), remember(m, x_for_m + from_m(m))
        memories = torch.cat([c, m], dim=-1)
        h = (x_for_o + h_for_o + from_memories(memories)).sigmoid() * tanh_of_half(F.linear(memories, *fuse))
        return CellState(h.movedim(-1, 1), c.movedim(-1, 1)), m.movedim(-1, 1)

    return step


def slim_cell(cell: SlimSTLSTMCell, grid: int) -> Cell:
    from_x_and_h = convolution(*folded(cell.from_x_and_h.weight, cell.from_x_and_h.bias, "ifgo"), grid)
    from_x_and_m = folded(cell.from_x_and_m.weight, cell.from_x_and_m.bias, "ifg")
    from_memories = folded(cell.from_memories.weight, cell.from_memories.bias, "og")

    def step(x: Tensor, state: CellState, m: Tensor) -> tuple[CellState, Tensor]:
        x, h, c, m = (maps.movedim(1, -1) for maps in (x, *state, m))
        for_c, o = from_x_and_h(x, h).split(3 * h.shape[-1], dim=-1)
        c, m = remember(c, for_c), remember(m, F.linear(torch.cat([x, m], dim=-1), *from_x_and_m))
        o_from_memories, fused = F.linear(torch.cat([c, m], dim=-1), *from_memories).chunk(2, dim=-1)
        h = (o + o_from_memories).sigmoid() * tanh_of_half(fused)
        return CellState(h.movedim(-1, 1), c.movedim(-1, 1)), m.movedim(-1, 1)

    return step


def normalised(block: nn.Module, grid: int, gates: str) -> Convolution:
    conv, norm = block.children()
    assert isinstance(conv, nn.Conv2d) and conv.bias is not None and isinstance(norm, nn.LayerNorm)
    convolve = convolution(conv.weight, conv.bias, grid)
    scale, shift = (values.movedim(0, -1).contiguous() for values in folded(norm.weight, norm.bias, gates))
    return lambda *parts: F.layer_norm(convolve(*parts), scale.shape, scale, shift, norm.eps)


def folded(weight: Tensor, bias: Tensor | None, gates: str) -> tuple[Tensor, Tensor]:
    """Double the outputs of each gate named `g`, and add the forget bias to those of each `f`."""
    assert bias is not None
    weights, biases = list(weight.chunk(len(gates))), list(bias.chunk(len(gates)))
    for place, gate in enumerate(gates):
        if gate == "g":
            weights[place], biases[place] = 2 * weights[place], 2 * biases[place]
        elif gate == "f":
            biases[place] = biases[place] + FORGET_BIAS
    return torch.cat(weights), torch.cat(biases)


def remember(memory: Tensor, gates: Tensor) -> Tensor:
    i, f, g = gates.to(memory.dtype).sigmoid().chunk(3, dim=-1)
    return torch.addcmul(f * memory, i, centred(g))


def tanh_of_half(x: Tensor) -> Tensor:
    # In bf16, subtracting from a sigmoid would leave few digits.
    exact = x.to(torch.promote_types(x.dtype, torch.float32))
    return centred(exact.sigmoid())


def centred(x: Tensor) -> Tensor:
    """Return 2x - 1, in one pass."""
    return torch.rsub(x, -1, alpha=-2)
