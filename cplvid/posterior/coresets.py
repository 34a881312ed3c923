"""Coreset fine-tuning: each task's posterior learns to be uncertain on the other tasks' examples."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cplvid.posterior.network import PosteriorNetwork


class Coreset(nn.Module):
    """A few examples of every task."""

    inputs: Tensor
    labels: Tensor
    tasks: Tensor

    def __init__(self, input_shape: Sequence[int], dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.register_buffer("inputs", torch.empty(0, *input_shape, dtype=dtype))
        self.register_buffer("labels", torch.empty(0, dtype=torch.long))
        self.register_buffer("tasks", torch.empty(0, dtype=torch.long))

    def add(self, inputs: Tensor, labels: Tensor, task: int) -> None:
        self.inputs, self.labels = torch.cat([self.inputs, inputs]), torch.cat([self.labels, labels])
        self.tasks = torch.cat([self.tasks, torch.full_like(labels, task)])

    def draw(self, among: Tensor, count: int) -> Tensor:
        """Return the indices of `count` examples for which `among` holds, with replacement."""
        places = among.nonzero()[:, 0]
        return places[torch.randint(len(places), (count,))]


def coreset_losses(
    network: PosteriorNetwork, coreset: Coreset, before: Tensor, batch_size: int = 32, samples: int = 1
) -> dict[str, Tensor]:
    """Return one step's losses for all tasks. `before` is the hypernetwork's output before any such step."""
    family, half = network.posterior.family, max(1, batch_size // 2)
    nll, kl = [], []
    for task, raw in enumerate(network.posterior.hypernetwork()):
        own, others = coreset.draw(coreset.tasks == task, half), coreset.draw(coreset.tasks != task, half)
        inputs = coreset.inputs[torch.cat([own, others])]
        log_p = network.run(family.sample(raw, samples), task, inputs).log_softmax(-1).mean(0)
        true, uniform = log_p[:half].gather(1, coreset.labels[own, None]), log_p[half:]
        nll.append(-len(coreset.labels) * (true.mean() + uniform.mean()) / 2)
        kl.append(network.posterior.settings.kl_scale * family.kl(raw, before[task]))
    return {"nll": torch.stack(nll).sum(), "prior": torch.stack(kl).sum()}
