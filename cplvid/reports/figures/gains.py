"""Forward transfer along the stream."""

import pandas as pd
from matplotlib.figure import Figure

from cplvid.reports.analysis.gains import gains, single_of
from cplvid.reports.analysis.results import Results, baselines
from cplvid.reports.figures.fonts import task_ticks
from cplvid.reports.figures.styles import methods_figure, show_shares, styles

MOST_TICKS = 20


def gains_along_the_stream(results: Results) -> Figure | None:
    """A row that learns nothing is left out, as it would flatten the scale."""
    single, baseline = single_of(results), baselines(results)[0]
    learners = {name: runs for name, runs in results.items() if runs[0].record.costs.real_steps}
    by_seed = {name: pd.DataFrame([gains(run, results) for run in runs]) for name, runs in learners.items()}
    by_seed = {name: table for name, table in by_seed.items() if table.notna().any(axis=None)}
    if len(by_seed) < 2:
        return None
    level, metric = single[0].record.method, baseline.headline
    style = {name: look for name, look in styles(results).items() if name in by_seed}
    figure = methods_figure(9.5, 4.2, style, baseline.subject)
    axes, tasks = figure.add_subplot(), by_seed[level].columns
    axes.axhline(0, linewidth=1.4, **style.pop(level)).set_marker("")
    for name, look in style.items():
        table, places = by_seed[name], range(len(tasks))
        axes.plot(places, table.mean().to_numpy(), linewidth=1.2, markersize=5, **look)
        axes.fill_between(places, table.min(), table.max(), color=look["color"], alpha=0.15, linewidth=0)
    axes.set_xticks(*task_ticks(tasks, MOST_TICKS), rotation=35, ha="right", parse_math=False)
    axes.set_xlabel("the task just learned (line: the mean over seeds; band: their range)")
    axes.set_ylabel(f"{metric.axis} above {level}", parse_math=False)
    show_shares(axes, metric)
    return figure
