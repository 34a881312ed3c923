"""The network of the U-Net model: a first warp of the last frame, and a U-Net that corrects and paints it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cplvid.data.clips import ClipShape
from cplvid.forecasting.models.action_flow.encoders import AFFINE_FIELDS, CHANGE_GAIN, PATCH
from cplvid.forecasting.models.action_flow.renderer import AFFINE_GAIN, FIELD_GAIN, affine_fields
from cplvid.forecasting.models.layers.convolution import Pointwise
from cplvid.forecasting.models.layers.unet import ResidualBlock, UNet, convolution
from cplvid.forecasting.models.layers.warping import Enlarge, pixel_centres, warp
from cplvid.forecasting.models.unet.settings import UNetSettings

GATE_BIAS = -2.0  # the gate starts almost shut, so that an untrained model is close to `persistence`
DRAFT_DEVIATION = 1 / 8  # of the true frame from its draft, where something moves


class Draft(NamedTuple):
    """All that is known of some frames before the U-Net runs. The first axis is the frame."""

    last: Tensor
    change: Tensor
    code: Tensor
    flow: Tensor
    warped: Tensor  # `last` along that flow


class Drafter(nn.Module):
    """As in the action-flow model, the actions weigh flow fields. The U-Net then starts from aligned maps."""

    affine: Tensor
    pixels: Tensor

    def __init__(self, shape: ClipShape, settings: UNetSettings) -> None:
        super().__init__()
        self.fields = Pointwise(settings.hidden, 2 * settings.fields + 1)
        self.to_pixels = Enlarge(shape.grid(PATCH), shape.grid(1))
        self.register_buffer("affine", affine_fields(shape.grid(PATCH)), persistent=False)
        self.register_buffer("pixels", pixel_centres(shape.grid(1)), persistent=False)

    def forward(self, last: Tensor, change: Tensor, maps: Tensor, codes: Tensor, weights: Tensor) -> Draft:
        """Return N frames for each clip, from `codes` and `weights` (B, N, *)."""
        own, affine = weights[..., :-AFFINE_FIELDS], weights[..., -AFFINE_FIELDS:]
        learned, shape = self.fields(maps), self.affine.shape[1:]
        fields, camera_mask = learned[:, :-1].reshape(len(maps), own.shape[2], -1), learned[:, None, -1:]
        camera = (affine @ self.affine.flatten(1)).unflatten(2, shape) * (camera_mask + 1).sigmoid()
        flow = self.to_pixels(FIELD_GAIN * (own @ fields).unflatten(2, shape) + AFFINE_GAIN * camera)
        warped = warp(last, self.pixels + flow)
        still = (one[:, None].expand_as(warped) for one in (last, change))
        return Draft(*(one.flatten(0, 1) for one in (*still, codes, flow, warped)))


class Painter(nn.Module):
    """With `denoises`, it also reads a noisy copy of the frame that it is to make."""

    pixels: Tensor

    def __init__(self, shape: ClipShape, settings: UNetSettings, denoises: bool) -> None:
        super().__init__()
        self.patch, width, size = settings.patch, settings.widths[0], settings.code_size
        shape.grid(self.patch * 2 ** (len(settings.widths) - 1))
        self.code = nn.Linear(size + denoises, size)
        self.input = Pointwise(((3 + denoises) * shape.channels + 2) * self.patch**2, width)
        self.places = nn.Parameter(torch.zeros(*shape.grid(self.patch), width))
        self.unet = UNet(settings.widths, 1, size)
        self.output = convolution(width, 2 + (1 + shape.channels) * self.patch**2)
        self.to_pixels = Enlarge(shape.grid(self.patch), shape.grid(1))
        self.register_buffer("pixels", pixel_centres(shape.grid(1)), persistent=False)
        for layer in (self.output, *(one.second for one in self.modules() if isinstance(one, ResidualBlock))):
            for weight in layer.parameters():
                nn.init.zeros_(weight)

    def forward(self, draft: Draft, noisy: Tensor | None = None, level: Tensor | None = None) -> Tensor:
        """`noisy` has a share `level` (B, 1, 1, 1) of the frame in [-1, 1], and the rest is normal noise."""
        warped, code = 2 * draft.warped.detach() - 1, draft.code
        planes = [warped, 2 * draft.last - 1, CHANGE_GAIN * draft.change, 4 * draft.flow.detach()]
        if noisy is not None and level is not None:
            # What the draft does not explain. Pure noise says nothing, so it is faded out.
            variance = (1 - level) ** 2 + (2 * DRAFT_DEVIATION * level) ** 2
            planes.append((noisy - level * warped) * (level / variance).sqrt())
            code = torch.cat([code, 4 * level.flatten(1)], dim=1)
        maps = self.input(F.pixel_unshuffle(torch.cat(planes, dim=1), self.patch))
        maps = self.unet(maps + self.places.movedim(-1, 0).to(maps.dtype), F.silu(self.code(code)))
        maps = self.output(maps).to(draft.last.dtype).contiguous()
        gate, paint = F.pixel_shuffle(maps[:, 2:], self.patch).split([1, warped.shape[1]], dim=1)
        sources = self.pixels + draft.flow + FIELD_GAIN * self.to_pixels(maps[:, :2])
        moved = warp(draft.last, sources[:, None], "bicubic")[:, 0]  # bilinear would blur
        return torch.lerp(moved, (paint + 1) / 2, (2 * gate + GATE_BIAS).sigmoid())
