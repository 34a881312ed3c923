"""Writing a figure as a PNG, and as a PDF for a paper."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from cplvid.core.files import atomic
from cplvid.reports.figures.fonts import choose_fonts


def save_figure(figure: Figure, path: Path, with_pdf: bool = False) -> None:
    choose_fonts(figure)
    with atomic(path) as partial:
        figure.savefig(partial, format="png")
    if with_pdf:
        figure.set_layout_engine("none")  # the layout is done, and takes half of the time
        # Publishers refuse matplotlib's usual Type 3 fonts. With no date, a rebuild gives the same bytes.
        with atomic(path.with_suffix(".pdf")) as partial, rc_context({"pdf.fonttype": 42}):
            figure.savefig(partial, format="pdf", metadata={"CreationDate": None})
