"""A deterministic model that makes each frame from the one before."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cplvid.config.forecasting import ModelSettings
from cplvid.core.noise import Noise
from cplvid.forecasting.models.base import Progress, Rollout
from cplvid.forecasting.models.losses import forcing_chance, frame_loss
from cplvid.forecasting.models.split import LatentForecaster
from cplvid.nn.compiling import time_step

# (frame, the frame before it, action, recurrent state) -> (next frame, next recurrent state)
Step = Callable[[Tensor, Tensor, Tensor | None, Any], tuple[Tensor, Any]]


@time_step
def take(step: Step, *inputs: Any) -> tuple[Tensor, Any]:
    return step(*inputs)


class StepwiseState(NamedTuple):
    frame: Tensor
    previous: Tensor
    recurrent: Any  # it has not read `frame` yet
    step: Step


class Stepwise(LatentForecaster):
    settings: ModelSettings

    def start(self, frames: Tensor) -> tuple[Step, Any]:
        """Return a step, which is good until the weights change, and these clips' first recurrent state."""
        raise NotImplementedError

    def memories(self, recurrent: Any) -> list[Tensor]:
        """Return the state's memory, if the model has one."""
        return []

    def encode(self, frames: Tensor, actions: Tensor | None, task: Tensor, noise: Noise) -> StepwiseState:
        step, recurrent = self.start(frames)
        state = StepwiseState(frames[:, 0], frames[:, 0], recurrent, step)
        for t, frame in enumerate(frames.unbind(1)[1:]):
            state = self.step(state, None if actions is None else actions[:, t])._replace(frame=frame)
        return state

    def step(self, state: StepwiseState, action: Tensor | None) -> StepwiseState:
        frame, recurrent = take(state.step, state.frame, state.previous, action, state.recurrent)
        return StepwiseState(frame, state.frame, recurrent, state.step)

    def decode(self, state: StepwiseState) -> Tensor:
        return state.frame

    def penalties(self) -> dict[str, Tensor]:
        """Return loss terms that depend on the weights alone."""
        return {}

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
        context, span = frames.shape[1], self.settings.teacher_forcing
        steps = context + horizon - 1
        known = frames if targets is None else torch.cat([frames, targets], dim=1)
        forced = noise.uniform("teacher", steps, 1, 1, 1) < forcing_chance(progress, span)

        state, predictions, memories = self.encode(frames[:, :1], None, task, noise), [], []
        for t in range(steps):
            if 0 < t < context:
                state = state._replace(frame=known[:, t])
            elif t and targets is not None and span:
                state = state._replace(frame=torch.where(forced[:, t], known[:, t], state.frame))
            state = self.step(state, None if actions is None else actions[:, t])
            predictions.append(self.decode(state))
            memories += self.memories(state.recurrent)

        predicted, losses = torch.stack(predictions, dim=1), {}
        if targets is not None:
            losses = {"frames": frame_loss(predicted, known, context, self.settings, valid)}
            losses |= {name: term.expand(len(frames)) for name, term in self.penalties().items()}
        return Rollout(predicted[:, context - 1 :], losses, memories)
