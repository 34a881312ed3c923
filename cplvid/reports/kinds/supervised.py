"""A run on a supervised problem in the reports: its columns, its measures and its figures."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure

from cplvid.records.scores import MetricRecord
from cplvid.reports.analysis.columns import TASK_FOUND, TRAIN_SECONDS, Column, cost, score
from cplvid.reports.analysis.matrices import final
from cplvid.reports.analysis.results import Result, Results
from cplvid.reports.figures.supervised import toy_figures

ACCURACY = MetricRecord(name="tinfer", label="TInfer", digits=0, unit="accuracy in %", suffix="_final")
RMSE = ACCURACY.model_copy(update={"digits": 2, "unit": "RMSE", "sign": -1})
SCORES = [
    ("tgiven_during", "TGiven-During", "just after each task was learned, with the task given"),
    ("tgiven_final", "TGiven-Final", "after the last task, with the task given"),
    ("tinfer_final", "TInfer-Final", "after the last task, where the method must find the task too"),
]
CRITERIA = {
    "entropy": "the task with the least entropy answers",
    "agreement": "the task whose weight samples agree best answers",
}


class SupervisedResult(Result):
    template, published, count = "supervised.html", "published_posterior.csv", "examples"
    summary = ("tinfer", "tgiven", "tgiven_during", "task_accuracy")
    guides = ("methods",)
    costs = ("train_seconds", "training seconds", 1), ("state_bytes", "MB held after the last task", 1e6)

    @property
    def metrics(self) -> list[MetricRecord]:
        inferred = RMSE if self.record.data.name == "regression" else ACCURACY
        return [inferred, inferred.model_copy(update={"name": "tgiven", "label": "TGiven"})]

    def columns(self) -> list[Column]:
        style = ".3f" if self.headline == RMSE else ".2f"
        sign, unit = self.headline.sign, self.headline.unit
        scores = [
            score(name, heading, style, sign, f"The {unit} {when}.", heading.replace("-", " "))
            for name, heading, when in SCORES
        ]
        criteria = [
            score(f"tinfer_by_{name}", f"By {name}", style, sign, f"TInfer-Final, where {rule}.")
            for name, rule in CRITERIA.items()
        ]
        weights = cost("parameters", "Weights that learn", ",.0f", 1, "The weights that the optimiser moves.")
        return [*scores, TASK_FOUND, *criteria, weights, TRAIN_SECONDS]

    def measures(self, results: Results) -> dict[str, float]:
        names = ["task_accuracy", *(str(name) for name in self.scores if str(name).startswith("tinfer_by_"))]
        during = {"tgiven_during": float(self.scores["tgiven_during"].mean())}
        return during | super().measures(results) | {name: final(self.matrix(name)) for name in names}

    def with_spread(self) -> list[str]:
        return [*super().with_spread(), "tgiven_during"]

    def row_facts(self, runs: list[Result]) -> dict[str, object]:
        return {"unit": self.headline.unit} | self.record.model_dump(include={"inference", "batch_wise"})

    def own_figures(self, results: Results, folder: Path) -> Mapping[str, Figure | None]:
        return toy_figures(results)
