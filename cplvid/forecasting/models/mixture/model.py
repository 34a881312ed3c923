"""The mixture world model (Zhang et al., appendix A): PredRNN driven by a latent with a prior per task.

The default sizes are the official code's. Its model and generator have 27.07M weights on KTH, of which 0.37M
are never used, against 26.76M here.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from cplvid.config.forecasting import ForecastingSettings
from cplvid.core.noise import Noise
from cplvid.core.sizes import Grid
from cplvid.data.clips import ClipShape
from cplvid.forecasting.models.base import Progress, Rollout
from cplvid.forecasting.models.heads import head_for
from cplvid.forecasting.models.layers.st_lstm import Cells, CellState, Prepared, SlimSTLSTMCell, STLSTMCell
from cplvid.forecasting.models.losses import forcing_chance, frame_loss
from cplvid.forecasting.models.mixture.conditioning import FilmConditioning, TiledConditioning
from cplvid.forecasting.models.mixture.latent import THUMBNAIL, LatentEncoder, LatentState, task_map_shape
from cplvid.forecasting.models.mixture.settings import MixtureSettings
from cplvid.forecasting.models.split import LatentForecaster
from cplvid.nn.compiling import time_step
from cplvid.nn.gaussian import Gaussian, kl_divergence
from cplvid.nn.task_table import TaskTable


class TransitionState(NamedTuple):
    layers: list[CellState]
    memory: Tensor

    @property
    def top(self) -> Tensor:
        return self.layers[-1].h


class Transition(nn.Module):
    """Stacked ST-LSTM cells, with the memory M zigzagging through them."""

    def __init__(self, features: int, code_size: int, grid: Grid, settings: MixtureSettings) -> None:
        super().__init__()
        self.state_shape = (settings.hidden, *grid)
        conditioning = TiledConditioning if settings.conditioning == "tiled" else FilmConditioning
        self.conditioning: TiledConditioning | FilmConditioning = conditioning(code_size, grid, settings)
        self.memory_format = torch.contiguous_format if settings.cell == "full" else torch.channels_last
        cell = STLSTMCell if settings.cell == "full" else SlimSTLSTMCell
        self.cells = Cells(
            cell(inputs + self.conditioning.extra_channels, settings.hidden, settings.kernel, grid)
            for inputs in [features, *[settings.hidden] * (settings.layers - 1)]
        )

    def initial_state(self, frames: Tensor) -> TransitionState:
        zeros = torch.zeros(len(frames), *self.state_shape, dtype=frames.dtype, device=frames.device)
        zeros = zeros.contiguous(memory_format=self.memory_format)
        return TransitionState([CellState(zeros, zeros)] * len(self.cells), zeros)

    @time_step
    def forward(
        self, x: Tensor, condition: Tensor, state: TransitionState, prepared: list[Prepared]
    ) -> TransitionState:
        """Take one step on features `x` (B, *, rows, columns), under the step's output of `conditioning`."""
        layers, memory = [], state.memory
        for layer, (cell, before) in enumerate(zip(self.cells, state.layers, strict=True)):
            after, memory = cell(self.conditioning.join(x, condition, layer), before, memory, prepared[layer])
            layers.append(after)
            x = after.h
        return TransitionState(layers, memory)


class MixtureState(NamedTuple):
    frame: Tensor
    previous: Tensor
    recurrent: TransitionState  # it has not read `frame` yet, and nor has the prior
    prior: LatentState
    time: int  # the frame's number, from the context's first
    task: Tensor
    noise: Noise
    prepared: list[Prepared]


class MixtureWorldModel(LatentForecaster):
    stochastic = uses_task = pure = True
    sections = (MixtureSettings,)

    def __init__(self, shape: ClipShape, settings: ForecastingSettings) -> None:
        super().__init__()
        self.settings = own = MixtureSettings.of(settings)
        shape.grid(math.lcm(4 * own.patch, THUMBNAIL))
        grid = shape.grid(own.patch)
        self.task_maps = TaskTable(*task_map_shape(shape, own), std=0.3, gain=own.task_gain)
        self.posterior = LatentEncoder(shape, own)
        self.prior = LatentEncoder(shape, own)
        self.head = head_for(shape, own)
        self.transition = Transition(self.head.features, own.latent_size + shape.action_size, grid, own)

    def encode(self, frames: Tensor, actions: Tensor | None, task: Tensor, noise: Noise) -> MixtureState:
        task, first = task if self.uses_task else torch.zeros_like(task), frames[:, 0]
        recurrent, prepared = self.transition.initial_state(frames), self.transition.cells.prepare()
        state = MixtureState(first, first, recurrent, None, 0, task, noise, prepared)
        for t, frame in enumerate(frames.unbind(1)[1:]):
            state = self.read(state, None if actions is None else actions[:, t])._replace(frame=frame)
        return state

    def read(self, state: MixtureState, action: Tensor | None) -> MixtureState:
        """Advance all but the frame, which is then a true one or a forecast."""
        belief, prior = self.prior(state.frame[:, None], self.task_maps(state.task), state.prior)
        z = belief.sample(state.noise.normal("latent", 1, self.settings.latent_size, row=state.time))[:, 0]
        condition = self.transition.conditioning(
            z if action is None else torch.cat([z, action], 1), state.task
        )
        features = self.head.encode(state.frame, state.previous)
        recurrent = self.transition(features, condition, state.recurrent, state.prepared)
        return state._replace(previous=state.frame, recurrent=recurrent, prior=prior, time=state.time + 1)

    def step(self, state: MixtureState, action: Tensor | None) -> MixtureState:
        state = self.read(state, action)
        return state._replace(frame=self.head(state.recurrent.top, state.frame))

    def decode(self, state: MixtureState) -> Tensor:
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
        """Only the recurrence goes step by step. All that true frames determine is batched over time."""
        context = frames.shape[1]
        steps = context + horizon - 1
        task = task if self.uses_task else torch.zeros_like(task)
        task_map = self.task_maps(task)
        known = frames if targets is None else torch.cat([frames, targets], dim=1)
        forced = None
        if targets is not None and (span := self.settings.teacher_forcing):
            forced = noise.uniform("teacher", steps, 1, 1, 1) < forcing_chance(progress, span)
        standard_normal = noise.normal("latent", steps, self.settings.latent_size)

        def conditions_from(first: int, beliefs: Gaussian) -> list[Tensor]:
            window = slice(first, first + beliefs.mean.shape[1])
            z = beliefs.sample(standard_normal[:, window])
            codes = z if actions is None else torch.cat([z, actions[:, window]], dim=2)
            tasks = task[:, None].expand(codes.shape[:2])
            return list(each_step(self.transition.conditioning, codes, tasks).unbind(1))

        # In training z comes from true frames, so it is known for every step at the start.
        encoder, read = (self.prior, frames) if targets is None else (self.posterior, known[:, 1:])
        beliefs, prior_state = encoder(read, task_map)
        conditions = conditions_from(0, beliefs)
        earlier = torch.cat([frames[:, :1], frames[:, :-1]], dim=1)
        features = list(each_step(self.head.encode, frames, earlier).unbind(1))

        prepared, state = self.transition.cells.prepare(), self.transition.initial_state(frames)
        fed, tops, memories = list(frames.unbind(1)), [], []
        forecasts: list[Tensor] = []
        for t in range(steps):
            if t >= context:
                frame = forecasts[-1]
                fed.append(frame if forced is None else torch.where(forced[:, t], known[:, t], frame))
                features.append(self.head.encode(fed[t], fed[t - 1]))
            if t >= len(conditions):
                belief, prior_state = self.prior(fed[t][:, None], task_map, prior_state)
                conditions += conditions_from(t, belief)
            state = self.transition(features[t], conditions[t], state, prepared)
            memories.append(state.memory)
            if t >= context - 1:
                forecasts.append(self.head(state.top, fed[t]))
            elif targets is not None:
                tops.append(state.top.movedim(1, -1))

        forecast = torch.stack(forecasts, dim=1)
        if targets is None:
            return Rollout(forecast, {}, memories)
        predicted = forecast
        if tops:
            in_context = each_step(self.head, torch.stack(tops, dim=1).movedim(-1, 2), frames[:, :-1])
            predicted = torch.cat([in_context, forecast], dim=1)
        priors, _ = self.prior(torch.stack(fed, dim=1), task_map)
        losses = self.losses(predicted, known, kl_divergence(beliefs, priors), context, valid)
        return Rollout(forecast, losses, memories)

    def losses(
        self, predicted: Tensor, known: Tensor, kl: Tensor, context: int, valid: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Return each clip's terms, summed over steps. `predicted` and `kl` start at the second frame."""
        settings, kl = self.settings, kl.sum(1)
        return {
            "frames": frame_loss(predicted, known, context, settings, valid),
            "kl": settings.kl_weight * torch.where(kl > settings.free_nats, kl, 0),
        }


class SinglePrior(MixtureWorldModel):
    """CPL-base: the same network with one prior and no task input."""

    uses_task, pure = False, True


def each_step(layer: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """Apply `layer` to all steps of `inputs` (B, T, ...) in one batch."""
    return layer(*(one.flatten(0, 1) for one in inputs)).unflatten(0, inputs[0].shape[:2])
