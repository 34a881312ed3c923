"""The forecasting loop. It knows no model and no strategy by name."""

import math
from collections.abc import Sequence
from typing import Protocol

import torch

from cplvid.core import ranks
from cplvid.config.settings import SpeedSettings, TrainingSettings
from cplvid.data.streams import TrainingTask
from cplvid.core.errors import UserError
from cplvid.forecasting.strategies.base import Strategy
from cplvid.forecasting.training.feed import Feed
from cplvid.forecasting.training.gradients import Gradients
from cplvid.nn.graphs import GraphedGradients

WARM_UP = 0.1


class Scheduled(Protocol):
    @property
    def learning_rate(self) -> float: ...
    @property
    def schedule(self) -> str: ...


def learning_rate(settings: Scheduled, progress: float) -> float:
    if settings.schedule == "constant":
        return settings.learning_rate
    if progress < WARM_UP:
        return settings.learning_rate * progress / WARM_UP
    return settings.learning_rate * (1 + math.cos(math.pi * (progress - WARM_UP) / (1 - WARM_UP))) / 2


class TrainingLoop:
    """One period of training: on one task, or for joint training on all of them.

    A step depends only on the seed, its number, the strategy and the optimiser, so any step can be resumed.
    """

    def __init__(
        self,
        strategy: Strategy,
        tasks: Sequence[TrainingTask],
        settings: TrainingSettings,
        seed: int,
        device: torch.device,
        speed: SpeedSettings | None = None,
    ) -> None:
        """`speed` is what `speed_for` allows. Without it, a batch takes one eager pass in fp32."""
        self.strategy = strategy
        self.tasks = tasks
        self.settings = settings
        self.seed = seed
        self.device = device
        self.steps = settings.steps * len(tasks)
        self.optimiser: torch.optim.Optimizer = torch.optim.Adam(
            strategy.trainable(), betas=(0.9, settings.adam_beta2), fused=True
        )
        self.feed = Feed(tasks, settings.batch_size, seed, device)
        eager = Gradients(strategy, speed.clips_per_pass, speed.bf16) if speed else Gradients(strategy)
        self.gradients = GraphedGradients(eager) if speed and speed.cuda_graphs else eager

    def step(self, step: int) -> list[dict[str, float]]:
        """Take one step on real clips, and any that the strategy adds. Return the losses of each."""
        history, norms = self.launch(step)
        if step + 1 < self.steps:
            self.feed.fetch(step + 1)
        # Here the host waits for the device, once.
        losses = [loss for batch in history for loss in batch.values()]
        numbers = ranks.summed(torch.stack([*losses, norms])).tolist()
        if not all(map(math.isfinite, numbers)):
            raise UserError(
                f"Training diverged on {self.tasks[-1].name} at step {step + 1}: the loss or its "
                "gradient is not a number. The last good checkpoint is kept. "
                "Lower training.learning_rate."
            )
        if step + 1 == self.steps:
            for buffer in self.strategy.buffers():  # running statistics have followed each process's share
                ranks.copy_from_leader(buffer)
        in_order = iter(numbers)
        return [{name: next(in_order) for name in batch} for batch in history]

    def launch(self, step: int) -> tuple[list[dict[str, torch.Tensor]], torch.Tensor]:
        """Hand the device the step's work, reading nothing back. Return the losses, and a sum of norms."""
        real = self.feed.take(step)
        self.strategy.train()
        self.optimiser.param_groups[0]["lr"] = learning_rate(self.settings, (step + 0.5) / self.steps)
        if self.settings.mirror:
            real = real.randomly_mirrored()
        history, norms = [], torch.zeros((), device=self.device)
        for clips in self.strategy.batches(real, step):
            history.append(self.gradients(clips, step / self.steps))
            norms += self.clip_gradients()
            self.optimiser.step()
        return history, norms

    def clip_gradients(self) -> torch.Tensor:
        """Clip each of the strategy's networks alone, so that none slows another. Return the norms' sum."""
        limit = self.settings.max_grad_norm or math.inf
        total = torch.zeros((), device=self.device)
        for network in self.strategy.children():
            if parameters := [parameter for parameter in network.parameters() if parameter.grad is not None]:
                total += torch.nn.utils.clip_grad_norm_(parameters, limit)
        return total
