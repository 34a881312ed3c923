"""The manual's links, its generated tables, and the examples that no other test runs."""

import runpy
import shlex
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from builders import DOCS, guide_blocks

from cplvid.records.scores import read_table
from cplvid.reports.export.manual import MARKDOWN, anchor

ROOT = DOCS.parent
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.glob("*.md"), *ROOT.glob("leaderboard/*.md")])


def test_no_link_is_dead():
    tokens = {page: MARKDOWN.parse(page.read_text(encoding="utf-8")) for page in PAGES}
    anchors = {
        page: {anchor(own[place + 1].content) for place, one in enumerate(own) if one.type == "heading_open"}
        for page, own in tokens.items()
    }
    links = [
        (page, urlsplit(target))
        for page in PAGES
        for token in tokens[page]
        for child in token.children or ()
        if (target := child.attrs.get("href") or child.attrs.get("src"))
    ]
    dead = []
    for page, link in links:
        target = (page.parent / link.path).resolve() if link.path else page
        if not link.scheme and not (target.exists() and link.fragment in {"", *anchors.get(target, ())}):
            dead.append(f"{page.name}: {link.geturl()}")
    assert len(links) > 100 and dead == []


def test_the_tables_of_results_are_those_of_the_stored_boards():
    script = runpy.run_path(str(ROOT / "scripts/results.py"))
    for path in script["PAGES"]:
        page = path.read_text(encoding="utf-8")
        emptied = script["TABLE"].sub(r"\1", page)
        assert emptied != page and script["filled"](emptied) == page, "Run `make docs`."


@pytest.mark.slow
def test_the_experiments_from_python_run_in_order(tiny_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    Path("data", "pushers").symlink_to(tiny_data)
    exec("\n".join(guide_blocks("world-models.md", "python", "Experiments from Python")), made := {})
    board, runs = made["board"].set_index("method"), made["runs"]
    assert set(board.index) == {"persistence", "cpl-plus", "cpl-base+ewc+lwf", "sgd"}
    means = runs.scores.groupby("method")["mae"].mean()
    assert means.to_dict() == pytest.approx(board["mae"].to_dict())
    assert runs.matrix("sgd").iloc[-1].mean() == pytest.approx(board.loc["sgd", "psnr"])
    assert len(runs.matrices) == 4 * 2 * 3 * 3


@pytest.mark.release
def test_the_guide_to_arrays_runs_in_order(cplvid):
    saving, *using = guide_blocks("data.md", "python", "Arrays")
    exec(saving, made := {})
    preparing, running = (shlex.split(command)[1:] for command in guide_blocks("data.md", "sh", "Arrays"))
    assert not cplvid(*preparing)[0]
    assert not cplvid(*running, "--device=cpu", "--methods=cpl-base,cpl-plus", "--set=training.steps=25")[0]
    exec("\n".join(using), made)
    board = read_table(Path("runs/rain/leaderboard.csv")).set_index("method")
    assert board.loc["cpl-plus", "mae"] < board.loc[["cpl-base", "persistence"], "mae"].min()
    assert board.loc["cpl-base", "forgetting_mae"] > 0
    assert made["board"].loc[0, "mae"] == board.loc["persistence", "mae"]
    assert (made["forecast"].task, made["forecast"].frames.shape) == ("northerly", (5, 32, 48, 1))
