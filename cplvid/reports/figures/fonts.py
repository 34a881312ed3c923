"""Names in other scripts. matplotlib takes each letter from the first font in `font.family` that has it."""

import logging
import math
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache

from matplotlib import rc_context, rcParams
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, findSystemFonts, fontManager, get_font
from matplotlib.text import Text

from cplvid.core.console import warn

SCRIPTS = (
    "Arabic Bengali Devanagari Ethiopic Gujarati Gurmukhi Hebrew Kannada Khmer Malayalam Myanmar Oriya "
    "Sinhala Tamil Telugu Thaana Thai"
)
FAMILIES = [
    *(f"Noto Sans {script}" for script in ("CJK JP", "CJK SC", "SC", "JP", "KR", *SCRIPTS.split())),
    *("WenQuanYi Zen Hei", "WenQuanYi Micro Hei", "Droid Sans Fallback", "IPAGothic", "NanumGothic"),
    *("Microsoft YaHei", "Malgun Gothic", "Nirmala UI", "Leelawadee UI", "Segoe UI Symbol"),  # Windows
    *("Arial Unicode MS", "FreeSerif", "Symbola", "Unifont"),
]
NO_FONT = (
    "No font has the letters of some names, so figures number such tasks and show boxes. Install "
    "fonts-noto-cjk, fonts-noto-core or fonts-symbola, or add a font to font.family in your matplotlibrc."
)
warn_once = cache(warn)
# Some fonts have no regular weight, which matplotlib would log for each size of text.
logging.getLogger("matplotlib.font_manager").addFilter(lambda log: "font weight" not in log.getMessage())


@cache
def families() -> list[str]:
    """Return the user's own fonts, and then those of ours that are installed."""
    # matplotlib's stored list lacks any font that was installed after it was made.
    for path in set(findSystemFonts()) - {font.fname for font in fontManager.ttflist}:
        with suppress(OSError, RuntimeError):  # FreeType does not read every file
            fontManager.addfont(path)
    installed = fontManager.get_font_names()
    return [*rcParams["font.family"], *(name for name in FAMILIES if name in installed)]


@contextmanager
def with_fonts(figure: Figure) -> Iterator[None]:
    # Publishers refuse matplotlib's default Type 3 fonts in a PDF.
    with rc_context({"font.family": families(), "pdf.fonttype": 42}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # `drawable` warns once for all of them
        for text in figure.findobj(Text):
            if not text.get_text().isascii() and drawable(text.get_text()):
                text.set_fontfamily(rcParams["font.family"])
        yield


def drawable(words: str) -> bool:
    fonts = [get_font(findfont(FontProperties(family=[name]))) for name in families()]
    lacking = [one for one in set(words) - {"\n"} if not any(font.get_char_index(ord(one)) for font in fonts)]
    if lacking:
        warn_once(NO_FONT)
    return not lacking


def task_labels(tasks: Iterable[object]) -> list[str]:
    """Return the names. One that cannot be drawn is replaced by its place in the order."""
    names = enumerate(map(str, tasks), start=1)
    return [name if name.isascii() or drawable(name) else f"task {place}" for place, name in names]


def task_ticks(tasks: Iterable[object], most: int) -> tuple[range, list[str]]:
    """Return the places and the labels of at most `most` evenly spaced ticks."""
    labels = task_labels(tasks)
    every = math.ceil(len(labels) / most)
    return range(0, len(labels), every), labels[::every]
