"""PredRNN's spatiotemporal LSTM cell (Wang et al., 2017), as published and slim."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from cplvid.nn.pointwise import Pointwise

FORGET_BIAS = 1.0


class CellState(NamedTuple):
    h: Tensor
    c: Tensor


class STLSTMCell(nn.Module):
    """Four convolutions, each followed by a LayerNorm over channels, height and width."""

    def __init__(self, inputs: int, hidden: int, kernel: int, grid: int) -> None:
        super().__init__()

        def normalised(reads: int, writes: int) -> nn.Module:
            convolution = nn.Conv2d(reads, writes, kernel, padding=kernel // 2)
            return nn.Sequential(convolution, nn.LayerNorm([writes, grid, grid]))

        self.hidden = hidden
        self.from_x = normalised(inputs, 7 * hidden)
        self.from_h = normalised(hidden, 4 * hidden)
        self.from_m = normalised(hidden, 3 * hidden)
        self.from_memories = normalised(2 * hidden, hidden)
        self.fuse = nn.Conv2d(2 * hidden, hidden, 1)

    def forward(
        self, x: Tensor, state: CellState, m: Tensor, h_gains: Tensor | None = None
    ) -> tuple[CellState, Tensor]:
        """Return this layer's next state, and the memory M for the next layer. All are (B, *, grid, grid).

        `h_gains` (B, 4 hidden, 1, 1) multiplies the maps made from H.
        """
        from_h = self.from_h(state.h) if h_gains is None else h_gains * self.from_h(state.h)
        x_for_c, x_for_m = self.from_x(x).split([4 * self.hidden, 3 * self.hidden], dim=1)
        i, f, g, o = (x_for_c + from_h).chunk(4, dim=1)
        c = remember(state.c, i, f, g)
        m = remember(m, *(x_for_m + self.from_m(m)).chunk(3, dim=1))
        memories = torch.cat([c, m], dim=1)
        h = (o + self.from_memories(memories)).sigmoid() * self.fuse(memories).tanh()
        return CellState(h, c), m


class SlimSTLSTMCell(nn.Module):
    """The same equations with no normalisation, and 1x1 kernels for all but the gates of C and H."""

    def __init__(self, inputs: int, hidden: int, kernel: int, grid: int) -> None:
        super().__init__()
        self.from_x_and_h = nn.Conv2d(inputs + hidden, 4 * hidden, kernel, padding=kernel // 2)
        self.from_x_and_m = Pointwise(inputs + hidden, 3 * hidden)
        self.from_memories = Pointwise(2 * hidden, 2 * hidden)

    def forward(self, x: Tensor, state: CellState, m: Tensor) -> tuple[CellState, Tensor]:
        i, f, g, o = self.from_x_and_h(torch.cat([x, state.h], dim=1)).chunk(4, dim=1)
        c = remember(state.c, i, f, g)
        m = remember(m, *self.from_x_and_m(torch.cat([x, m], dim=1)).chunk(3, dim=1))
        o_from_memories, fused = self.from_memories(torch.cat([c, m], dim=1)).chunk(2, dim=1)
        return CellState((o + o_from_memories).sigmoid() * tanh(fused), c), m


def remember(memory: Tensor, i: Tensor, f: Tensor, g: Tensor) -> Tensor:
    return torch.addcmul((f + FORGET_BIAS).sigmoid() * memory, i.sigmoid(), tanh(g))


def tanh(x: Tensor) -> Tensor:
    # On a CPU, the tanh of a slice of channels is several times slower than a copy and its tanh.
    return x.clone().tanh_()
