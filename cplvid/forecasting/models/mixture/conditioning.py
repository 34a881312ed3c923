"""Two ways to condition every layer on the code (the latent z, then the action) and the task."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cplvid.core.sizes import Grid
from cplvid.forecasting.models.mixture.settings import MixtureSettings
from cplvid.nn.task_table import TaskTable


class TiledConditioning(nn.Module):
    """As published: [code, one-hot task] is tiled, convolved, normalised and joined to each layer's input."""

    taps: Tensor

    def __init__(self, code_size: int, grid: Grid, settings: MixtureSettings) -> None:
        super().__init__()
        hidden, kernel = settings.hidden, settings.kernel
        self.grid, self.extra_channels = grid, hidden
        self.convolution = nn.Conv2d(code_size, hidden, kernel, padding=kernel // 2)
        weight_std = (3 * code_size * kernel**2) ** -0.5
        self.task_kernels = TaskTable(hidden, kernel**2, std=weight_std, gain=settings.task_gain)
        self.norm = nn.LayerNorm([hidden, *grid])
        taps = F.unfold(torch.ones(1, *grid), kernel, padding=kernel // 2)
        self.register_buffer("taps", taps, persistent=False)

    def forward(self, code: Tensor, task: Tensor) -> Tensor:
        """A code that is constant in space makes one kernel. Each place sums the taps on the grid."""
        weight, bias = self.convolution.weight, self.convolution.bias
        assert bias is not None
        kernels = torch.einsum("bc,hct->bht", code, weight.flatten(2)) + self.task_kernels(task)
        maps = self.norm((kernels @ self.taps + bias[:, None]).unflatten(2, self.grid))
        return maps.movedim(1, -1).contiguous().movedim(-1, 1)  # channels last, as the cells take them

    def join(self, x: Tensor, condition: Tensor, layer: int) -> Tensor:
        return torch.cat([x, condition], dim=1)


class FilmConditioning(nn.Module):
    """The code and the task scale and shift each layer's input, at almost no cost."""

    WIDTH = 64
    # Early in training z is noise, which at full scale would mask the action.
    LATENT_GAIN, ACTION_GAIN = 0.2, 3.0
    extra_channels = 0
    gains: Tensor

    def __init__(self, code_size: int, grid: Grid, settings: MixtureSettings) -> None:
        super().__init__()
        self.layers = settings.layers
        is_latent = torch.arange(code_size) < settings.latent_size
        gains = torch.where(is_latent, self.LATENT_GAIN, self.ACTION_GAIN)
        self.register_buffer("gains", gains, persistent=False)
        self.from_code = nn.Linear(code_size, self.WIDTH)
        self.task_films = TaskTable(2, self.WIDTH, std=0.3, gain=settings.task_gain)
        self.to_layers = nn.Linear(self.WIDTH, settings.layers * 2 * settings.hidden)

    def forward(self, code: Tensor, task: Tensor) -> Tensor:
        # The task scales the code too, so that one action can mean another motion in another lab.
        scale, shift = self.task_films(task).unbind(1)
        films = self.to_layers(F.silu(self.from_code(self.gains * code) * (1 + scale) + shift))
        return films.view(len(code), self.layers, 2, -1, 1, 1)

    def join(self, x: Tensor, condition: Tensor, layer: int) -> Tensor:
        scale, shift = condition[:, layer].unbind(1)
        return torch.addcmul(shift, x, 1 + scale)
