"""Forgetting curves, and quality against cost."""

import math

import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from cplvid.reports.fonts import task_labels
from cplvid.reports.results import Results, baselines, mean_matrix

MARKERS = "osD^vP"
ROLES = {"baseline": ("0.45", ":"), "joint": ("black", "--"), "single": ("0.65", "-.")}


def styles(results: Results) -> dict[str, dict]:
    """Give each method a colour and a marker, the same in every figure. A reference row is a level line."""
    colours = [colormaps["tab10"](number) for number in range(10) if number != 7]  # grey is the baseline's
    roles = {method: ROLES.get(runs[0].record.role) for method, runs in results.items()}
    references = {method: {"color": role[0], "linestyle": role[1]} for method, role in roles.items() if role}
    others = {
        method: {"color": colours[place % len(colours)], "marker": MARKERS[place % len(MARKERS)]}
        for place, method in enumerate(sorted(set(results) - set(references)))
    }
    return {method: references.get(method) or others[method] for method in results}


def add_legend(figure: Figure, style: dict[str, dict]) -> None:
    handles = [Line2D([], [], **one) for one in style.values()]
    figure.legend(handles, list(style), loc="outside right center", frameon=False)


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
        figsize=(3.4 * columns + 2.4, max(3.0 * rows, 0.25 * len(style))), dpi=110, layout="constrained"
    )
    for place, task in enumerate(tasks):
        axes = figure.add_subplot(rows, columns, place + 1)
        axes.axvspan(place - 0.3, place + 0.3, color="0.92")
        for method, r in matrices.items():
            if results[method][0].record.role:
                axes.axhline(r[task].iloc[-1], linewidth=1.4, **style[method])
            else:
                axes.plot(r[task].to_numpy(), linewidth=1.2, markersize=4, **style[method])
        axes.set_title(f"on {labels[place]}", parse_math=False)
        axes.set_xticks(range(len(tasks)), labels, rotation=35, ha="right", parse_math=False)
        axes.set(xlim=(-0.4, len(tasks) - 0.6), ylabel=metric.axis if place % columns == 0 else "")
    figure.supxlabel("after learning (shaded: the task itself)", size="medium")
    add_legend(figure, style)
    return figure


def quality_against_cost(board: pd.DataFrame, results: Results) -> Figure:
    baseline = baselines(results)[0]
    metric, style = baseline.headline, styles(results)
    figure = Figure(figsize=(11, max(3.8, 0.25 * len(style))), dpi=110, layout="constrained")
    for place, (cost, label, unit) in enumerate(baseline.costs, start=1):
        axes = figure.add_subplot(1, len(baseline.costs), place)
        for row in board.to_dict("records"):
            look: dict = {"marker": "*"} | style[row["method"]]
            if results[row["method"]][0].record.role:
                axes.axhline(row[metric.final], linewidth=1, **style[row["method"]])
            axes.errorbar(row[cost] / unit, row[metric.final], row[f"{metric.final}_ci95"], capsize=2, **look)
        axes.set(xlabel=label, ylabel=f"{metric.axis}: final, with its 95% interval" if place == 1 else "")
    add_legend(figure, style)
    return figure
