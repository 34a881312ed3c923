"""A diffusion forecaster after DIAMOND (Alonso et al., 2024): each frame is denoised in a few Euler steps.

With the flow head, its samples differ only in how things move. The sampler then starts from noise as strong
as its first level, as in EDM.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from cplvid.config.forecasting import ForecastingSettings
from cplvid.core.noise import Noise
from cplvid.data.clips import ClipShape
from cplvid.data.missing import frame_errors
from cplvid.forecasting.models.base import Progress, Rollout
from cplvid.forecasting.models.denoiser import Denoiser, DiffusionSettings, Preconditioning
from cplvid.forecasting.models.fixed_window import FixedWindow, padded_for
from cplvid.forecasting.models.losses import log_error
from cplvid.forecasting.models.split import LatentForecaster
from cplvid.nn.compiling import compilable

LEAST_SIGMA, FIRST_SIGMA, MOST_SIGMA = 0.002, 5.0, 20.0
LOG_SIGMA_DEVIATION = 1.2
RHO = 7
TRAINED_FRAMES = 2  # in a row, of each clip


def noise_levels(steps: int) -> list[float]:
    first, last = FIRST_SIGMA ** (1 / RHO), LEAST_SIGMA ** (1 / RHO)
    return [*((first + (last - first) * step / (steps - 1)) ** RHO for step in range(steps)), 0.0]


def euler(x: Tensor, denoise: Callable[[Tensor, float], Tensor], levels: Sequence[float]) -> Tensor:
    for sigma, lower in pairwise(levels):
        x = torch.lerp(denoise(x, sigma), x, lower / sigma)
    return x


class WindowState(NamedTuple):
    frames: Tensor  # (B, window, C, H, W)
    actions: Tensor | None  # those between them
    start: int  # the first one's number
    task: Tensor
    noise: Noise


class Diffusion(FixedWindow, LatentForecaster):
    stochastic = pure = True
    forecasts_in_training, sections = False, (DiffusionSettings,)

    def __init__(self, shape: ClipShape, settings: ForecastingSettings) -> None:
        own = DiffusionSettings.of(settings)
        super().__init__(shape, settings, window=min(own.frames, shape.context))
        self.settings, self.is_video, self.action_rows = own, not shape.value_range, self.window
        self.denoiser = Denoiser(shape, self.window, own)

    def encode(self, frames: Tensor, actions: Tensor | None, task: Tensor, noise: Noise) -> WindowState:
        known, padded = padded_for(self, frames, actions)
        start = known.shape[1] - self.window
        rows = None if padded is None else padded[:, start : known.shape[1] - 1]
        return WindowState(known[:, start:], rows, start, task, noise)

    def step(self, state: WindowState, action: Tensor | None) -> WindowState:
        frames, past, start, task, noise = state
        rows = None if past is None or action is None else torch.cat([past, action[:, None]], dim=1)
        made = self.predict_window(frames, rows, task, noise.fork(f"window {start}"))
        frames = torch.cat([frames[:, 1:], made], dim=1)
        return WindowState(frames, None if rows is None else rows[:, 1:], start + 1, task, noise)

    def decode(self, state: WindowState) -> Tensor:
        return state.frames[:, -1]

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
        # Its estimates have seen the targets, so none is handed on as a forecast.
        loss = horizon * self.denoising_loss(frames, actions, targets, noise, valid)
        return Rollout(frames[:, -1:].expand_as(targets), {"frames": loss})

    def predict_window(self, frames: Tensor, actions: Tensor | None, task: Tensor, noise: Noise) -> Tensor:
        known, start = 2 * frames - 1, self.settings.start_noise * noise.normal("start", *frames.shape[2:])

        def denoise(x: Tensor, sigma: float) -> Tensor:
            return self.as_frame(self.denoiser(x, x.new_full((len(x), 1, 1, 1), sigma), known, actions))

        return (euler(start, denoise, noise_levels(self.settings.steps))[:, None] + 1) / 2

    def as_frame(self, estimate: Tensor) -> Tensor:
        """Round with a straight-through gradient, for the strategies that learn from forecasts."""
        if not self.is_video:
            return estimate
        frame = estimate.clamp(-1, 1)
        if not self.settings.rounds:
            return frame
        return frame + (((frame + 1) * 127.5).round() / 127.5 - 1 - frame).detach()

    @compilable
    def denoising_loss(
        self, frames: Tensor, actions: Tensor | None, targets: Tensor, noise: Noise, valid: Tensor | None
    ) -> Tensor:
        """Denoise frames in a row, from anywhere in the clip. Each reads the estimates before it."""
        own, count = self.settings, min(TRAINED_FRAMES, targets.shape[1])
        frames, actions = padded_for(self, frames, actions)
        whole = torch.cat([frames, targets], dim=1)
        length, clips = self.window + count, torch.arange(len(frames), device=frames.device)[:, None]
        first = (noise.uniform("first", 1) * (whole.shape[1] - length + 1)).long()
        places = first + torch.arange(length, device=frames.device)
        known, truths = (2 * whole[clips, places] - 1).split([self.window, count], dim=1)
        rows = None if actions is None else actions[clips, places[:, :-1]]
        sigmas = (own.log_sigma + LOG_SIGMA_DEVIATION * noise.normal("sigma", count, 1, 1, 1)).exp()
        sigmas = sigmas.clamp(LEAST_SIGMA, MOST_SIGMA)
        offsets = own.offset_noise * noise.normal("offset", count, frames.shape[2], 1, 1)
        noisy, losses = truths + sigmas * noise.normal("pixels", *truths.shape[1:]) + offsets, []
        for step, sigma in enumerate(sigmas.unbind(1)):
            moves = None if rows is None else rows[:, step : step + self.window]
            estimate = self.denoiser(noisy[:, step], sigma, known, moves)
            # `valid` lacks the copies that fill a short context, so it is counted from the end.
            from_end = places[:, self.window + step] - whole.shape[1]
            real = None if valid is None else valid[clips[:, 0], from_end]
            mse = frame_errors(estimate, truths[:, step], real)
            scale = Preconditioning.of(sigma.flatten(), own.offset_noise).output
            losses.append(log_error(mse / 4) if own.loss == "log_mse" else mse / scale**2)
            known = torch.cat([known[:, 1:], self.as_frame(estimate.detach())[:, None]], dim=1)
        return torch.stack(losses).mean(0)
