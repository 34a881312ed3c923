"""PredRNN (Wang et al., 2017): stacked ST-LSTM cells, with the memory M zigzagging through them."""

import torch
from torch import Tensor, nn

from cplvid.config.forecasting import ForecastingSettings, RecurrentSettings
from cplvid.data.clips import ClipShape
from cplvid.forecasting.models.heads import head_for
from cplvid.forecasting.models.layers.st_lstm import Cells, CellState, SlimSTLSTMCell, STLSTMCell
from cplvid.forecasting.models.mixture.conditioning import FilmConditioning
from cplvid.forecasting.models.mixture.model import TransitionState
from cplvid.forecasting.models.stepwise import Step, Stepwise


class PredRNNSettings(RecurrentSettings):
    key = "predrnn"


class PredRNN(Stepwise):
    """In a full cell the action multiplies the maps made from H, as in PredRNN-V2.

    A slim cell has no such maps, so there it scales and shifts the input, as it does in the mixture model.
    """

    pure, sections = True, (PredRNNSettings,)

    def __init__(self, shape: ClipShape, settings: ForecastingSettings) -> None:
        super().__init__()
        self.settings = own = PredRNNSettings.of(settings)
        self.grid, self.full = shape.grid(own.patch), own.cell == "full"
        self.head = head_for(shape, own)
        widths = [self.head.features, *[own.hidden] * (own.layers - 1)]
        cell = STLSTMCell if self.full else SlimSTLSTMCell
        self.cells = Cells(cell(width, own.hidden, own.kernel, self.grid) for width in widths)
        self.from_action = nn.ModuleList(
            self.action_layer(shape.action_size, width) for width in widths if shape.action_size
        )

    def action_layer(self, action_size: int, width: int) -> nn.Module:
        if self.full:
            return nn.Linear(action_size, 4 * self.settings.hidden)
        inner = FilmConditioning.WIDTH
        return nn.Sequential(nn.Linear(action_size, inner), nn.SiLU(), nn.Linear(inner, 2 * width))

    def memories(self, recurrent: TransitionState) -> list[Tensor]:
        return [recurrent.memory]

    def start(self, frames: Tensor) -> tuple[Step, TransitionState]:
        prepared = self.cells.prepare()
        zeros = frames.new_zeros(len(frames), *self.grid, self.settings.hidden).movedim(-1, 1)

        def step(
            frame: Tensor, previous: Tensor, action: Tensor | None, recurrent: TransitionState
        ) -> tuple[Tensor, TransitionState]:
            states, memory = list(recurrent.layers), recurrent.memory
            x = self.head.encode(frame, previous)
            for layer, cell in enumerate(self.cells):
                gains = []
                if action is not None and self.full:
                    gains = [1 + self.from_action[layer](action)[..., None, None]]
                elif action is not None:
                    film = self.from_action[layer](FilmConditioning.ACTION_GAIN * action)
                    scale, shift = film[..., None, None].chunk(2, dim=1)
                    x = torch.addcmul(shift, x, 1 + scale)
                states[layer], memory = cell(x, states[layer], memory, prepared[layer], *gains)
                x = states[layer].h
            return self.head(x, frame), TransitionState(states, memory)

        return step, TransitionState([CellState(zeros, zeros)] * len(self.cells), zeros)
