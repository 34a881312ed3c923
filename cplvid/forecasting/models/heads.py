"""Two heads around the recurrent layers: frames to features, and features to the next frame."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cplvid.config.forecasting import ModelSettings
from cplvid.data.clips import ClipShape
from cplvid.forecasting.models.layers.convolution import Pointwise
from cplvid.nn.compiling import time_step


class PixelHead(nn.Module):
    """As published: the layers read the patched frame, and output the next one's pixels."""

    def __init__(self, shape: ClipShape, settings: ModelSettings) -> None:
        super().__init__()
        self.patch = settings.patch
        self.features = shape.channels * settings.patch**2
        self.output = nn.Conv2d(settings.hidden, self.features, 1, bias=False)

    def encode(self, frame: Tensor, previous: Tensor) -> Tensor:
        return F.pixel_unshuffle(frame, self.patch)

    def forward(self, h: Tensor, frame: Tensor) -> Tensor:
        return F.pixel_shuffle(self.output(h), self.patch)


def patch_features(planes: int, patch: int, hidden: int) -> nn.Module:
    return nn.Sequential(
        nn.PixelUnshuffle(patch), Pointwise(planes * patch**2, hidden), nn.GroupNorm(1, hidden)
    )


class FlowHead(nn.Module):
    """The layers also read the last change, and give a flow that warps the frame, plus a correction.

    The output starts at zero, so an untrained model is `persistence` and need not learn to copy a scene.
    """

    # These bring a change, a flow in pixels and a correction to about the size of a hidden unit.
    CHANGE_GAIN, FLOW_GAIN, CORRECTION_GAIN = 4.0, 4.0, 0.25
    no_flow: Tensor  # (H, W, 2): each pixel's own place, from -1 to 1
    strides: Tensor  # (2,): how far a flow of 1 leads across and down, in those units

    def __init__(self, shape: ClipShape, patch: int, hidden: int) -> None:
        super().__init__()
        self.patch, self.features = patch, hidden
        self.input = patch_features(2 * shape.channels, patch, hidden)
        self.output = Pointwise(hidden, (2 + shape.channels) * patch**2, bias=False)
        nn.init.zeros_(self.output.weight)
        x, y = (torch.linspace(-1, 1, side) for side in (shape.width, shape.height))
        no_flow = torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=-1)
        strides = torch.tensor([self.FLOW_GAIN * (2 / (len(axis) - 1)) for axis in (x, y)])
        self.register_buffer("no_flow", no_flow, persistent=False)
        self.register_buffer("strides", strides, persistent=False)

    @time_step
    def encode(self, frame: Tensor, previous: Tensor) -> Tensor:
        return self.input(torch.cat([2 * frame - 1, self.CHANGE_GAIN * (frame - previous)], dim=1))

    @time_step
    def forward(self, h: Tensor, frame: Tensor) -> Tensor:
        # This is `pixel_shuffle`, which would copy channels-last maps twice.
        patches = self.output(h).unflatten(1, (-1, self.patch, self.patch))
        maps = patches.permute(0, 1, 4, 2, 5, 3).flatten(4).flatten(2, 3)
        flow, correction = maps.split([2, frame.shape[1]], dim=1)
        sources = self.no_flow + self.strides * flow.movedim(1, -1)
        # On a CPU, the gradient of a sample at NaN crashes the process, before divergence can be reported.
        warped = F.grid_sample(frame, sources.nan_to_num(), padding_mode="border", align_corners=True)
        return warped + self.CORRECTION_GAIN * correction


def head_for(shape: ClipShape, settings: ModelSettings) -> PixelHead | FlowHead:
    if settings.head == "pixels":
        return PixelHead(shape, settings)
    return FlowHead(shape, settings.patch, settings.hidden)
