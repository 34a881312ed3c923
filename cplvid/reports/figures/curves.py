"""Forgetting curves."""

import math

from matplotlib.figure import Figure

from cplvid.data.streams import spread
from cplvid.reports.analysis.results import Results, baselines, has_starts, mean_matrix
from cplvid.reports.figures.fonts import task_labels, task_ticks
from cplvid.reports.figures.styles import methods_figure, show_shares, styles

MOST_PANELS, MOST_TICKS = 12, 8


def task_panels(tasks: int, style: dict, axis: str, title: str, width: float) -> tuple[Figure, dict]:
    """Return a panel for each task by its place, or for a long stream's some that are evenly spaced."""
    shown = spread(range(tasks), MOST_PANELS)
    columns = 2 if tasks == 4 else min(3, tasks)
    rows = math.ceil(len(shown) / columns)
    figure = methods_figure(width * columns + 2.4, 3.0 * rows + 0.3, style, title)
    return figure, {
        task: figure.add_subplot(rows, columns, place + 1, ylabel="" if place % columns else axis)
        for place, task in enumerate(shown)
    }


def forgetting_curves(results: Results) -> Figure:
    """A panel per task: its score after each task is learned. A method with only a final row is one point."""
    baseline = baselines(results)[0]
    metric, start = baseline.headline, has_starts(results)
    matrices = {method: mean_matrix(runs, metric.name, start) for method, runs in results.items()}
    tasks, style = list(matrices[baseline.record.method].columns), styles(results)
    labels, visits = task_labels(tasks), matrices[baseline.record.method].index
    figure, panels = task_panels(len(tasks), style, metric.axis, baseline.subject, 3.4)
    for place, axes in panels.items():
        task = tasks[place]
        for visit in (visit for visit, own in enumerate(baseline.own, start) if own == place):
            axes.axvspan(visit - 0.3, visit + 0.3, color="0.92")
        for method, r in matrices.items():
            if results[method][0].record.role and r[task].iloc[int(start) :].count() == 1:
                axes.axhline(r[task].iloc[-1], linewidth=1.4, **style[method]).set_marker("")
            else:
                scored = r[task].reset_index(drop=True).dropna()
                size = 5.5 if len(scored) <= MOST_TICKS else 2.5
                axes.plot(scored.index, scored.to_numpy(), linewidth=1.2, markersize=size, **style[method])
        axes.set_title(f"on {labels[place]}", parse_math=False)
        axes.set_xticks(*task_ticks(visits, MOST_TICKS), rotation=35, ha="right", parse_math=False)
        axes.set_xlim(-0.4, len(visits) - 0.6)
        show_shares(axes, metric)
    figure.supxlabel("after learning (grey band: the panel's own task has just been learned)", size="medium")
    return figure
