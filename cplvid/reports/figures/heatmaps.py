"""Forgetting heatmaps: every method's matrix, side by side on one colour scale."""

import math
import re
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Rectangle

from cplvid.records.scores import MetricRecord
from cplvid.reports.analysis.matrices import final
from cplvid.reports.analysis.results import Results, baselines, has_starts, mean_gain, mean_matrix
from cplvid.reports.analysis.verdicts import seeds_in_words
from cplvid.reports.figures.fonts import task_ticks
from cplvid.reports.figures.styles import show_shares

COLUMNS = 4
MOST_WITH_DIGITS = 12  # tasks; a larger matrix shows its colours alone
OUTLIER = 4  # times the median distance from the baseline
ROUNDING = 1e-9  # a smaller gain is the baseline's own, against its mean over seeds
DARK = 0.3  # from the middle of the colour scale, beyond which digits are white
COLOURS, BLANK = colormaps["RdBu"], "#d9d9d9"


class Cell(NamedTuple):
    text: str
    colour: str
    ink: str


@dataclass(frozen=True)
class Heat:
    """Cells show the score. Their colour is the gain over the baseline, as tasks differ in difficulty."""

    metric: MetricRecord
    matrices: dict[str, pd.DataFrame]
    gains: dict[str, pd.DataFrame]
    reach: float  # the gain that has the full colour
    clipped: bool
    own: list[int]  # the column of each row's task, or -1 before the first
    seeds: dict[str, str]  # what each method's cells average, in words

    @classmethod
    def of(cls, results: Results, name: str) -> Self:
        baseline, start = baselines(results), has_starts(results)
        [metric] = [one for one in baseline[0].metrics if one.name == name]
        matrices = {method: mean_matrix(runs, name, start) for method, runs in results.items()}
        matrices = {method: r for method, r in matrices.items() if r.notna().any(axis=None)}
        gains = {
            method: metric.sign * mean_gain(results[method], baseline, name, start) for method in matrices
        }
        sizes = pd.Series(np.abs([gain.to_numpy() for gain in gains.values()]).ravel())
        # A few cells far from the baseline, as on a task not yet learned, must not flatten the colour scale.
        gaps = sizes[sizes > ROUNDING]
        reach = min(gaps.max(), OUTLIER * gaps.median()) if len(gaps) else 1.0
        seeds = {method: seeds_in_words(len(runs)) for method, runs in results.items()}
        return cls(metric, matrices, gains, reach, reach < sizes.max(), [-1] * start + baseline[0].own, seeds)

    @property
    def has_digits(self) -> bool:
        visits = [column for column in self.own if column >= 0]
        return len(set(visits)) <= MOST_WITH_DIGITS and len(visits) <= 2 * MOST_WITH_DIGITS

    def final(self, method: str) -> str:
        return f"{final(self.matrices[method]):{self.metric.style()}}"

    def cells(self, method: str) -> list[list[Cell]]:
        scores, gains = self.matrices[method].to_numpy(), self.gains[method].to_numpy()
        return [list(map(self.cell, *row)) for row in zip(scores, gains, strict=True)]

    def cell(self, score: float, gain: float) -> Cell:
        text = "" if math.isnan(score) else format(score, self.metric.style(0))
        if math.isnan(gain):
            return Cell(text, BLANK, "black")
        place = 0.5 + gain / self.reach / 2
        return Cell(text, to_hex(COLOURS(place)), "white" if abs(place - 0.5) > DARK else "black")


def heatmaps(results: Results, name: str) -> Figure:
    run, heat = baselines(results)[0], Heat.of(results, name)
    metric, matrices = heat.metric, heat.matrices
    columns = min(COLUMNS, math.ceil(math.sqrt(len(matrices))))
    rows, sizes = math.ceil(len(matrices) / columns), (len(run.record.data.tasks), len(heat.own))
    side, height = (1.5 + 0.5 * max(4, size) if heat.has_digits else 4.5 for size in sizes)
    figure = Figure(figsize=(columns * side + 1, rows * (height + 0.6) + 0.2), dpi=110, layout="constrained")
    for place, method in enumerate(matrices, start=1):
        axes = figure.add_subplot(rows, columns, place)
        image = draw_matrix(axes, heat, method)
        lines = re.sub(r"\+(?=[^+])", "\n+", method) + "\n"
        heading = f"{method}: " if len(method) <= 3 * side + 5 else lines
        axes.set_title(f"{heading}ends at {heat.final(method)}\n{heat.seeds[method]}", parse_math=False)
    label = f"{metric.label} {'above' if metric.sign > 0 else 'below'} {run.record.method}"
    ends = "both" if heat.clipped else "neither"
    bar = figure.colorbar(image, ax=figure.axes, shrink=0.7, label=label, extend=ends)
    show_shares(bar.ax, metric)
    figure.suptitle(f"{metric.label} on {run.subject}", parse_math=False)
    key = "Boxed: the task just learned. " * heat.has_digits + "Grey: not scored."
    figure.supxlabel(f"{key}\n{run.limits}".strip(), size="medium")
    return figure


def draw_matrix(axes: Axes, heat: Heat, method: str) -> AxesImage:
    scores = heat.matrices[method]
    image = axes.imshow(heat.gains[method], COLOURS, vmin=-heat.reach, vmax=heat.reach, interpolation="none")
    axes.set(facecolor=BLANK, aspect="equal" if heat.has_digits else "auto")
    most = len(scores) if heat.has_digits else MOST_WITH_DIGITS
    axes.set_xticks(*task_ticks(scores.columns, most), rotation=35, ha="right", parse_math=False)
    axes.set_yticks(*task_ticks(scores.index, most), parse_math=False)
    axes.set(xlabel="scored on", ylabel="after learning")
    for i, row in enumerate(heat.cells(method) if heat.has_digits else ()):
        for j, cell in enumerate(row):
            if cell.text:
                axes.text(j, i, cell.text, ha="center", va="center", size=9, color=cell.ink, in_layout=False)
                if j == heat.own[i]:
                    axes.add_patch(Rectangle((j - 0.5, i - 0.5), 1, 1, fill=False, linewidth=1.2))
    return image
