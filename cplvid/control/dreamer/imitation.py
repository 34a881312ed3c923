"""`cpl-imitate`: on dreams of earlier tasks, the agent imitates its frozen self.

CPL's actor goes on maximising imagined returns there, and learns the model's errors, since no real episode
corrects them. Here nothing is maximised on an earlier task.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from cplvid.config.control import ControlSettings
from cplvid.control.agent import Losses
from cplvid.control.buffer import EpisodeBuffer
from cplvid.control.dreamer.agent import MixtureDreamer
from cplvid.control.dreamer.world import WorldModel
from cplvid.control.episodes import Batch
from cplvid.nn.frozen import Frozen

KEPT_FROM = 32  # the most episodes that are filtered for a task's kept states
RESET = 0.05  # the share of dreamed frames that are also treated as an episode's first


class Dream(NamedTuple):
    """Steps of the frozen model and actor, each of shape (T, B, ...)."""

    before: Tensor
    actions: Tensor
    states: Tensor
    frames: Tensor
    task: Tensor  # (B,)


class Imitation(MixtureDreamer):
    kept_states: Tensor  # (earlier tasks, N, state), from which dreams start

    def __init__(self, action_size: int, settings: ControlSettings) -> None:
        super().__init__(action_size, settings)
        self.imitation = settings.imitation
        kept = torch.zeros(0, self.imitation.kept_states, self.world.state_size, dtype=torch.float16)
        self.register_buffer("kept_states", kept)
        self.freeze()

    def freeze(self) -> None:
        self.frozen_world, self.frozen_actor = Frozen(self.world), Frozen(self.actor)

    def begin_task(self, task: int) -> None:
        self.freeze()
        super().begin_task(task)

    @torch.no_grad()
    def end_task(self, task: int, buffer: EpisodeBuffer) -> None:
        """Keep states from the better half of the episodes, so that dreams show the skill."""
        ranked = buffer.rewards[: len(buffer)].sum(1).argsort(descending=True, stable=True)
        better = ranked[: -(-len(ranked) // 2)]
        chosen = better[torch.randperm(len(better))[:KEPT_FROM]]
        # One at a time, as a whole episode of large frames is as big as a batch.
        played = (self.trajectory(buffer.episodes(slot).to(self.device)) for slot in chosen.split(1))
        visited = torch.cat([self.world.filtered(episode)[:, 0] for episode in played])
        kept = visited[torch.randint(len(visited), (self.imitation.kept_states,))]
        self.kept_states = torch.cat([self.kept_states, kept[None].half()])

    def forward(self, batch: Batch) -> Losses:
        losses = super().forward(batch)
        if len(self.kept_states):
            dream = self.dream()
            losses["world"] |= self.world_imitation(dream)
            losses["actor"] |= self.actor_imitation(dream)
        return losses

    @torch.no_grad()
    def dream(self) -> Dream:
        world, count = self.frozen_world.network, self.imitation.dreams
        task, place = (torch.randint(n, (count,), device=self.device) for n in self.kept_states.shape[:2])
        path, actions = [self.kept_states[task, place].float()], []
        for _ in range(self.imitation.length):
            actions.append(self.frozen_actor(path[-1], task).sample())
            path.append(world.predict(path[-1], actions[-1], task))
        states = torch.stack(path)
        frames = world.decode(states[1:], task)
        return Dream(states[:-1], torch.stack(actions), states[1:], frames, task)

    def world_imitation(self, dream: Dream) -> dict[str, Tensor]:
        """Each step starts from the frozen model's state, so all steps run at once."""
        world, frozen, task = self.world, self.frozen_world.network, dream.task
        goes_on = torch.rand_like(dream.actions[..., :1]) > RESET
        before, actions = (goes_on * dream.before).flatten(0, 1), (goes_on * dream.actions).flatten(0, 1)
        seen = (dream.frames + self.imitation.noise * torch.randn_like(dream.frames)).clamp(0, 1)

        def step(model: WorldModel) -> tuple[Tensor, Tensor, Tensor]:
            memory = model.recurrent_step(before, actions, task.repeat(len(seen))).unflatten(
                0, seen.shape[:2]
            )
            posterior = model.posterior(torch.cat([memory, model.encode(seen, task)], dim=-1), task)
            return memory, model.prior(memory, task), posterior

        (memory, prior, posterior), (old_memory, old_prior, old_posterior) = step(world), step(frozen)
        drift = F.mse_loss(memory, old_memory, reduction="none").sum(-1).mean(0)
        terms = {
            "frame": world.frame_loss(dream.states, dream.frames, task),
            "reward": world.reward_loss(dream.states, frozen.reward(dream.states, task), task),
            "prior": world.kl(old_prior, prior),
            "posterior": self.imitation.posterior_weight * world.kl(old_posterior, posterior),
            "memory": self.imitation.memory_weight * drift,
        }
        return {f"replay_{name}": self.imitation.world_weight * term for name, term in terms.items()}

    def actor_imitation(self, dream: Dream) -> dict[str, Tensor]:
        new, old = (torch.cat(one(dream.states, dream.task), -1) for one in (self.actor, self.frozen_actor))
        return {"replay_actor": self.imitation.actor_weight * (new - old).square().sum(-1).mean(0)}
