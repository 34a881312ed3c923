"""The sprite model. It steps a few places and not pixels, so a long rollout is cheap and stays sharp."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from cplvid.config.forecasting import ForecastingSettings
from cplvid.core.noise import Noise
from cplvid.data.clips import ClipShape
from cplvid.data.missing import frame_errors
from cplvid.forecasting.models.base import Progress, Rollout
from cplvid.forecasting.models.losses import log_error
from cplvid.forecasting.models.split import LatentForecaster
from cplvid.forecasting.models.sprites.pictures import Canvas, Found, colour_distances, foreground
from cplvid.forecasting.models.sprites.scene import Looks, Physics, SceneReader
from cplvid.forecasting.models.sprites.settings import SpriteSettings
from cplvid.nn.compiling import compilable

CONTACT_SHARPNESS = 200
LARGE_MISS = 5e-3  # a squared distance, beyond which a miss counts by its logarithm


class State(NamedTuple):
    looks: Looks
    physics: Physics
    places: Tensor  # (B, starts, K, 2); only training has several starts
    speeds: Tensor  # in a substep, without what the action adds


class Sprites(LatentForecaster):
    pure, forecasts_in_training, sections = True, False, (SpriteSettings,)
    edges: Tensor  # (2,): of the frame

    def __init__(self, shape: ClipShape, settings: ForecastingSettings) -> None:
        super().__init__()
        self.settings = SpriteSettings.of(settings)
        self.canvas = Canvas(shape, self.settings.hidden)
        self.scene = SceneReader(shape, self.settings, self.canvas.sprite_side)
        edges = self.canvas.pixel / 2 * torch.tensor([shape.width, shape.height])
        self.register_buffer("edges", edges, persistent=False)

    def encode(self, frames: Tensor, actions: Tensor | None, task: Tensor, noise: Noise) -> State:
        looks, physics = self.scene(frames[:, -1])
        places = self.canvas.find(looks, frames[:, -2:]).places
        return State(
            looks, physics, places[:, -1:], (places[:, -1:] - places[:, :1]) / self.settings.substeps
        )

    def step(self, state: State, action: Tensor | None) -> State:
        """In training, `action` is (B, starts, A)."""
        control, glide, walls, reach, give = (one[:, None] for one in state.physics)
        places, speeds, walls = state.places, state.speeds, walls * self.edges
        if action is None:
            action = places.new_zeros(*places.shape[:2], 0)
        driven = (action.reshape(*places.shape[:2], 1, -1 if action.numel() else 0) @ control).view_as(places)
        driven = driven / self.settings.substeps
        places = places.clamp(-walls, walls)  # or one that is seen beyond a wall would bounce off it
        for _ in range(self.settings.substeps):
            free = (places + driven + glide * speeds).clamp(-walls, walls)
            # An object's miss must not train the others, since a spare one is found at random places.
            offsets = free[:, :, :, None] - free.detach()[:, :, None]
            distances = (offsets.square().sum(4, keepdim=True) + 1e-4).sqrt()
            pushes = give * F.softplus(reach - distances, CONTACT_SHARPNESS) / distances
            moved = (free + (pushes * offsets).sum(3)).clamp(-walls, walls)
            places, speeds = moved, moved - places - driven
        return state._replace(places=places, speeds=speeds)

    def decode(self, state: State) -> Tensor:
        return self.canvas.draw(state.looks, state.places)[:, 0]

    def forward(
        self,
        frames: Tensor,
        actions: Tensor | None,
        task: Tensor,
        horizon: int,
        noise: Noise,
        targets: Tensor | None = None,
        progress: Progress = 1.0,
        valid: Tensor | None = None,
    ) -> Rollout:
        if targets is None:
            return super().forward(frames, actions, task, horizon, noise)
        return self.training_rollout(frames, actions, targets, valid)

    @compilable
    def training_rollout(
        self, frames: Tensor, actions: Tensor | None, targets: Tensor, valid: Tensor | None
    ) -> Rollout:
        """It learns its looks from a clip's first and last frames, and its physics from the places in all."""
        clip, (looks, physics) = torch.cat([frames, targets], dim=1), self.scene(frames[:, -1])
        found, ends = self.canvas.find(looks, clip), slice(None, None, clip.shape[1] - 1)
        pixels, drawn = clip[:, ends].flatten(3), self.canvas.draw(looks, found.places[:, ends])
        # As in k-harmonic means, every pixel draws every colour, so that no object is left unused.
        nearest = colour_distances(looks.colours, pixels).pow(-2).sum(2).rsqrt()
        weights = foreground(looks, pixels)[:, :, 0]
        known = torch.ones_like(drawn, dtype=torch.bool) if valid is None else valid[:, ends]
        from_backdrop = (looks.backdrop[:, None] - pixels).abs() * known.flatten(3)
        weights = weights * known.flatten(3).all(2)
        losses = {
            "frames": log_error(frame_errors(drawn, clip[:, ends], None if valid is None else known)).mean(1),
            "backdrop": 10 * from_backdrop.mean((1, 2, 3)),
            "colours": 10 * (weights * nearest).sum((1, 2)) / (weights.sum((1, 2)) + 1),
            "radii": 3 * (looks.radii[:, None] - found.radii).abs().mean((1, 2, 3)),
            "places": self.misses(looks, physics, found, actions) / 3,
        }
        return Rollout(frames[:, -1:].expand_as(targets), losses)

    def misses(self, looks: Looks, physics: Physics, found: Found, actions: Tensor | None) -> Tensor:
        """Run the physics for a few frames from each that has one before it, and compare the places. (B,)."""
        places, first = found.places, min(1, found.places.shape[1] - 2)
        steps = min(self.settings.unrolled, places.shape[1] - 1 - first)
        starts = places.shape[1] - first - steps
        begun, misses = places.narrow(1, first, starts), []
        state = State(looks, physics, begun, (begun - places[:, :starts]) / self.settings.substeps)
        for now in range(first, first + steps):
            state = self.step(state, None if actions is None else actions.narrow(1, now, starts))
            misses.append((state.places - places.narrow(1, now + 1, starts)).square().sum(3))
        mean = (torch.stack(misses) / LARGE_MISS).log1p().mean(0)
        return (mean * found.certainty.narrow(1, first, starts)).mean((1, 2))
