"""Henning et al.'s Figures 3 and 4, from each method's first seed."""

import math
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from cplvid.records.examples import Maps
from cplvid.reports.analysis.results import Results

COLOURS = ["tab:blue", "tab:orange", "tab:green"]


def toy_figures(results: Results) -> dict[str, Figure]:
    shown = {
        f"{method}, seed {runs[0].record.seed}": Maps.read(runs[0].folder.maps)
        for method, runs in results.items()
        if runs[0].folder.maps.exists() and not runs[0].record.batch_wise
    }
    if not shown:
        return {}
    on_a_line = next(iter(shown.values())).inputs.shape[-1] == 1
    return {"fits": fits(shown)} if on_a_line else {"entropy": entropy_maps(shown)}


def fits(shown: Mapping[str, Maps]) -> Figure:
    figure = Figure(figsize=(5.2 * len(shown), 3.9), dpi=110, layout="constrained")
    for place, (title, maps) in enumerate(shown.items(), start=1):
        axes = figure.add_subplot(1, len(shown), place)
        one_posterior = len(maps.tasks) > 1 and (maps.mean == maps.mean[0]).all()
        for task, name in enumerate(maps.tasks):
            axes.scatter(maps.inputs[task], maps.targets[task], 14, COLOURS[task], label=name, zorder=3)
        for task in range(1 if one_posterior else len(maps.tasks)):
            mean, reach = maps.mean[task], 2 * maps.uncertainty[task]
            colour = "0.2" if one_posterior else COLOURS[task]
            axes.plot(maps.axis, mean, color=colour, linewidth=1.2)
            axes.fill_between(maps.axis, mean - reach, mean + reach, color=colour, alpha=0.18, linewidth=0)
        axes.set(title=title, xlabel="x", ylabel="y", xlim=maps.axis[[0, -1]], ylim=(-3, 3))
    figure.axes[0].legend(loc="lower center", ncols=3, fontsize="small")
    figure.suptitle("At the end: training points, and mean ± 2 std")
    return figure


def entropy_maps(shown: Mapping[str, Maps]) -> Figure:
    columns = len(next(iter(shown.values())).tasks) + 1
    figure = Figure(figsize=(2.7 * columns + 1, 2.7 * len(shown) + 0.5), dpi=100, layout="constrained")
    grid = figure.subplots(len(shown), columns, squeeze=False, sharex=True, sharey=True)
    for row, (title, maps) in zip(grid, shown.items(), strict=True):
        side, reach = len(maps.axis), maps.axis[[0, -1, 0, -1]]
        for task, name in enumerate(maps.tasks):
            plane = maps.uncertainty[task].reshape(side, side).T.astype(np.float32)
            image = row[task].imshow(plane, "Greys", vmin=0, vmax=math.log(2), origin="lower", extent=reach)
            row[task].set_title(f"posterior of {name}", size="medium")
            draw_points(row[task], maps, [task])
        chosen, colours = maps.chosen.reshape(side, side).T, ListedColormap(COLOURS)
        row[-1].imshow(chosen, colours, vmin=-0.5, vmax=2.5, alpha=0.35, origin="lower", extent=reach)
        row[-1].set_title("the task that answers", size="medium")
        draw_points(row[-1], maps, list(range(len(maps.tasks))))
        row[0].set_ylabel(title)
    figure.colorbar(image, ax=grid, shrink=0.6, label="entropy of the mean prediction, nats")
    return figure


def draw_points(axes: Axes, maps: Maps, own: list[int]) -> None:
    for task, (inputs, labels) in enumerate(zip(maps.inputs, maps.targets, strict=True)):
        for label, marker in enumerate("o^"):
            x, y = inputs[labels == label].T
            axes.scatter(x, y, 22 if task in own else 5, COLOURS[task], marker=marker, linewidths=0)
