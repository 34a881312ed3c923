"""The recurrent network behind both the posterior and the per-task prior over z."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cplvid.data.clips import ClipShape
from cplvid.forecasting.models.layers.rounding import rounds_cells
from cplvid.forecasting.models.mixture.settings import MixtureSettings
from cplvid.nn.compiling import time_step
from cplvid.nn.gaussian import Gaussian

LatentState = tuple[Tensor, Tensor] | None
THUMBNAIL = 8


def task_map_shape(shape: ClipShape, settings: MixtureSettings) -> tuple[int, int, int]:
    """Return the shape of the learned map that tells a `LatentEncoder` the task."""
    grid = shape.grid(settings.patch)
    return (settings.patch**2, *grid) if settings.latent_input == "patches" else (1, THUMBNAIL, THUMBNAIL)


@time_step
def lstm_step(from_input: Tensor, h: Tensor, c: Tensor, *, recurrent: Tensor) -> tuple[Tensor, Tensor]:
    i, f, g, o = torch.addmm(from_input, h, recurrent).chunk(4, dim=1)
    c = torch.addcmul(f.sigmoid() * c, i.sigmoid(), g.tanh())
    return o.sigmoid() * c.tanh(), c


def lstm_over_time(cell: nn.LSTMCell, inputs: Tensor, state: LatentState) -> tuple[Tensor, LatentState]:
    """Return h (B, T, hidden) for `inputs` (B, T, *), and the last state. vmap cannot follow `nn.LSTM`."""
    h, c = state or [inputs.new_zeros(len(inputs), cell.hidden_size)] * 2
    if rounds_cells():  # training on a CPU, where oneDNN takes all steps in one call
        weights = cell.weight_ih, cell.weight_hh, cell.bias_ih, cell.bias_hh
        all_h, h, c = torch.lstm(inputs, (h[None], c[None]), weights, True, 1, 0.0, True, False, True)
        return all_h, (h[0], c[0])
    recurrent, outputs = cell.weight_hh.T, []
    for from_input in F.linear(inputs, cell.weight_ih, cell.bias_ih + cell.bias_hh).unbind(1):
        h, c = lstm_step(from_input, h, c, recurrent=recurrent)
        outputs.append(h)
    return torch.stack(outputs, dim=1), (h, c)


class LatentEncoder(nn.Module):
    def __init__(self, shape: ClipShape, settings: MixtureSettings) -> None:
        super().__init__()
        width, (planes, rows, columns) = settings.latent_width, task_map_shape(shape, settings)
        if settings.latent_input == "patches":
            self.shrink: nn.Module = nn.PixelUnshuffle(settings.patch)
            self.encode = nn.Sequential(
                nn.Conv2d((shape.channels + 1) * planes, width, 5, stride=2, padding=2),
                nn.ReLU(),
                nn.Conv2d(width, width, 4, stride=2, padding=1),
                nn.ReLU(),
                nn.Flatten(),
            )
            features = width * (rows // 4) * (columns // 4)
        else:
            self.shrink = nn.AvgPool2d(shape.grid(THUMBNAIL))
            self.encode = nn.Sequential(
                nn.Flatten(), nn.Linear((shape.channels + 1) * rows * columns, width), nn.ReLU()
            )
            features = width
        self.lstm = nn.LSTMCell(features, settings.latent_hidden)
        self.head = nn.Sequential(nn.Linear(settings.latent_hidden, 2 * settings.latent_size), nn.Tanh())

    def forward(
        self, frames: Tensor, task_map: Tensor, state: LatentState = None
    ) -> tuple[Gaussian, LatentState]:
        """Read `frames` (B, T, C, H, W), and return the distribution of z after each. Shape (B, T, D)."""
        shrunk = self.shrink(frames.flatten(0, 1)).unflatten(0, frames.shape[:2])
        inputs = torch.cat([shrunk, task_map[:, None].expand(-1, frames.shape[1], -1, -1, -1)], dim=2)
        features = self.encode(inputs.flatten(0, 1)).unflatten(0, frames.shape[:2])
        outputs, state = lstm_over_time(self.lstm, features, state)
        return Gaussian.from_halves(self.head(outputs)), state
