"""`trials.png`: a row for each method, and in it a panel for each key."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cplvid.reports.figures.styles import show_shares
from cplvid.tuning.findings import Finding, Findings
from cplvid.tuning.search import is_number, ladder


def scores_against_values(findings: Findings) -> Figure:
    assert findings.metric
    rows, columns = len(findings.methods), max(len(one.trials[0].values) for one in findings.methods.values())
    figure = Figure(figsize=(max(6.4, 3.2 * columns), 2.2 * rows + 0.6), dpi=110, layout="constrained")
    figure.suptitle(
        f"Validation {findings.metric.axis}. The star is the best trial.\n"
        "A line joins the trials that differ from it in that key alone.",
        fontsize="medium",
    )
    grid = figure.subplots(rows, columns, sharey="row", squeeze=False)
    for panels, (label, finding) in zip(grid, findings.methods.items(), strict=True):
        keys = list(finding.trials[0].values)
        panels[0].set_ylabel(label, parse_math=False)
        for axes, key in zip(panels, keys, strict=False):
            draw(axes, finding, key)
        show_shares(panels[0], findings.metric)
        for axes in panels[len(keys) :]:
            axes.remove()
    return figure


def draw(axes: Axes, finding: Finding, key: str) -> None:
    """Values are evenly spaced, as a ladder may hold 0, or text."""
    best, rungs = finding.trials[finding.best], ladder([trial.values[key] for trial in finding.trials])
    line: list[tuple[int, Any]] = []
    for trial in finding.trials:
        place = rungs.index(trial.values[key])
        if trial.score is None or (best.learned and not trial.learned):
            fault = "diverged" if trial.score is None else "learned nothing"
            axes.text(
                place,
                0.03,
                fault,
                transform=axes.get_xaxis_transform(),
                ha="center",
                size="small",
                rotation=90,
            )
        elif trial.values | {key: best.values[key]} == best.values:
            line.append((place, trial.score))
        else:
            axes.plot(place, trial.score, "o", color="0.7", markersize=4)
    axes.plot(*zip(*sorted(line), strict=True), "o-", color="C0")
    assert best.score is not None
    if not finding.is_idle(key):
        axes.plot(rungs.index(best.values[key]), best.score, "*", color="C1", markersize=14)
    axes.set_xticks(
        range(len(rungs)), [f"{one:g}" if is_number(one) else str(one) for one in rungs], parse_math=False
    )
    axes.set_xlim(-0.5, len(rungs) - 0.5)
    axes.margins(y=0.15)
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.set_xlabel(f"{key}, at an edge" if key in finding.edges else key, parse_math=False)
