"""The page, in Chromium."""

import os
import shutil
import time
from pathlib import Path
from unittest.mock import patch
from urllib.parse import urlparse
from urllib.request import url2pathname

import numpy as np
import pandas as pd
import pytest
from builders import counting_plan, report, run_tiny, written
from matplotlib.figure import Figure
from PIL import Image
from report_builders import copied, trained_on
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait
from stand_ins import real

from cplvid.forecasting.catalogue import METHODS
from cplvid.records.run import RunFolder
from cplvid.records.scores import read_table
from cplvid.reports.export.about import About

pytestmark = pytest.mark.slow
QUIET = "disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not (driver := shutil.which("chromedriver")):
        pytest.skip("needs Chromium and chromedriver on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    as_root = ["no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    no_hosts = "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost"
    for flag in [
        "headless",
        *QUIET.split(),
        *as_root,
        no_hosts,
        f"user-data-dir={tmp_path_factory.mktemp('browser')}",
    ]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


def show(browser, page, width=1280):
    metrics = {"width": width, "height": 844, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    browser.get(page.as_uri())


def texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map(one => one.innerText.trim())"
    return browser.execute_script(script, selector)


def ranking(browser):
    """Return the table as it is shown, by the names of its methods."""
    headings = [" ".join(text.split()) for text in texts(browser, ".ranking thead th")]
    cells = np.reshape(texts(browser, ".ranking tbody tr > *"), (-1, len(headings)))
    return pd.DataFrame(cells, [name.split()[0] for name in cells[:, 0]], headings)


def sort_by(browser, heading):
    buttons = browser.find_elements(By.CSS_SELECTOR, ".ranking thead button")
    buttons[list(ranking(browser)).index(heading)].click()
    return ranking(browser)[heading]


@pytest.fixture(scope="module")
def merged(finished, tmp_path_factory):
    """A report of validation runs with one to three seeds, of which joint's ran on another processor."""
    runs, out = tmp_path_factory.mktemp("runs"), tmp_path_factory.mktemp("report") / "a #b"
    finals = {
        "joint": [30.0, 31, 32],
        "cpl-plus": [20, 21.01, 22],
        "cpl-full": [25, 15, 21],
        "cpl-base": [12],
    }
    for method, scores in (finals | {"persistence": [9]}).items():
        for seed, psnr in enumerate(scores):
            copied(finished, runs, method, seed, psnr, split="val")
    for seed in range(3):
        trained_on(RunFolder.of(runs, "joint", seed), ["another"])
    copied(finished, runs, "cpl-full-adapt", 0, 8, split="val")
    About(title="Four labs", note="Only a few clips.").write(runs)
    with (
        real("figures"),
        patch.object(
            Figure, "savefig", lambda _, path, **options: Image.new("L", (1400, 9)).save(path, "PNG")
        ),
    ):
        [board] = report([runs], out)
    return board.folder / "index.html", board


def test_the_page_stands_alone_and_its_forecasts_play_pause_and_step(browser, finished, tmp_path):
    show(browser, shutil.copyfile(finished / "index.html", tmp_path / "index.html"))
    assert browser.get_log("browser") == []
    assert browser.execute_script("return [...document.images].every(image => image.naturalWidth > 0)")
    assert len(browser.find_elements(By.CLASS_NAME, "moving")) == 3 * 7

    def frame():
        script = """const lefts = [...document.querySelectorAll('.moving')].map(
            clip => clip.getBoundingClientRect().x - clip.firstChild.getBoundingClientRect().x);
            return [[...new Set(lefts)], document.querySelector('output').value]"""
        [left], said = browser.execute_script(script)
        assert left == 96 * (int(said) - 1)
        return int(said)

    toggle, back, on = browser.find_elements(By.CSS_SELECTOR, ".controls button")
    for _ in range(2):  # it plays at first, and again after stepping
        first = frame()
        WebDriverWait(browser, 20, 0.1).until(lambda _, first=first: frame() != first)
        toggle.click()
        first = frame()
        time.sleep(0.4)
        assert (toggle.text, frame()) == ("Play", first)
        steps = [(button.click(), frame())[1] for button in (on, on, on, back)]
        assert steps == [(first + step - 1) % 3 + 1 for step in (1, 2, 3, 2)]
        toggle.click()


def test_the_ranking_has_the_figures_of_the_csv_and_says_what_was_not_tested(browser, merged):
    page, board = merged
    show(browser, page)
    shown, table = ranking(browser), read_table(board.folder / "leaderboard.csv").set_index("method")
    plus = table.loc["cpl-plus"]
    assert shown.loc["cpl-plus", ["PSNR, dB ↑", "Forgot, dB ↓", "Weights, M ↓"]].tolist() == [
        f"{plus['psnr']:.2f} ±{plus['psnr_ci95']:.2f}",
        "0.00 ±0.00",
        f"{3 * table.loc['joint', 'parameters'] / 1e6:.3f}",
    ]
    assert shown["Cannot be told from"][["joint", "cpl-plus", "cpl-base"]].tolist() == ["1 of 2"] * 2 + [
        "not tested"
    ]
    assert shown.loc["cpl-full", ["Model", "Strategy"]].tolist() == ["mixture", "replay"]
    assert [name for name, time in shown["Train, s ↓"].items() if "†" in time] == ["joint"]
    assert [name for name, text in shown["Method"].items() if "ours" in text] == ["cpl-plus"]


def test_the_page_explains_itself_and_its_links_lead_somewhere(browser, merged):
    show(browser, merged[0])
    browser.execute_script("for (const one of document.querySelectorAll('details')) one.open = true")
    shown = ranking(browser)
    assert [" ".join(term.split()) for term in texts(browser, ".columns dt")] == list(shown)[1:]
    assert all(texts(browser, ".columns dd"))
    assert texts(browser, ".methods dd") == [f"{METHODS[name].about}." for name in shown.index]
    validation, smoke = texts(browser, ".warning")
    assert "validation scores" in validation and "smoke" in smoke
    assert texts(browser, ".heat caption")[0] == "joint\nends at 31.00, mean of 3 seeds"
    links = browser.execute_script("return [...document.querySelectorAll('.links a')].map(a => a.href)")
    paths = [Path(url2pathname(urlparse(link).path)) for link in links]
    assert {"leaderboard.csv", "comparisons.csv", "methods.html"} <= {path.name for path in paths}
    assert all(path.is_file() and path.is_relative_to(merged[0].parents[1]) for path in paths)
    assert {text.split(", Table")[0] for text in texts(browser, "#reported caption")} == {"Zhang et al."}
    assert "23.26" in browser.find_element(By.ID, "reported").text


def test_a_click_puts_the_best_first_and_what_has_no_value_last(browser, finished, merged):
    show(browser, finished / "index.html")
    for descending in (False, True):
        *filled, blank, also_blank = sort_by(browser, "Forgot, dB ↓")
        assert blank == also_blank == "\N{EN DASH}"
        assert filled == sorted(filled, key=float, reverse=descending)
        assert len(set(filled)) > 1
        mark = "return getComputedStyle(document.querySelector('[aria-sort] button'), '::after').content"
        assert ("▼" if descending else "▲") in browser.execute_script(mark)
    show(browser, merged[0])
    assert [sort_by(browser, "Train, s ↓").index[-1] for _ in range(2)] == ["joint", "joint"]
    # With this footnote, the cell's text would come after "cpl-full-adapt".
    browser.execute_script("document.querySelector('[data-value=cpl-full]').append('task by entropy')")
    names = [name.removesuffix("task") for name in sort_by(browser, "Method").index]
    assert names == ["cpl-base", "cpl-full", "cpl-full-adapt", "cpl-plus", "joint", "persistence"]


def is_in_sight(browser, selector):
    """Whether all four corners of it are on the screen, and covered by nothing."""
    script = """const one = document.querySelector(arguments[0]), box = one.getBoundingClientRect();
        return [box.left + 2, box.right - 2].every(x => [box.top + 2, box.bottom - 2].every(
            y => one.contains(document.elementFromPoint(x, y))))"""
    return browser.execute_script(script, selector)


@pytest.mark.parametrize("width", [390, 1280])
def test_the_front_page_answers_on_its_first_screen_and_leads_to_the_board_and_back(browser, merged, width):
    show(browser, front := merged[0].parents[1] / "index.html", width)
    assert browser.execute_script("return document.documentElement.scrollWidth") <= width
    assert is_in_sight(browser, "article .verdict") and texts(browser, ".about") == ["Only a few clips."]
    assert texts(browser, ".verdict p, .verdict li") == [
        "The method to beat is cpl-plus our model or strategy: PSNR 21.00 ± 2.48 dB, mean of 3 seeds.",
        "It is 0.67 dB ahead of cpl-full, the next method with several seeds (not significant).",
        "It is 10.00 dB behind joint, the best reference (significant).",
        "It is 12.00 dB ahead of persistence, the baseline (too few seeds to test).",
    ]
    browser.find_element(By.LINK_TEXT, "Four labs").click()
    assert texts(browser, "h1") == ["Four labs"] and is_in_sight(browser, ".ranking td.ties")
    browser.find_element(By.LINK_TEXT, "methods").click()
    assert texts(browser, "h1") == ["Methods"]
    assert browser.execute_script("return document.documentElement.scrollWidth") <= width
    browser.back()
    browser.find_element(By.PARTIAL_LINK_TEXT, "All boards").click()
    assert browser.current_url == front.as_uri()


@pytest.mark.parametrize("width", [360, 1280])
def test_headings_stay_above_a_long_table_and_a_heatmap_of_six_tasks_is_whole(browser, merged, width):
    show(browser, merged[0], width)
    browser.execute_script("""const body = document.querySelector('.ranking tbody');
        for (let row = 0; row < 40; row++) body.append(body.rows[0].cloneNode(true));
        body.closest('.wide').scrollIntoView(); body.closest('.wide').scrollTop = 1e5""")
    assert is_in_sight(browser, ".ranking thead th:nth-child(2)")
    assert is_in_sight(browser, ".ranking tbody tr:last-child td")
    spare = browser.execute_script("""const heat = document.querySelector('.heat');
        for (const row of heat.tBodies[0].rows) {
            row.cells[0].textContent = '2\u00a0handclapping';
            row.append(...[...row.cells].slice(1).map(cell => cell.cloneNode(true)));
        }
        return heat.parentElement.clientWidth - heat.parentElement.scrollWidth""")
    assert spare >= 0


@pytest.mark.parametrize("width", [390, 1280])
def test_names_truth_and_digits_stay_in_sight_at_any_width(browser, merged, width):
    show(browser, merged[0], width)
    assert browser.execute_script("return document.documentElement.scrollWidth") <= width
    browser.execute_script("for (const box of document.querySelectorAll('.wide')) box.scrollLeft = 1e5")

    def edges(selector):
        box = browser.find_element(By.CSS_SELECTOR, selector).rect
        return box["x"], box["x"] + box["width"]

    for pinned in (".ranking tbody th", ".reel tbody th", ".stills tbody th"):
        assert 0 <= edges(pinned)[0] < edges(pinned)[1] < width / 2
    assert 0 < edges(".reel tbody td:last-child .moving")[0] - edges(".reel tbody th .moving")[1] < 10
    assert texts(browser, ".reel tbody th") == ["oak", "ice", "felt"]
    digits = browser.find_element(By.CSS_SELECTOR, ".heat td.own")
    assert (digits.text, digits.value_of_css_property("font-size")) == (
        "31.0",
        "12px" if width < 600 else "13px",
    )
    assert browser.find_element(By.CLASS_NAME, "figure").size["width"] > 850


def test_names_stay_text(browser, tmp_path):
    names = ['<b id="bold">&amp;', "{{ 1 + 1 }}"]
    About(title="<i>", note=names[0]).write(tmp_path / "<i>")
    out = run_tiny(
        written(counting_plan(tasks=names), tmp_path / "data"), tmp_path / "<i>", {"methods": ["persistence"]}
    )
    browser.get((out / "index.html").as_uri())
    assert not browser.find_elements(By.ID, "bold")
    assert browser.find_element(By.TAG_NAME, "h1").text == "<i>"
    assert [cell.text for cell in browser.find_elements(By.CSS_SELECTOR, ".footage tbody th")][:2] == names
    assert [text[2:] for text in texts(browser, ".heat tbody th")[:2]] == names
