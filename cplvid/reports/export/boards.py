"""The tables and figures of runs that can be ranked together."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from cplvid.records.run import RunRecord
from cplvid.records.scores import write_table
from cplvid.reports.analysis.columns import SEEDS, Column
from cplvid.reports.analysis.leaderboard import leaderboard, ranked
from cplvid.reports.analysis.results import Result, Results, baselines, by_method
from cplvid.reports.analysis.statistics import comparisons
from cplvid.reports.analysis.verdicts import Verdict, verdict_of
from cplvid.reports.export.about import About
from cplvid.reports.figures.curves import forgetting_curves
from cplvid.reports.figures.heatmaps import heatmaps
from cplvid.reports.figures.saving import save_figure
from cplvid.reports.figures.trade_offs import quality_against_cost


@dataclass(frozen=True)
class Board:
    folder: Path
    results: Results  # best first
    table: pd.DataFrame
    comparisons: pd.DataFrame
    figures: list[str]  # the names of the PNG files in the folder
    about: About = field(default_factory=About)

    @classmethod
    def write(cls, results: Results, folder: Path, with_pdfs: bool = False) -> "Board":
        results, reference = ranked(results), baselines(results)[0]
        table = leaderboard(results, compared := comparisons(results))
        write_table(table, folder / "leaderboard.csv")
        write_table(compared, folder / "comparisons.csv")
        names = [metric.name for metric in reference.scored_metrics if not metric.diagnostic]
        figures: dict[str, Figure | None] = {
            **{f"heatmaps_{name}": heatmaps(results, name) for name in names},
            "curves": forgetting_curves(results),
            "costs": quality_against_cost(table, results),
            **reference.own_figures(results, folder),
        }
        drawn = {name: figure for name, figure in figures.items() if figure}
        for name, figure in drawn.items():
            save_figure(figure, folder / f"{name}.png", with_pdfs)
        return cls(folder, results, table, compared, list(drawn), About.read(folder))

    @property
    def name(self) -> str:
        return self.folder.resolve().name

    @property
    def title(self) -> str:
        return self.about.title or self.reference.subject

    @property
    def verdict(self) -> Verdict | None:
        return verdict_of(self.results, self.table, self.comparisons)

    @property
    def reference(self) -> Result:
        return baselines(self.results)[0]

    @property
    def columns(self) -> list[Column]:
        """Leave out a score that no row has. A cost stays, to show that it is not known."""
        columns = [one for one in (SEEDS, *self.reference.columns()) if one.name in self.table]
        return [one for one in columns if one.is_cost or self.table[one.name].notna().any()]

    @property
    def records(self) -> dict[str, RunRecord]:
        return {method: runs[0].record for method, runs in self.results.items()}

    def shown_runs(self) -> dict[str, Result]:
        """Return each method's lowest seed, among those that met the tasks in one order."""
        order = self.reference.record.data.tasks
        runs = (run for own in self.results.values() for run in own if run.record.data.tasks == order)
        return {method: own[0] for method, own in by_method(runs).items()}
