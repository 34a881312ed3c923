"""The page, in Chromium."""

import os
import shutil

import pytest
from builders import counting_plan, run_tiny, written
from selenium import webdriver
from selenium.webdriver.common.by import By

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


def column(browser, place):
    rows = browser.find_elements(By.CSS_SELECTOR, ".ranking tbody tr")
    return [row.find_elements(By.CSS_SELECTOR, "th, td")[place].text for row in rows]


def test_the_page_stands_alone_and_its_forecasts_move(browser, finished, tmp_path):
    browser.get(shutil.copyfile(finished / "index.html", tmp_path / "index.html").as_uri())
    assert browser.get_log("browser") == []
    assert browser.execute_script("return [...document.images].every(image => image.naturalWidth > 0)")
    places = """const clip = document.querySelector('.moving img'), [motion] = clip.getAnimations();
        const start = clip.parentElement.getBoundingClientRect().x;
        const at = time => (motion.currentTime = time, clip.getBoundingClientRect().x - start);
        return [100, 350, 600].map(at)"""
    assert browser.execute_script(places) == pytest.approx([0, -96, -192], abs=0.01)
    assert len(browser.find_elements(By.CLASS_NAME, "moving")) == 3 * 7
    assert "23.26" in browser.find_element(By.ID, "reported").text


def test_a_click_sorts_by_value_with_blanks_last(browser, finished):
    browser.get((finished / "index.html").as_uri())
    buttons = browser.find_elements(By.CSS_SELECTOR, ".ranking thead button")
    place = [button.text for button in buttons].index("Forgot, dB")
    for descending in (True, False):
        buttons[place].click()
        *filled, blank, also_blank = column(browser, place)
        assert (blank, also_blank) == ("", "")
        assert filled == sorted(filled, key=float, reverse=descending)
        assert len(set(filled)) > 1
    buttons[0].click()
    assert column(browser, 0) == [
        "persistence",
        "joint",
        "cpl-plus",
        "cpl-full-adapt",
        "cpl-full",
        "cpl-base",
    ]


def test_names_stay_text(browser, tmp_path):
    names = ['<b id="bold">&amp;', "{{ 1 + 1 }}"]
    out = run_tiny(
        written(counting_plan(tasks=names), tmp_path / "data"), tmp_path / "<i>", {"methods": ["persistence"]}
    )
    browser.get((out / "index.html").as_uri())
    assert not browser.find_elements(By.ID, "bold")
    assert browser.find_element(By.TAG_NAME, "h2").text == "<i>"
    assert [cell.text for cell in browser.find_elements(By.CSS_SELECTOR, ".footage tbody th")][:2] == names
