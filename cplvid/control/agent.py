"""What the control loop asks of an agent. The base class acts at random and learns nothing."""

from collections.abc import Callable, Iterable
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from cplvid.config.control import ControlSettings, Schedule
from cplvid.config.settings import Space
from cplvid.control.buffer import EpisodeBuffer
from cplvid.control.episodes import Batch
from cplvid.core.errors import UserError

Memory = tuple[Tensor, ...]
# From (B, C, H, W) uint8 frames on the host, and no memory at an episode's start, to (B, A) actions.
Policy = Callable[[Tensor, Memory | None], tuple[Tensor, Memory]]
# By the network that they train, named terms with a value for each sample of the batch.
Losses = dict[str, dict[str, Tensor]]


class Network(NamedTuple):
    """A part of an agent that learns from its own losses, by Adam or, with `muon`, by Muon."""

    module: nn.Module
    learning_rate: float
    muon: bool = False

    def weights(self) -> list[nn.Parameter]:
        return [weight for weight in self.module.parameters() if weight.requires_grad]


class Agent(nn.Module):
    """A control agent. It is handed the current task's episodes alone, and whatever it keeps is in its state.

    Make every module in `__init__`; a tensor may grow along its first axis. To take the `schedule` from the
    recipe, set it there, as to `settings.curl`. The agent is in eval mode while it plays.
    """

    device_marker: Tensor  # an agent may have no weights
    schedule = Schedule()
    search: ClassVar[Space] = {}  # what `cplvid tune` may try, for a user's class

    def __init__(self, action_size: int, settings: ControlSettings) -> None:
        super().__init__()
        self.action_size, self.size = action_size, settings.frame_size
        self.discount, self.reward_scale = settings.experience.discount, settings.experience.reward_scale
        self.register_buffer("device_marker", torch.empty(0), persistent=False)

    @property
    def device(self) -> torch.device:
        return self.device_marker.device

    def networks(self) -> dict[str, Network]:
        """Return the networks to train. Each takes the gradient of its own losses, and of no other's.

        An agent with none is only scored.
        """
        return {}

    def trainable(self) -> list[nn.Parameter]:
        if not all(isinstance(network, Network) for network in self.networks().values()):
            raise UserError("networks() must return each part as a Network(module, learning_rate).")
        return [weight for network in self.networks().values() for weight in network.weights()]

    def policy(self, task: int, explore: bool) -> Policy:
        """Return the function that plays a task's episodes. Scored episodes do not `explore`."""
        return self.act_at_random

    def act_at_random(self, frames: Tensor, memory: Memory | None) -> tuple[Tensor, Memory]:
        return 2 * torch.rand(len(frames), self.action_size) - 1, ()

    def begin_task(self, task: int) -> None:
        pass

    def sample(self, buffer: EpisodeBuffer, count: int) -> Batch:
        """Return a batch of real experience on which every network has a loss. By default, transitions."""
        return buffer.sample(count, 2)

    def batches(self, buffer: EpisodeBuffer, step: int) -> Iterable[Batch]:
        """Yield the step's batches, each of which takes an optimiser step."""
        yield self.sample(buffer, self.schedule.batch_size)

    def forward(self, batch: Batch) -> Losses:
        """Return named losses for each network, from a batch on `device`. Each is averaged, and logged.

        A built-in agent must change no state and read no value back here, as a CUDA graph records it.
        """
        raise NotImplementedError

    def update_targets(self, step: int) -> None:
        """Move the target networks, after a step."""

    def end_task(self, task: int, buffer: EpisodeBuffer) -> None:
        pass

    def inferred_tasks(self, frames: Tensor, actions: Tensor) -> Tensor | None:
        """Return the task that it inferred for each scored episode, or None if it uses the label."""
        return None


class AgentStrategy(Agent):
    """Changes how any agent learns. It is put before the agent's class, which `super()` then reaches.

    Several stack, and the last one named is called first. Each hook must call `super()`, and must leave the
    agent's attributes alone, `settings` among them. A batch's type tells a built-in agent which update to
    make, so keep it, as `joined` does. CPL's batches for replay and for its generator are not `Sequences`,
    and the second kind has losses for the generator alone.
    """


def total(terms: dict[str, Tensor]) -> Tensor:
    return torch.stack([term.mean() for term in terms.values()]).sum()
