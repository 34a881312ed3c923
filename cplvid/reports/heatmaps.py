"""Forgetting heatmaps: every method's matrix, side by side on one colour scale."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Rectangle

from cplvid.core.files import atomic
from cplvid.reports.fonts import choose_fonts, task_labels
from cplvid.reports.matrices import final
from cplvid.reports.results import Results, baselines, mean_gain, mean_matrix

COLUMNS = 4
OUTLIER = 4  # times the median distance from the baseline


def heatmaps(results: Results, name: str) -> Figure:
    """Cells show the score. Their colour is the gain over the baseline, as tasks differ in difficulty."""
    run = (baseline := baselines(results))[0]
    [metric] = [one for one in run.metrics if one.name == name]
    matrices = {method: mean_matrix(runs, name) for method, runs in results.items()}
    matrices = {method: r for method, r in matrices.items() if r.notna().any(axis=None)}
    gains = {method: metric.sign * mean_gain(results[method], baseline, name) for method in matrices}
    sizes = pd.Series(np.abs([gain.to_numpy() for gain in gains.values()]).ravel())
    # A few cells far from the baseline, as on a task not yet learned, must not bleach all the others.
    reach = min(sizes.max(), OUTLIER * sizes[sizes > 0].median()) or 1.0
    scale = Normalize(-reach, reach)

    columns = min(COLUMNS, math.ceil(math.sqrt(len(matrices))))
    rows, side = math.ceil(len(matrices) / columns), 1.5 + 0.5 * max(4, len(run.record.data.tasks))
    figure = Figure(figsize=(columns * side + 1, rows * (side + 0.4) + 0.2), dpi=110, layout="constrained")
    for place, (method, r) in enumerate(matrices.items(), start=1):
        axes = figure.add_subplot(rows, columns, place)
        image = draw_matrix(axes, r, gains[method], scale, metric.digits)
        heading = f"{method}: " if len(method) <= 3 * side + 5 else method.replace("+", "\n+") + "\n"
        axes.set_title(f"{heading}ends at {final(r):.{metric.digits + 1}f}", parse_math=False)
    label = f"{metric.label} {'above' if metric.sign > 0 else 'below'} {run.record.method}"
    figure.colorbar(
        image, ax=figure.axes, shrink=0.7, label=label, extend="both" if reach < sizes.max() else "neither"
    )
    settings, unit = run.record.settings, run.count
    scored = f"{run.matrix(unit).iloc[-1].sum():,.0f} {settings.split} {unit}"
    title = f"{metric.label} on {run.record.data.name}, {settings.budget} budget, {scored}"
    figure.suptitle(title, parse_math=False)
    return figure


def draw_matrix(
    axes: Axes, scores: pd.DataFrame, gains: pd.DataFrame, scale: Normalize, digits: int
) -> AxesImage:
    image = axes.imshow(gains, cmap="RdBu", norm=scale)
    axes.set_facecolor("0.85")
    places = range(len(scores))
    axes.set_xticks(places, task_labels(scores.columns), rotation=35, ha="right", parse_math=False)
    axes.set_yticks(places, task_labels(scores.index), parse_math=False)
    axes.set(xlabel="scored on", ylabel="after learning")
    for (i, j), score in np.ndenumerate(scores.to_numpy()):
        if not np.isnan(score):
            dark = abs(scale(gains.to_numpy()[i, j]) - 0.5) > 0.3
            axes.text(
                j, i, f"{score:.{digits}f}", ha="center", va="center", size=9, color="w" if dark else "k"
            )
            if i == j:
                axes.add_patch(Rectangle((j - 0.5, i - 0.5), 1, 1, fill=False, linewidth=1.2))
    return image


def save_figure(figure: Figure, path: Path) -> None:
    choose_fonts(figure)
    with atomic(path) as partial:
        figure.savefig(partial, format="png")
