"""Names in other scripts. The tests make their own fonts, and see none of the machine's."""

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager, rc_context, rcParams
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image

from cplvid.reports.figures import fonts, gifs
from cplvid.reports.figures.saving import save_figure

pytestmark = [pytest.mark.figures, pytest.mark.filterwarnings("error:Glyph")]
TASKS = ["橡木", "ไม้ 얼음"]


@pytest.fixture(autouse=True)
def install(monkeypatch, tmp_path):
    """Return a function that installs a font, in which each letter is a black square."""
    (damaged := tmp_path / "damaged.ttf").write_text("no font")
    paths = [str(damaged)]
    monkeypatch.setattr(fonts, "findSystemFonts", lambda: paths)
    own = [font for font in font_manager.fontManager.ttflist if font.name not in fonts.FAMILIES]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", own)

    def add(letters, family, weight=400):
        (pen := TTGlyphPen(None)).moveTo((0, 0))
        for corner in ((0, 800), (1000, 800), (1000, 0)):
            pen.lineTo(corner)
        pen.closePath()
        builder = FontBuilder(1000)
        builder.setupGlyphOrder(glyphs := [".notdef", "square"])
        builder.setupCharacterMap(dict.fromkeys(map(ord, letters), "square"))
        builder.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "square": pen.glyph()})
        builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 0)))
        builder.setupHorizontalHeader(ascent=800, descent=-200)
        builder.setupNameTable({"familyName": family, "styleName": "Regular"})
        builder.setupOS2(usWeightClass=weight, sTypoAscender=800, sTypoDescender=-200)
        builder.setupPost()
        builder.save(path := str(tmp_path / f"{len(paths)}.ttf"))
        paths.append(path)

    def forget():
        for remembering in (fonts.families, fonts.warn_once, font_manager.fontManager._findfont_cached):
            remembering.cache_clear()

    forget()
    yield add
    forget()


@pytest.fixture
def drawn(monkeypatch):
    """All the words that are drawn."""
    words, draw = set(), Text.draw
    monkeypatch.setattr(
        Text, "draw", lambda text, renderer: (words.add(text.get_text()), draw(text, renderer))
    )
    return words


def draw(path):
    (figure := Figure((2, 1))).suptitle("PSNR on 橡木")
    figure.add_subplot().set_xticks(*fonts.task_ticks(TASKS, 2))
    save_figure(figure, path, with_pdf=True)


def test_names_are_drawn_from_as_many_fonts_as_they_need(tmp_path, install, drawn, capsys, caplog):
    install("橡木얼음", "WenQuanYi Zen Hei", weight=500)
    install("ไม้", "Noto Sans Thai")
    draw(tmp_path / "a.png")
    assert set(TASKS) <= drawn and not capsys.readouterr().err and not caplog.records
    assert b"LastResort" not in (tmp_path / "a.pdf").read_bytes()
    assert rcParams["font.family"] == ["sans-serif"]


def test_with_no_font_tasks_are_numbered_and_one_message_names_a_font(tmp_path, install, drawn, capsys):
    install("ไม้얼음", "Noto Sans Thai")
    draw(tmp_path / "a.png")
    assert {"task 1", TASKS[1]} <= drawn
    assert b"LastResort" in (tmp_path / "a.pdf").read_bytes()  # the title's boxes
    [message] = capsys.readouterr().err.splitlines()
    assert "fonts-noto-cjk" in message


def test_a_font_of_the_users_own_counts(install):
    install("橡木", "Squares")
    with rc_context({"font.family": ["sans-serif", "Squares"]}):
        assert fonts.task_labels(TASKS) == ["橡木", "task 2"]


@pytest.mark.parametrize("name", ["橡木", "橡木" * 8])
def test_a_gifs_label_has_the_fonts_letters_and_stays_in_the_margin(tmp_path, install, name):
    install("橡木", "Noto Sans CJK JP")
    gifs.write_grid(np.full((1, 1, 1, 8, 8, 3), 255, np.uint8), [name], ["truth"], [""], tmp_path / "a.gif")
    with Image.open(tmp_path / "a.gif") as gif:
        black = np.asarray(gif.convert("L"))[gifs.TOP :] < 64
    columns = np.flatnonzero(black.any(axis=0))
    assert black.sum() > 200 and 0 < columns[0] < columns[-1] < gifs.LEFT - 1
