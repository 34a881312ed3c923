"""A deterministic model that makes each frame from the one before."""

from collections.abc import Callable

import torch
from torch import Tensor

from cplvid.config.forecasting import ModelSettings
from cplvid.core.noise import Noise
from cplvid.forecasting.models.base import Forecaster, Progress, Rollout
from cplvid.forecasting.models.losses import forcing_chance, frame_loss

# (frame, the frame before it, action) -> (next frame, recurrent memory if the model has one)
Step = Callable[[Tensor, Tensor, Tensor | None], tuple[Tensor, Tensor | None]]


class Stepwise(Forecaster):
    settings: ModelSettings

    def start(self, frames: Tensor) -> Step:
        """Return a step for these clips, which holds their recurrent state."""
        raise NotImplementedError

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

        step, frame = self.start(frames), frames[:, 0]
        predictions: list[Tensor] = []
        memories = []
        for t in range(steps):
            previous, frame = frame, known[:, t] if t < context else predictions[-1]
            if t >= context and targets is not None and span:
                frame = torch.where(forced[:, t], known[:, t], frame)
            prediction, memory = step(frame, previous, None if actions is None else actions[:, t])
            predictions.append(prediction)
            memories += [] if memory is None else [memory]

        predicted, losses = torch.stack(predictions, dim=1), {}
        if targets is not None:
            losses = {"frames": frame_loss(predicted, known, context, self.settings, valid)}
            losses |= {name: term.expand(len(frames)) for name, term in self.penalties().items()}
        return Rollout(predicted[:, context - 1 :], losses, memories)
