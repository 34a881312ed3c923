"""Dreamer: learn a world model, and learn to act in its imagination."""

import torch
from torch import Tensor, nn

from cplvid.config.control import ControlSettings
from cplvid.control.agent import Agent, Losses, Memory, Network, Policy
from cplvid.control.buffer import EpisodeBuffer
from cplvid.control.dreamer.behaviour import Actor, Critic, TruncatedNormal, lambda_returns
from cplvid.control.dreamer.world import Trajectory, WorldModel
from cplvid.control.episodes import Batch, Sequences, to_unit
from cplvid.core.errors import UserError
from cplvid.nn.frozen import Frozen
from cplvid.nn.task_table import grow_task_tables


class Dreamer(Agent):
    uses_task = False

    def __init__(self, action_size: int, settings: ControlSettings) -> None:
        super().__init__(action_size, settings)
        self.schedule = self.settings = settings.dreamer
        self.muon = self.settings.world_optimiser == "muon"
        if self.settings.length > (frames := settings.environment.agent_steps + 1):
            raise UserError(f"An episode has {frames} frames, so dreamer.length must be {frames} or less.")
        self.world = WorldModel(self.size, action_size, self.settings, self.uses_task)
        self.actor = Actor(self.world.state_size, action_size, self.settings, self.uses_task)
        self.critic = Critic(self.world.state_size, self.settings, self.uses_task)
        self.target_critic = Frozen(self.critic)

    def networks(self) -> dict[str, Network]:
        return {
            "world": Network(self.world, self.settings.world_learning_rate, self.muon),
            "actor": Network(self.actor, self.settings.actor_learning_rate),
            "critic": Network(self.critic, self.settings.critic_learning_rate),
        }

    def begin_task(self, task: int) -> None:
        for network in self.networks().values():
            grow_task_tables(network.module, task + 1)
        self.target_critic = Frozen(self.critic)

    def policy(self, task: int, explore: bool) -> Policy:
        """Without `explore` it is deterministic: it takes the likeliest state and action."""

        def act(frames: Tensor, memory: Memory | None) -> tuple[Tensor, Memory]:
            label = torch.full((len(frames),), task, device=self.device)
            state, action = memory or (self.world.initial_state(label), self.no_action(label))
            code = self.world.encode(to_unit(frames.to(self.device))[None], label)
            [state], _ = self.world.observe(code, action[None], label, state, sample=explore)
            choice = self.actor(state, label)
            action = choice.sample() if explore else choice.centre
            return action, (state, action)

        return act

    def no_action(self, task: Tensor) -> Tensor:
        return torch.zeros(len(task), self.action_size, device=task.device)

    def sample(self, buffer: EpisodeBuffer, count: int) -> Batch:
        return buffer.sample(count, self.settings.length)

    def trajectory(self, batch: Sequences) -> Trajectory:
        frames, actions, rewards = (
            part.transpose(0, 1).contiguous() for part in (batch.frames, batch.actions, batch.rewards)
        )
        return Trajectory(to_unit(frames), actions, self.reward_scale * rewards, batch.task)

    def forward(self, batch: Batch) -> Losses:
        assert isinstance(batch, Sequences)
        terms, states = self.world(self.trajectory(batch))
        return {"world": terms} | self.behaviour_losses(states.detach(), batch.task)

    def behaviour_losses(
        self, states: Tensor, task: Tensor, frozen_critic: nn.Module | None = None
    ) -> Losses:
        """Imagine from a batch's (T, B) states. A frozen critic caps the critic's target."""
        settings, starts = self.settings, states[:: self.settings.start_every]
        label = task.repeat(len(starts))
        path, choices = self.imagine(starts.flatten(0, 1), label, settings.horizon)
        rewards, values = self.world.reward(path[1:], label), self.target_critic(path[1:], label)
        target = returns = lambda_returns(rewards, values, self.discount, settings.td_lambda)
        if frozen_critic:  # Equation 14: at each step, the lower of the returns under the two critics
            frozen = frozen_critic(path[1:].detach(), label)
            target = returns.minimum(lambda_returns(rewards, frozen, self.discount, settings.td_lambda))
        weights = self.discount ** torch.arange(settings.horizon, device=states.device)[:, None]

        def by_sequence(loss: Tensor) -> Tensor:
            return (weights * loss).reshape(-1, len(task)).mean(0)

        errors = self.critic(path[:-1].detach(), label) - target.detach()
        return {
            "actor": {"actor": by_sequence(-returns - settings.entropy_weight * choices.entropy())},
            "critic": {"critic": by_sequence(errors.square() / 2)},
        }

    def imagine(self, state: Tensor, task: Tensor, steps: int) -> tuple[Tensor, TruncatedNormal]:
        """Return the states, the first included, and the actor's choice in all but the last."""
        path, choices = [state], []
        for _ in range(steps):
            choices.append(self.actor(path[-1].detach(), task))
            path.append(self.world.predict(path[-1], choices[-1].sample(), task))
        return torch.stack(path), TruncatedNormal(*map(torch.stack, zip(*choices, strict=True)))

    def update_targets(self, step: int) -> None:
        if (step + 1) % self.settings.target_every == 0:
            self.target_critic.network.load_state_dict(self.critic.state_dict())


class MixtureDreamer(Dreamer):
    """Dreamer with the task's label in every module."""

    uses_task = True
