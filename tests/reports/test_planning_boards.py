"""Boards that planning ranks."""

import numpy as np
import pytest
from builders import read_results, report
from PIL import Image
from report_builders import planned

from cplvid import api
from cplvid.records.examples import Plans
from cplvid.records.run import RunFolder
from cplvid.reports.analysis.results import baselines
from cplvid.reports.export.summary import write_summary
from cplvid.reports.export.terminal import show_ranking
from cplvid.reports.figures.gifs import CELL, GAP, LEFT, TOP, write_plans_of

FORGETS = [0.75, 0.25, 0.75, 0.0, 0.25, 0.875]  # the cells seen after each of three tasks


@pytest.fixture(scope="module")
def runs(finished, tmp_path_factory):
    out = tmp_path_factory.mktemp("planning")
    for seed in range(2):
        planned(finished, out, "persistence", seed, 0.0, like="persistence")
        planned(finished, out, "blurry", seed, FORGETS, psnr=30.0)
        planned(finished, out, "useful", seed, 0.75 + seed / 8, psnr=20.0)
        planned(finished, out, "true-simulator", seed, 1.0, reference=True)
    return out


def test_success_ranks_and_a_reference_is_no_rival(runs, tmp_path, capsys):
    [board] = report([runs], tmp_path)
    rows = board.table.set_index("method")
    assert list(rows.index) == ["useful", "blurry", "persistence", "true-simulator"]
    assert rows.loc["blurry", ["plan_success", "forgetting_plan_success", "psnr"]].tolist() == [
        0.375,
        0.625,
        30,
    ]
    assert not rows["partial"].any() and np.isnan(rows.loc["true-simulator", "psnr"])
    assert board.comparisons["plan_success_difference"].tolist() == [0.4375, 0.8125, 0.375]
    lines = (board.folder / "leaderboard.tex").read_text().splitlines()
    [useful], [simulator] = ([line for line in lines if name in line] for name in ("useful", "true-sim"))
    assert r"\mathbf{81.2\%}" in useful and r"100.0\%" in simulator and "mathbf" not in simulator
    show_ranking(board)
    assert "62.5%" in capsys.readouterr().out


def test_a_report_keeps_the_plans_that_its_page_plays(runs, tmp_path):
    [board] = report([runs], tmp_path)
    page = (board.folder / "index.html").read_text()
    assert (page.count('class="reached"'), page.count('class="missed"')) == (7, 5)
    report([], tmp_path)
    assert (board.folder / "index.html").read_text() == page


def test_load_gives_the_matrix_of_success(runs):
    r = api.load(runs).matrix("blurry").to_numpy()
    assert r[np.tril_indices(3)].tolist() == FORGETS and np.isnan(r[np.triu_indices(3, 1)]).all()


def test_a_run_writes_its_gifs_although_a_reference_has_no_forecasts(runs, tmp_path):
    write_summary([run for own in read_results(RunFolder.all_in(runs)).values() for run in own], tmp_path)
    for path in (tmp_path / "plans.gif", tmp_path / "forecasts.gif", runs / "useful/seed0/plans.gif"):
        assert path.exists()


@pytest.mark.figures
def test_the_gif_has_each_panel_in_its_place_and_ends_on_the_outcome(tmp_path):
    frames = np.ones((2, 3, 8, 8, 3), np.uint8)
    plans = Plans(["a", "b"], 10 * frames[:, 0], 200 * frames, np.array([True, False]), 100 * frames)
    write_plans_of("mine", plans, tmp_path / "plans.gif")
    (gif := Image.open(tmp_path / "plans.gif")).seek(2)
    last = np.asarray(gif.convert("RGB"))[TOP:, LEFT:]
    assert np.allclose(last[CELL // 2 :: CELL + GAP, CELL // 2, 0], [10, 100, 200], atol=3)
    assert last[3 * CELL + 2 * GAP - 2, 2 :: CELL + GAP].argmax(1).tolist() == [1, 0]  # green, and red


@pytest.mark.parametrize(
    ("psnr", "seeds", "said", "unsaid"),
    [
        ([20, 21, 22, 23, 24], 2, "correlation 1.00", "ahead"),
        ([20, 21, 24, 23, 22], 2, "puts m2 ahead of m4, which is 25 points", "1.00"),
        ([20, 21, 24, 23, 22], 1, "correlation 0.60", "ahead"),
        ([20, 20, 20, 20, 20], 1, "no order", "correlation"),
        ([20, 21, 22, 23], 1, "5 trained methods", "correlation"),
    ],
)
def test_one_sentence_compares_the_rankings_of_trained_methods(finished, tmp_path, psnr, seeds, said, unsaid):
    for seed in range(seeds):
        planned(finished, tmp_path, "persistence", seed, 0.0, psnr=40.0, like="persistence")
        for place, own in enumerate(psnr):
            planned(finished, tmp_path, f"m{place}", seed, (place + 1) / 8, psnr=float(own))
    results = read_results(RunFolder.all_in(tmp_path))
    [sentence] = baselines(results)[0].findings(results)
    assert said in sentence and unsaid not in sentence
