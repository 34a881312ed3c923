"""The recurrent state-space model. Conditioned on the task, it is the mixture world model of Equation 6.

Sequences here have time first: (T, B, ...). A state is the GRU's memory joined to the latent z.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cplvid.config.control import DreamerSettings
from cplvid.control.dreamer.layers import Dense, Head, NormalisedGRU
from cplvid.control.dreamer.vision import convolutions, patches
from cplvid.nn.gaussian import Gaussian, kl_divergence


class Trajectory(NamedTuple):
    frames: Tensor  # (T, B, C, H, W) in [0, 1]
    actions: Tensor  # (T, B, A), each leading to its frame
    rewards: Tensor  # (T, B)
    task: Tensor  # (B,)


class WorldModel(nn.Module):
    def __init__(self, size: int, action_size: int, settings: DreamerSettings, uses_task: bool) -> None:
        super().__init__()
        self.settings, self.sizes = settings, (settings.memory_size, settings.latent_size)
        (memory, latent), hidden, norm = self.sizes, settings.hidden, settings.layer_norm
        self.state_size = memory + latent
        vision = convolutions if settings.vision == "convolutions" else patches
        self.encoder, self.decoder, code_size = vision(size, settings.depth, uses_task)
        self.to_memory = Dense(latent + action_size, hidden, norm, uses_task)
        self.gru = (NormalisedGRU if settings.gru_norm else nn.GRUCell)(hidden, memory)
        self.prior = Head(memory, hidden, 1, 2 * latent, norm, uses_task)
        self.posterior = Head(memory + code_size, hidden, 1, 2 * latent, norm, uses_task)
        self.to_code = nn.Linear(self.state_size, code_size)
        self.reward_head = Head(self.state_size, settings.units, settings.reward_layers, 1, norm, uses_task)

    def encode(self, frames: Tensor, task: Tensor) -> Tensor:
        codes = self.encoder(frames.flatten(0, 1) - 0.5, task.repeat(len(frames)))
        return codes.unflatten(0, frames.shape[:2])

    def decode(self, states: Tensor, task: Tensor) -> Tensor:
        frames = self.decoder(self.to_code(states).flatten(0, 1), task.repeat(len(states)))
        return frames.unflatten(0, states.shape[:2]) + 0.5

    def reward(self, states: Tensor, task: Tensor) -> Tensor:
        return self.reward_head(states, task).squeeze(-1)

    def initial_state(self, task: Tensor) -> Tensor:
        return self.to_code.weight.new_zeros(len(task), self.state_size)

    def recurrent_step(self, state: Tensor, action: Tensor, task: Tensor) -> Tensor:
        memory, latent = state.split(self.sizes, dim=-1)
        return self.gru(self.to_memory(torch.cat([latent, action], dim=-1), task), memory)

    def mean_and_std(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        mean, raw = outputs.chunk(2, dim=-1)
        return mean, F.softplus(raw) + self.settings.min_std

    def sample_state(self, memory: Tensor, outputs: Tensor, sample: bool) -> Tensor:
        mean, std = self.mean_and_std(outputs)
        latent = torch.addcmul(mean, std, torch.randn_like(std)) if sample else mean
        return torch.cat([memory, latent], dim=-1)

    def predict(self, state: Tensor, action: Tensor, task: Tensor, sample: bool = True) -> Tensor:
        """Take a step under the prior, with no frame."""
        memory = self.recurrent_step(state, action, task)
        return self.sample_state(memory, self.prior(memory, task), sample)

    def observe(
        self, codes: Tensor, actions: Tensor, task: Tensor, state: Tensor | None = None, sample: bool = True
    ) -> tuple[Tensor, Tensor]:
        """Filter a sequence of encoded frames. Return the states, and the posterior's outputs."""
        state, states, posteriors = self.initial_state(task) if state is None else state, [], []
        for code, action in zip(codes, actions, strict=True):
            memory = self.recurrent_step(state, action, task)
            posteriors.append(self.posterior(torch.cat([memory, code], dim=-1), task))
            states.append(state := self.sample_state(memory, posteriors[-1], sample))
        return torch.stack(states), torch.stack(posteriors)

    def filtered(self, trajectory: Trajectory) -> Tensor:
        frames, actions, _, task = trajectory
        return self.observe(self.encode(frames, task), actions, task)[0]

    def forward(self, trajectory: Trajectory) -> tuple[dict[str, Tensor], Tensor]:
        """Return the terms of Equation 7 for each sequence, and the states."""
        settings, task = self.settings, trajectory.task
        states, posteriors = self.observe(self.encode(trajectory.frames, task), trajectory.actions, task)
        priors = self.priors(states, task)
        terms = {
            "frame": self.frame_loss(states, trajectory.frames, task),
            "reward": self.reward_loss(states, trajectory.rewards, task),
            "kl": settings.kl_weight * self.balanced_kl(posteriors, priors),
        }
        return terms, states

    def negative_elbo(self, frames: Tensor, states: Tensor, posteriors: Tensor, task: Tensor) -> Tensor:
        """Return the reconstruction and KL terms of the loss. The reward is not known when an agent acts."""
        kl = self.kl(posteriors, self.priors(states, task))
        return self.frame_loss(states, frames, task) + self.settings.kl_weight * kl

    def priors(self, states: Tensor, task: Tensor) -> Tensor:
        return self.prior(states[..., : self.settings.memory_size], task)

    def frame_loss(self, states: Tensor, frames: Tensor, task: Tensor) -> Tensor:
        errors = F.mse_loss(self.decode(states, task), frames, reduction="none").sum((-3, -2, -1))
        return self.settings.frame_weight * errors.mean(0) / 2

    def reward_loss(self, states: Tensor, rewards: Tensor, task: Tensor) -> Tensor:
        return self.settings.reward_weight * (self.reward(states, task) - rewards).square().mean(0) / 2

    def balanced_kl(self, posteriors: Tensor, priors: Tensor) -> Tensor:
        """The free nats apply to the batch's mean, as in DreamerV2."""
        balance, free = self.settings.kl_balance, self.settings.free_nats
        to_prior, to_posterior = self.kl(posteriors.detach(), priors), self.kl(posteriors, priors.detach())
        kl = balance * to_prior + (1 - balance) * to_posterior
        return torch.where(kl.mean() > free, kl, free)

    def kl(self, posteriors: Tensor, priors: Tensor) -> Tensor:
        q, p = (Gaussian(mean, 2 * std.log()) for mean, std in map(self.mean_and_std, (posteriors, priors)))
        return kl_divergence(q, p).mean(0)
