"""The world model as it is defined, which `bench` and the tests hold the tuned one to."""

from copy import deepcopy

import torch
from torch import Tensor

from cplvid.forecasting.models.base import Progress, Rollout
from cplvid.nn.gaussian import Gaussian, kl_divergence
from cplvid.forecasting.models.mixture import MixtureWorldModel
from cplvid.core.noise import Noise
from cplvid.forecasting.strategies.base import Strategy


class ReferenceMixture(MixtureWorldModel):
    """Each step calls each layer's own `forward`."""

    def forward(
        self,
        frames: Tensor,
        actions: Tensor | None,
        task: Tensor,
        horizon: int,
        noise: Noise,
        targets: Tensor | None = None,
        progress: Progress = 1.0,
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


def plain_twin(strategy: Strategy) -> Strategy:
    """Return a copy with the same weights, whose world model runs the plain way."""
    twin = deepcopy(strategy)
    twin.model.__class__ = ReferenceMixture
    return twin
