"""Reading the context once, for all the frames that follow."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cplvid.data.clips import ClipShape
from cplvid.forecasting.models.action_flow.settings import ActionFlowSettings
from cplvid.forecasting.models.layers.convolution import Pointwise
from cplvid.nn.task_table import TaskTable

PATCH = 4
CHANGE_GAIN = 4.0  # brings the change between two frames to about the size of a frame


class Scene(NamedTuple):
    maps: Tensor  # (B, hidden, rows, columns)
    summary: Tensor  # (B, code_size)


class SceneEncoder(nn.Module):
    """A small U-Net. A large move brings in what lay far away, so every place needs a wide view."""

    def __init__(self, shape: ClipShape, settings: ActionFlowSettings) -> None:
        super().__init__()
        hidden, grid = settings.hidden, shape.grid(PATCH)
        middle, deep = 2 * hidden, 3 * hidden
        self.embed = Pointwise(2 * shape.channels * PATCH**2, hidden)
        self.places = TaskTable(*grid, hidden, std=0.3)
        self.norm = nn.GroupNorm(1, hidden)
        self.near = nn.Conv2d(hidden, hidden, 3, padding=1)
        self.to_middle = nn.Conv2d(hidden, middle, 3, stride=2, padding=1)
        self.to_deep = nn.Conv2d(middle, deep, 3, stride=2, padding=1)
        self.from_deep = Pointwise(deep, middle)
        self.from_middle = nn.Conv2d(middle, hidden, 3, padding=1)
        self.summarise = nn.Sequential(
            nn.Flatten(),
            nn.Linear(deep * math.prod(shape.grid(4 * PATCH)), settings.code_size),
            nn.LayerNorm(settings.code_size),
        )

    def forward(self, last: Tensor, change: Tensor, task: Tensor) -> Scene:
        pixels = torch.cat([2 * last - 1, CHANGE_GAIN * change], dim=1)
        # This is `pixel_unshuffle`, but it leaves the channels last, as the convolutions are fastest on.
        patches = pixels.unflatten(3, (-1, PATCH)).unflatten(2, (-1, PATCH)).permute(0, 1, 3, 5, 2, 4)
        patches = patches.movedim((4, 5), (1, 2)).flatten(3).movedim(-1, 1)
        maps = F.silu(self.norm(self.embed(patches) + self.places(task).movedim(-1, 1)))
        maps = maps + F.silu(self.near(maps))
        middle = F.silu(self.to_middle(maps))
        deep = F.silu(self.to_deep(middle))
        wide = F.silu(self.from_middle(middle + F.interpolate(self.from_deep(deep), scale_factor=2)))
        return Scene(maps + F.interpolate(wide, scale_factor=2), self.summarise(deep))
