"""SVG-LP (Denton and Fergus, 2018): an LSTM on frame codes, driven by a latent with a learned prior."""

from itertools import pairwise
from typing import Annotated, Literal, NamedTuple

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from cplvid.config.forecasting import ForecastingSettings, ModelSettings
from cplvid.core.noise import Noise
from cplvid.data.clips import ClipShape
from cplvid.forecasting.models.base import Progress, Rollout
from cplvid.forecasting.models.heads import FlowHead
from cplvid.forecasting.models.losses import forcing_chance, frame_loss
from cplvid.forecasting.models.mixture.conditioning import FilmConditioning
from cplvid.forecasting.models.split import LatentForecaster
from cplvid.nn.compiling import time_step
from cplvid.nn.gaussian import Gaussian, kl_divergence

LstmStates = dict[nn.Module, tuple[Tensor, Tensor]]  # of each cell that has taken a step


class SVGSettings(ModelSettings):
    key = "svg"

    widths: list[PositiveInt] = Field(default=[64, 128, 256, 512], min_length=1)  # a stride-2 block each
    norm: Literal["batch", "group"] = "batch"
    code_size: Annotated[int, Field(ge=2)] = 128
    lstm_size: PositiveInt = 256
    latent_size: PositiveInt = 64
    kl_weight: NonNegativeFloat = 1e-4
    skips: Literal["context", "latest"] = "context"  # the frame whose maps the decoder gets in a forecast
    always_forced: bool = True  # train on true frames alone, whatever `teacher_forcing` is


class Autoencoder(nn.Module):
    """DCGAN's encoder and its mirror. With a flow head they start and end at that head's features."""

    def __init__(self, shape: ClipShape, settings: SVGSettings) -> None:
        super().__init__()
        self.flow = FlowHead(shape, settings.patch, settings.hidden) if settings.head == "flow" else None
        patch, inputs = (settings.patch, settings.hidden) if self.flow else (1, shape.channels)
        widths, grid = settings.widths, shape.grid(patch * 2 ** len(settings.widths))

        def block(layer: nn.Conv2d | nn.ConvTranspose2d, activation: nn.Module | None = None) -> nn.Module:
            channels = layer.out_channels
            norm = nn.BatchNorm2d(channels) if settings.norm == "batch" else nn.GroupNorm(1, channels)
            return nn.Sequential(layer, norm, activation or nn.LeakyReLU(0.2))

        self.down = nn.ModuleList(block(nn.Conv2d(*pair, 4, 2, 1)) for pair in pairwise([inputs, *widths]))
        self.to_code = block(nn.Conv2d(widths[-1], settings.code_size, grid), nn.Tanh())
        self.from_code = block(nn.ConvTranspose2d(settings.code_size, widths[-1], grid))
        sizes = pairwise([*reversed(widths), inputs])
        *inner, last = (nn.ConvTranspose2d(2 * a, b, 4, 2, 1) for a, b in sizes)
        self.up = nn.ModuleList([*map(block, inner), block(last) if self.flow else last])
        self.merge = block(nn.Conv2d(2 * inputs, inputs, 3, padding=1)) if self.flow else None

    @time_step
    def encode(self, frame: Tensor, previous: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the code (B, code_size), and the maps on the way to it, from fine to coarse."""
        maps = [self.flow.encode(frame, previous) if self.flow else frame]
        for layer in self.down:
            maps.append(layer(maps[-1]))
        return self.to_code(maps[-1]).flatten(1), maps

    @time_step
    def forward(self, code: Tensor, skips: list[Tensor], frame: Tensor) -> Tensor:
        maps = self.from_code(code[..., None, None])
        for layer, skip in zip(self.up, reversed(skips[1:]), strict=True):
            maps = layer(torch.cat([maps, skip], dim=1))
        if self.flow and self.merge:
            return self.flow(self.merge(torch.cat([maps, skips[0]], dim=1)), frame)
        return maps.sigmoid()


class Recurrent(nn.Module):
    """Linear, LSTM cells, linear."""

    def __init__(self, inputs: int, hidden: int, layers: int, outputs: int) -> None:
        super().__init__()
        self.input, self.output = nn.Linear(inputs, hidden), nn.Linear(hidden, outputs)
        self.cells = nn.ModuleList(nn.LSTMCell(hidden, hidden) for _ in range(layers))

    def forward(self, parts: list[Tensor], states: LstmStates) -> Tensor:
        """Take a step, and update `states` in place."""
        x = self.input(torch.cat(parts, dim=1))
        for cell in self.cells:
            states[cell] = cell(x, states.get(cell))
            x = states[cell][0]
        return self.output(x)


class SVGState(NamedTuple):
    frame: Tensor
    previous: Tensor
    lstms: LstmStates  # they have not read `frame` yet
    skips: list[Tensor] | None  # those of the context's last frame, if the decoder keeps to them
    time: int
    noise: Noise


class SVG(LatentForecaster):
    """BatchNorm couples the clips of a batch, so it is not `pure`."""

    stochastic, traceable, sections = True, True, (SVGSettings,)

    def __init__(self, shape: ClipShape, settings: ForecastingSettings) -> None:
        super().__init__()
        self.settings = own = SVGSettings.of(settings)
        self.coder = Autoencoder(shape, own)
        code, width, action = own.code_size, own.lstm_size, shape.action_size
        self.predictor = Recurrent(code + own.latent_size + action, width, 2, code)
        self.prior = Recurrent(code + action, width, 1, 2 * own.latent_size)
        self.posterior = Recurrent(code, width, 1, 2 * own.latent_size)

    def next_code(
        self, code: Tensor, true_next: Tensor | None, action: Tensor | None, draw: Tensor, lstms: LstmStates
    ) -> tuple[Tensor, list[Tensor]]:
        """Step `lstms` in place. Where the next frame is known, z is the posterior's, which has a KL."""
        scaled, divergences = [] if action is None else [FilmConditioning.ACTION_GAIN * action], []
        belief = prior = Gaussian.from_halves(self.prior([code, *scaled], lstms))
        if true_next is not None:
            belief = Gaussian.from_halves(self.posterior([true_next], lstms))
            divergences.append(kl_divergence(belief, prior))
        return self.predictor([code, belief.sample(draw), *scaled], lstms).tanh(), divergences

    def true_codes(self, frames: Tensor) -> list[tuple[Tensor, list[Tensor]]]:
        return [self.coder.encode(frames[:, t], frames[:, max(t - 1, 0)]) for t in range(frames.shape[1])]

    def encode(self, frames: Tensor, actions: Tensor | None, task: Tensor, noise: Noise) -> SVGState:
        true, lstms, now = self.true_codes(frames), LstmStates(), frames.shape[1] - 1
        for t in range(now):
            draw = noise.normal("latent", self.settings.latent_size, row=t)
            self.next_code(
                true[t][0], true[t + 1][0], None if actions is None else actions[:, t], draw, lstms
            )
        skips = true[now][1] if self.settings.skips == "context" else None
        return SVGState(frames[:, now], frames[:, max(now - 1, 0)], lstms, skips, now, noise)

    def step(self, state: SVGState, action: Tensor | None) -> SVGState:
        (code, skips), lstms = self.coder.encode(state.frame, state.previous), dict(state.lstms)
        draw = state.noise.normal("latent", self.settings.latent_size, row=state.time)
        frame = self.coder(
            self.next_code(code, None, action, draw, lstms)[0], state.skips or skips, state.frame
        )
        return state._replace(frame=frame, previous=state.frame, lstms=lstms, time=state.time + 1)

    def decode(self, state: SVGState) -> Tensor:
        return state.frame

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
        settings, context = self.settings, frames.shape[1]
        steps, span = context + horizon - 1, settings.teacher_forcing
        known = frames if targets is None else torch.cat([frames, targets], dim=1)
        true = self.true_codes(known)
        forced_steps = known.shape[1] if settings.always_forced else context
        forced = noise.uniform("teacher", steps, 1, 1, 1) < forcing_chance(progress, span)
        standard_normal = noise.normal("latent", steps, settings.latent_size)

        states: LstmStates = {}
        predictions: list[Tensor] = []
        divergences, frame = [], frames[:, 0]
        for t in range(steps):
            previous, frame = frame, known[:, t] if t < forced_steps else predictions[-1]
            if t >= forced_steps and targets is not None and span:
                frame = torch.where(forced[:, t], known[:, t], frame)
            code, skips = true[t] if t < forced_steps else self.coder.encode(frame, previous)
            if t >= context and settings.skips == "context":
                skips = true[context - 1][1]
            true_next = true[t + 1][0] if t + 1 < len(true) else None  # in training, and within the context
            action = None if actions is None else actions[:, t]
            next_code, divergence = self.next_code(code, true_next, action, standard_normal[:, t], states)
            divergences += divergence
            predictions.append(self.coder(next_code, skips, frame))

        predicted, losses = torch.stack(predictions, dim=1), {}
        if targets is not None:
            kl = settings.kl_weight * torch.stack(divergences).sum(0)
            losses = {"frames": frame_loss(predicted, known, context, settings, valid), "kl": kl}
        return Rollout(predicted[:, context - 1 :], losses)
