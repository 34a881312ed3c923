"""The control loop: play episodes as they fall due, and update the agent. It knows no agent by name."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from cplvid.config.control import ControlSettings, Schedule
from cplvid.control.agent import Agent, total
from cplvid.control.buffer import EpisodeBuffer
from cplvid.control.episodes import Batch
from cplvid.control.optimiser import AgentOptimiser
from cplvid.core.errors import Diverged, UserError
from cplvid.core.noise import stable_seed
from cplvid.nn.graphs import GraphedGradients
from cplvid.nn.trials import Trials


class CollectionSchedule:
    """One task's episodes and updates. Steps are rounded up to whole episodes."""

    def __init__(self, settings: ControlSettings, schedule: Schedule) -> None:
        self.schedule, self.together = schedule, settings.environment.together
        length = settings.environment.agent_steps
        self.episodes = math.ceil(settings.experience.steps / length)
        self.random_episodes = min(math.ceil(schedule.random_steps / length), self.episodes)
        self.updates_per_episode = length / schedule.steps_per_update
        later = math.ceil((self.episodes - self.random_episodes) * self.updates_per_episode)
        self.updates = max(1, schedule.first_updates + later)

    def episodes_before(self, update: int) -> int:
        """Return how many episodes are played before this update, counted from 0."""
        if update == self.updates - 1:
            return self.episodes
        due = (update - self.schedule.first_updates) / self.updates_per_episode
        rounds = max(math.floor(due / self.together) + 1, 0)
        return min(self.random_episodes + rounds * self.together, self.episodes)


class NetworkGradients:
    """Gives each of an agent's networks the gradient of its own losses."""

    def __init__(self, agent: Agent) -> None:
        self.strategy = agent
        self.weights = {name: network.weights() for name, network in agent.networks().items()}

    def __call__(self, batch: Batch, progress: float | Tensor) -> dict[str, Tensor]:
        self.strategy.zero_grad()
        losses = self.strategy(batch)
        if not (isinstance(losses, dict) and all(isinstance(terms, dict) for terms in losses.values())):
            raise UserError("forward must return its losses as {network: {name: tensor}}.")
        if unknown := losses.keys() - self.weights.keys():
            raise UserError(f"forward gave losses for '{min(unknown)}', which is not among its networks().")
        for name, terms in losses.items():
            total(terms).backward(inputs=self.weights[name])
        return {name: term.detach().mean() for terms in losses.values() for name, term in terms.items()}


class ControlLoop:
    """One segment. Episodes are played whole between updates, so no simulator's state need be saved.

    A step depends only on the seed, its number, the agent, the buffer and the optimiser.
    """

    def __init__(
        self,
        agent: Agent,
        buffer: EpisodeBuffer,
        collect: Callable[[int], dict[str, float]],
        steps: int,
        seed: int,
        cuda_graphs: bool,
        trials: Trials,
    ) -> None:
        """`collect` adds to the buffer what is due before a step, and returns values for the log."""
        self.agent, self.buffer, self.collect, self.steps, self.seed = agent, buffer, collect, steps, seed
        eager = NetworkGradients(agent)
        self.networks = list(eager.weights.values())
        epsilon = agent.schedule.adam_epsilon
        self.optimiser: torch.optim.Optimizer = AgentOptimiser(agent.networks().values(), epsilon)
        self.learning_rates = [group["lr"] for group in self.optimiser.param_groups]
        graphed = cuda_graphs and agent.device.type == "cuda"
        self.gradients = GraphedGradients(eager, trials) if graphed else eager

    def step(self, step: int) -> list[dict[str, float]]:
        logged, history = self.collect(step), []
        torch.manual_seed(stable_seed(self.seed, "update", step))
        if not self.agent.training:  # collecting episodes sets evaluation mode
            self.agent.train()
        self.cool_down(step)
        for batch in self.agent.batches(self.buffer, step):
            losses = self.gradients(batch.to(self.agent.device), 0.0)
            *numbers, norm = torch.stack([*losses.values(), self.clip_gradients()]).tolist()
            if not all(map(math.isfinite, [*numbers, norm])):
                raise Diverged(
                    f"Training diverged at update {step + 1} of this task: a loss or its gradient is not a "
                    "number. The last good checkpoint is kept. Lower the agent's learning rates."
                )
            self.optimiser.step()
            named = {batch.log_prefix + name: number for name, number in zip(losses, numbers, strict=True)}
            history.append(logged := logged | named)  # the log takes the last
        self.agent.update_targets(step)
        return history

    def cool_down(self, step: int) -> None:
        if share := self.agent.schedule.cool_down:
            for group, rate in zip(self.optimiser.param_groups, self.learning_rates, strict=True):
                group["lr"] = rate * min(1, (1 - step / self.steps) / share)

    def clip_gradients(self) -> Tensor:
        """Clip each network alone. Return the sum of the norms."""
        limit = self.agent.schedule.max_grad_norm or math.inf
        learning = [weights for weights in self.networks if any(one.grad is not None for one in weights)]
        return torch.stack([torch.nn.utils.clip_grad_norm_(weights, limit) for weights in learning]).sum()
