"""The mixture world model (Zhang et al., appendix A): PredRNN driven by a latent with a prior per task."""

import math

import torch
from torch import Tensor

from cplvid.config.settings import MixtureSettings
from cplvid.data.clips import ClipShape
from cplvid.errors import UserError
from cplvid.models.base import Forecaster, Rollout
from cplvid.models.gaussian import Gaussian, kl_divergence
from cplvid.models.heads import FlowHead, PixelHead
from cplvid.models.latent import THUMBNAIL, LatentEncoder, task_map_shape
from cplvid.models.task_table import TaskTable
from cplvid.models.transition import Transition
from cplvid.noise import Noise

MSE_FLOOR = 1e-4  # errors below 40 dB count for little, or a still clip would outweigh its batch


class MixtureWorldModel(Forecaster):
    """With `uses_task=False` it is CPL-base: the same network with one prior and no task input."""

    stochastic = True

    def __init__(self, shape: ClipShape, settings: MixtureSettings, uses_task: bool = True) -> None:
        super().__init__()
        if shape.size % (shrinks_by := math.lcm(4 * settings.patch, THUMBNAIL)):
            raise UserError(
                f"The frame size, {shape.size}, must be a multiple of {shrinks_by} for this model."
            )
        self.settings, self.uses_task = settings, uses_task
        grid = shape.size // settings.patch
        self.task_maps = TaskTable(*task_map_shape(shape, settings), std=0.3, gain=settings.task_gain)
        self.posterior = LatentEncoder(shape, settings)
        self.prior = LatentEncoder(shape, settings)
        self.head: PixelHead | FlowHead = (PixelHead if settings.head == "pixels" else FlowHead)(
            shape, settings
        )
        self.transition = Transition(
            self.head.features, settings.latent_size + shape.action_size, grid, settings
        )

    def forward(
        self,
        frames: Tensor,
        actions: Tensor | None,
        task: Tensor,
        horizon: int,
        noise: Noise,
        targets: Tensor | None = None,
        progress: float = 1.0,
    ) -> Rollout:
        context = frames.shape[1]
        steps = context + horizon - 1
        task = task if self.uses_task else torch.zeros_like(task)
        task_map = self.task_maps(task)
        known = frames if targets is None else torch.cat([frames, targets], dim=1)
        forcing = 0.0 if targets is None else self.teacher_forcing(progress)
        forced = noise.uniform("teacher", steps, 1, 1, 1) < forcing
        standard_normal = noise.normal("latent", steps, self.settings.latent_size)

        state, prior_state, posterior_state = self.transition.initial_state(frames), None, None
        predictions: list[Tensor] = []
        memories, priors, posteriors = [], [], []
        frame = frames[:, 0]
        for t in range(steps):
            previous, frame = frame, known[:, t] if t < context else predictions[-1]
            if t >= context and forcing:
                frame = torch.where(forced[:, t], known[:, t], frame)
            belief, prior_state = self.prior(frame, task_map, prior_state)
            if targets is not None:
                priors.append(belief)
                belief, posterior_state = self.posterior(known[:, t + 1], task_map, posterior_state)
                posteriors.append(belief)
            z = belief.sample(standard_normal[:, t])
            code = z if actions is None else torch.cat([z, actions[:, t]], dim=1)
            state = self.transition(self.head.encode(frame, previous), code, task, state)
            predictions.append(self.head(state.top, frame))
            memories.append(state.memory)

        predicted = torch.stack(predictions, dim=1)
        losses = {}
        if targets is not None:
            kl = kl_divergence(Gaussian.stack(posteriors), Gaussian.stack(priors))
            losses = self.losses(predicted, known, kl, context)
        return Rollout(predicted[:, context - 1 :], losses, memories)

    def teacher_forcing(self, progress: float) -> float:
        """Return the chance that a forecast step is fed the true frame."""
        span = self.settings.teacher_forcing
        return max(0.0, 1 - progress / span) if span else 0.0

    def losses(self, predicted: Tensor, known: Tensor, kl: Tensor, context: int) -> dict[str, Tensor]:
        """Return each clip's terms, summed over steps. `predicted` and `kl` start at the second frame."""
        settings = self.settings
        errors = (predicted - known[:, 1:]).square().mean(dim=(2, 3, 4))
        if settings.loss == "log_mse":
            errors = (errors / MSE_FLOOR).log1p()
        in_context, ahead = errors[:, : context - 1].sum(1), errors[:, context - 1 :].sum(1)
        kl = kl.sum(1)
        return {
            "frames": settings.context_weight * in_context + ahead,
            "kl": settings.kl_weight * torch.where(kl > settings.free_nats, kl, 0),
        }
