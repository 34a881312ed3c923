"""CPL: predictive replay with exploratory-conservative behaviour learning (Algorithms 1 and 2)."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cplvid.config.control import ControlSettings
from cplvid.control.agent import Losses, Network
from cplvid.control.buffer import EpisodeBuffer
from cplvid.control.dreamer.agent import MixtureDreamer
from cplvid.control.dreamer.world import Trajectory
from cplvid.control.episodes import Batch, to_unit
from cplvid.core.noise import Noise
from cplvid.core.tape import decided, drawn
from cplvid.data.clips import ClipShape
from cplvid.nn.frozen import Frozen
from cplvid.nn.generator import FrameGenerator


@dataclass(frozen=True)
class ReplayBatch(Batch):
    """The earlier tasks to replay, each with (B, N, C, H, W) of its kept frames. N may be 0."""

    log_prefix = "replay_"


@dataclass(frozen=True)
class Openings(Batch):
    """What the generator learns from: (B, N, C, H, W) frames from near the starts of episodes."""


class CPL(MixtureDreamer):
    kept_frames: Tensor  # (earlier tasks, N, C, H, W), in no order

    def __init__(self, action_size: int, settings: ControlSettings) -> None:
        super().__init__(action_size, settings)
        self.replay, self.frames_each = settings.cpl, settings.generator.frames_per_clip
        shape, self.generates = ClipShape(1, 0, 3, self.size, 0), self.replay.first_frames == "generated"
        self.generator = FrameGenerator(shape, settings.generator) if self.generates else nn.Identity()
        kept = torch.zeros(0, self.replay.kept_frames, 3, self.size, self.size, dtype=torch.uint8)
        self.register_buffer("kept_frames", kept)
        self.freeze()

    def freeze(self) -> None:
        self.frozen_world, self.frozen_generator = Frozen(self.world), Frozen(self.generator)
        self.frozen_actor, self.frozen_critic = Frozen(self.actor), Frozen(self.critic)

    def networks(self) -> dict[str, Network]:
        generator = Network(self.generator, self.replay.generator_learning_rate, self.muon)
        return super().networks() | ({"generator": generator} if self.generates else {})

    def begin_task(self, task: int) -> None:
        self.freeze()
        super().begin_task(task)

    def end_task(self, task: int, buffer: EpisodeBuffer) -> None:
        frames = buffer.sample(self.replay.kept_frames, 1, within=self.replay.opening_frames).frames
        self.kept_frames = torch.cat([self.kept_frames, frames.transpose(0, 1).to(self.device)])

    def batches(self, buffer: EpisodeBuffer, step: int) -> Iterable[Batch]:
        real = self.sample(buffer, self.settings.batch_size)
        due = decided(lambda at: (at + 1) % self.replay.every == 0, step)
        openings = [self.openings(buffer)] if due and self.generates else []
        replayed = [self.replay_batch(self.earlier_tasks())] if due and len(self.kept_frames) else []
        return [*replayed, *openings, real]

    def openings(self, buffer: EpisodeBuffer) -> Openings:
        count = self.settings.batch_size
        single = buffer.sample(count * self.frames_each, 1, within=self.replay.opening_frames)
        return Openings(single.frames[:, 0].unflatten(0, (count, -1)), single.task[:count])

    def earlier_tasks(self) -> Tensor:
        earlier, count = len(self.kept_frames), self.settings.batch_size
        return drawn(lambda: torch.randint(earlier, (count,)), self.device)

    def replay_batch(self, task: Tensor) -> ReplayBatch:
        kept = self.replay.kept_frames
        shape = len(task), self.frames_each if kept else 0
        places = drawn(lambda: torch.randint(max(kept, 1), shape), self.device)
        return ReplayBatch(self.kept_frames[task[:, None], places], task)

    def forward(self, batch: Batch) -> Losses:
        if isinstance(batch, ReplayBatch):
            return self.replay_losses(batch)
        if isinstance(batch, Openings):
            return {"generator": self.generator(to_unit(batch.frames), batch.task, noise_for(batch.task))}
        return super().forward(batch)

    def replay_losses(self, batch: ReplayBatch) -> Losses:
        first = self.first_frames(batch)
        rollout = self.generate_rollout(first, batch.task)
        terms, states = self.world(rollout)
        if self.replay.augmentation:
            terms["shuffled_reward"] = self.augmentation_loss(rollout)
        cap = self.frozen_critic if self.replay.conservative else None
        losses = {"world": terms} | self.behaviour_losses(states.detach(), batch.task, cap)
        if self.generates:
            frames = torch.cat([first[:, None], to_unit(batch.frames)], dim=1)
            losses["generator"] = self.generator(frames, batch.task, noise_for(batch.task))
            losses["generator"].pop("backdrop", None)  # it belongs to one task, so it needs no replay
        return losses

    @torch.no_grad()
    def first_frames(self, batch: ReplayBatch) -> Tensor:
        if isinstance(generator := self.frozen_generator.network, FrameGenerator):
            return generator.sample(batch.task, noise_for(batch.task))
        return to_unit(batch.frames[:, 0])

    @torch.no_grad()
    def generate_rollout(self, first: Tensor, task: Tensor) -> Trajectory:
        """Roll the frozen model and actor out from a frame. Return what they decode."""
        world, actions = self.frozen_world.network, [self.no_action(task)]
        path = list(world.observe(world.encode(first[None], task), actions[0][None], task)[0])
        for _ in range(self.settings.length - 1):
            chosen = self.frozen_actor(path[-1], task).sample()
            explores = torch.rand_like(chosen[:, :1]) < self.replay.exploration
            actions.append(torch.where(explores, 2 * torch.rand_like(chosen) - 1, chosen))
            path.append(world.predict(path[-1], actions[-1], task))
        states = torch.stack(path)
        frames = world.decode(states, task).clamp(0, 1)
        return Trajectory(frames, torch.stack(actions), world.reward(states, task), task)

    def augmentation_loss(self, rollout: Trajectory) -> Tensor:
        """Equation 11's added term: both models filter the replayed frames again, under shuffled actions."""
        frozen, task = self.frozen_world.network, rollout.task
        with torch.no_grad():
            order = torch.rand_like(rollout.rewards).argsort(0)[..., None]
            shuffled = rollout._replace(actions=rollout.actions.take_along_dim(order, 0))
            states, rewards = self.world.filtered(shuffled), frozen.reward(frozen.filtered(shuffled), task)
        return self.replay.augmentation * self.world.reward_loss(states, rewards, task)


def noise_for(task: Tensor) -> Noise:
    return Noise(torch.randint(2**31, task.shape, device=task.device))
