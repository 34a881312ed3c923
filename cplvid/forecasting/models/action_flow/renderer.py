"""Rendering forecast frames: warp the last true frame, and inpaint what the warp cannot show."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cplvid.core.sizes import Grid
from cplvid.data.clips import ClipShape
from cplvid.forecasting.models.action_flow.encoders import AFFINE_FIELDS, PATCH
from cplvid.forecasting.models.action_flow.settings import ActionFlowSettings
from cplvid.forecasting.models.layers.convolution import Pointwise
from cplvid.forecasting.models.layers.warping import Enlarge, pixel_centres, warp
from cplvid.nn.task_table import TaskLinear, TaskTable

SKETCH = 8  # channels of the sketch that a code draws, and of the scene's features that the flow carries
# These bring each output to about the size of a hidden unit. A flow of 1 is half of the frame.
AFFINE_GAIN, FIELD_GAIN, REFINED_GAIN, SHADE_GAIN = 1 / 4, 1 / 8, 1 / 16, 0.1
GATE_BIAS = -3.0  # the gate starts almost shut, so that an untrained model is close to `persistence`


def affine_fields(grid: Grid) -> Tensor:
    """Return the flows of two shifts, a zoom, a turn and two shears. Shape (6, 2, rows, columns)."""
    x, y = pixel_centres(grid)
    one, zero = torch.ones_like(x), torch.zeros_like(x)
    fields = (one, zero), (zero, one), (x, y), (-y, x), (x, -y), (y, x)
    return torch.stack([torch.stack(field) for field in fields])


class Renderer(nn.Module):
    """All is worked out on a coarse grid. Only the warp and the blend touch every pixel."""

    affine: Tensor
    cells: Tensor
    pixels: Tensor

    def __init__(self, shape: ClipShape, settings: ActionFlowSettings) -> None:
        super().__init__()
        hidden, colours, self.grid = settings.hidden, shape.channels, shape.grid(PATCH)
        self.sketch_grid, pixels = shape.grid(2 * PATCH), shape.grid(1)
        self.parts = [2, 1, colours]  # a flow, a gate and a change of shade
        self.fields = TaskLinear(hidden, settings.fields * sum(self.parts) + 1)
        self.carried = Pointwise(hidden, SKETCH)
        self.sketch = TaskLinear(settings.code_size, SKETCH * math.prod(self.sketch_grid))
        self.backdrops = TaskTable(*shape.frame, std=0.0)
        self.refine = Refiner(2 * SKETCH + 2 * colours + 3, sum(self.parts) + colours, settings)
        self.to_grid, self.to_pixels = Enlarge(self.sketch_grid, self.grid), Enlarge(self.grid, pixels)
        self.register_buffer("affine", affine_fields(self.grid), persistent=False)
        self.register_buffer("cells", pixel_centres(self.grid), persistent=False)
        self.register_buffer("pixels", pixel_centres(pixels), persistent=False)

    def forward(self, last: Tensor, maps: Tensor, codes: Tensor, weights: Tensor, task: Tensor) -> Tensor:
        """Return a frame for each of the N codes. Shape (B, N, C, H, W)."""
        flow, gate, shade = self.weighted_fields(maps, weights, task)
        colours, small = last.shape[1], 2 * F.avg_pool2d(last, PATCH) - 1
        sources = self.cells + flow
        moved = warp(torch.cat([self.carried(maps), small], dim=1), sources)
        sketch = self.to_grid(self.sketch(codes, task).unflatten(2, (SKETCH, *self.sketch_grid)))
        out_of_view = (4 * (sources.abs().amax(2, keepdim=True) - 1)).tanh()
        still = small[:, None].expand(-1, flow.shape[1], -1, -1, -1)
        inputs = torch.cat([moved, sketch, still, 2 * flow, out_of_view], dim=2)
        refined = self.refine(inputs, codes, task)
        more_flow, more_gate, more_shade, paint = refined.split([*self.parts, colours], dim=2)

        gate = (2 * (gate + more_gate) + GATE_BIAS).sigmoid()
        paint = (1 + moved[:, :, SKETCH:] + paint + sketch[:, :, :colours] / 2) / 2
        coarse = [flow + REFINED_GAIN * more_flow, gate, gate * paint + SHADE_GAIN * (shade + more_shade)]
        flow, gate, painted = self.to_pixels(torch.cat(coarse, dim=2)).split(self.parts, dim=2)
        warped = warp(last, self.pixels + flow)
        # The backdrop has the fine detail that paint lacks.
        return torch.addcmul(warped + painted, gate, self.backdrops(task)[:, None] - warped)

    def weighted_fields(self, maps: Tensor, weights: Tensor, task: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the flow, the gate and the shade, each (B, N, its channels, rows, columns)."""
        own, affine = weights[..., :-AFFINE_FIELDS], weights[..., -AFFINE_FIELDS:]
        learned = self.fields(maps.movedim(1, -1), task).movedim(-1, 1)
        # The last map says where the scene moves with the camera. A gripper beside that camera does not.
        fields, camera_mask = learned[:, :-1].reshape(len(maps), own.shape[2], -1), learned[:, None, -1:]
        flow, gate, shade = (own @ fields).unflatten(2, (-1, *self.grid)).split(self.parts, dim=2)
        camera = (affine @ self.affine.flatten(1)).view_as(flow) * (camera_mask + 1).sigmoid()
        return FIELD_GAIN * flow + AFFINE_GAIN * camera, gate, shade


class Refiner(nn.Module):
    """Two convolutions on each frame's own maps, scaled and shifted by its code. The output starts at 0."""

    def __init__(self, inputs: int, outputs: int, settings: ActionFlowSettings) -> None:
        super().__init__()
        self.first = nn.Conv2d(inputs, settings.refiner, 3, padding=1)
        self.film = TaskLinear(settings.code_size, 2 * settings.refiner)
        self.second = nn.Conv2d(settings.refiner, settings.refiner, 3, padding=1)
        self.output = TaskLinear(settings.refiner, outputs, zero=True)

    def forward(self, maps: Tensor, codes: Tensor, task: Tensor) -> Tensor:
        channels_last = maps.flatten(0, 1).movedim(1, -1).contiguous().movedim(-1, 1)
        scale, shift = self.film(codes, task).flatten(0, 1)[..., None, None].chunk(2, dim=1)
        hidden = F.silu(torch.addcmul(shift, self.first(channels_last), 1 + scale))
        hidden = hidden + F.silu(self.second(hidden))
        by_clip = hidden.movedim(1, -1).unflatten(0, codes.shape[:2])
        return self.output(by_clip, task).movedim(-1, 2).contiguous()
