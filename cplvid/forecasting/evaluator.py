"""Forecasting a task's clips, and scoring the forecasts."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from cplvid.core import ranks
from cplvid.config.settings import Settings
from cplvid.data.clips import Clips, Context, to_uint8
from cplvid.data.streams import ScoredTask
from cplvid.core.errors import UserError
from cplvid.forecasting.prediction.adaptation import adapted
from cplvid.forecasting.prediction.batched_adaptation import AdaptedCopies, clips_at_once
from cplvid.forecasting.prediction.inference import (
    forecast_variance,
    infer_task,
    least_uncertain_task,
    random_task,
    task_weights,
    weighted_forecast,
)
from cplvid.forecasting.metrics.pixels import METRICS
from cplvid.forecasting.metrics.perceptual import lpips_metric
from cplvid.core.noise import Noise
from cplvid.records.scores import Cell
from cplvid.forecasting.strategies.base import Strategy

GPU_BATCH_SIZE = 128  # a GPU takes as long to be told of a small batch as of a large one


@dataclass(frozen=True)
class Evaluator:
    strategy: Strategy
    seen: list[str]  # the tasks learned so far, in order
    settings: Settings
    seed: int
    device: torch.device
    adapts: bool = False
    pure: bool = False  # see `Method`

    @property
    def batch_size(self) -> int:
        options = self.settings.evaluation
        chosen = "batch_size" in options.model_fields_set
        return (
            GPU_BATCH_SIZE if self.pure and self.device.type == "cuda" and not chosen else options.batch_size
        )

    @property
    def samples(self) -> int:
        return self.settings.evaluation.samples if self.strategy.model.stochastic else 1

    @property
    def metrics(self) -> dict[str, Callable[[Tensor, Tensor], Tensor]]:
        trunk, weights = self.settings.evaluation.lpips, self.settings.evaluation.lpips_weights
        return {**METRICS, **({"lpips": lpips_metric(trunk, weights, self.device)} if trunk else {})}

    def score_row(self, tasks: list[ScoredTask], advance: Callable[[int], None]) -> dict[str, Cell]:
        return {task.name: self.score(task, advance) for task in tasks}

    def score(self, task: ScoredTask, advance: Callable[[int], None] = lambda clips: None) -> Cell:
        """Score every clip once. A task with none gives a blank cell."""
        if not task.windows:
            return Cell.blank()
        mine = ranks.share(len(task.windows))
        shares = ranks.on_each(lambda: self.score_clips(task, mine, advance))
        advance(len(task.windows) - len(mine))
        batches = [batch for share in shares for batch in share]
        labels = [label for _, of_batch in batches for label in of_batch]
        joined = np.concatenate([values for values, _ in batches], axis=2)
        scores = dict(zip(self.metrics, joined, strict=True))  # (samples, clips, steps)

        per_clip = pd.DataFrame(
            {"source": window.stretch.source, "first_frame": window.first_frame} for window in task.windows
        ).assign(**{name: values.mean((0, 2)) for name, values in scores.items()})
        per_clip = per_clip.assign(**{f"{name}_best": scores[name].mean(2).max(0) for name in METRICS})
        per_clip["label"] = [self.seen[label] for label in labels] if self.strategy.tells_tasks_apart else ""
        per_step = pd.DataFrame({"step": range(1, task.shape.horizon + 1)})
        per_step = per_step.assign(**{name: values.mean((0, 1)) for name, values in scores.items()})
        summary = {name: float(per_clip[name].mean()) for name in (*scores, "psnr_best", "ssim_best")}
        if self.strategy.tells_tasks_apart and task.name in self.seen:
            summary["task_accuracy"] = float((per_clip["label"] == task.name).mean())
        return Cell({"clips": len(per_clip), **summary}, per_clip, per_step)

    def score_clips(
        self, task: ScoredTask, only: range, advance: Callable[[int], None]
    ) -> list[tuple[NDArray[np.float64], list[int]]]:
        """Return each batch's scores (metrics, samples, B, horizon), and its labels."""
        batches: list[tuple[NDArray[np.float64], list[int]]] = []
        scorer = self.device if self.device.type == "cuda" else torch.device("cpu")  # MPS has no float64
        for clips in task.batches(self.batch_size, self.seed, self.settings.evaluation.shuffle_actions, only):
            forecasts, label = self.forecast(clips, task.name)
            forecasts, truth = forecasts.to(scorer), to_uint8(clips.split(task.shape.context)[1].to(scorer))
            scores = [
                [metric(sample, truth).cpu() for sample in forecasts] for metric in self.metrics.values()
            ]
            batches.append((np.array(scores), label.tolist()))
            advance(len(clips))
        return batches

    @torch.no_grad()
    def forecast(self, clips: Clips, true_task: str) -> tuple[Tensor, Tensor]:
        """Return uint8 forecasts (samples, B, horizon, C, H, W) on the CPU, and the labels used (B,)."""
        self.strategy.eval()
        clips = clips.to(self.device)
        context, noise = clips.split(self.settings.context)[0], clips.noise
        weights = self.weights(context, noise, true_task)
        label = self.label(context, noise, true_task) if weights is None else weights.argmax(0)
        if self.adapts:
            size = clips_at_once(self.strategy) if self.pure else 1
            groups = [slice(start, start + size) for start in range(0, len(context), size)]
            forecasts = torch.cat(
                [self.adapt_and_sample(context[group], label[group], noise[group]) for group in groups], 1
            )
        elif weights is not None:
            horizon = self.settings.horizon
            forecasts = torch.stack(
                [
                    weighted_forecast(self.strategy, context, horizon, weights, one)
                    for one in self.draws(noise)
                ]
            )
        else:
            forecasts = self.sample(self.strategy, context, label, noise)
        if not forecasts.isfinite().all():
            raise UserError(f"Some forecasts of {true_task} are not numbers. Lower the learning rates.")
        return to_uint8(forecasts).cpu(), label

    @torch.no_grad()
    def uncertainty(self, clips: Clips, label: Tensor) -> Tensor:
        """Return each pixel's standard deviation over weight samples, in grey levels. (B, horizon, H, W)."""
        clips, samples = clips.to(self.device), self.settings.evaluation.weight_samples
        context, horizon = clips.split(self.settings.context)[0], self.settings.horizon
        variance = forecast_variance(self.strategy.eval(), context, horizon, label, clips.noise, samples)
        return 255 * variance.sqrt().cpu()

    def is_told(self, true_task: str) -> bool:
        return self.settings.evaluation.task_label == "given" and true_task in self.seen

    def weights(self, context: Context, noise: Noise, true_task: str) -> Tensor | None:
        """Return each task's share of the forecasts (seen, B), or None where one task answers."""
        options, strategy = self.settings.evaluation, self.strategy
        infers = strategy.tells_tasks_apart and options.task_label != "random" and not self.is_told(true_task)
        if not (infers and options.inference == "weighted"):
            return None
        return task_weights(strategy, context, len(self.seen), noise, options.backtests, options.sharpness)

    def label(self, context: Context, noise: Noise, true_task: str) -> Tensor:
        options = self.settings.evaluation
        if not self.strategy.tells_tasks_apart:
            return torch.zeros_like(noise.keys)
        if self.is_told(true_task):
            return torch.full_like(noise.keys, self.seen.index(true_task))
        if options.task_label == "random":
            return random_task(len(self.seen), noise)
        if options.inference == "uncertainty" and self.strategy.samples_weights:
            horizon, seen = self.settings.horizon, len(self.seen)
            return least_uncertain_task(self.strategy, context, horizon, seen, noise, options.weight_samples)
        return infer_task(self.strategy, context, len(self.seen), noise)

    def adapt_and_sample(self, clip: Context, label: Tensor, noise: Noise) -> Tensor:
        adapt = adapted if len(clip) == 1 else AdaptedCopies
        return self.sample(
            adapt(self.strategy, clip, label, noise, self.settings.adaptation), clip, label, noise
        )

    def sample(self, strategy: Strategy | AdaptedCopies, context: Context, label: Tensor, noise: Noise) -> Tensor:
        return torch.stack(
            [strategy.predict(context, self.settings.horizon, label, one).frames for one in self.draws(noise)]
        )

    def draws(self, noise: Noise) -> list[Noise]:
        return [noise.fork(f"sample {number}") for number in range(self.samples)]
