"""The forecasting loop. It knows no model and no strategy by name."""

import math
from collections.abc import Sequence

import torch

from cplvid.config.settings import TrainingSettings
from cplvid.data.streams import TrainingTask, sample_clips
from cplvid.errors import UserError
from cplvid.noise import stable_seed
from cplvid.strategies.base import Strategy

WARM_UP = 0.1


def learning_rate(settings: TrainingSettings, progress: float) -> float:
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
    ) -> None:
        self.strategy = strategy
        self.tasks = tasks
        self.settings = settings
        self.seed = seed
        self.device = device
        self.steps = settings.steps * len(tasks)
        self.optimiser: torch.optim.Optimizer = torch.optim.Adam(
            strategy.trainable(), betas=(0.9, settings.adam_beta2), fused=True
        )

    def step(self, step: int) -> list[dict[str, float]]:
        """Take one step on real clips, and any that the strategy adds. Return the losses of each."""
        torch.manual_seed(stable_seed(self.seed, self.tasks[0].index, step))
        self.strategy.train()
        self.optimiser.param_groups[0]["lr"] = learning_rate(self.settings, (step + 0.5) / self.steps)
        real = sample_clips(self.tasks, self.settings.batch_size).to(self.device)
        if self.settings.mirror:
            real = real.randomly_mirrored()
        history = []
        for clips in self.strategy.batches(real, step):
            self.optimiser.zero_grad()
            losses = self.strategy(clips, step / self.steps)
            loss = torch.stack(list(losses.values())).sum()
            loss.backward()
            if not (loss + self.clip_gradients()).isfinite():
                raise UserError(
                    f"Training diverged on {self.tasks[-1].name} at step {step + 1}: the loss or its "
                    "gradient is not a number. The last good checkpoint is kept. "
                    "Lower training.learning_rate."
                )
            self.optimiser.step()
            history.append({name: term.item() for name, term in losses.items()})
        return history

    def clip_gradients(self) -> torch.Tensor:
        """Clip each of the strategy's networks alone, so that none slows another. Return the norms' sum."""
        limit = self.settings.max_grad_norm or math.inf
        total = torch.zeros((), device=self.device)
        for network in self.strategy.children():
            if parameters := [parameter for parameter in network.parameters() if parameter.grad is not None]:
                total += torch.nn.utils.clip_grad_norm_(parameters, limit)
        return total
