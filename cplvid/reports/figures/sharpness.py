"""Sharpness against error, which shows whether a method wins by blurring."""

from matplotlib.figure import Figure

from cplvid.reports.analysis.matrices import final
from cplvid.reports.analysis.results import Results, baselines
from cplvid.reports.figures.styles import add_legend, styles


def sharpness_against_error(results: Results) -> Figure | None:
    baseline, style = baselines(results)[0], styles(results)
    if not any(one.name == "sharpness" and not one.source for one in baseline.metrics):  # not a user's own
        return None
    figure = Figure(figsize=(8, max(4.2, 0.25 * len(style))), dpi=110, layout="constrained")
    axes = figure.subplots()
    for method, runs in results.items():
        points = ([final(run.matrix(name)) for run in runs] for name in ("psnr", "sharpness"))
        axes.plot(*points, **style[method])[0].set_linestyle("")
    axes.axhline(1, color="grey", linewidth=1)
    axes.set(xlabel="final PSNR, dB (less error to the right)", ylabel="final sharpness (1 is the truth's)")
    figure.suptitle(baseline.subject, parse_math=False)
    add_legend(figure, style)
    return figure
