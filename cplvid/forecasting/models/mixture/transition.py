"""The world model's transition: stacked ST-LSTM cells, with the memory M zigzagging through them."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from cplvid.core.sizes import Grid
from cplvid.forecasting.models.layers.st_lstm import Cells, CellState, Prepared, SlimSTLSTMCell, STLSTMCell
from cplvid.forecasting.models.mixture.conditioning import FilmConditioning, TiledConditioning
from cplvid.forecasting.models.mixture.settings import MixtureSettings


class TransitionState(NamedTuple):
    layers: list[CellState]
    memory: Tensor

    @property
    def top(self) -> Tensor:
        return self.layers[-1].h


class Transition(nn.Module):
    def __init__(self, features: int, code_size: int, grid: Grid, settings: MixtureSettings) -> None:
        super().__init__()
        self.state_shape = (settings.hidden, *grid)
        conditioning = TiledConditioning if settings.conditioning == "tiled" else FilmConditioning
        self.conditioning: TiledConditioning | FilmConditioning = conditioning(code_size, grid, settings)
        self.memory_format = torch.contiguous_format if settings.cell == "full" else torch.channels_last
        cell = STLSTMCell if settings.cell == "full" else SlimSTLSTMCell
        self.cells = Cells(
            cell(inputs + self.conditioning.extra_channels, settings.hidden, settings.kernel, grid)
            for inputs in [features, *[settings.hidden] * (settings.layers - 1)]
        )

    def initial_state(self, frames: Tensor) -> TransitionState:
        zeros = torch.zeros(len(frames), *self.state_shape, dtype=frames.dtype, device=frames.device)
        zeros = zeros.contiguous(memory_format=self.memory_format)
        return TransitionState([CellState(zeros, zeros)] * len(self.cells), zeros)

    def forward(
        self, x: Tensor, condition: Tensor, state: TransitionState, prepared: list[Prepared]
    ) -> TransitionState:
        """Take one step on features `x` (B, *, rows, columns), under the step's output of `conditioning`."""
        layers, memory = [], state.memory
        for layer, (cell, before) in enumerate(zip(self.cells, state.layers, strict=True)):
            after, memory = cell(self.conditioning.join(x, condition, layer), before, memory, prepared[layer])
            layers.append(after)
            x = after.h
        return TransitionState(layers, memory)
