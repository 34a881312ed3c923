"""How each method looks, the same in every figure of a board."""

from collections import Counter
from itertools import cycle

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from cplvid.records.scores import MetricRecord
from cplvid.reports.analysis.results import Results

# After the first five, each is the farthest by CIEDE2000 from those before it and from the references' greys.
COLOURS = [
    *("#0072b2", "#e69f00", "#009e73", "#d62728", "#9944cc", "#225500", "#aacc33", "#ff99ff", "#663344"),
    *("#664400", "#ff9999", "#00ccdd", "#99aaff", "#113388", "#ff0088", "#006666", "#888844", "#ff6600"),
    *("#771100", "#00dd77", "#aa7766", "#660077", "#aa7799", "#22aaee", "#aa6600"),
]
MARKERS = [(shape, fill) for fill in ("full", "none", "left", "bottom") for shape in "os^DPXv"]
ROLES = {"baseline": ("0.45", ":"), "joint": ("black", "--"), "single": ("0.65", "-.")}
REFERENCE = (0, (6, 2, 1, 2, 1, 2))  # the dashes of a row that has no model


def styles(results: Results) -> dict[str, dict]:
    """Give each method its own colour and its own marker. A reference row is a level line with a star."""
    colours, markers, met = cycle(COLOURS), cycle(MARKERS), Counter[str]()
    last_colours = cycle(reversed(COLOURS))
    found: dict[str, dict] = {}
    for method in sorted(results):
        if (role := results[method][0].record.role) in ROLES:
            grey, line = ROLES[role]
            found[method] = {"color": next(colours) if met[role] else grey, "linestyle": line, "marker": "*"}
            met[role] += 1
        elif results[method][0].is_reference:
            found[method] = {"color": next(last_colours), "linestyle": REFERENCE, "marker": ""}
        else:
            shape, fill = next(markers)
            found[method] = {"color": next(colours), "marker": shape, "fillstyle": fill}
    return {method: found[method] for method in results}


def show_shares(axes: Axes, metric: MetricRecord) -> None:
    if metric.is_share:
        axes.yaxis.set_major_formatter(PercentFormatter(1))


def methods_figure(width: float, height: float, style: dict[str, dict], title: str = "") -> Figure:
    """Start a figure that has a legend of these methods at its right."""
    figure = Figure(figsize=(width, max(height, 0.25 * len(style))), dpi=110, layout="constrained")
    if title:
        figure.suptitle(title, parse_math=False)
    handles = [Line2D([], [], markersize=8, **one) for one in style.values()]
    figure.legend(handles, list(style), loc="outside right center", frameon=False)
    return figure
