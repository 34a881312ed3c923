"""CURL's losses and updates."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cplvid.config.control import ControlSettings
from cplvid.control.agent import Agent, Losses, Memory, Network, Policy
from cplvid.control.buffer import EpisodeBuffer
from cplvid.control.curl.networks import Encoder, TanhActor, TwinQ, initialise, random_crop
from cplvid.control.episodes import Batch, Sequences, to_unit
from cplvid.core.tape import decided
from cplvid.nn.frozen import Frozen

ACTOR_EVERY = 2  # and the targets


@dataclass(frozen=True)
class CriticOnly(Sequences):
    """Transitions of a step that does not update the actor."""


class CURL(Agent):
    def __init__(self, action_size: int, settings: ControlSettings) -> None:
        super().__init__(action_size, settings)
        self.schedule = self.settings = own = settings.curl
        self.encoder, self.q = Encoder(self.size, own), TwinQ(action_size, own)
        self.actor = TanhActor(self.encoder.features, action_size, own)
        self.apply(initialise)
        self.similarity = nn.Linear(own.code_size, own.code_size, bias=False)
        self.log_temperature = nn.ParameterList([torch.tensor([math.log(own.temperature)])])
        self.target_encoder, self.target_q = Frozen(self.encoder), Frozen(self.q)

    def networks(self) -> dict[str, Network]:
        rate = self.settings.learning_rate
        return {
            "critic": Network(nn.ModuleList([self.encoder, self.q, self.similarity]), rate),
            "actor": Network(self.actor, rate),
            "temperature": Network(self.log_temperature, self.settings.temperature_learning_rate),
        }

    def policy(self, task: int, explore: bool) -> Policy:
        def act(frames: Tensor, memory: Memory | None) -> tuple[Tensor, Memory]:
            frame = to_unit(frames.to(self.device))
            stack = (*memory[1:], frame) if memory else (frame,) * self.settings.stack
            return self.actor(self.encoder(torch.cat(stack, dim=1))[0], sample=explore)[0], stack

        return act

    def sample(self, buffer: EpisodeBuffer, count: int) -> Batch:
        return buffer.sample(count, self.settings.stack + 1, lead=self.settings.stack - 1)

    def batches(self, buffer: EpisodeBuffer, step: int) -> Iterable[Batch]:
        batch = self.sample(buffer, self.settings.batch_size)
        with_actor = decided(lambda at: at % ACTOR_EVERY == ACTOR_EVERY - 1, step)
        yield batch if with_actor else CriticOnly(*batch.tensors())

    def cropped(self, frames: Tensor) -> Tensor:
        return to_unit(random_crop(frames.flatten(1, 2), self.settings.padding))

    def forward(self, batch: Batch) -> Losses:
        assert isinstance(batch, Sequences)
        features, code = self.encoder(self.cropped(batch.frames[:, :-1]))
        errors = self.q(code, batch.actions[:, -1]) - self.soft_target(batch)[:, None]
        losses = {"critic": {"critic": errors.square().sum(1), "contrast": self.contrast(code, batch)}}
        if isinstance(batch, CriticOnly):
            return losses
        action, log_density = self.actor(features.detach())
        temperature = self.log_temperature[0].exp()
        return losses | {
            "actor": {"actor": temperature.detach() * log_density - self.q(code.detach(), action).amin(1)},
            "temperature": {"temperature": temperature * (self.action_size - log_density.detach())},
        }

    @torch.no_grad()
    def soft_target(self, batch: Sequences) -> Tensor:
        """Episodes end only by their time limit, so every step bootstraps."""
        following = self.cropped(batch.frames[:, 1:])
        action, log_density = self.actor(self.encoder(following)[0])
        value = self.target_q(self.target_encoder(following)[1], action).amin(1)
        soft_value = value - self.log_temperature[0].exp() * log_density
        return self.reward_scale * batch.rewards[:, -1] + self.discount * soft_value

    def contrast(self, queries: Tensor, batch: Sequences) -> Tensor:
        """Return the InfoNCE loss, whose positive is another crop of the query's own stack."""
        logits = queries @ self.similarity(self.target_encoder(self.cropped(batch.frames[:, :-1]))[1]).T
        return F.cross_entropy(logits, torch.arange(len(logits), device=logits.device), reduction="none")

    @torch.no_grad()
    def update_targets(self, step: int) -> None:
        if step % ACTOR_EVERY == ACTOR_EVERY - 1:
            for target, network, rate in (
                (self.target_encoder, self.encoder, self.settings.encoder_target_rate),
                (self.target_q, self.q, self.settings.critic_target_rate),
            ):
                for slow, weight in zip(target.parameters(), network.parameters(), strict=True):
                    slow.lerp_(weight, rate)
