"""A forecasting run in the reports: its columns, its measures and its footage."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from cplvid.records.examples import Examples
from cplvid.records.run import Pretrained
from cplvid.records.scores import MetricRecord, write_table
from cplvid.reports.analysis.columns import TASK_FOUND, TRAIN_SECONDS, Column, columns_of, cost, transfers_of
from cplvid.reports.analysis.gains import gain_measures
from cplvid.reports.analysis.horizons import HORIZONS, board_horizons
from cplvid.reports.analysis.matrices import final, forgetting
from cplvid.reports.analysis.results import Result, Results
from cplvid.reports.analysis.stream_measures import STREAM_COLUMNS, stream_measures
from cplvid.reports.figures.footage import forecast_strips
from cplvid.reports.figures.gains import gains_along_the_stream
from cplvid.reports.figures.gifs import write_forecasts, write_replay
from cplvid.reports.figures.horizons import error_against_horizon
from cplvid.reports.figures.timeline import timeline_figure
from cplvid.reports.figures.trade_offs import sharpness_against_error

ALWAYS = (
    MetricRecord(name="psnr", label="PSNR", digits=1, unit="dB"),
    MetricRecord(name="ssim", label="SSIM", digits=3),
)
AT_THE_END = "after the last task, as a mean over all tasks"
PSNR = f"The forecasts' peak signal-to-noise ratio {AT_THE_END}. 3 dB more is half the squared error."
SSIM = f"The forecasts' structural similarity to the true frames {AT_THE_END}. 1 is perfect."
SCORING = "The arithmetic of scoring one clip at the end, with task inference, adaptation and all samples."
PIXEL_COLUMNS = [
    Column("psnr", "PSNR, dB", ".2f", "PSNR", sign=1, meaning=PSNR),
    Column("ssim", "SSIM", ".4f", "SSIM", sign=1, meaning=SSIM),
]
COSTS = [
    cost("forecast_weights", "Weights, M", ".3f", 1e6, "Every weight that a forecast can use, of all tasks."),
    cost("kept_bytes", "Kept, MB", ".2f", 1e6, "All that is stored beyond one model for a single task."),
    cost("train_flops", "Train TFLOP", ",.1f", 1e12, "The arithmetic of training, on any machine."),
    cost("score_flops", "Score GFLOP", ",.2f", 1e9, SCORING),
]
PRETRAINING = [
    cost(
        "pretrain_flops",
        "Pretrain TFLOP",
        ",.1f",
        1e12,
        "The part of Train TFLOP that came before the stream.",
    ),
    cost("pretrain_steps", "Pretrain steps", ",.0f", 1, "The steps before the stream.", "pretrain steps"),
]


class ForecastingResult(Result):
    template, published, count = "forecasting.html", "published.csv", "clips"
    summary = ("psnr", "ssim", "psnr_best", "ssim_best", "task_accuracy")
    guides, footage = ("methods", "protocol"), "examples.npz"
    costs = (
        ("train_flops", "TFLOP of training", 1e12),
        ("kept_bytes", "MB kept beyond a single task's model", 1e6),
        ("score_flops", "GFLOP to score one clip", 1e9),
        ("forecast_weights", "millions of weights that a forecast can use", 1e6),
    )

    @property
    def metrics(self) -> list[MetricRecord]:
        return [*ALWAYS, *self.record.metrics]

    @property
    def limits(self) -> str:
        clips = self.record.settings.flat()["evaluation.deep_clips"]
        limit = f"Deep metrics, such as LPIPS, are of at most {clips} clips a task, after the last."
        return limit if clips else ""

    def columns(self) -> list[Column]:
        return [*self.score_columns(), *STREAM_COLUMNS, TASK_FOUND, *COSTS, *PRETRAINING, TRAIN_SECONDS]

    def score_columns(self) -> list[Column]:
        others = (column for metric in self.record.metrics for column in columns_of(metric))
        return [*PIXEL_COLUMNS, *transfers_of(self.headline, "z.2f"), *others]

    def measures(self, results: Results) -> dict[str, float]:
        row, samples = super().measures(results), self.record.settings.flat()["evaluation.samples"]
        row |= self.transfers(results) | gain_measures(self, results)
        for metric in ALWAYS if samples > 1 else ():
            row[f"{metric.name}_best_of_{samples}"] = final(self.matrix(f"{metric.name}_best"))
        for name in (f"{metric.name}_se" for metric in self.record.metrics):
            if name in self.scores:  # of a mean over tasks, whose videos are independent
                errors = self.matrix(name).iloc[-1].dropna()
                row[name] = math.hypot(*errors) / len(errors) if len(errors) else math.nan
        is_told = (
            self.record.role == "single" or self.record.settings.flat()["evaluation.task_label"] == "given"
        )
        row["task_accuracy"] = math.nan if is_told else final(self.matrix("task_accuracy"))
        if self.record.settings.flat().get("pretrain.tasks"):
            spent = (self.record.start and self.record.start.pretrained) or Pretrained(flops=0)
            row["pretrain_flops"] = math.nan if spent.flops is None else spent.flops
            row |= {"pretrain_steps": spent.costs.real_steps, "pretrain_seconds": spent.costs.train_seconds}
        return row | self.stream_measures | self.recorded("train_flops", "score_flops", "forecast_weights")

    def with_spread(self) -> list[str]:
        gains = (f"gain_{self.headline.name}{part}" for part in ("", "_first_half", "_second_half"))
        return [*super().with_spread(), *self.transfers({}), *gains, *self.stream_measures]

    @cached_property
    def stream_measures(self) -> dict[str, float]:
        return stream_measures(self.folder, self.record.role)

    def own_figures(self, results: Results, folder: Path) -> Mapping[str, Figure | None]:
        runs = {(name, run.record.seed): run.horizons for name, own in results.items() for run in own}
        if len(steps := board_horizons(runs, self.record.method)):
            write_table(steps, folder / HORIZONS)
        return {
            "gains": gains_along_the_stream(results),
            "timeline": timeline_figure(results),
            "sharpness": sharpness_against_error(results),
            "horizons": error_against_horizon(steps, results),
        }

    def remarks(self) -> list[str]:
        forgot = forgetting(self.matrix(self.headline.name), self.own)
        amount = f"{100 * forgot:z.1f} points" if self.headline.is_share else f"{forgot:.2f} dB"
        return [f"It forgets {amount}."] if math.isfinite(forgot) else []

    def read_footage(self) -> Any:
        return replace(Examples.read(self.folder.examples), replay=None, replayed_tasks=None)

    def write_footage(self, runs: Mapping[str, Result], out: Path) -> Mapping[str, Any]:
        examples = {method: Examples.read(run.folder.examples) for method, run in runs.items()}
        write_forecasts(examples, out / "forecasts.gif")
        for method, run in runs.items():
            if (replay := examples[method].replay) is not None:
                named = examples[method].replayed_tasks
                tasks = run.record.data.tasks if named is None else named.tolist()
                write_replay(replay, tasks, run.folder.path / "replay.gif")
        return examples

    def footage_on_page(self, shown: Mapping[str, Any]) -> object:
        return forecast_strips(shown)
