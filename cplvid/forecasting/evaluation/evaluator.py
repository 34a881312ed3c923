"""Scoring a predictor's forecasts of each task's clips."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import torch

from cplvid.core import ranks
from cplvid.data.clips import Clips
from cplvid.data.streams import ScoredTask, spread
from cplvid.forecasting.metrics.action_space import ActionSpace
from cplvid.forecasting.metrics.actions import ActionMetric, Trial, moving_clips
from cplvid.forecasting.metrics.base import Metric, SetMetric
from cplvid.forecasting.metrics.choice import ALWAYS, chosen_metrics
from cplvid.forecasting.metrics.measuring import Scored, measure, require_numbers
from cplvid.forecasting.prediction.predictor import Belief, Prediction, Predictor, last_label
from cplvid.records.scores import CLIP_SCORES, STEP_SCORES, Cell

GPU_BATCH_SIZE = 128  # small batches are limited by the cost of launching kernels
SUMMARY = ("clips", "psnr", "ssim", "psnr_best", "ssim_best", "task_accuracy")  # other metrics follow these
Scores = dict[str, Scored]  # by metric


@dataclass(frozen=True)
class Evaluator:
    predictor: Predictor
    seen: list[str]  # the task behind each of the predictor's labels
    seed: int
    device: torch.device
    visited: Sequence[str] = ()  # a detector may have missed some of these, which then have no label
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
    def deep_metrics(self) -> dict[str, Metric]:
        """The metrics that are scored only in the matrix's last row, and on a few clips."""
        limited = self.predictor.settings.evaluation.deep_clips
        return {
            name: metric
            for name, metric in self.metrics.items()
            if (limited and metric.deep) or (isinstance(metric, ActionMetric) and metric.last_row_only)
        }

    def score(self, task: ScoredTask, advance: Callable[[int], None] = lambda clips: None) -> Cell:
        """Score every clip once. A task with none gives a blank cell."""
        paired = [name for name, metric in self.metrics.items() if metric.against_other_actions]
        acting = {name: metric for name, metric in self.metrics.items() if isinstance(metric, ActionMetric)}
        columns = [*SUMMARY, *self.metrics, *(f"{name}_se" for name in (*paired, *acting))]
        summary = dict.fromkeys(columns, math.nan) | {"clips": len(task)}
        if not task.windows:
            return Cell(summary, dict.fromkeys((CLIP_SCORES, STEP_SCORES), pd.DataFrame()))
        usual = {name: metric for name, metric in self.metrics.items() if name not in self.deep_metrics}
        scores, labels = self.score_all(task, advance, scorable(usual, task))
        scored = {name: list(range(len(task))) for name in scores}  # the indices of each metric's clips
        if self.last_row and self.deep_metrics.keys() - acting.keys():
            indices = spread(range(len(task)), self.predictor.settings.evaluation.deep_clips)
            few = replace(task, windows=[task.windows[index] for index in indices])
            deep, _ = self.score_all(few, lambda clips: None, scorable(self.deep_metrics, few))
            scores, scored = scores | deep, scored | dict.fromkeys(deep, indices)
        per_clip = pd.DataFrame(
            {"source": one.sequence.source, "first_frame": one.first_frame} for one in task.windows
        )
        per_step = pd.DataFrame({"step": range(1, task.shape.horizon + 1)})
        videos = pd.Series(window.sequence.recording for window in task.windows)
        for name, own in scores.items():
            if isinstance(metric := self.metrics[name], SetMetric):
                of_clips = list(videos[scored[name]])
                by_sample = [metric.summarise_videos(torch.from_numpy(one), of_clips) for one in own.values]
                summary[name] = float(np.mean([float(one) for one in by_sample]))
                require_numbers(name, metric, np.array([summary[name]]))
                continue
            by_clip = own.mean((0, 2)[: own.values.ndim - 1])
            per_clip[name], summary[name] = pd.Series(by_clip, scored[name]), own.over_clips(by_clip)
            if own.values.ndim == 3:
                per_step[name] = own.mean((0, 1))
        for name in ALWAYS:
            per_clip[f"{name}_best"] = best = scores[name].mean(2).max(0)
            summary[f"{name}_best"] = scores[name].over_clips(best)
        for name, by_index in self.score_actions(task, acting).items():
            per_clip[name], summary[name] = by_index, float(by_index.mean())
        for name in (name for name in (*paired, *acting) if name in per_clip):
            summary[f"{name}_se"] = clustered_error(videos, per_clip[name])
        tells_apart = self.predictor.strategy.tells_tasks_apart
        per_clip["label"] = [self.seen[label] for label in labels] if tells_apart else ""
        if tells_apart and task.name in (*self.seen, *self.visited):
            summary["task_accuracy"] = float((per_clip["label"] == task.name).mean())
        return Cell(summary, {CLIP_SCORES: per_clip, STEP_SCORES: per_step})

    def score_all(
        self, task: ScoredTask, advance: Callable[[int], None], metrics: Mapping[str, Metric]
    ) -> tuple[Scores, list[int]]:
        """Share the clips among the processes. Return all of their scores, and their labels."""
        share, shuffled = ranks.share(len(task)), self.predictor.settings.evaluation.shuffle_actions
        paired = {name: metric for name, metric in metrics.items() if metric.against_other_actions}
        has_others = paired and task.shape.action_size and task.others and not shuffled

        def score_share() -> list[tuple[Scores, list[int]]]:
            batches = []
            others = task.batches(self.batch_size, self.seed, True, share) if has_others else None
            for clips in task.batches(self.batch_size, self.seed, shuffled, share):
                belief = self.infer(clips, task.name)
                scores = measure(metrics, self.forecast_under(belief, clips).frames, clips, task.shape)
                control: Scores = {}
                if others:  # with the same noise and the same task, so that only the actions differ
                    forecasts = self.forecast_under(belief, next(others)).frames
                    control = measure(paired, forecasts, clips, task.shape)
                for name in paired:
                    scores[name].values[:] -= control[name].values if control else math.nan
                batches.append((scores, belief.label.tolist()))
                advance(len(clips))
            return batches

        batches = [batch for of_rank in ranks.on_each(score_share) for batch in of_rank]
        advance(len(task) - len(share))
        scores = {name: Scored.joined([scores[name] for scores, _ in batches]) for name in metrics}
        return scores, [label for _, labels in batches for label in labels]

    @torch.no_grad()
    def score_actions(self, task: ScoredTask, metrics: Mapping[str, ActionMetric]) -> dict[str, pd.Series]:
        """Return each metric's scores by the clip's index. They are costly, so most cells are left blank."""
        options = self.predictor.settings.evaluation
        if not self.last_row:
            # A method with no state is scored once, and that cell stands for the task until the last row.
            fresh = task.name in self.visited[-1:] or not self.predictor.strategy.state_dict()
            due = fresh and not options.deep_clips
            metrics = {name: metric for name, metric in metrics.items() if due and not metric.last_row_only}
        if not (metrics and task.shape.action_size) or options.shuffle_actions:
            return {}
        space = ActionSpace.of(task, options.position_columns.get(task.name))
        moving = spread(moving_clips(space), options.deep_clips)
        chosen = {name: metric.choose(moving) for name, metric in metrics.items()}

        def score_clip(index: int) -> dict[str, float]:
            window, context = task.windows[index], task.shape.context
            clip = task.read([window], self.seed).to(self.device)
            assert clip.actions is not None
            past = clip.frames[:, :context], clip.actions[:, : context - 1]
            sensors = clip.sensors_during(slice(context))
            imagine = self.predictor.imagine(*past, clip.noise, self.told(task.name), **sensors)
            trial = Trial(space, window, clip, imagine)
            return {name: metric.score(trial) for name, metric in metrics.items() if index in chosen[name]}

        shares = ranks.on_each(lambda: [score_clip(moving[place]) for place in ranks.share(len(moving))])
        table = pd.DataFrame([clip for share in shares for clip in share], moving, list(metrics), float)
        return {
            name: table[name] / metric.scale(space, [task.windows[index] for index in chosen[name]])
            for name, metric in metrics.items()
            if moving
        }

    def forecast(self, clips: Clips, true_task: str) -> Prediction:
        return self.forecast_under(self.infer(clips, true_task), clips)

    def infer(self, clips: Clips, true_task: str) -> Belief:
        """The predictor sees the context alone, and the true task only if the protocol gives it."""
        clips = clips.to(self.device)
        context = clips.split(self.predictor.settings.context)[0]
        return self.predictor.infer(context, clips.noise, self.told(true_task))

    def told(self, true_task: str) -> int | None:
        given = self.predictor.settings.evaluation.task_label == "given" and true_task in self.seen
        return last_label(self.seen, true_task) if given else None

    def forecast_under(self, belief: Belief, clips: Clips) -> Prediction:
        clips = clips.to(self.device)
        return self.predictor.forecast(clips.split(self.predictor.settings.context)[0], clips.noise, belief)


def scorable(metrics: Mapping[str, Metric], task: ScoredTask) -> dict[str, Metric]:
    videos = len({window.sequence.recording for window in task.windows})
    return {
        name: metric
        for name, metric in metrics.items()
        if not isinstance(metric, ActionMetric)
        and (not isinstance(metric, SetMetric) or videos >= metric.fewest_videos)
    }


def clustered_error(videos: pd.Series, per_clip: pd.Series) -> float:
    """Return the standard error of the clips' mean, clustered by video, as a video's clips are correlated."""
    scored = per_clip.dropna()
    totals = (scored - scored.mean()).groupby(videos).sum()
    return math.sqrt(len(totals) * totals.var()) / len(scored) if len(totals) > 1 else math.nan
