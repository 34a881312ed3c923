"""The forecasting loop. It knows no model and no strategy by name."""

import math
from collections.abc import Sequence

import torch

from cplvid.config.forecasting import SpeedSettings, TrainingSettings
from cplvid.core import ranks
from cplvid.core.errors import Diverged
from cplvid.data.augmentation import augmented
from cplvid.data.streams import TrainingTask
from cplvid.forecasting.strategies.base import Strategy
from cplvid.forecasting.training.feed import Feed
from cplvid.forecasting.training.gradients import Gradients, sync_buffers
from cplvid.nn.graphs import GraphedGradients
from cplvid.nn.learning_rate import learning_rate
from cplvid.nn.trials import Eager, Trials, TriedInBf16

CPU_CLIPS_PER_PASS = 8  # more are no faster, as they fall out of the cache
MISSING_PIXELS = " In a strategy of your own, skip the NaN in `clips.frames`, which mark missing pixels."


def speed_for(
    asked: SpeedSettings, device: torch.device, pure: bool, cpu_bf16: bool = False
) -> SpeedSettings:
    """Return what is asked for, as far as the device and the method allow it."""
    cuda = pure and device.type == "cuda"
    bf16 = (
        torch.cuda.is_bf16_supported(including_emulation=False)
        if cuda
        else cpu_bf16 and pure and device.type == "cpu"
    )
    return SpeedSettings(
        clips_per_pass=asked.clips_per_pass or (CPU_CLIPS_PER_PASS if pure and not cuda else None),
        bf16=asked.bf16 and bf16,
        cuda_graphs=asked.cuda_graphs and cuda and ranks.count == 1,  # DDP's hooks run on the host
    )


def optimiser_for(weights: list[torch.nn.Parameter], settings: TrainingSettings) -> torch.optim.Optimizer:
    if settings.optimiser == "sgd":
        return torch.optim.SGD(weights, momentum=settings.momentum, weight_decay=settings.weight_decay)
    adam = torch.optim.AdamW if settings.optimiser == "adamw" else torch.optim.Adam
    return adam(weights, betas=(0.9, settings.adam_beta2), weight_decay=settings.weight_decay, fused=True)


class TrainingLoop:
    """One segment of training: on one task, or for joint training on all of them.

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
        steps: int | None = None,
        trials: Trials | None = None,
        feed: Feed | None = None,
    ) -> None:
        """`speed` is what `speed_for` allows. Without it, a batch takes one eager pass in fp32."""
        self.strategy, self.tasks, self.settings, self.device = strategy, tasks, settings, device
        self.steps, self.trials = steps or settings.steps * len(tasks), trials or Trials()
        self.speed = speed or SpeedSettings(bf16=False, cuda_graphs=False)
        self.reset(feed or Feed(tasks, settings.batch_size, seed, device))

    def reset(self, feed: Feed) -> None:
        """Make a new optimiser, which is needed whenever a task begins, as that may replace parameters."""
        self.feed, self.optimiser = feed, optimiser_for(self.strategy.trainable(), self.settings)
        speed = self.speed
        fast = Gradients(self.strategy, speed.clips_per_pass, speed.bf16)
        eager = TriedInBf16(fast, fast.in_fp32(self.settings.batch_size), self.trials) if speed.bf16 else fast
        self.gradients: Eager = GraphedGradients(eager, self.trials) if speed.cuda_graphs else eager

    def step(self, step: int) -> list[dict[str, float]]:
        """Take one step on real clips, and any that the strategy adds. Return the losses of each."""
        history, norms = self.launch(step)
        if step + 1 < self.steps:
            self.feed.fetch(step + 1)
        # Here the host waits for the device, once.
        losses = [loss for batch in history for loss in batch.values()]
        numbers = ranks.summed(torch.stack([*losses, norms])).tolist()
        if not all(map(math.isfinite, numbers)):
            raise Diverged(
                f"Training diverged on {self.tasks[-1].name} at step {step + 1}: the loss or its "
                "gradient is not a number. The last good checkpoint is kept. "
                "Lower training.learning_rate." + MISSING_PIXELS * self.strategy.shape.masked
            )
        if step + 1 == self.steps:
            sync_buffers(self.strategy)
        in_order = iter(numbers)
        return [{name: next(in_order) for name in batch} for batch in history]

    def launch(self, step: int) -> tuple[list[dict[str, torch.Tensor]], torch.Tensor]:
        """Queue the step's work without waiting for the device. Return the losses, and a sum of norms."""
        real = self.feed.take(step)
        self.strategy.train()
        self.optimiser.param_groups[0]["lr"] = learning_rate(self.settings, (step + 0.5) / self.steps)
        real = augmented(real, self.settings)
        history, norms = [], torch.zeros((), device=self.device)
        for clips in self.strategy.batches(real, step):
            history.append(self.gradients(clips, progress := step / self.steps))
            self.strategy.after_backward(clips, progress)
            norms += self.clip_gradients()
            self.optimiser.step()
            with torch.no_grad():
                self.strategy.after_step(clips, progress)
        return history, norms

    def clip_gradients(self) -> torch.Tensor:
        """Clip each of the strategy's networks alone, so that none slows another. Return the norms' sum."""
        limit = self.settings.max_grad_norm or math.inf
        total = torch.zeros((), device=self.device)
        for network in self.strategy.children():
            if parameters := [parameter for parameter in network.parameters() if parameter.grad is not None]:
                total += torch.nn.utils.clip_grad_norm_(parameters, limit)
        return total
