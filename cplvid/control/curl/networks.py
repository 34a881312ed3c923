"""CURL's networks."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cplvid.config.control import CURLSettings
from cplvid.core.errors import UserError

LOG_STD_RANGE = (-10.0, 2.0)


def mlp(inputs: int, units: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, units), nn.ReLU(), nn.Linear(units, units), nn.ReLU(), nn.Linear(units, outputs)
    )


def projection(features: int, settings: CURLSettings) -> nn.Module:
    return nn.Sequential(nn.Linear(features, settings.code_size), nn.LayerNorm(settings.code_size))


def initialise(layer: nn.Module) -> None:
    if isinstance(layer, nn.Linear | nn.Conv2d) and layer.bias is not None:
        nn.init.orthogonal_(layer.weight, math.sqrt(2) if isinstance(layer, nn.Conv2d) else 1)
        nn.init.zeros_(layer.bias)


class Encoder(nn.Module):
    def __init__(self, size: int, settings: CURLSettings) -> None:
        super().__init__()
        if (side := (size - 1) // 2 - 2 * (settings.layers - 1)) < 1:
            raise UserError(f"Frames of {size} pixels are too small for CURL. Lower curl.layers.")
        channels, self.features = settings.channels, settings.channels * side**2
        later = [nn.Conv2d(channels, channels, 3) for _ in range(settings.layers - 1)]
        layers = [nn.Conv2d(3 * settings.stack, channels, 3, stride=2), *later]
        self.convolutions = nn.Sequential(
            *(part for layer in layers for part in (layer, nn.ReLU())), nn.Flatten()
        )
        self.to_code = projection(self.features, settings)

    def forward(self, stacks: Tensor) -> tuple[Tensor, Tensor]:
        """Return the convolutions' features, which the actor shares, and the critic's code."""
        features = self.convolutions(stacks.contiguous(memory_format=torch.channels_last) - 0.5)
        return features, self.to_code(features)


class TwinQ(nn.Module):
    def __init__(self, action_size: int, settings: CURLSettings) -> None:
        super().__init__()
        self.twins = nn.ModuleList(mlp(settings.code_size + action_size, settings.units, 1) for _ in range(2))

    def forward(self, code: Tensor, action: Tensor) -> Tensor:
        """Shape (B, 2)."""
        inputs = torch.cat([code, action], dim=-1)
        return torch.cat([twin(inputs) for twin in self.twins], dim=-1)


class TanhActor(nn.Module):
    def __init__(self, features: int, action_size: int, settings: CURLSettings) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            projection(features, settings), mlp(settings.code_size, settings.units, 2 * action_size)
        )

    def forward(self, features: Tensor, sample: bool = True) -> tuple[Tensor, Tensor]:
        """Return an action and the log of its density."""
        mean, raw = self.layers(features).chunk(2, dim=-1)
        low, high = LOG_STD_RANGE
        log_std = low + (high - low) * (raw.tanh() + 1) / 2
        noise = torch.randn_like(mean) if sample else torch.zeros_like(mean)
        drawn = mean + log_std.exp() * noise
        log_slope = 2 * (math.log(2) - drawn - F.softplus(-2 * drawn))  # of tanh, without rounding to log 0
        return drawn.tanh(), (-(noise**2) / 2 - log_std - math.log(2 * math.pi) / 2 - log_slope).sum(-1)


def random_crop(stacks: Tensor, padding: int) -> Tensor:
    """Pad (B, C, H, W) with its edge pixels, and crop each sample at random to its old size."""
    count, _, size, _ = stacks.shape
    shifts = torch.randint(-padding, padding + 1, (2, count, 1), device=stacks.device)
    rows, columns = (shifts + torch.arange(size, device=stacks.device)).clamp(0, size - 1)
    places = (rows[:, :, None] * size + columns[:, None]).view(count, 1, -1)
    return stacks.flatten(2).gather(2, places.expand(-1, stacks.shape[1], -1)).view_as(stacks)
