"""Scoring a predictor's forecasts of each task's clips."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from cplvid.core import ranks
from cplvid.core.errors import UserError
from cplvid.data.clips import Clips, from_stored, to_uint8
from cplvid.data.streams import ScoredTask, spread
from cplvid.forecasting.metrics.base import EnsembleMetric, Metric, SetMetric
from cplvid.forecasting.metrics.choice import ALWAYS, chosen_metrics
from cplvid.forecasting.prediction.predictor import Belief, Prediction, Predictor, last_label
from cplvid.records.scores import CLIP_SCORES, STEP_SCORES, Cell

GPU_BATCH_SIZE = 128  # a GPU takes as long to be told of a small batch as of a large one
SUMMARY = ("clips", "psnr", "ssim", "psnr_best", "ssim_best", "task_accuracy")  # other metrics follow these
Scores = dict[str, NDArray[np.float64]]  # by metric: (samples, clips), and then any steps or features


@dataclass(frozen=True)
class Evaluator:
    predictor: Predictor
    seen: list[str]  # the task behind each of the predictor's labels
    seed: int
    device: torch.device
    visited: Collection[str] = ()  # a detector may have missed some of these, which then have no label
    last_row: bool = False

    @property
    def batch_size(self) -> int:
        options = self.predictor.settings.evaluation
        free = self.predictor.pure and "batch_size" not in options.model_fields_set
        return GPU_BATCH_SIZE if free and self.device.type == "cuda" else options.batch_size

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        return chosen_metrics(self.predictor.settings.evaluation, self.predictor.strategy.shape.value_range)

    @cached_property
    def put_off(self) -> dict[str, Metric]:
        """The metrics that are scored only in the matrix's last row, and on a few clips."""
        limited = self.predictor.settings.evaluation.deep_clips
        return {name: metric for name, metric in self.metrics.items() if limited and metric.deep}

    def score_row(self, tasks: list[ScoredTask], advance: Callable[[int], None]) -> dict[str, Cell]:
        return {task.name: self.score(task, advance) for task in tasks}

    def score(self, task: ScoredTask, advance: Callable[[int], None] = lambda clips: None) -> Cell:
        """Score every clip once. A task with none gives a blank cell."""
        paired = [name for name, metric in self.metrics.items() if metric.against_other_actions]
        columns = [*SUMMARY, *self.metrics, *(f"{name}_se" for name in paired)]
        summary = dict.fromkeys(columns, math.nan) | {"clips": len(task)}
        if not task.windows:
            return Cell(summary, dict.fromkeys((CLIP_SCORES, STEP_SCORES), pd.DataFrame()))
        usual = {name: metric for name, metric in self.metrics.items() if name not in self.put_off}
        scores, labels = self.score_all(task, advance, scorable(usual, task))
        scored = {name: list(range(len(task))) for name in scores}  # the places of each metric's clips
        if self.last_row and self.put_off:
            places = spread(range(len(task)), self.predictor.settings.evaluation.deep_clips)
            few = replace(task, windows=[task.windows[place] for place in places])
            deep, _ = self.score_all(few, lambda clips: None, scorable(self.put_off, few))
            scores, scored = scores | deep, scored | dict.fromkeys(deep, places)
        per_clip = pd.DataFrame(
            {"source": one.stretch.source, "first_frame": one.first_frame} for one in task.windows
        )
        per_step = pd.DataFrame({"step": range(1, task.shape.horizon + 1)})
        for name, values in scores.items():
            if isinstance(metric := self.metrics[name], SetMetric):
                videos = list(per_clip["source"][scored[name]])
                by_sample = [float(metric.summarise_videos(torch.from_numpy(one), videos)) for one in values]
                summary[name] = float(np.mean(by_sample))
                require_numbers(name, metric, np.array([summary[name]]))
            elif values.ndim == 2:
                per_clip[name] = pd.Series(values.mean(0), scored[name])
            else:
                per_clip[name] = pd.Series(mean_of(values, (0, 2)), scored[name])
                per_step[name] = mean_of(values, (0, 1))
        for name in ALWAYS:
            per_clip[f"{name}_best"] = scores[name].mean(2).max(0)
        summary |= {name: float(per_clip[name].mean()) for name in summary if name in per_clip}
        summary |= {f"{name}_se": error_over_videos(per_clip, name) for name in paired if name in scores}
        tells_apart = self.predictor.strategy.tells_tasks_apart
        per_clip["label"] = [self.seen[label] for label in labels] if tells_apart else ""
        if tells_apart and task.name in (*self.seen, *self.visited):
            summary["task_accuracy"] = float((per_clip["label"] == task.name).mean())
        return Cell(summary, {CLIP_SCORES: per_clip, STEP_SCORES: per_step})

    def score_all(
        self, task: ScoredTask, advance: Callable[[int], None], metrics: Mapping[str, Metric]
    ) -> tuple[Scores, list[int]]:
        """Share the clips among the processes. Return all of their scores, and their labels."""
        mine, shuffled = ranks.share(len(task)), self.predictor.settings.evaluation.shuffle_actions
        paired = {name: metric for name, metric in metrics.items() if metric.against_other_actions}
        has_others = paired and task.shape.action_size and len(task) > 1 and not shuffled

        def score_mine() -> list[tuple[Scores, list[int]]]:
            batches = []
            others = task.batches(self.batch_size, self.seed, True, mine) if has_others else None
            for clips in task.batches(self.batch_size, self.seed, shuffled, mine):
                belief = self.infer(clips, task.name)
                scores = measure(metrics, self.forecast_under(belief, clips).frames, clips)
                misled: Mapping[str, NDArray[np.float64] | float] = dict.fromkeys(paired, math.nan)
                if others:  # with the same noise and the same task, so that only the actions differ
                    misled = measure(paired, self.forecast_under(belief, next(others)).frames, clips)
                scores |= {name: scores[name] - misled[name] for name in paired}
                batches.append((scores, belief.label.tolist()))
                advance(len(clips))
            return batches

        batches = [batch for share in ranks.on_each(score_mine) for batch in share]
        advance(len(task) - len(mine))
        scores = {name: np.concatenate([scores[name] for scores, _ in batches], axis=1) for name in metrics}
        return scores, [label for _, labels in batches for label in labels]

    def forecast(self, clips: Clips, true_task: str) -> Prediction:
        return self.forecast_under(self.infer(clips, true_task), clips)

    def infer(self, clips: Clips, true_task: str) -> Belief:
        """The predictor sees the context alone, and the true task only if the protocol gives it."""
        settings, clips = self.predictor.settings, clips.to(self.device)
        told = settings.evaluation.task_label == "given" and true_task in self.seen
        context = clips.split(settings.context)[0]
        return self.predictor.infer(context, clips.noise, last_label(self.seen, true_task) if told else None)

    def forecast_under(self, belief: Belief, clips: Clips) -> Prediction:
        clips = clips.to(self.device)
        return self.predictor.forecast(clips.split(self.predictor.settings.context)[0], clips.noise, belief)


def scorable(metrics: Mapping[str, Metric], task: ScoredTask) -> dict[str, Metric]:
    videos = len({window.stretch.source for window in task.windows})
    return {
        name: metric
        for name, metric in metrics.items()
        if not isinstance(metric, SetMetric) or videos >= metric.fewest_videos
    }


def mean_of(values: NDArray[np.float64], axes: tuple[int, int]) -> NDArray[np.float64]:
    """Leave blanks out. Where all are blank, so is the mean."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axes) / np.isfinite(values).sum(axes)


def error_over_videos(per_clip: pd.DataFrame, name: str) -> float:
    """Return the standard error of the clips' mean. A video's clips are alike, so they count as one draw."""
    scored = per_clip.dropna(subset=name)
    totals = (scored[name] - scored[name].mean()).groupby(scored["source"]).sum()
    return math.sqrt(len(totals) * totals.var()) / len(scored) if len(totals) > 1 else math.nan


@torch.no_grad()
def measure(metrics: Mapping[str, Metric], forecasts: Tensor, clips: Clips) -> Scores:
    """Score stored `forecasts` (samples, B, horizon, C, H, W) of the clips' last frames."""
    forecasts = forecasts if forecasts.is_cuda else forecasts.cpu()  # MPS has no float64
    batch, horizon = forecasts.shape[1:3]
    context, future = clips.to(forecasts.device).split(clips.frames.shape[1] - horizon)
    truth, scores = future if forecasts.is_floating_point() else to_uint8(future), Scores()
    for name, metric in metrics.items():
        samples = forecasts[:1] if metric.first_sample_only else forecasts
        # Each call gets new frames, so that no metric can change what another scores.
        each = [
            torch.as_tensor(metric(from_stored(sample), from_stored(truth), context))
            for sample in (samples[None] if isinstance(metric, EnsembleMetric) else samples)
        ]
        shape = tuple(each[0].shape)
        if isinstance(metric, SetMetric) and (len(shape), *shape[:1]) != (2, batch):
            raise UserError(f"The metric {name} returns shape {shape}, and (B, features) is ({batch}, any).")
        if not isinstance(metric, SetMetric) and shape not in ((batch, horizon), (batch,)):
            raise UserError(
                f"The metric {name} returns shape {shape}. It must be (B, horizon) or (B,): "
                f"here {(batch, horizon)} or {(batch,)}."
            )
        values = scores[name] = torch.stack(each).cpu().double().numpy()
        require_numbers(name, metric, values)
    return scores


def require_numbers(name: str, metric: Metric, values: NDArray[np.float64]) -> None:
    if not np.isfinite(values[~np.isnan(values)] if metric.may_be_blank else values).all():
        raise UserError(
            f"The metric {name} gave NaN or infinity. Make it finite for every clip, a perfect forecast and "
            "a still clip included. The run then resumes."
        )
