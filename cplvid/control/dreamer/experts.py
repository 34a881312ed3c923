"""`cpl-plus` for control: an agent kept for each task, and chosen by its world model's loss."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from cplvid.config.control import ControlSettings
from cplvid.control.agent import Memory, Policy
from cplvid.control.dreamer.agent import Dreamer
from cplvid.control.episodes import to_unit


def acting_weights(agent: Dreamer) -> list[nn.Parameter]:
    return [*agent.world.parameters(), *agent.actor.parameters()]


class Experts(Dreamer):
    """It trains exactly as Dreamer does. The agent that learns is the latest task's expert."""

    shelf: Tensor  # a row for each earlier task: the weights of its world model and actor

    def __init__(self, action_size: int, settings: ControlSettings) -> None:
        super().__init__(action_size, settings)
        self.choice_steps = settings.evaluation.choice_steps
        self.new_expert = partial(Dreamer, action_size, settings)
        self.register_buffer("shelf", torch.zeros(0, sum(map(torch.numel, acting_weights(self)))))

    def begin_task(self, task: int) -> None:
        learned = parameters_to_vector(acting_weights(self)).detach()
        self.shelf = torch.cat([self.shelf, learned[None]])[:task]
        super().begin_task(task)

    def expert_for(self, task: int) -> Dreamer:
        if task >= len(self.shelf):
            return self
        expert = self.new_expert().to(self.device)
        vector_to_parameters(self.shelf[task].clone(), acting_weights(expert))
        return expert

    def experts(self) -> list[Dreamer]:
        return [self.expert_for(task) for task in range(len(self.shelf) + 1)]

    def policy(self, task: int, explore: bool) -> Policy:
        return super().policy(task, explore) if explore else partial(self.choose_and_act, self.experts())

    @torch.no_grad()
    def inferred_tasks(self, frames: Tensor, actions: Tensor) -> Tensor:
        experts, memory = self.experts(), None
        for frame in frames[:, :-1][:, : self.choice_steps].unbind(1):
            _, memory = self.choose_and_act(experts, frame, memory)  # it repeats the episode's choice
        assert memory
        return memory[-1].argmin(0).cpu()

    def choose_and_act(
        self, experts: list[Dreamer], frames: Tensor, memory: Memory | None
    ) -> tuple[Tensor, Memory]:
        """Every expert filters an episode's first frames, and the one with the lowest loss on them acts.

        The memory is the steps taken, the last action, and each expert's states and summed loss.
        """
        count, observed = len(experts), to_unit(frames.to(self.device))[None]
        no_task = torch.zeros(len(frames), dtype=torch.int64, device=self.device)
        steps, action, states, loss = memory or (
            torch.tensor(0),
            self.no_action(no_task),
            self.world.initial_state(no_task).expand(count, -1, -1),
            observed.new_zeros(count, len(frames)),
        )
        choosing, states, loss = steps < self.choice_steps, states.clone(), loss.clone()
        actions = action.new_zeros(count, *action.shape)
        for place in range(count) if choosing else loss.argmin(0).unique().tolist():
            world, actor = experts[place].world, experts[place].actor
            codes = world.encode(observed, no_task)
            state, posterior = world.observe(codes, action[None], no_task, states[place], sample=False)
            states[place], actions[place] = state[0], actor(state[0], no_task).centre
            if choosing:
                loss[place] += world.negative_elbo(observed, state, posterior, no_task)
        action = actions.take_along_dim(loss.argmin(0)[None, :, None], 0)[0]
        return action, (steps + 1, action, states, loss)
