"""The tables and figures of runs that can be ranked together."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cplvid.evaluation.metrics import METRICS
from cplvid.methods import BASELINE
from cplvid.records.scores import write_table
from cplvid.reports.curves import forgetting_curves, quality_against_cost
from cplvid.reports.heatmaps import heatmaps, save_figure
from cplvid.reports.leaderboard import leaderboard
from cplvid.reports.results import Result, Results
from cplvid.reports.statistics import comparisons


@dataclass(frozen=True)
class Board:
    folder: Path  # which holds its figures
    results: Results  # best first
    table: pd.DataFrame
    comparisons: pd.DataFrame

    @classmethod
    def write(cls, results: Results, folder: Path) -> "Board":
        table = leaderboard(results)
        ranked = {method: results[method] for method in table["method"]}
        board = cls(folder, ranked, table, comparisons(ranked))
        write_table(table, folder / "leaderboard.csv")
        write_table(board.comparisons, folder / "comparisons.csv")
        for metric in METRICS:
            save_figure(heatmaps(ranked, metric), folder / f"heatmaps_{metric}.png")
        save_figure(forgetting_curves(ranked), folder / "curves.png")
        save_figure(quality_against_cost(table), folder / "costs.png")
        return board

    @property
    def reference(self) -> Result:
        return self.results[BASELINE][0]

    def shown_runs(self) -> dict[str, Result]:
        """Return each method's lowest seed, among those that met the tasks in one order."""
        order = self.reference.record.data.tasks
        alike = {
            method: [run for run in runs if run.record.data.tasks == order]
            for method, runs in self.results.items()
        }
        return {method: runs[0] for method, runs in alike.items() if runs}
