"""Scoring a predictor's forecasts of each task's clips."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from cplvid.core import ranks
from cplvid.core.errors import UserError
from cplvid.data.clips import Clips, to_uint8
from cplvid.data.streams import ScoredTask
from cplvid.forecasting.metrics.base import Metric, SetMetric
from cplvid.forecasting.metrics.choice import ALWAYS, chosen_metrics
from cplvid.forecasting.prediction.predictor import Prediction, Predictor
from cplvid.records.scores import CLIP_SCORES, STEP_SCORES, Cell

GPU_BATCH_SIZE = 128  # a GPU takes as long to be told of a small batch as of a large one
SUMMARY = ("clips", "psnr", "ssim", "psnr_best", "ssim_best", "task_accuracy")  # other metrics follow these
Scores = dict[str, NDArray[np.float64]]  # by metric: (samples, clips), and then any steps or features


@dataclass(frozen=True)
class Evaluator:
    predictor: Predictor
    seen: list[str]  # the tasks learned so far, in order
    seed: int
    device: torch.device

    @property
    def batch_size(self) -> int:
        options = self.predictor.settings.evaluation
        free = self.predictor.pure and "batch_size" not in options.model_fields_set
        return GPU_BATCH_SIZE if free and self.device.type == "cuda" else options.batch_size

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        return chosen_metrics(self.predictor.settings.evaluation)

    def score_row(self, tasks: list[ScoredTask], advance: Callable[[int], None]) -> dict[str, Cell]:
        return {task.name: self.score(task, advance) for task in tasks}

    def score(self, task: ScoredTask, advance: Callable[[int], None] = lambda clips: None) -> Cell:
        """Score every clip once. A task with none gives a blank cell."""
        summary = dict.fromkeys([*SUMMARY, *self.metrics], math.nan) | {"clips": len(task)}
        if not task.windows:
            return Cell(summary, dict.fromkeys((CLIP_SCORES, STEP_SCORES), pd.DataFrame()))
        scores, labels = self.score_all(task, advance)
        per_clip = pd.DataFrame(
            {"source": one.stretch.source, "first_frame": one.first_frame} for one in task.windows
        )
        per_step = pd.DataFrame({"step": range(1, task.shape.horizon + 1)})
        for name, values in scores.items():
            if isinstance(metric := self.metrics[name], SetMetric):
                by_sample = [float(metric.summarise(torch.from_numpy(one))) for one in values]
                summary[name] = float(np.mean(by_sample))
                require_numbers(name, np.array(summary[name]))
            elif values.ndim == 2:
                per_clip[name] = values.mean(0)
            else:
                per_clip[name], per_step[name] = values.mean((0, 2)), values.mean((0, 1))
        for name in ALWAYS:
            per_clip[f"{name}_best"] = scores[name].mean(2).max(0)
        summary |= {name: float(per_clip[name].mean()) for name in summary if name in per_clip}
        tells_apart = self.predictor.strategy.tells_tasks_apart
        per_clip["label"] = [self.seen[label] for label in labels] if tells_apart else ""
        if tells_apart and task.name in self.seen:
            summary["task_accuracy"] = float((per_clip["label"] == task.name).mean())
        return Cell(summary, {CLIP_SCORES: per_clip, STEP_SCORES: per_step})

    def score_all(self, task: ScoredTask, advance: Callable[[int], None]) -> tuple[Scores, list[int]]:
        """Share the clips among the processes. Return all of their scores, and their labels."""
        mine, shuffled = ranks.share(len(task)), self.predictor.settings.evaluation.shuffle_actions

        def score_mine() -> list[tuple[Scores, list[int]]]:
            batches = []
            for clips in task.batches(self.batch_size, self.seed, shuffled, mine):
                forecasts, label = self.forecast(clips, task.name)
                batches.append((measure(self.metrics, forecasts, clips), label.tolist()))
                advance(len(clips))
            return batches

        batches = [batch for share in ranks.on_each(score_mine) for batch in share]
        advance(len(task) - len(mine))
        scores = {
            name: np.concatenate([scores[name] for scores, _ in batches], axis=1) for name in self.metrics
        }
        return scores, [label for _, labels in batches for label in labels]

    def forecast(self, clips: Clips, true_task: str) -> Prediction:
        """The predictor sees the context alone, and the true task only if the protocol gives it."""
        settings, clips = self.predictor.settings, clips.to(self.device)
        told = settings.evaluation.task_label == "given" and true_task in self.seen
        context = clips.split(settings.context)[0]
        return self.predictor(context, clips.noise, self.seen.index(true_task) if told else None)


@torch.no_grad()
def measure(metrics: Mapping[str, Metric], forecasts: Tensor, clips: Clips) -> Scores:
    """Score uint8 `forecasts` (samples, B, horizon, C, H, W) of the clips' last frames."""
    forecasts = forecasts if forecasts.is_cuda else forecasts.cpu()  # MPS has no float64
    batch, horizon = forecasts.shape[1:3]
    context, future = clips.to(forecasts.device).split(clips.frames.shape[1] - horizon)
    truth, scores = to_uint8(future), Scores()
    for name, metric in metrics.items():
        # Each call gets new frames, so that no metric can change what another scores.
        each = [torch.as_tensor(metric(sample / 255, truth / 255, context)) for sample in forecasts]
        shape = tuple(each[0].shape)
        if isinstance(metric, SetMetric) and (len(shape), *shape[:1]) != (2, batch):
            raise UserError(f"The metric {name} returns shape {shape}, and (B, features) is ({batch}, any).")
        if not isinstance(metric, SetMetric) and shape not in ((batch, horizon), (batch,)):
            raise UserError(
                f"The metric {name} returns shape {shape}. It must be (B, horizon) or (B,): "
                f"here {(batch, horizon)} or {(batch,)}."
            )
        require_numbers(name, scores.setdefault(name, torch.stack(each).cpu().double().numpy()))
    return scores


def require_numbers(name: str, values: NDArray[np.float64]) -> None:
    if not np.isfinite(values).all():
        raise UserError(
            f"The metric {name} gave NaN or infinity. Make it finite for every clip, a perfect forecast and "
            "a still clip included. The run then resumes."
        )
