"""PredRNN's spatiotemporal LSTM cell (Wang et al., 2017), as published and slim.

A rollout calls `prepare` once, for all that depends on the weights alone, and hands the result to each step.
Inside a step the maps are channels last. Since tanh(x) is 2 sigmoid(2x) - 1, folding that 2x and the forget
bias into the weights lets one sigmoid serve the three gates of a memory.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cplvid.core.sizes import Grid
from cplvid.forecasting.models.layers.convolution import Convolution, Pointwise, convolution
from cplvid.forecasting.models.layers.products import linear, on_onednn
from cplvid.forecasting.models.layers.rounding import RoundedLayer, rounds_cells

FORGET_BIAS = 1.0
Prepared = Sequence[Callable[..., Tensor]]  # a cell's layers, good until its weights change


class CellState(NamedTuple):
    h: Tensor
    c: Tensor


class STLSTMCell(nn.Module):
    """Four convolutions, each followed by a LayerNorm over channels, height and width."""

    def __init__(self, inputs: int, hidden: int, kernel: int, grid: Grid) -> None:
        super().__init__()

        def block(channels: int, outputs: int) -> nn.Module:
            return nn.Sequential(
                nn.Conv2d(channels, outputs, kernel, padding=kernel // 2), nn.LayerNorm([outputs, *grid])
            )

        self.hidden, self.grid = hidden, grid
        self.from_x = block(inputs, 7 * hidden)
        self.from_h = block(hidden, 4 * hidden)
        self.from_m = block(hidden, 3 * hidden)
        self.from_memories = block(2 * hidden, hidden)
        self.fuse = nn.Conv2d(2 * hidden, hidden, 1)

    def prepare(self) -> Prepared:
        return (
            normalised(self.from_x, self.grid, "ifgoifg"),
            normalised(self.from_h, self.grid, "i-go"),  # `from_x` brings the forget bias
            normalised(self.from_m, self.grid, "i-g"),
            normalised(self.from_memories, self.grid, "o"),
            pointwise(*folded(self.fuse.weight.flatten(1), self.fuse.bias, "g")),
        )

    def forward(
        self, x: Tensor, state: CellState, m: Tensor, layers: Prepared, h_gains: Tensor | None = None
    ) -> tuple[CellState, Tensor]:
        """Return this layer's next state, and the memory M for the next layer. All are (B, *, rows, columns).

        `h_gains` (B, 4 hidden, 1, 1) multiplies the maps made from H.
        """
        (from_x, from_h, from_m, from_memories, fuse), three = layers, 3 * self.hidden
        x, h, c, m = (maps.movedim(1, -1) for maps in (x, *state, m))
        x_for_c, x_for_o, x_for_m = from_x(x).split([three, self.hidden, three], dim=-1)
        h_maps = from_h(h) if h_gains is None else h_gains.movedim(1, -1) * from_h(h)
        h_for_c, h_for_o = h_maps.split([three, self.hidden], dim=-1)
        c, m = update_memory(c, x_for_c + h_for_c), update_memory(m, x_for_m + from_m(m))
        memories = torch.cat([c, m], dim=-1)
        h = (x_for_o + h_for_o + from_memories(memories)).sigmoid() * tanh_of_half(fuse(memories))
        return CellState(h.movedim(-1, 1), c.movedim(-1, 1)), m.movedim(-1, 1)


class SlimSTLSTMCell(nn.Module):
    """The same equations with no normalisation, and 1x1 kernels for all but the gates of C and H."""

    def __init__(self, inputs: int, hidden: int, kernel: int, grid: Grid) -> None:
        super().__init__()
        self.grid = grid
        self.from_x_and_h = nn.Conv2d(inputs + hidden, 4 * hidden, kernel, padding=kernel // 2)
        self.from_x_and_m = Pointwise(inputs + hidden, 3 * hidden)
        self.from_memories = Pointwise(2 * hidden, 2 * hidden)

    def prepare(self) -> Prepared:
        from_x_and_h = folded(self.from_x_and_h.weight, self.from_x_and_h.bias, "ifgo")
        from_x_and_m = folded(self.from_x_and_m.weight, self.from_x_and_m.bias, "ifg")
        from_memories = folded(self.from_memories.weight, self.from_memories.bias, "og")
        if rounds_cells():
            return [RoundedLayer(*weights) for weights in (from_x_and_h, from_x_and_m, from_memories)]
        return convolution(*from_x_and_h, self.grid), pointwise(*from_x_and_m), pointwise(*from_memories)

    def forward(self, x: Tensor, state: CellState, m: Tensor, layers: Prepared) -> tuple[CellState, Tensor]:
        from_x_and_h, from_x_and_m, from_memories = layers
        x, h, c, m = (maps.movedim(1, -1) for maps in (x, *state, m))
        for_c, o = from_x_and_h(x, h).split(3 * h.shape[-1], dim=-1)
        c, m = update_memory(c, for_c), update_memory(m, from_x_and_m(torch.cat([x, m], dim=-1)))
        o_from_memories, fused = from_memories(torch.cat([c, m], dim=-1)).chunk(2, dim=-1)
        h = (o + o_from_memories).sigmoid() * tanh_of_half(fused)
        return CellState(h.movedim(-1, 1), c.movedim(-1, 1)), m.movedim(-1, 1)


class Cells(nn.ModuleList):
    def prepare(self) -> list[Prepared]:
        return [cell.prepare() for cell in self if isinstance(cell, STLSTMCell | SlimSTLSTMCell)]


def pointwise(weight: Tensor, bias: Tensor) -> Callable[[Tensor], Tensor]:
    return partial(linear, weight=weight, bias=bias)


def normalised(block: nn.Module, grid: Grid, gates: str) -> Convolution:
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


def update_memory(memory: Tensor, gates: Tensor) -> Tensor:
    i, f, g = gates.to(memory.dtype).sigmoid().chunk(3, dim=-1)
    if rounds_cells():  # `addcmul`'s gradient takes two more passes
        return (f * memory).add_(i * centred(g))
    return torch.addcmul(f * memory, i, centred(g))


def tanh_of_half(x: Tensor) -> Tensor:
    # In bf16, subtracting from a sigmoid would leave few digits.
    exact = x.to(torch.promote_types(x.dtype, torch.float32))
    # A slice of few channels is not vectorised. A copy's sigmoid rounds otherwise, so other runs do without.
    return centred((exact.contiguous() if on_onednn(x) else exact).sigmoid())


def centred(x: Tensor) -> Tensor:
    """Return 2x - 1, in one pass each way."""
    return torch.add(-1, x, alpha=2)
