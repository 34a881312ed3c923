"""Names in any script: installed fonts for the letters that matplotlib's own lacks, or else a stand-in."""

import math
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FaceFlags, FT2Font, StyleFlags
from matplotlib.text import Text

from cplvid.core.console import warn

REGULAR = 400  # a font's weight


def task_labels(tasks: Iterable[object]) -> list[str]:
    """Return the names, where one that cannot be drawn gives way to its place in the order."""
    names = enumerate(map(str, tasks), start=1)
    return [name if drawable(name) == name else f"task {place}" for place, name in names]


def task_ticks(tasks: Iterable[object], most: int) -> tuple[range, list[str]]:
    """Return the places and the labels of at most `most` evenly spaced ticks."""
    labels = task_labels(tasks)
    every = math.ceil(len(labels) / most)
    return range(0, len(labels), every), labels[::every]


def choose_fonts(figure: Figure) -> None:
    """Give each text the further fonts that its letters need."""
    for text in figure.findobj(Text):
        if unusual_letters(text.get_text()):
            text.set_text(words := drawable(text.get_text()))
            text.set_fontfamily([*dict.fromkeys([*text.get_fontfamily(), *families_for(words)])])


def drawable(words: str) -> str:
    lacking = [letter for letter in unusual_letters(words) if not fonts_with(letter)]
    if lacking:
        warn_once()
    return words.translate(dict.fromkeys(map(ord, lacking), "?"))


def unusual_letters(words: str) -> set[str]:
    usual = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    return {letter for letter in words if letter != "\n" and not usual.get_char_index(ord(letter))}


def families_for(words: str) -> list[str]:
    """Choose few fonts, so that the letters of a name look alike."""
    letters, families = unusual_letters(words), []
    while letters:
        best = max(fonts_with(min(letters)), key=lambda path: sum(path in fonts_with(one) for one in letters))
        letters = {one for one in letters if best not in fonts_with(one)}
        families.append(family_of(best))
    return families


@cache
def family_of(path: str) -> str:
    """Make the file a family of its own. matplotlib's stored list lacks any font that was installed later."""
    font_manager.fontManager.ttflist.append(
        font_manager.FontEntry(path, name=path, weight=REGULAR, size="scalable")
    )
    return path


@cache
def fonts_with(letter: str) -> list[str]:
    return [path for path, letters in installed_fonts().items() if ord(letter) in letters]


@cache
def installed_fonts() -> dict[str, frozenset[int]]:
    """Return the letters of each upright font file. Regular weights come first, and then sans-serif."""
    found = []
    for path in font_manager.findSystemFonts():
        with suppress(OSError, RuntimeError):  # a damaged file, or one that FreeType does not read
            font = FT2Font(path)
            # matplotlib cannot draw colour emoji, and a last resort has only boxes.
            usable = font.scalable and FaceFlags.COLOR not in font.face_flags
            if (
                usable
                and "last" not in font.family_name.lower()
                and StyleFlags.ITALIC not in font.style_flags
            ):
                weight = int(font_manager.ttfFontProperty(font).weight)
                found.append(
                    (abs(weight - REGULAR), "Sans" not in font.family_name, path, font.get_charmap())
                )
    return {path: frozenset(letters) for *_, path, letters in sorted(found, key=lambda one: one[:3])}


@cache
def warn_once() -> None:
    warn(
        "Some names have letters that no installed font has. The pictures show such a task by its place in "
        "the order, as 'task 2', and other such letters as '?'. Install a font for them, and repeat the "
        "command. On Debian or Ubuntu, that is fonts-noto-cjk for Chinese, Japanese and Korean, "
        "fonts-noto-core for most other scripts, and fonts-symbola for emoji."
    )
