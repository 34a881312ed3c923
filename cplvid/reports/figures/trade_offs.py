"""The final score against each cost, and against sharpness."""

import math
import textwrap

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from cplvid.reports.analysis.columns import TRAIN_SECONDS
from cplvid.reports.analysis.matrices import final
from cplvid.reports.analysis.results import Results, baselines
from cplvid.reports.figures.styles import methods_figure, show_shares, styles

WIDE_RANGE = 20  # the ratio of the largest cost to the smallest, above which the axis is logarithmic
NAMED = 4  # of the methods whose cost is not known


def quality_against_cost(board: pd.DataFrame, results: Results) -> Figure:
    baseline = baselines(results)[0]
    metric, style = baseline.headline, styles(results)
    rows = math.ceil(len(baseline.costs) / 2)
    figure = methods_figure(11, 3.4 * rows + 0.4, style, baseline.subject)
    panels = figure.subplots(rows, 2, sharey=True).ravel()
    costed = board[[not runs[0].is_reference for runs in results.values()]]
    for axes, (cost, label, unit) in zip(panels, baseline.costs, strict=True):
        for row in board.to_dict("records"):
            look, score = style[row["method"]], row[metric.final]
            if results[row["method"]][0].record.role:
                axes.axhline(score, linewidth=1, **look).set_marker("")
            if not (math.isnan(row[cost]) or results[row["method"]][0].is_reference):
                axes.errorbar(row[cost] / unit, score, row[f"{metric.final}_ci95"], capsize=2, **look)
        scale_axis(axes, costed[cost] / unit)
        show_shares(axes, metric)
        axes.set_xlabel(label)
        axes.set_title(caveat(costed, cost), size="small", color="firebrick")
    figure.supylabel(f"final {metric.axis}, with its 95% interval", size="medium")
    return figure


def scale_axis(axes: Axes, costs: pd.Series) -> None:
    """The logarithmic axis still has a place for a cost of 0."""
    positive = costs[costs > 0]
    if positive.empty:
        axes.set_xticks([0] if costs.notna().any() else [])
    elif positive.max() > WIDE_RANGE * positive.min():
        first = 10.0 ** math.floor(math.log10(positive.min()))
        axes.set_xscale("symlog", linthresh=first, linscale=0.5)
        axes.set_xlim(-0.3 * first, 1.5 * positive.max())
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_locator(NullLocator())


def caveat(board: pd.DataFrame, cost: str) -> str:
    if cost == TRAIN_SECONDS.name and not board["time_is_comparable"].all():
        return "not comparable: from different or unknown processors"
    unknown = list(board.loc[board[cost].isna(), "method"])
    names = ", ".join(unknown) if len(unknown) <= NAMED else f"{len(unknown)} of {len(board)} methods"
    return textwrap.fill(f"not recorded for {names}", 60) if unknown else ""


def sharpness_against_error(results: Results) -> Figure | None:
    """Show whether a method wins by blurring."""
    results = {method: runs for method, runs in results.items() if not runs[0].is_reference}
    baseline, style = baselines(results)[0], styles(results)
    if not any(one.name == "sharpness" and not one.source for one in baseline.metrics):  # not a user's own
        return None
    figure = methods_figure(8, 4.2, style, baseline.subject)
    axes = figure.subplots()
    for method, runs in results.items():
        points = ([final(run.matrix(name)) for run in runs] for name in ("psnr", "sharpness"))
        axes.plot(*points, **style[method])[0].set_linestyle("")
    axes.axhline(1, color="grey", linewidth=1)
    axes.set(xlabel="final PSNR, dB (less error to the right)", ylabel="final sharpness (1 is the truth's)")
    return figure
