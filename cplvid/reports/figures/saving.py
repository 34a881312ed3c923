"""Writing a figure as a PNG, and as a PDF for a paper."""

from pathlib import Path

from matplotlib.figure import Figure

from cplvid.core.files import atomic
from cplvid.reports.figures.fonts import with_fonts


def save_figure(figure: Figure, path: Path, with_pdf: bool = False) -> None:
    with with_fonts(figure):
        with atomic(path) as partial:
            figure.savefig(partial, format="png")
        if with_pdf:
            figure.set_layout_engine("none")  # the layout is done, and takes half of the time
            with atomic(path.with_suffix(".pdf")) as partial:  # with no date, a rebuild gives the same bytes
                figure.savefig(partial, format="pdf", metadata={"CreationDate": None})
