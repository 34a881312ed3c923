"""A forecasting run that also plans. The goals that it reaches rank it, and its forecasts come second."""

from collections.abc import Mapping
from pathlib import Path

from cplvid.records.examples import Plans
from cplvid.records.run import RunRecord
from cplvid.records.scores import MetricRecord
from cplvid.reports.analysis.agreement import agreement
from cplvid.reports.analysis.columns import Column, columns_of, score, transfers_of
from cplvid.reports.analysis.results import Result, Results
from cplvid.reports.figures.footage import plan_strips
from cplvid.reports.figures.gifs import write_plans, write_plans_of
from cplvid.reports.kinds.forecasting import ALWAYS, AT_THE_END, PIXEL_COLUMNS, ForecastingResult

SUCCESS = MetricRecord(name="plan_success", label="Plan success", digits=2)
CLOSED = MetricRecord(name="distance_closed", label="Distance closed", digits=2)
PLANNING = (SUCCESS.name, CLOSED.name)
WITHOUT_SIMULATOR = ("psnr", "action_ranking", "action_recovery")
REACHED = f"The share of goals reached by planning with the method's forecasts, {AT_THE_END}."
NEARER = f"How much of the way from the start to the goal is covered, {AT_THE_END}. Below 0 is further away."


def has_planning(record: RunRecord) -> bool:
    """`SUCCESS` cannot tell, as it carries the hash of a user's simulator, like a metric of their own."""
    return any(one.name == CLOSED.name and one.is_share for one in record.metrics)


class PlanningResult(ForecastingResult):
    count, footage = "goals", "plans.npz"

    @property
    def metrics(self) -> list[MetricRecord]:
        return [SUCCESS, CLOSED, *(one for one in super().metrics if one.name not in PLANNING)]

    def score_columns(self) -> list[Column]:
        style = f"z{SUCCESS.style()}"
        others = [one for one in self.metrics if one not in (SUCCESS, CLOSED, *ALWAYS)]
        return [
            score(SUCCESS.name, SUCCESS.label, style, 1, REACHED, "plan success"),
            *transfers_of(SUCCESS, style),
            score(CLOSED.name, CLOSED.label, style, 1, NEARER, "distance closed"),
            *PIXEL_COLUMNS,
            *(column for metric in others for column in columns_of(metric)),
        ]

    def findings(self, results: Results) -> list[str]:
        others = [one for one in self.scored_metrics if one.name in WITHOUT_SIMULATOR]
        return agreement(results, SUCCESS, others)

    def read_footage(self) -> Plans:
        return Plans.read(self.folder.plans)

    def write_footage(self, runs: Mapping[str, Result], out: Path) -> Mapping[str, Plans]:
        plans = {method: Plans.read(run.folder.plans) for method, run in runs.items()}
        write_plans(plans, out / "plans.gif")
        for method, run in runs.items():
            write_plans_of(method, plans[method], run.folder.path / "plans.gif")
        super().write_footage({name: run for name, run in runs.items() if not run.is_reference}, out)
        return plans

    def footage_on_page(self, shown: Mapping[str, Plans]) -> object:
        return plan_strips(shown)
