"""Control's own figures: returns by task, learning curves, and the drift of reward and value."""

import math

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cplvid.records.scores import read_table
from cplvid.reports.analysis.results import Results, baselines, task_means
from cplvid.reports.figures.fonts import task_labels
from cplvid.reports.figures.styles import methods_figure, styles

DRIFTS = {
    "predicted_reward": "predicted reward (dotted: true)",
    "reward_error": "its mean absolute error",
    "value": "value",
}
HATCHES = ("", "//")  # so that neighbours differ in print too


def returns_by_task(finals: pd.DataFrame, results: Results) -> Figure:
    """Figure 5, when the methods include `cpl-replay`, and Figure 12 for the sweep."""
    style, tasks = styles(results), list(finals["task"].unique())
    figure = Figure(figsize=(11, max(3.8, 0.25 * len(style))), dpi=110, layout="constrained")
    axes, width = figure.add_subplot(), 0.8 / len(style)
    for place, (method, look) in enumerate(style.items()):
        rows = finals[finals["method"] == method].set_index("task").loc[tasks]
        axes.bar(
            np.arange(len(tasks) + 1) + (place - (len(style) - 1) / 2) * width,
            [*rows["return"], rows["return"].mean()],
            width,
            yerr=[*rows["return_std"], math.nan],
            color=look["color"],
            hatch=HATCHES[place % len(HATCHES)],
            edgecolor="white",
            label=method,
        )
    axes.set_xticks(range(len(tasks) + 1), [*task_labels(tasks), "mean"], parse_math=False)
    axes.set_ylabel("final return, with its deviation over seeds")
    figure.suptitle(baselines(results)[0].subject, parse_math=False)
    figure.legend(loc="outside right center", frameon=False)
    return figure


def tables_of(results: Results, file: str, columns: tuple[str, ...]) -> dict[str, pd.DataFrame]:
    """Return each method's rows from all of its seeds, for the methods that have such a file."""
    paths = {name: [p for run in runs for p in run.folder.path.glob(file)] for name, runs in results.items()}
    return {name: pd.concat(read_table(one, columns) for one in own) for name, own in paths.items() if own}


def learning_curves(results: Results) -> Figure | None:
    """A panel per task: the return of the training episodes, which explore, as a mean over seeds."""
    if not (curves := tables_of(results, "learning.csv", ("task", "steps", "return"))):
        return None
    random, style = task_means(baselines(results), "return"), styles(results)
    columns = min(4, len(random))
    rows = math.ceil(len(random) / columns)
    figure = methods_figure(max(2.6 * columns, 6) + 2, 3.2 * rows, style)
    for place, (task, level) in enumerate(random.items()):
        axes = figure.add_subplot(rows, columns, place + 1)
        axes.axhline(level, **style[baselines(results)[0].record.method]).set_marker("")
        for method, curve in curves.items():
            mean = curve[curve["task"] == task].groupby("steps")["return"].mean()
            axes.plot(mean, linewidth=1.2, markersize=4, markevery=0.25, **style[method])
        axes.set_title(task_labels(random.index)[place], parse_math=False)
        axes.set(xlabel="agent steps on the task", ylabel="" if place % columns else "return in training")
    return figure


def drift(results: Results) -> Figure | None:
    """Figure 6: what the model after each task says of the same episodes of the first task."""
    tables, style = tables_of(results, "drift.csv", ("reward", *DRIFTS)), styles(results)
    tasks = task_labels(baselines(results)[0].matrix("return").columns)
    if not tables or len(tasks) < 2:
        return None
    title = f"On episodes of {tasks[0]}, played when it had just been learned"
    figure = methods_figure(12, 3.4, {method: style[method] for method in tables}, title)
    for axes, (name, label) in zip(figure.subplots(1, len(DRIFTS)), DRIFTS.items(), strict=True):
        for method, table in tables.items():
            axes.plot(table[name].groupby(level=0).mean(), linewidth=1.2, markersize=4, **style[method])
            if name == "predicted_reward":  # each method played episodes of its own
                axes.axhline(table["reward"].mean(), color=style[method]["color"], lw=0.7, ls=":")
        axes.set_xticks(range(len(tasks)), tasks, rotation=35, ha="right", parse_math=False)
        axes.set(xlabel="after learning", title=label)
    return figure
