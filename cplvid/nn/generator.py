"""The first-frame generator: a VAE conditioned on the task, with a learned Gaussian prior per task."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from cplvid.config.settings import GeneratorSettings
from cplvid.core.noise import Noise
from cplvid.data.clips import ClipShape
from cplvid.nn.gaussian import Gaussian, kl_divergence
from cplvid.nn.task_table import TaskTable

# With a backdrop, the encoder reads a frame's small residual from it, scaled up.
RESIDUAL_GAIN = 4.0
# A posterior that starts narrow lets the decoder use the latent from the first steps.
FIRST_LOG_VARIANCE = -3.0


def activated(convolution: nn.Conv2d | nn.ConvTranspose2d) -> nn.Module:
    # Not BatchNorm: its statistics would follow the newest task, and spoil the frames of the others.
    return nn.Sequential(convolution, nn.GroupNorm(1, convolution.out_channels), nn.LeakyReLU(0.2))


def evenly_spaced_frames(frames: Tensor, count: int) -> Tensor:
    """Take `count` of each clip's (B, T, C, H, W) frames, evenly spaced from the first."""
    return frames[:, :: max(1, frames.shape[1] // count)][:, :count]


class FrameGenerator(nn.Module):
    """The encoder is conditioned on the task by a learned map.

    As published, the map is one more input channel. As a `backdrop`, it learns the task's average frame, and
    the VAE models only the residual from it, which can be learned in a few hundred steps.
    """

    def __init__(self, shape: ClipShape, settings: GeneratorSettings) -> None:
        super().__init__()
        self.settings = settings
        widths, latent, patch = settings.widths, settings.latent_size, settings.patch
        rows, columns = shape.grid(patch * 2 ** len(widths), "this generator")
        features = widths[-1] * rows * columns
        map_channels = shape.channels if settings.backdrop else 1
        inputs = shape.channels if settings.backdrop else shape.channels + 1
        self.task_maps = TaskTable(map_channels, shape.height, shape.width, std=0.0, gain=settings.task_gain)
        self.task_priors = TaskTable(2 * latent, std=0.0, gain=settings.task_gain)
        self.task_features = TaskTable(features, std=0.3)
        self.encoder = nn.Sequential(nn.PixelUnshuffle(patch))
        for pair in pairwise([inputs * patch**2, *widths]):
            self.encoder.append(activated(nn.Conv2d(*pair, 3, stride=2, padding=1)))
        self.encoder.append(nn.Flatten())
        self.to_latent = nn.Linear(features, 2 * latent)
        nn.init.constant_(self.to_latent.bias[latent:], FIRST_LOG_VARIANCE)
        self.from_latent = nn.Linear(latent, features)
        to_pixels = nn.Conv2d(widths[0], shape.channels * patch**2, 3, padding=1)
        if settings.backdrop:
            nn.init.zeros_(to_pixels.weight)
        self.decoder = nn.Sequential(nn.Unflatten(1, (widths[-1], rows, columns)))
        for pair in pairwise([*reversed(widths), widths[0]]):
            upsampling = nn.ConvTranspose2d(*pair, 3, stride=2, padding=1, output_padding=1)
            self.decoder.append(activated(upsampling))
        self.decoder.extend([to_pixels, nn.PixelShuffle(patch)])

    def forward(self, frames: Tensor, task: Tensor, noise: Noise) -> dict[str, Tensor]:
        """Return each clip's loss terms (B,), averaged over its `frames` (B, N, C, H, W)."""
        settings, (clips, each) = self.settings, frames.shape[:2]
        frames, task = frames.flatten(0, 1), task.repeat_interleave(each)
        posterior = self.posterior(frames, task)
        latent = posterior.sample(noise.normal("generator", each, settings.latent_size).flatten(0, 1))
        terms = {
            "generator_frame": settings.mse_weight * (self.decode(latent, task) - frames).square(),
            "generator_kl": settings.kl_weight * kl_divergence(posterior, self.prior(task)),
        }
        if settings.backdrop:
            terms["backdrop"] = settings.mse_weight * (self.task_maps(task).sigmoid() - frames).square()
        return {name: term.reshape(clips, -1).mean(1) for name, term in terms.items()}

    def sample(self, task: Tensor, noise: Noise) -> Tensor:
        """Draw one frame from each task's prior. Shape (B, C, H, W)."""
        latent = self.prior(task).sample(noise.normal("first frame", self.settings.latent_size))
        return self.decode(latent, task)

    def prior(self, task: Tensor) -> Gaussian:
        return Gaussian.from_halves(self.task_priors(task))

    def posterior(self, frames: Tensor, task: Tensor) -> Gaussian:
        if self.settings.backdrop:
            inputs = RESIDUAL_GAIN * (frames - self.task_maps(task).detach().sigmoid())
        else:
            inputs = torch.cat([frames, self.task_maps(task)], dim=1)
        return Gaussian.from_halves(self.to_latent(self.encoder(inputs)))

    def decode(self, latent: Tensor, task: Tensor) -> Tensor:
        logits = self.decoder(self.from_latent(latent) + self.task_features(task))
        return (logits + self.task_maps(task).detach() if self.settings.backdrop else logits).sigmoid()
