"""From a frame's colours to all that stays the same in its scene: the backdrop, objects and physics."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cplvid.data.clips import ClipShape
from cplvid.forecasting.models.sprites.settings import SpriteSettings

FREQUENCY = 5.0  # radians over a channel's range, so that unlike scenes have nearly orthogonal codes
LEEWAY = 0.15  # of the distance at which two objects touch, as a share of the sum of their radii


class Looks(NamedTuple):
    backdrop: Tensor  # (B, C, pixels)
    colours: Tensor  # (B, K, C): by which each object is found
    radii: Tensor  # (B, K, 1)
    inks: Tensor  # (B, K + 1, C): in which each object is drawn, and then the paint
    sprites: Tensor  # (B, K, side, side): how far each object is in front of the backdrop, as a logit
    painter: Tensor  # (B, 2K + 1, hidden)


class Physics(NamedTuple):
    control: Tensor  # (B, A, 2K): each object's travel in one frame, for each number of the action
    glide: Tensor  # (B, K, 1): the share of its speed that it keeps over a substep
    walls: Tensor  # (B, K, 1): how far it can go from the centre, as a share of the way to the edge
    reach: Tensor  # (B, K, K, 1): the distance at which another begins to push it
    give: Tensor  # (B, K, K, 1): the share of their overlap by which it then moves


class FromCode(nn.Linear):
    """Values that are linear in the code. Under Adam they move by about `gain` times the learning rate."""

    def __init__(self, code_size: int, *shape: int, gain: float, std: float = 0.0) -> None:
        nn.Module.__init__(self)  # `Linear` warns of a layer with no outputs, as without actions
        self.in_features, self.out_features = code_size, math.prod(shape)
        self.shape, self.gain = shape, gain / math.sqrt(code_size)
        self.weight = nn.Parameter(std / self.gain * torch.randn(self.out_features, code_size))
        self.register_parameter("bias", None)

    def forward(self, code: Tensor) -> Tensor:
        return super().forward(self.gain * code).view(len(code), *self.shape)


class SceneReader(nn.Module):
    """The code ignores where things are, so it is much the same in every frame of a task."""

    frequencies: Tensor

    def __init__(self, shape: ClipShape, settings: SpriteSettings, sprite_side: int) -> None:
        super().__init__()
        code, objects, channels = 2 * settings.frequencies, settings.objects, shape.channels
        self.register_buffer("frequencies", FREQUENCY * torch.randn(channels, settings.frequencies))
        self.backdrop = FromCode(code, channels, shape.height * shape.width, gain=0.5)
        self.colours = FromCode(code, objects, channels, gain=1, std=0.15)
        self.radii = FromCode(code, objects, 1, gain=0.3)
        self.inks = FromCode(code, objects + 1, channels, gain=0.5)
        self.sprites = FromCode(code, objects, sprite_side, sprite_side, gain=16)
        self.painter = FromCode(code, 2 * objects + 1, settings.hidden, gain=2, std=0.7)
        self.control = FromCode(code, shape.action_size, 2 * objects, gain=0.15)
        self.glide = FromCode(code, objects, 1, gain=6)
        self.walls = FromCode(code, objects, 1, gain=0.3)
        self.reach = FromCode(code, objects, objects, 1, gain=2)
        self.give = FromCode(code, objects, objects, 1, gain=4)

    def forward(self, frame: Tensor) -> tuple[Looks, Physics]:
        pixels = frame.flatten(2)
        angles, mean = pixels.mT @ self.frequencies, pixels.mean(2)
        code = F.normalize(torch.cat([angles.sin(), angles.cos()], dim=2).mean(1), dim=1)
        colours, radii = 0.5 + self.colours(code), 0.15 + self.radii(code)
        inks = torch.cat([colours.detach(), mean[:, None]], dim=1) + self.inks(code)
        backdrop = mean[..., None] + self.backdrop(code)
        looks = Looks(backdrop, colours, radii, inks, self.sprites(code), self.painter(code))
        # A glide below 0 is a local minimum, and one above 1 would grow without bound.
        glide = 1 - (1 - (0.5 + self.glide(code)).abs()).abs()
        # A free reach shrinks while the objects are still being found, until no contact can teach it.
        reach = (radii[:, :, None] + radii[:, None]).detach() * (1 + LEEWAY * self.reach(code).tanh())
        walls = (0.75 + self.walls(code)).abs()
        return looks, Physics(self.control(code), glide, walls, reach, self.give(code))
