"""Elastic weight consolidation for any agent: each network is regularised by the Fisher of its own loss."""

import torch
from torch import Tensor, nn

from cplvid.config.control import ControlSettings
from cplvid.control.agent import AgentStrategy, Losses
from cplvid.control.buffer import EpisodeBuffer
from cplvid.control.curl.agent import CURL
from cplvid.control.dreamer.agent import Dreamer
from cplvid.control.episodes import Batch
from cplvid.nn.fisher import FisherPenalty
from cplvid.nn.task_table import TaskTable


class AgentEWC(AgentStrategy):
    """A mixin, which goes before an agent's class."""

    penalised: tuple[str, ...]  # the names of the networks that get a penalty
    weight_key: str  # of the penalty's weight, under `ewc`
    fisher_batch: int  # the fewest samples on which the losses mean what they do in training

    def __init__(self, action_size: int, settings: ControlSettings) -> None:
        super().__init__(action_size, settings)
        self.ewc = settings.ewc
        self.springs = nn.ModuleDict({name: FisherPenalty() for name in self.penalised})

    def shared_weights(self, name: str) -> list[nn.Parameter]:
        """Leave out the task tables, whose rows no other task can change."""
        network = self.networks()[name]
        own = {id(layer.rows) for layer in network.module.modules() if isinstance(layer, TaskTable)}
        return [weight for weight in network.weights() if id(weight) not in own]

    def flat_weights(self, name: str) -> Tensor:
        return nn.utils.parameters_to_vector(self.shared_weights(name))

    def forward(self, batch: Batch) -> Losses:
        losses = super().forward(batch)
        for name in losses.keys() & self.penalised:
            penalty = self.springs[name](self.flat_weights(name))
            losses[name][f"{name}_ewc"] = getattr(self.ewc, self.weight_key) / 2 * penalty
        return losses

    def end_task(self, task: int, buffer: EpisodeBuffer) -> None:
        count = -(-self.ewc.samples // self.fisher_batch)
        fishers = self.fishers([self.sample(buffer, self.fisher_batch) for _ in range(count)])
        for name, penalty in self.springs.items():
            assert isinstance(penalty, FisherPenalty)
            # A Fisher grows as the square of its loss, so it is far larger for a world model than for an
            # actor, and for a task that was learned badly. One weight cannot suit them all.
            scale = fishers[name].mean().clamp(min=1e-30) if self.ewc.normalise else 1
            penalty.add(fishers[name] / scale, self.flat_weights(name).detach())
        super().end_task(task, buffer)

    def fishers(self, batches: list[Batch]) -> dict[str, Tensor]:
        """Return the empirical Fisher: the mean square of each sample's own gradient."""
        totals = {name: torch.zeros_like(self.flat_weights(name)) for name in self.penalised}
        weights = {name: self.shared_weights(name) for name in self.penalised}
        for batch in batches:
            losses = super().forward(batch.to(self.device))
            for name in self.penalised:
                for loss in torch.stack(list(losses[name].values())).sum(0):
                    gradients = torch.autograd.grad(loss, weights[name], retain_graph=True)
                    totals[name] += torch.cat([part.flatten() for part in gradients]).square()
        return {name: total / sum(map(len, batches)) for name, total in totals.items()}


class DreamerEWC(AgentEWC, Dreamer):
    penalised, weight_key, fisher_batch = ("world", "actor", "critic"), "dreamer_weight", 1

    def __init__(self, action_size: int, settings: ControlSettings) -> None:
        self.uses_task = settings.ewc.task_gains
        super().__init__(action_size, settings)


class CURLEWC(AgentEWC, CURL):
    penalised, weight_key = ("critic", "actor"), "curl_weight"
    fisher_batch = 16  # the contrastive loss needs negatives
