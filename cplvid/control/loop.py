"""The control loop: play episodes as they fall due, and update the agent. It knows no agent by name."""

import math
from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor

from cplvid.config.control import ControlSettings, GraphSettings, Schedule
from cplvid.control.agent import Agent, total
from cplvid.control.buffer import DeviceEpisodes, EpisodeBuffer
from cplvid.control.episodes import Batch
from cplvid.control.optimiser import AgentOptimiser
from cplvid.core.device import room_for_data
from cplvid.core.errors import Diverged, UserError
from cplvid.core.noise import seed_step, stable_seed
from cplvid.core.tape import scheduled, sent
from cplvid.nn.readback import UNREAD_STEPS, Launched, Readback
from cplvid.nn.step_graphs import Launcher
from cplvid.nn.trials import Eager, Trials

DIVERGED = (
    "Training diverged at update ",
    " of this task: a loss or its gradient is not a number. The last good checkpoint is kept. "
    "Lower the agent's learning rates.",
)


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


def seed_update(seed: int, device: torch.device, step: int) -> list[Tensor]:
    """It sends no tensor, but is on the tape, so that it precedes the draws of each replay."""
    seed_step(stable_seed(seed, "update", step), device)
    return []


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
        speed: GraphSettings,
        trials: Trials,
    ) -> None:
        """`collect` adds to the buffer what is due before a step, and returns values for the log.

        `speed` has graphs only where the device and the agent allow them.
        """
        self.agent, self.buffer, self.collect, self.steps, self.seed = agent, buffer, collect, steps, seed
        eager = NetworkGradients(agent)
        self.networks = list(eager.weights.values())
        epsilon = agent.schedule.adam_epsilon
        self.optimiser: torch.optim.Optimizer = AgentOptimiser(agent.networks().values(), epsilon)
        self.learning_rates = [group["lr"] for group in self.optimiser.param_groups]
        self.launcher = Launcher(eager, self.optimiser, trials, speed.cuda_graphs, speed.step_graphs)
        self.readback = Readback(UNREAD_STEPS if speed.cuda_graphs else 1, DIVERGED)
        if speed.cuda_graphs:
            self.buffer = DeviceEpisodes(
                buffer, agent.device, room_for_data(agent.device, speed.resident_bytes)
            )

    def step(self, step: int) -> list[Mapping[str, float]]:
        try:
            logged = self.collect(step)
        except Diverged:
            self.readback.read()  # this names the update that was the cause
            raise
        if isinstance(self.buffer, DeviceEpisodes):
            self.buffer.catch_up()
        if not self.agent.training:  # collecting episodes sets evaluation mode
            self.agent.train()
        history = self.readback.add(step, self.launcher(self.work, step), **logged)
        self.agent.update_targets(step)
        return history

    def work(self, gradients: Eager, step: int) -> Launched:
        device, history = self.agent.device, [dict[str, Tensor]()]
        sent(partial(seed_update, self.seed, device), step, device)
        self.cool_down(step)
        norms = torch.zeros((), device=device)
        for batch in self.agent.batches(self.buffer, step):
            losses = {
                batch.log_prefix + name: loss for name, loss in gradients(batch.to(device), 0.0).items()
            }
            history.append(history[-1] | losses)  # the log takes the last
            norms += self.clip_gradients()
            # A user's agent may fail in other ways on weights that have diverged.
            if self.readback.every == 1 and not torch.stack([*losses.values(), norms]).isfinite().all():
                break
            self.optimiser.step()
        return Launched.of(history[1:], norms)

    def cool_down(self, step: int) -> None:
        if share := self.agent.schedule.cool_down:
            steps = self.steps
            factor = scheduled(lambda at: min(1, (1 - at / steps) / share), step, self.agent.device)
            for group, rate in zip(self.optimiser.param_groups, self.learning_rates, strict=True):
                group["lr"] = rate * factor

    def clip_gradients(self) -> Tensor:
        """Clip each network alone. Return the sum of the norms."""
        limit = self.agent.schedule.max_grad_norm or math.inf
        learning = [weights for weights in self.networks if any(one.grad is not None for one in weights)]
        return torch.stack([torch.nn.utils.clip_grad_norm_(weights, limit) for weights in learning]).sum()
