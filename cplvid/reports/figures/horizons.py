"""Forecast error against the number of frames ahead."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cplvid.reports.analysis.results import Results, baselines
from cplvid.reports.figures.styles import methods_figure, styles

COLUMNS, MOST_MARKERS = 3, 12


def error_against_horizon(table: pd.DataFrame, results: Results) -> Figure | None:
    """Give each horizon a panel, as it has its own clips. The axis of PSNR is turned, so that error rises."""
    if table.empty:
        return None
    baseline = baselines(results)[0]
    record, split = baseline.record, "validation" if baseline.is_validation else "test"
    trained, count = record.settings.flat()["horizon"], table["horizon"].nunique()
    style = {method: look for method, look in styles(results).items() if method in set(table["method"])}
    rows, columns = -(-count // COLUMNS), min(count, COLUMNS)
    title = f"{record.data.name}, {record.settings.budget} budget, after the last task"
    figure = methods_figure(3.2 * columns + 3.6, 3.4 * rows + 0.6, style, title)
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    for axes, (_, lines) in zip(panels, table.groupby("horizon"), strict=False):
        horizon, seeds = (
            lines["horizon"].max(),
            " to ".join(map(str, sorted({*lines["seeds"].agg(["min", "max"])}))),
        )
        every = int(np.ceil(horizon / MOST_MARKERS))
        for method, curve in lines.groupby("method"):
            axes.plot(curve["step"], curve["psnr"], lw=1.2, ms=4.5, markevery=every, **style[str(method)])
        if horizon > trained:
            axes.axvspan(trained, horizon + 0.5, color="0.92")
            axes.text(trained, 0.02, " beyond training", size="small", transform=axes.get_xaxis_transform())
        clips = f"{lines['clips'].max():,} {split} clips, {seeds} seed{'s' * (seeds != '1')}"
        axes.set_title(f"horizon {horizon}{', as trained' * int(horizon == trained)}\n{clips}", size="medium")
        axes.set(xlabel="frames ahead", xlim=(0.5, horizon + 0.5))
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    for axes in panels[count:]:
        axes.remove()
    panels[0].invert_yaxis()
    figure.supylabel("PSNR, dB (more error upwards)", size="medium")
    return figure
