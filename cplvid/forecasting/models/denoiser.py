"""The network D of the diffusion forecaster, which estimates the next frame from a noisy copy of it.

Pixels are in [-1, 1] here.
"""

import math
from typing import NamedTuple

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from cplvid.config.forecasting import HeadSettings
from cplvid.data.clips import ClipShape
from cplvid.forecasting.models.fixed_window import ActionCode
from cplvid.forecasting.models.heads import patch_features
from cplvid.forecasting.models.layers.convolution import Pointwise
from cplvid.forecasting.models.layers.unet import UNet
from cplvid.forecasting.models.layers.warping import Enlarge, pixel_centres, warp

DATA_DEVIATION = 0.5
CHANGE_DEVIATION = 0.25  # between two frames, where something moves
PIXEL_VARIANCE = 3e-4  # that a warp leaves unexplained
FLOW_GAIN = 1 / 8  # a flow of 1 is then a sixteenth of the frame


class DiffusionSettings(HeadSettings):
    key = "diffusion"

    frames: PositiveInt = 4  # that it reads, or all of a shorter context
    widths: list[PositiveInt] = Field(default=[64, 64, 64, 64], min_length=1)  # of the U-Net's levels
    blocks: PositiveInt = 2  # of each level
    code_size: PositiveInt = 256  # units that describe the noise level and the actions
    offset_noise: NonNegativeFloat = 0.3  # the training noise that a channel's pixels share
    log_sigma: float = -0.4  # the mean log of the noise level in training
    steps: int = Field(default=3, ge=2)  # of the sampler
    start_noise: PositiveFloat = 1.0  # the deviation of the noise that it starts from
    shade: NonNegativeFloat = 0.03  # with the flow head, the most that a frame adds to a warped pixel
    rounds: bool = True  # round each estimate of a video's frame to 256 levels


class Preconditioning(NamedTuple):
    """EDM's coefficients (Karras et al., 2022)."""

    input: Tensor
    skip: Tensor
    output: Tensor
    noise: Tensor

    @classmethod
    def of(cls, sigma: Tensor, offset_noise: float) -> "Preconditioning":
        s = (sigma**2 + offset_noise**2).sqrt()
        v = s**2 + DATA_DEVIATION**2
        return cls(v.rsqrt(), DATA_DEVIATION**2 / v, DATA_DEVIATION * s * v.rsqrt(), s.log() / 4)

    @property
    def variance(self) -> Tensor:
        """Of all the noise in a pixel."""
        return (8 * self.noise).exp()


class PixelOutput(nn.Module):
    """As published."""

    def __init__(self, shape: ClipShape, window: int, settings: DiffusionSettings) -> None:
        super().__init__()
        self.input = nn.Conv2d((window + 1) * shape.channels, settings.widths[0], 3, padding=1)
        self.output = nn.Conv2d(settings.widths[0], shape.channels, 3, padding=1, bias=False)
        nn.init.zeros_(self.output.weight)

    def encode(self, x: Tensor, frames: Tensor, c: Preconditioning) -> Tensor:
        return self.input(torch.cat([frames.flatten(1, 2) / DATA_DEVIATION, c.input * x], dim=1))

    def forward(self, maps: Tensor, x: Tensor, frames: Tensor, c: Preconditioning) -> Tensor:
        return c.skip * x + c.output * self.output(maps)


class FlowOutput(nn.Module):
    """The network warps the last frame along a smooth flow, and D is a posterior's mean around that.

    So a narrow network need not carry each pixel's noise through its layers in order to cancel it.
    """

    pixels: Tensor

    def __init__(self, shape: ClipShape, window: int, settings: DiffusionSettings) -> None:
        super().__init__()
        patch, width, self.shade = settings.patch, settings.widths[0], settings.shade
        self.input = patch_features((window + 1) * shape.channels, patch, width)
        self.output = Pointwise(width, 2 + shape.channels, bias=False)
        nn.init.zeros_(self.output.weight)
        self.to_pixels = Enlarge(shape.grid(patch), shape.grid(1))
        self.register_buffer("pixels", pixel_centres(shape.grid(1)), persistent=False)

    def encode(self, x: Tensor, frames: Tensor, c: Preconditioning) -> Tensor:
        last, changes = frames[:, -1], frames.diff(dim=1).flatten(1, 2) / (2 * CHANGE_DEVIATION)
        departure = (x - last) * CHANGE_DEVIATION / (c.variance + CHANGE_DEVIATION**2)
        return self.input(torch.cat([last, changes, departure], dim=1))

    def forward(self, maps: Tensor, x: Tensor, frames: Tensor, c: Preconditioning) -> Tensor:
        flow, shade = self.to_pixels(self.output(maps).contiguous()).split([2, x.shape[1]], dim=1)
        # Each frame is made of the one before, so a bilinear warp's blur, or a free shade, would compound.
        warped = warp(frames[:, -1], (self.pixels + FLOW_GAIN * flow)[:, None], "bicubic")[:, 0]
        mean = warped + self.shade * shade.tanh()
        return torch.addcmul(mean, PIXEL_VARIANCE / (PIXEL_VARIANCE + c.variance), x - mean)


class Denoiser(nn.Module):
    frequencies: Tensor

    def __init__(self, shape: ClipShape, window: int, settings: DiffusionSettings) -> None:
        super().__init__()
        flow, size, self.offset_noise = settings.head == "flow", settings.code_size, settings.offset_noise
        shape.grid((settings.patch if flow else 1) * 2 ** (len(settings.widths) - 1))
        self.ends: FlowOutput | PixelOutput = (FlowOutput if flow else PixelOutput)(shape, window, settings)
        self.unet = UNet(settings.widths, settings.blocks, size)
        self.actions = ActionCode(window, shape.action_size, size) if shape.action_size else None
        self.mlp = nn.Sequential(nn.Linear(size, size), nn.SiLU(), nn.Linear(size, size))
        # The same in every model, so that no checkpoint or expert need keep them.
        draws = torch.randn(-(-size // 2), generator=torch.Generator().manual_seed(0))
        self.register_buffer("frequencies", 2 * math.pi * draws, persistent=False)

    def forward(self, x: Tensor, sigma: Tensor, frames: Tensor, actions: Tensor | None) -> Tensor:
        """`x` (B, C, H, W) has noise of `sigma` (B, 1, 1, 1). The last action leads from `frames` to it."""
        c = Preconditioning.of(sigma, self.offset_noise)
        angles = c.noise.flatten(1) * self.frequencies
        code = torch.cat([angles.cos(), angles.sin()], dim=1)[:, : self.mlp[0].in_features]
        if self.actions and actions is not None:
            code = code + self.actions(actions)
        return self.ends(self.unet(self.ends.encode(x, frames, c), self.mlp(code)), x, frames, c)
