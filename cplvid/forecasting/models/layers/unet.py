"""A U-Net whose norms are scaled and shifted by a code, with attention in its middle alone."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

GROUP = 32  # channels that share a norm's statistics
HEAD = 8  # channels of an attention head


def groups(channels: int) -> int:
    return math.gcd(channels, max(1, channels // GROUP))


def convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1)


class AdaptiveGroupNorm(nn.Module):
    def __init__(self, channels: int, code_size: int) -> None:
        super().__init__()
        self.film = nn.Linear(code_size, 2 * channels)

    def forward(self, x: Tensor, code: Tensor) -> Tensor:
        scale, shift = self.film(code)[..., None, None].chunk(2, dim=1)
        return F.silu(torch.addcmul(shift, F.group_norm(x, groups(x.shape[1])), 1 + scale))


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, code_size: int) -> None:
        super().__init__()
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)
        self.first_norm, self.first = AdaptiveGroupNorm(inputs, code_size), convolution(inputs, outputs)
        self.second_norm, self.second = AdaptiveGroupNorm(outputs, code_size), convolution(outputs, outputs)

    def forward(self, x: Tensor, code: Tensor) -> Tensor:
        return self.shortcut(x) + self.second(self.second_norm(self.first(self.first_norm(x, code)), code))


class Attention(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.heads = math.gcd(channels, max(1, channels // HEAD))
        self.norm = nn.GroupNorm(groups(channels), channels)
        self.input, self.output = nn.Linear(channels, 3 * channels), nn.Linear(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        places = self.input(self.norm(x).flatten(2).mT)
        query, key, value = places.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        # Plain products, which vmap and the FLOP count follow on every device.
        mixed = (query @ key.mT * query.shape[-1] ** -0.5).softmax(-1) @ value
        return x + self.output(mixed.transpose(1, 2).flatten(2)).mT.unflatten(2, x.shape[2:])


class Level(nn.ModuleList):
    def __init__(self, inputs: int, outputs: int, blocks: int, code_size: int) -> None:
        super().__init__(ResidualBlock(n, outputs, code_size) for n in [inputs, *[outputs] * (blocks - 1)])

    def forward(self, x: Tensor, code: Tensor) -> Tensor:
        for block in self:
            x = block(x, code)
        return x


class UNet(nn.Module):
    """Each of `widths` is a level, of half the size of the one before it."""

    def __init__(self, widths: Sequence[int], blocks: int, code_size: int) -> None:
        super().__init__()
        self.down = nn.ModuleList(Level(n, n, blocks, code_size) for n in widths)
        self.halvings = nn.ModuleList(convolution(a, b, stride=2) for a, b in pairwise(widths))
        self.attention, self.middle = Attention(widths[-1]), Level(widths[-1], widths[-1], blocks, code_size)
        self.up = nn.ModuleList(Level(a + b, b, blocks, code_size) for a, b in pairwise(widths[::-1]))
        self.norm = nn.GroupNorm(groups(widths[0]), widths[0])

    def forward(self, x: Tensor, code: Tensor) -> Tensor:
        skips = [self.down[0](x, code)]
        for halving, level in zip(self.halvings, [*self.down][1:], strict=True):
            skips.append(level(halving(skips[-1]), code))
        x = self.middle(self.attention(skips.pop()), code)
        for level in self.up:
            x = level(torch.cat([F.interpolate(x, scale_factor=2), skips.pop()], dim=1), code)
        return F.silu(self.norm(x))
