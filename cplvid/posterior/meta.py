"""A posterior for every task in one hypernetwork, and the meta-regulariser that keeps the earlier ones."""

import torch
from torch import Tensor, nn

from cplvid.config.posterior import PosteriorSettings
from cplvid.posterior.families import FAMILIES, Draws
from cplvid.posterior.hypernetwork import Hypernetwork


class MetaPosterior(nn.Module):
    """Posteriors over a vector of weights, the first of which starts at `origin`."""

    anchors: Tensor  # while a task is learned: the earlier tasks' outputs from before it

    def __init__(self, origin: Tensor, settings: PosteriorSettings) -> None:
        super().__init__()
        self.settings = settings
        self.family = FAMILIES[settings.family](origin, settings)
        self.hypernetwork = Hypernetwork(self.family.size, settings).to(origin)
        self.register_buffer("anchors", origin.new_empty(0, self.family.size))

    @property
    def tasks(self) -> int:
        return len(self.hypernetwork.task_embeddings)

    @torch.no_grad()
    def begin_task(self) -> None:
        """Add a task. This replaces a parameter, so make a new optimiser afterwards."""
        self.anchors = self.hypernetwork()
        self.hypernetwork.add_task()
        if self.settings.warm_start and len(self.anchors):
            self.hypernetwork.fit(torch.cat([self.anchors, self.anchors[-1:]]))

    @torch.no_grad()
    def end_task(self) -> None:
        if self.settings.settle and len(self.anchors):
            self.hypernetwork.fit(torch.cat([self.anchors, self.raw(-1)[None]]))
        self.anchors = self.anchors.new_empty(0, self.family.size)

    def raw(self, task: int) -> Tensor:
        task = range(self.tasks)[task]
        return self.hypernetwork(slice(task, task + 1))[0]

    def training_terms(self, samples: int, generator: Draws = None) -> tuple[Tensor, dict[str, Tensor]]:
        """Return samples of the newest task's weights (K, weights), and the penalties to add to its NLL."""
        if not self.tasks:
            raise RuntimeError("There is no task yet. Call `begin_task` first.")
        outputs, settings = self.hypernetwork(), self.settings
        penalties = {}
        if self.family.stochastic and settings.kl_scale:
            penalties["prior"] = settings.kl_scale * self.family.kl(outputs[-1], None, generator)
        if earlier := len(self.anchors):
            penalties["meta"] = settings.beta * self.family.distance(self.anchors, outputs[:earlier]).mean()
        return self.family.sample(outputs[-1], samples, generator), penalties
