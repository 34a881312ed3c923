"""A forecasting run in the reports: its columns, its measures and its footage."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from cplvid.config.validation import change_settings
from cplvid.records.examples import Examples
from cplvid.records.run import RunFolder, RunRecord
from cplvid.records.scores import MetricRecord
from cplvid.reports.footage import Footage
from cplvid.reports.gifs import write_forecasts, write_replay
from cplvid.reports.matrices import final, forgetting
from cplvid.reports.results import KEPT, TASK_FOUND, TRAIN_SECONDS, WEIGHTS, Column, Result, Results, or_nan

ALWAYS = (
    MetricRecord(name="psnr", label="PSNR", digits=1, unit="dB"),
    MetricRecord(name="ssim", label="SSIM", digits=3),
)


class ForecastingResult(Result):
    template, published, count = "forecasting.html", "published.csv", "clips"
    summary = ("psnr", "ssim", "psnr_best", "ssim_best", "task_accuracy")
    costs = ("train_flops", "training TFLOP", 1e12), ("kept_bytes", "MB kept beside the forecaster", 1e6)

    @property
    def metrics(self) -> list[MetricRecord]:
        return [*ALWAYS, *self.record.metrics]

    def columns(self) -> list[Column]:
        return [
            Column("psnr", "PSNR, dB", ".2f", "PSNR"),
            Column("psnr_std", "Std", ".2f"),
            Column("psnr_ci95", "95% ±", ".2f", "95% ±"),
            Column("ssim", "SSIM", ".4f", "SSIM"),
            Column("ssim_ci95", "95% ±", ".4f"),
            Column("forgetting_psnr", "Forgot, dB", "z.2f", "forgot dB"),
            *(column for metric in self.record.metrics for column in columns_of(metric)),
            TASK_FOUND,
            WEIGHTS,
            Column("train_flops", "Train TFLOP", ",.1f", unit=1e12),
            TRAIN_SECONDS,
            KEPT,
        ]

    def measures(self, results: Results) -> dict[str, float]:
        row, samples = super().measures(results), self.record.settings.flat()["evaluation.samples"]
        row |= self.transfers(results)
        for metric in ALWAYS if samples > 1 else ():
            row[f"{metric.name}_best_of_{samples}"] = final(self.matrix(f"{metric.name}_best"))
        for name in (f"{metric.name}_se" for metric in self.record.metrics):
            if name in self.scores:  # of a mean over tasks, whose videos are independent
                errors = self.matrix(name).iloc[-1].dropna()
                row[name] = math.hypot(*errors) / len(errors) if len(errors) else math.nan
        row["task_accuracy"] = final(self.matrix("task_accuracy"))
        return row | {"train_flops": or_nan(self.record.train_flops)}

    def remarks(self) -> list[str]:
        forgot = forgetting(self.matrix("psnr"))
        return [f"It forgets {forgot:.2f} dB."] if math.isfinite(forgot) else []

    def footage_file(self, folder: RunFolder) -> Path:
        return folder.examples

    def read_footage(self) -> Examples:
        return replace(Examples.read(self.folder.examples), replay=None)

    def write_footage(self, runs: Mapping[str, Result], out: Path) -> Mapping[str, Examples]:
        examples = {method: Examples.read(run.folder.examples) for method, run in runs.items()}
        write_forecasts(examples, out / "forecasts.gif")
        for method, run in runs.items():
            if (replay := examples[method].replay) is not None:
                write_replay(replay, run.record.data.tasks, run.folder.path / "replay.gif")
        return examples

    def footage_on_page(self, shown: Mapping[str, Examples]) -> Footage:
        return Footage.of(shown)

    def without_paths(self) -> RunRecord:
        record = super().without_paths()
        record.settings = change_settings(record.settings, {"evaluation.lpips_weights": None})
        return record


def columns_of(metric: MetricRecord) -> list[Column]:
    style = f"z.{metric.digits + 1}f"
    own = Column(metric.name, metric.axis, style, metric.label)
    return (
        [own]
        if metric.diagnostic
        else [own, Column(f"forgetting_{metric.name}", f"Forgot, {metric.label}", style)]
    )
