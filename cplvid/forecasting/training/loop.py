"""The forecasting loop. It knows no model and no strategy by name."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import torch

from cplvid.config.forecasting import SpeedSettings, TrainingSettings
from cplvid.core import ranks
from cplvid.core.tape import scheduled
from cplvid.data.augmentation import augmented
from cplvid.data.resident import ResidentClips
from cplvid.data.streams import TrainingTask
from cplvid.forecasting.strategies.base import Strategy, has_recordable_hooks
from cplvid.forecasting.training.feed import Feed
from cplvid.forecasting.training.gradients import Gradients, sync_buffers
from cplvid.nn.compiling import TriedCompiled
from cplvid.nn.learning_rate import learning_rate
from cplvid.nn.readback import UNREAD_STEPS, Launched, Readback
from cplvid.nn.step_graphs import Launcher
from cplvid.nn.trials import Eager, Trials, TriedInBf16

CPU_CLIPS_PER_PASS = 8  # more are no faster, as they fall out of the cache
MISSING_PIXELS = " In a strategy of your own, skip the NaN in `clips.frames`, which mark missing pixels."


def speed_for(
    asked: SpeedSettings, device: torch.device, pure: bool, cpu_bf16: bool = False, traceable: bool = False
) -> SpeedSettings:
    """Return what is asked for, as far as the device and the method allow it."""
    traceable = pure or traceable
    cuda = traceable and device.type == "cuda"
    cpu_bf16 &= pure and device.type == "cpu" and asked.compile is not True  # its layers do not trace
    bf16 = torch.cuda.is_bf16_supported(including_emulation=False) if cuda else cpu_bf16
    return SpeedSettings(
        clips_per_pass=asked.clips_per_pass or (CPU_CLIPS_PER_PASS if pure and not cuda else None),
        bf16=asked.bf16 and bf16,
        cuda_graphs=asked.cuda_graphs and cuda and ranks.count == 1,  # DDP's hooks run on the host
        step_graphs=asked.step_graphs,
        resident_bytes=asked.resident_bytes,
        compile=asked.compile if cuda else traceable and asked.compile is True,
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
        resident: ResidentClips | None = None,
        repaying_steps: int | None = None,
        endless: bool = False,
    ) -> None:
        """`speed` is what `speed_for` allows. Without it, a batch takes one eager pass in fp32.

        Compiling must repay itself within `repaying_steps`, which are by default the loop's own.
        An `endless` loop goes on past its steps with a progress of 1, and has no clips to read ahead.
        """
        self.strategy, self.tasks, self.settings, self.device = strategy, tasks, settings, device
        self.steps, self.trials = steps or settings.steps * len(tasks), trials or Trials()
        self.speed = speed or SpeedSettings(bf16=False, cuda_graphs=False, compile=False)
        self.repaying_steps = repaying_steps or self.steps
        self.resident, self.endless = resident, endless
        # A user's hooks may not expect to go on with weights that have diverged.
        self.runs_ahead = self.speed.cuda_graphs and has_recordable_hooks(strategy)
        complaint = (
            f"Training diverged on {tasks[-1].name} at step ",
            ": the loss or its gradient is not a number. The last good checkpoint is kept. "
            "Lower training.learning_rate." + MISSING_PIXELS * strategy.shape.masked,
        )
        self.readback = Readback(UNREAD_STEPS if self.runs_ahead else 1, complaint)
        self.reset(feed or Feed(tasks, settings.batch_size, seed, device))

    def reset(self, feed: Feed) -> None:
        """Make a new optimiser, which is needed whenever a task begins, as that may replace parameters."""
        self.feed, self.optimiser = feed, optimiser_for(self.strategy.trainable(), self.settings)
        speed, feed.resident = self.speed, self.resident
        fast = Gradients(self.strategy, speed.clips_per_pass, speed.bf16)
        eager: Eager = (
            TriedInBf16(fast, fast.in_fp32(self.settings.batch_size), self.trials) if speed.bf16 else fast
        )
        if speed.compile:
            steps = self.repaying_steps if speed.compile == "auto" else None
            eager = TriedCompiled(eager, self.trials, steps, speed.cuda_graphs)
        # torch's SGD reads a learning rate that is a tensor back to the host.
        whole = speed.step_graphs and self.runs_ahead and self.settings.optimiser != "sgd"
        self.launcher = Launcher(eager, self.optimiser, self.trials, speed.cuda_graphs, whole)

    def step(self, step: int) -> list[Mapping[str, float]]:
        """Take one step on real clips, and any that the strategy adds. Return the losses of each."""
        launched = self.launch(step)
        if step + 1 < self.steps and not self.endless:
            self.feed.read_ahead(step + 1)
        losses = self.readback.add(step, launched)
        if step + 1 == self.steps:
            self.readback.read()
            sync_buffers(self.strategy)
        return losses

    def launch(self, step: int) -> Launched:
        """Queue the step's work without waiting for the device."""
        if not self.strategy.training:  # a replay calls no `train`
            self.strategy.train()
        return self.launcher(self.work, step, self.strategy.can_record_step(step))

    def work(self, gradients: Eager, step: int) -> Launched:
        real, steps = augmented(self.feed.take(step), self.settings), self.steps
        self.strategy.train()
        rate = partial(learning_rate, self.settings)
        self.optimiser.param_groups[0]["lr"] = scheduled(
            lambda at: rate((at + 0.5) / steps), step, self.device
        )
        last = steps if self.endless else math.inf
        progress = scheduled(lambda at: min(at, last) / steps, step, self.device)
        history, norms = [], torch.zeros((), device=self.device)
        for clips in self.strategy.batches(real, step):
            history.append(gradients(clips, progress))
            self.strategy.after_backward(clips, progress)
            norms += self.clip_gradients()
            self.optimiser.step()
            with torch.no_grad():
                self.strategy.after_step(clips, progress)
        return Launched.of(history, norms)

    def clip_gradients(self) -> torch.Tensor:
        """Clip each of the strategy's networks alone, so that none slows another. Return the norms' sum."""
        limit = self.settings.max_grad_norm or math.inf
        total = torch.zeros((), device=self.device)
        for network in self.strategy.children():
            if parameters := [parameter for parameter in network.parameters() if parameter.grad is not None]:
                total += torch.nn.utils.clip_grad_norm_(parameters, limit)
        return total
