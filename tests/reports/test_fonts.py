"""Names in other scripts. The tests make their own fonts, and see none of the machine's."""

import numpy as np
import pytest
from builders import CPU, counting_plan, run_recipe, tiny_recipe, written
from control_builders import run_control
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image

from cplvid.experiment import read_result
from cplvid.records.run import RunFolder
from cplvid.reports.export.summary import write_summary
from cplvid.reports.figures import fonts, gifs
from cplvid.reports.figures.saving import save_figure

pytestmark = [pytest.mark.figures, pytest.mark.filterwarnings("error:Glyph")]
TASKS = ["橡木", "ไม้ 얼음"]


@pytest.fixture(autouse=True)
def install(monkeypatch, tmp_path):
    """Return a function that installs a font, in which each letter is a black square."""
    (damaged := tmp_path / "damaged.ttf").write_text("no font")
    paths = [str(damaged)]
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: paths)

    def add(letters, weight=400):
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
        builder.setupNameTable({"familyName": "Squares", "styleName": "Regular"})
        builder.setupOS2(usWeightClass=weight, sTypoAscender=800, sTypoDescender=-200)
        builder.setupPost()
        builder.save(path := str(tmp_path / f"{len(paths)}.ttf"))
        paths.append(path)
        return path

    def forget():
        for remembering in (fonts.installed_fonts, fonts.fonts_with, fonts.warn_once):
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


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    root = tmp_path_factory.mktemp("scripts")
    data = written(counting_plan(tasks=TASKS), root / "data")
    run_recipe(tiny_recipe({"methods": ["persistence"]}), data, root / "out", CPU)
    return root / "out"


def summarise(out):
    write_summary(map(read_result, RunFolder.all_in(out)), out)


def test_names_are_drawn_from_as_many_fonts_as_they_need(out, install, drawn, capsys, caplog):
    install("橡木얼음", weight=500)
    install("ไม้")
    summarise(out)
    assert set(TASKS) <= drawn and not capsys.readouterr().err and not caplog.records


def test_with_no_font_tasks_are_numbered_and_one_message_says_what_to_install(out, install, drawn, capsys):
    install("橡木")
    summarise(out)
    assert {"橡木", "task 2", "on task 2"} <= drawn and not any("?" in words for words in drawn)
    [message] = capsys.readouterr().err.splitlines()
    assert "fonts-noto-cjk" in message


@pytest.mark.slow
def test_controls_pictures_number_such_tasks_too(tmp_path, monkeypatch, drawn):
    run_control(tmp_path, "dreamer")
    monkeypatch.setattr(fonts, "drawable", lambda words: words.replace("ice", "???"))
    summarise(tmp_path)
    assert {"task 2", "task 2: truth"} <= drawn and not any("ice" in words for words in drawn)


def test_other_letters_with_no_font_become_question_marks(tmp_path, drawn):
    (figure := Figure()).suptitle("PSNR on 橡木\nand café")
    save_figure(figure, tmp_path / "figure.png")
    assert "PSNR on ??\nand café" in drawn


def test_one_regular_font_is_preferred_for_a_whole_name(install):
    install("木"), install("橡木", weight=900)
    regular = install("橡木")
    assert fonts.families_for("橡木") == [regular]


@pytest.mark.parametrize("name", ["橡木", "橡木" * 8])
def test_a_gifs_label_has_the_fonts_letters_and_stays_in_the_margin(tmp_path, install, name):
    install("橡木")
    gifs.write_grid(np.full((1, 1, 1, 8, 8, 3), 255, np.uint8), [name], ["truth"], [""], tmp_path / "a.gif")
    with Image.open(tmp_path / "a.gif") as gif:
        black = np.asarray(gif.convert("L"))[gifs.TOP :] < 64
    columns = np.flatnonzero(black.any(axis=0))
    assert black.sum() > 200 and 0 < columns[0] < columns[-1] < gifs.LEFT - 1
