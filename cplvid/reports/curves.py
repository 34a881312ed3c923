"""Forgetting curves."""

import math

from matplotlib.figure import Figure

from cplvid.reports.fonts import task_labels
from cplvid.reports.results import Results, baselines, mean_matrix
from cplvid.reports.styles import add_legend, styles


def forgetting_curves(results: Results) -> Figure:
    """A panel per task: its score after each task is learned. A method with only a final row is one point."""
    baseline = baselines(results)[0]
    metric = baseline.headline
    matrices = {method: mean_matrix(runs, metric.name) for method, runs in results.items()}
    tasks, style = list(matrices[baseline.record.method].columns), styles(results)
    labels = task_labels(tasks)
    columns = 2 if len(tasks) == 4 else min(3, len(tasks))
    rows = math.ceil(len(tasks) / columns)
    figure = Figure(
        figsize=(3.4 * columns + 2.4, max(3.0 * rows + 0.3, 0.25 * len(style))), dpi=110, layout="constrained"
    )
    for place, task in enumerate(tasks):
        axes = figure.add_subplot(rows, columns, place + 1)
        axes.axvspan(place - 0.3, place + 0.3, color="0.92")
        for method, r in matrices.items():
            if results[method][0].record.role and r[task].count() == 1:
                axes.axhline(r[task].iloc[-1], linewidth=1.4, **style[method]).set_marker("")
            else:
                axes.plot(r[task].to_numpy(), linewidth=1.2, markersize=5.5, **style[method])
        axes.set_title(f"on {labels[place]}", parse_math=False)
        axes.set_xticks(range(len(tasks)), labels, rotation=35, ha="right", parse_math=False)
        axes.set(xlim=(-0.4, len(tasks) - 0.6), ylabel=metric.axis if place % columns == 0 else "")
    figure.supxlabel("after learning (grey band: the panel's own task has just been learned)", size="medium")
    figure.suptitle(baseline.subject, parse_math=False)
    add_legend(figure, style)
    return figure
