"""Finding the objects in frames, and drawing them. A place is (x, y), with the longer side from -1 to 1."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cplvid.data.clips import ClipShape
from cplvid.forecasting.models.sprites.scene import Looks

# Squared distances between colours.
NEAR, SAME, FOREGROUND, FLOOR = 0.03, 0.02, 0.0225, 0.002
SMALL_AREA = 0.01  # of the frame; an object that shows less is not surely seen
SPRITE_REACH, LARGEST_SPRITE = 0.4, 25  # from its centre, and in cells along a side
HIDDEN_LOGIT, PAINT_LOGIT = -5.0, -3.0


class Found(NamedTuple):
    places: Tensor  # (B, T, K, 2)
    radii: Tensor  # (B, T, K, 1): of a disc as large as what shows
    certainty: Tensor  # (B, T, K), from 0 to 1


def colour_distances(colours: Tensor, pixels: Tensor) -> Tensor:
    """From `colours` (B, K, C) and `pixels` (B, T, C, P) to their squared distances (B, T, K, P)."""
    colours = colours[:, None]
    squares = pixels.square().sum(2, keepdim=True) + colours.square().sum(3, keepdim=True)
    return (squares - 2 * colours @ pixels).clamp(min=0) + FLOOR


def foreground(looks: Looks, pixels: Tensor) -> Tensor:
    """Return how surely each pixel is not the backdrop's. Shape (B, T, 1, P)."""
    distances = (pixels - looks.backdrop.detach()[:, None]).square().sum(2, keepdim=True)
    return (3 * (distances / FOREGROUND - 1)).sigmoid() * (distances > 1.5 * FLOOR)


class Canvas(nn.Module):
    xs: Tensor
    ys: Tensor
    points: Tensor  # (P, 2): each pixel's place
    cells: Tensor  # along a sprite's side, from its centre
    disc: Tensor  # what a sprite starts as

    def __init__(self, shape: ClipShape, hidden: int) -> None:
        super().__init__()
        self.grid, self.pixel = (shape.height, shape.width), 2 / max(shape.height, shape.width)
        self.sprite_side = min(2 * math.floor(SPRITE_REACH / self.pixel) + 1, LARGEST_SPRITE)
        self.paint = nn.Linear(hidden, math.prod(self.grid))
        nn.init.zeros_(self.paint.weight)
        ys, xs = (self.pixel * (torch.arange(side) - (side - 1) / 2) for side in self.grid)
        cells = torch.linspace(-SPRITE_REACH, SPRITE_REACH, self.sprite_side)
        points = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), dim=-1).flatten(0, 1)
        disc = 7 * (1 - cells.hypot(cells[:, None]) / SPRITE_REACH).relu()
        for name, buffer in {"xs": xs, "ys": ys, "points": points, "cells": cells, "disc": disc}.items():
            self.register_buffer(name, buffer, persistent=False)

    def find(self, looks: Looks, frames: Tensor) -> Found:
        """An object is at the centre of the pixels of its colour. This takes no gradient."""
        looks, pixels = Looks(*(one.detach() for one in looks)), frames.detach().flatten(3)
        distances = colour_distances(looks.colours, pixels)
        nearest = ((distances.amin(2, keepdim=True) - distances) / SAME).exp()
        core = foreground(looks, pixels) * nearest / (1 + (distances / NEAR).square()) + 1e-6
        beside = F.max_pool2d(core.unflatten(3, self.grid).flatten(0, 1), 3, 1, 1).view_as(core)

        # An edge is a blend of the object and the backdrop, whose share places it within a pixel.
        backdrop = looks.backdrop[:, None]
        change, contrast = pixels - backdrop, colour_distances(looks.colours, backdrop)
        along = looks.colours[:, None] @ change - (backdrop * change).sum(2, keepdim=True)
        share = (along / contrast).clamp(0, 1)
        rest = change.square().sum(2, keepdim=True) - share * (2 * along - share * contrast)
        is_blend = (-rest.relu() / SAME).exp()
        mask = share * is_blend * (2 * beside).clamp(max=1) + 1e-6
        mass, moment = mask.sum(3, keepdim=True), mask @ self.points

        # Where something else covers it, take it to be round. Else a passing arm would seem to move it.
        places, covered = moment / mass, 1 - is_blend
        for _ in range(2):
            across, down = (self.xs - places[..., :1]).square(), (self.ys - places[..., 1:]).square()
            from_centre = (down[..., None] + across[..., None, :]).sqrt().flatten(3)
            hidden = covered * ((looks.radii[:, None] - from_centre) / self.pixel + 0.5).clamp(0, 1)
            unseen = hidden.sum(3, keepdim=True)
            places = places + (moment + hidden @ self.points - places * (mass + unseen)) / (mass + unseen / 2)
        certainty = (core.mean(3) / SMALL_AREA).clamp(max=1).square()
        return Found(places, self.pixel * (mass / math.pi).sqrt(), certainty)

    def draw(self, looks: Looks, places: Tensor) -> Tensor:
        """From `places` (B, T, K, 2) to frames (B, T, C, H, W). A softmax says which layer shows."""
        spacing = 2 * SPRITE_REACH / (self.sprite_side - 1)
        across, down = (
            (1 - (axis[:, None] - self.cells - place[..., None, None]).abs() / spacing).relu()
            for axis, place in zip((self.xs, self.ys), places.unbind(3), strict=True)
        )
        sprites = (down @ (looks.sprites + self.disc)[:, None] @ across.mT).flatten(3) + HIDDEN_LOGIT
        paint = self.paint(F.silu(F.pad(2 * places.flatten(2), (0, 1), value=1) @ looks.painter))
        layers = torch.cat([sprites, paint[:, :, None] + PAINT_LOGIT], dim=2).clamp(max=30).exp()
        pixels = (looks.inks.mT[:, None] @ layers + looks.backdrop[:, None]) / (1 + layers.sum(2, True))
        return pixels.unflatten(3, self.grid)
