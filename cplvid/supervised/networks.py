"""The main networks: an MLP for points, and the CIFAR ResNet (He et al., 2016) for images."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cplvid.config.supervised import NetworkSettings
from cplvid.core.products import uses_onednn

SHIFT = 4
BREAKPOINT_RANGE = 3.6  # with 10 units, each breakpoint covers a tenth of the inputs from -4 to 4


def main_network(input_shape: Sequence[int], outputs: int, settings: NetworkSettings) -> nn.Module:
    if len(input_shape) > 1:
        return ResNet(input_shape[0], outputs, settings)
    hidden = [nn.Linear(*sizes) for sizes in pairwise([input_shape[0], *settings.widths])]
    if input_shape[0] == 1:
        spread_breakpoints(hidden[0])
    layers = [module for layer in hidden for module in (layer, nn.ReLU())]
    return nn.Sequential(*layers, nn.Linear(settings.widths[-1], outputs))


@torch.no_grad()
def spread_breakpoints(layer: nn.Linear) -> None:
    """Space the ReLUs' breakpoints evenly. torch puts most near 0, where they cannot fit the outer tasks."""
    breakpoints = torch.linspace(-BREAKPOINT_RANGE, BREAKPOINT_RANGE, layer.out_features)
    layer.weight[:, 0] = torch.where(breakpoints < 0, -1.0, 1.0)
    layer.bias.copy_(-breakpoints.abs())


def normalised_convolution(in_size: int, out_size: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(in_size, out_size, 3, stride, padding=1, bias=False)
    nn.init.kaiming_normal_(convolution.weight)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_size))


class Block(nn.Module):
    """Its shortcut has no weights: it skips pixels, and pads channels with zeros."""

    def __init__(self, in_size: int, out_size: int, stride: int) -> None:
        super().__init__()
        self.stride, self.added = stride, out_size - in_size
        self.first = normalised_convolution(in_size, out_size, stride)
        self.second = normalised_convolution(out_size, out_size)

    def forward(self, x: Tensor) -> Tensor:
        shortcut = x[..., :: self.stride, :: self.stride]
        if self.added:
            shortcut = F.pad(shortcut, (0, 0, 0, 0, 0, self.added))
        return self.second(self.first(x).relu_()).add_(shortcut).relu_()


class ResNet(nn.Module):
    """Widths of 16, 32 and 64 with 5 blocks each make ResNet-32."""

    def __init__(self, channels: int, outputs: int, settings: NetworkSettings) -> None:
        super().__init__()
        width = settings.widths[0]
        self.body = nn.Sequential(normalised_convolution(channels, width, settings.stride), nn.ReLU())
        for stage, wider in enumerate(settings.widths):
            for block in range(settings.blocks):
                self.body.append(Block(width, wider, 2 if stage and not block else 1))
                width = wider
        self.head = nn.Linear(width, outputs)

    def forward(self, images: Tensor) -> Tensor:
        # Scoring keeps to fp32, because task inference compares entropies that lie close together.
        with torch.autocast("cpu", torch.bfloat16, enabled=self.training and uses_onednn()):
            maps = self.body((images - 128.0) / 64)
        return self.head(maps.mean((2, 3), dtype=self.head.weight.dtype))


def augmented(images: Tensor) -> Tensor:
    """Shift each of `images` (B, C, H, W) at random, and flip half of them."""
    count, _, height, width = images.shape
    rows = torch.randint(2 * SHIFT + 1, (count, 1)) + torch.arange(height)
    columns = torch.randint(2 * SHIFT + 1, (count, 1)) + torch.arange(width)
    columns = torch.where(torch.rand(count, 1) < 0.5, columns.flip(1), columns)
    padded = F.pad(images, (SHIFT,) * 4).movedim(1, -1)
    return padded[torch.arange(count)[:, None, None], rows[:, :, None], columns[:, None]].movedim(-1, 1)
