"""A generator of a clip's initial frames: for each task, a decoder and a prior fitted to its codes."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

from cplvid.core.noise import Noise
from cplvid.core.sizes import Grid
from cplvid.data.clips import ClipShape
from cplvid.forecasting.strategies.cpl.settings import InitialFrameSettings
from cplvid.forecasting.strategies.experts.packed import PackedWeights
from cplvid.nn.learning_rate import one_cycle
from cplvid.posterior.target import named_views

PATCH, BATCH_SIZE, LEARNING_RATE = 4, 32, 0.006
CODE_NOISE = 0.1  # added to the unit-variance codes in training, so that the decoder interpolates
MOTION_WEIGHT = 2.0  # of the error in the change between frames, which is small but starts the motion
MIN_STD = 1e-3  # a still video has none
ROUNDS = 10  # of k-means
MIN_VARIANCE = 1e-3  # in any direction, of codes whose variance is 1


def activated(layer: nn.Module, channels: int) -> list[nn.Module]:
    return [layer, nn.GroupNorm(1, channels), nn.SiLU()]


def encoder(planes: int, grid: Grid, settings: InitialFrameSettings) -> nn.Module:
    widths = settings.widths
    return nn.Sequential(
        nn.PixelUnshuffle(PATCH),
        nn.Conv2d(planes * PATCH**2, widths[0], 1),
        nn.SiLU(),
        *(one for a, b in pairwise(widths) for one in activated(nn.Conv2d(a, b, 3, stride=2, padding=1), b)),
        nn.Flatten(),
        nn.Linear(widths[-1] * math.prod(grid), settings.latent_size),
        nn.BatchNorm1d(settings.latent_size, affine=False, track_running_stats=False),
    )


def decoder(planes: int, grid: Grid, settings: InitialFrameSettings) -> nn.Module:
    widths, hidden = settings.widths[::-1], 4 * settings.latent_size
    to_pixels = nn.Conv2d(widths[-1], planes * PATCH**2, 3, padding=1)
    nn.init.zeros_(to_pixels.weight)
    return nn.Sequential(
        nn.Linear(settings.latent_size, hidden),
        nn.SiLU(),
        nn.Linear(hidden, widths[0] * math.prod(grid)),
        *activated(nn.Unflatten(1, (widths[0], *grid)), widths[0]),
        *(one for a, b in pairwise(widths) for one in activated(nn.ConvTranspose2d(a, b, 4, 2, 1), b)),
        to_pixels,
        nn.PixelShuffle(PATCH),
    )


class CodePriors(nn.Module):
    """A mixture of Gaussians for each task, fitted to its codes.

    A video's codes lie along curves, and one Gaussian would sample between them, where frames decode badly.
    """

    shares: Tensor  # (tasks, components)
    means: Tensor  # (tasks, components, D)
    factors: Tensor  # (tasks, components, D, D): Cholesky's, of the covariances

    def __init__(self, components: int, size: int) -> None:
        super().__init__()
        self.register_buffer("shares", torch.empty(0, components))
        self.register_buffer("means", torch.empty(0, components, size))
        self.register_buffer("factors", torch.empty(0, components, size, size))

    def add_task(self, codes: Tensor) -> None:
        """Each cluster of the `codes` (N, D) makes a component. One that is left empty is never drawn."""
        codes, components = codes.cpu().double(), self.shares.shape[1]
        means = codes[torch.arange(components) * len(codes) // components]
        for _ in range(ROUNDS):
            members = F.one_hot(torch.cdist(codes, means).argmin(1), components).T.to(codes)
            counts = members.sum(1, keepdim=True)
            means = torch.where(counts > 0, members @ codes / counts, means)
        offsets = members[..., None] * (codes - means[:, None])
        covariances = offsets.mT @ offsets / counts.clamp(min=1)[..., None]
        factors = torch.linalg.cholesky(covariances + MIN_VARIANCE * torch.eye(codes.shape[1]))
        for name, row in (("shares", counts[:, 0] / len(codes)), ("means", means), ("factors", factors)):
            table = self.get_buffer(name)
            setattr(self, name, torch.cat([table, row.float().to(table)[None]]))

    def sample(self, task: int | Tensor, noise: Noise) -> Tensor:
        """Shape (B, D)."""
        bounds = self.shares[task].cumsum(-1)
        drawn = (noise.uniform("component", 1) * bounds[..., -1:] > bounds).sum(1)
        offsets = self.factors[task, drawn] @ noise.normal("code", self.means.shape[2], 1)
        return self.means[task, drawn] + offsets[..., 0]


class InitialFrameGenerator(nn.Module):
    """A task's decoder is trained once and then packed, so the generator itself forgets nothing."""

    backdrops: Tensor  # (tasks, C, H, W): a task's mean frame, from which its decoder predicts the residual
    spreads: Tensor  # (tasks,) the standard deviation of that residual

    def __init__(self, shape: ClipShape, settings: InitialFrameSettings) -> None:
        super().__init__()
        grid = shape.grid(PATCH * 2 ** (len(settings.widths) - 1), "these openings")
        # Kept actions would not agree with a motion that was sampled independently of them.
        self.frames = 1 if shape.action_size else min(settings.frames, shape.context)
        self.settings, self.layout = settings, (self.frames * shape.channels, grid, settings)
        with torch.device("meta"):
            self.template = (decoder(*self.layout),)  # in a tuple, as it has no weights to save or to move
        self.decoders = PackedWeights(tuple(one.shape) for one in self.template[0].parameters())
        self.priors = CodePriors(settings.components, settings.latent_size)
        self.register_buffer("backdrops", torch.empty(0, *shape.frame))
        self.register_buffer("spreads", torch.empty(0))

    def __len__(self) -> int:
        return len(self.spreads)

    def autoencoder(self) -> nn.Sequential:
        return nn.Sequential(encoder(*self.layout), decoder(*self.layout))

    def training_flops(self) -> float:
        """Return the cost of `add_task`."""
        with torch.device("meta"), FlopCounterMode(display=False) as counter:
            batch = torch.empty(BATCH_SIZE, self.frames, *self.backdrops.shape[1:])
            self.loss(self.autoencoder(), batch).backward()
        return self.settings.steps * counter.get_total_flops()

    def loss(self, network: nn.Sequential, residuals: Tensor) -> Tensor:
        codes = network[0](residuals.flatten(1, 2))
        decoded = network[1](codes + CODE_NOISE * torch.randn_like(codes))
        errors = decoded.reshape(residuals.shape) - residuals
        motion = errors.diff(dim=1).square().mean() if self.frames > 1 else 0.0
        return errors.square().mean() + MOTION_WEIGHT * motion

    def add_task(self, frames: Tensor) -> None:
        """Fit a decoder and a prior to `frames` (N, frames, C, H, W), with torch's global generator."""
        backdrop = frames.mean((0, 1))
        std = (frames - backdrop).square().mean().sqrt().clamp(min=MIN_STD)
        residuals, network, steps = (frames - backdrop) / std, self.autoencoder(), self.settings.steps
        network.to(frames.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        optimiser = torch.optim.Adam(network.parameters(), betas=(0.9, 0.99), fused=True)
        for step in range(steps):
            optimiser.param_groups[0]["lr"] = one_cycle(LEARNING_RATE, (step + 0.5) / steps)
            optimiser.zero_grad()
            self.loss(network, residuals[torch.randint(len(residuals), (BATCH_SIZE,))]).backward()
            optimiser.step()
        with torch.no_grad():
            repeats = 2 if len(residuals) == 1 else 1  # BatchNorm needs two codes or more
            self.priors.add_task(network[0](residuals.flatten(1, 2).repeat(repeats, 1, 1, 1)))
            self.decoders.append(torch.cat([one.flatten() for one in network[1].parameters()]))
        self.backdrops = torch.cat([self.backdrops, backdrop[None]])
        self.spreads = torch.cat([self.spreads, std[None]])

    def sample(self, task: int | Tensor, noise: Noise) -> Tensor:
        """A `task` on the device has shape (1,). Shape (B, frames, C, H, W)."""
        [template] = self.template
        shapes = {name: tuple(one.shape) for name, one in template.named_parameters()}
        weights = named_views(self.decoders.unpacked(task), shapes)
        residuals = functional_call(template, weights, self.priors.sample(task, noise))
        frames = self.backdrops[task] + self.spreads[task] * residuals.unflatten(1, (self.frames, -1))
        return frames.clamp(0, 1)
