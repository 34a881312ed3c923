"""Control's footage: episodes, and what a world model forecasts and imagines on each task."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from cplvid.records.examples import Showcase
from cplvid.reports.analysis.results import Result
from cplvid.reports.figures.fonts import task_labels
from cplvid.reports.figures.gifs import write_grid, write_replay
from cplvid.reports.figures.saving import save_figure

STILLS = 13


def write_showcases(runs: Mapping[str, Result], out: Path) -> dict[str, Showcase]:
    shown = {method: Showcase.read(run.folder.showcase) for method, run in runs.items()}
    episodes = np.stack([one.episodes for one in shown.values()], axis=1)
    captions = [f"frame {frame}" for frame in range(episodes.shape[2])]
    write_grid(episodes, next(iter(shown.values())).tasks, list(shown), captions, out / "episodes.gif")
    for method, one in shown.items():
        folder = runs[method].folder.path
        for name, clips in (
            ("forecasts", {"truth": one.truth, "forecast": one.forecasts}),  # Figure 8
            ("imagination", {"when just learned": one.imagined_then, "at the end": one.imagined}),  # Figure 9
        ):
            if rows := {label: clip for label, clip in clips.items() if clip is not None}:
                save_figure(stills(rows, one.tasks, f"{method}: {name}"), folder / f"{name}.png")
        if one.replay is not None:
            write_replay(one.replay, one.tasks, folder / "replay.gif")
    return shown


def stills(clips: Mapping[str, NDArray[np.uint8]], tasks: Sequence[str], title: str) -> Figure:
    """Show evenly spaced frames of each (tasks, T, H, W, C) array, with the rows of one task together."""
    stacked = np.stack(list(clips.values()), axis=1)
    times = range(0, stacked.shape[2], -(-stacked.shape[2] // STILLS))
    labels = [f"{task}: {label}" for task in task_labels(tasks) for label in clips]
    sheet = np.concatenate([np.concatenate(clip[times], axis=1) for task in stacked for clip in task])
    width = 0.8 * len(times) + (0.6 + 0.1 * max(map(len, labels)))
    figure = Figure(figsize=(width, 0.8 * len(labels) + 0.9), dpi=90, layout="constrained")
    axes = figure.add_subplot()
    extent = (-0.5, len(times) - 0.5, len(labels) - 0.5, -0.5)
    axes.imshow(sheet, interpolation="nearest", aspect="auto", extent=extent)
    axes.set_xticks(range(len(times)), map(str, times))
    axes.set_yticks(range(len(labels)), labels, parse_math=False)
    axes.set(xlabel="step", title=title)
    return figure
