"""Forecasting a task's clips, and scoring the forecasts."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cplvid.config.settings import Settings
from cplvid.data.clips import Clips, Context, to_uint8
from cplvid.data.streams import ScoredTask
from cplvid.errors import UserError
from cplvid.evaluation.adaptation import adapted
from cplvid.evaluation.inference import infer_task, random_task
from cplvid.evaluation.metrics import METRICS
from cplvid.noise import Noise
from cplvid.records.scores import Cell
from cplvid.strategies.base import Strategy


@dataclass(frozen=True)
class Evaluator:
    strategy: Strategy
    seen: list[str]  # the tasks learned so far, in order
    settings: Settings
    seed: int
    device: torch.device
    adapts: bool = False

    @property
    def samples(self) -> int:
        return self.settings.evaluation.samples if self.strategy.model.stochastic else 1

    def score_row(self, tasks: list[ScoredTask], advance: Callable[[int], None]) -> dict[str, Cell]:
        return {task.name: self.score(task, advance) for task in tasks}

    def score(self, task: ScoredTask, advance: Callable[[int], None] = lambda clips: None) -> Cell:
        """Score every clip once. A task with none gives a blank cell."""
        if not task.windows:
            return Cell.blank()
        options, batches = self.settings.evaluation, []
        labels: list[int] = []
        for clips in task.batches(options.batch_size, self.seed, options.shuffle_actions):
            forecasts, label = self.forecast(clips, task.name)
            truth = to_uint8(clips.split(task.shape.context)[1])
            batches.append([[metric(sample, truth) for sample in forecasts] for metric in METRICS.values()])
            labels += label.tolist()
            advance(len(clips))
        scores = dict(zip(METRICS, np.concatenate(batches, axis=2), strict=True))  # (samples, clips, steps)

        per_clip = pd.DataFrame(
            {"source": window.stretch.source, "first_frame": window.first_frame} for window in task.windows
        ).assign(**{name: values.mean((0, 2)) for name, values in scores.items()})
        per_clip = per_clip.assign(
            **{f"{name}_best": values.mean(2).max(0) for name, values in scores.items()}
        )
        per_clip["label"] = [self.seen[label] for label in labels] if self.strategy.model.uses_task else ""
        per_step = pd.DataFrame({"step": range(1, task.shape.horizon + 1)})
        per_step = per_step.assign(**{name: values.mean((0, 1)) for name, values in scores.items()})
        summary = {name: float(per_clip[name].mean()) for name in ("psnr", "ssim", "psnr_best", "ssim_best")}
        if self.strategy.model.uses_task and task.name in self.seen:
            summary["task_accuracy"] = float((per_clip["label"] == task.name).mean())
        return Cell({"clips": len(per_clip), **summary}, per_clip, per_step)

    @torch.no_grad()
    def forecast(self, clips: Clips, true_task: str) -> tuple[Tensor, Tensor]:
        """Return uint8 forecasts (samples, B, horizon, C, H, W) on the CPU, and the labels used (B,)."""
        self.strategy.eval()
        clips = clips.to(self.device)
        context, noise = clips.split(self.settings.context)[0], clips.noise
        label = self.label(context, noise, true_task)
        if self.adapts:
            alone = [slice(clip, clip + 1) for clip in range(len(context))]
            forecasts = torch.cat(
                [self.adapt_and_sample(context[one], label[one], noise[one]) for one in alone], 1
            )
        else:
            forecasts = self.sample(self.strategy, context, label, noise)
        if not forecasts.isfinite().all():
            raise UserError(f"Some forecasts of {true_task} are not numbers. Lower the learning rates.")
        return to_uint8(forecasts).cpu(), label

    def label(self, context: Context, noise: Noise, true_task: str) -> Tensor:
        how = self.settings.evaluation.task_label
        if not self.strategy.model.uses_task:
            return torch.zeros_like(noise.keys)
        if how == "given" and true_task in self.seen:
            return torch.full_like(noise.keys, self.seen.index(true_task))
        if how == "random":
            return random_task(len(self.seen), noise)
        return infer_task(self.strategy, context, len(self.seen), noise)

    def adapt_and_sample(self, clip: Context, label: Tensor, noise: Noise) -> Tensor:
        return self.sample(
            adapted(self.strategy, clip, label, noise, self.settings.adaptation), clip, label, noise
        )

    def sample(self, strategy: Strategy, context: Context, label: Tensor, noise: Noise) -> Tensor:
        noises = [noise.fork(f"sample {number}") for number in range(self.samples)]
        return torch.stack(
            [strategy.predict(context, self.settings.horizon, label, one).frames for one in noises]
        )
