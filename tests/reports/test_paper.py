"""What a paper takes from a report: tests, intervals, the LaTeX table, PDFs and curves."""

import re
import shutil
import subprocess
from dataclasses import replace
from io import StringIO
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from builders import read_results, report
from matplotlib.colors import to_rgb
from PIL import Image
from report_builders import copied
from rich.console import Console
from scipy.stats import sem, t
from skimage.color import deltaE_ciede2000, rgb2lab

from cplvid import api
from cplvid.core.files import bundled
from cplvid.records.scores import read_table, write_table
from cplvid.reports.analysis.leaderboard import leaderboard, ranked
from cplvid.reports.analysis.statistics import comparisons, holm, p_value
from cplvid.reports.export import terminal
from cplvid.reports.export.boards import Board
from cplvid.reports.export.latex import write_latex
from cplvid.reports.figures.heatmaps import Heat
from cplvid.reports.figures.saving import save_figure
from cplvid.reports.figures.styles import styles
from cplvid.reports.figures.trade_offs import quality_against_cost

FINALS = {
    "joint": [20.2, 25.21, 30.19],
    "cpl-full": [20, 25, 30],
    "cpl-plus": [19, 23.7, 29.3],
    "cpl-base": [25, 15, 26],
    "persistence": [9],
}
AWKWARD = r"[a]_b&c%$x^2$ #~{\input} <--> *"


@pytest.fixture(scope="module")
def results(finished, tmp_path_factory):
    out = tmp_path_factory.mktemp("seeds")
    return read_results(
        [copied(finished, out, name, *run) for name in FINALS for run in enumerate(FINALS[name])]
    )


def board_of(results):
    return Board(
        None, ranked(results), leaderboard(ranked(results), pairs := comparisons(results)), pairs, []
    )


def changed(runs, **fields):
    return [replace(run, record=run.record.model_copy(update=fields)) for run in runs]


def test_p_values_are_scipys_and_their_correction_is_that_of_statsmodels(results):
    """The figures are from `ttest_rel` and `multipletests(method="holm")`, on the six pairs with seeds."""
    pairs = comparisons(results)
    tested, untested = pairs[pairs["seeds"] > 1], pairs[pairs["seeds"] == 1]
    raw = [0.00083229311, 0.021529576, 0.53946139, 0.028714138, 0.56240503, 0.68711783]
    assert tested["p_value"].tolist() == pytest.approx(raw)
    assert tested["p_holm"].tolist() == pytest.approx([0.0049937587, 0.10764788, 1, 0.11485655, 1, 1])
    assert [list(tested[name]).count("ahead") for name in ("verdict", "verdict_holm")] == [3, 1]
    assert untested["p_holm"].isna().all() and set(untested["verdict_holm"]) == {"too few seeds"}


def test_a_corrected_p_never_falls_below_that_of_a_stronger_pair():
    assert holm(pd.Series([0.04, 0.01, 0.011])).tolist() == pytest.approx([0.04, 0.03, 0.03])


def test_methods_with_no_spread_are_equal_or_differ():
    assert [p_value(pd.Series([gap] * 3)) for gap in (0.0, 2.0)] == [1, 0]


def test_a_row_tells_ties_from_pairs_that_were_never_tested(results):
    table = board_of(results).table.set_index("method")[["tied_with", "tied_with_holm", "not_tested_against"]]
    assert table.loc["joint"].tolist() == ["cpl-base", "cpl-plus, cpl-base", "persistence"]
    assert table.loc["persistence"].tolist() == ["", "", "joint, cpl-full, cpl-plus, cpl-base"]


def test_forgetting_and_transfer_have_intervals(finished, tmp_path):
    folders, drops = [copied(finished, tmp_path, "persistence", 0, 9.0)], [1.0, 2, 4]
    for seed, drop in enumerate(drops):
        folders.append(folder := copied(finished, tmp_path, "cpl-base", seed))
        scores = read_table(path := folder.path / "scores.csv")
        write_table(scores.assign(psnr=[20, 9 + drop, 0, 20, 20, 9 + drop, 20 - drop, 20 - drop, 20]), path)
    row = board_of(read_results(folders)).table.iloc[0]
    for name, sign in (("forgetting", 1), ("backward_transfer", -1), ("forward_transfer", 1)):
        low, high = t.interval(0.95, 2, sign * np.mean(drops), sem(drops))
        assert [row[f"{name}_psnr"], row[f"{name}_psnr_ci95"]] == pytest.approx(
            [(low + high) / 2, (high - low) / 2]
        )


@pytest.fixture
def latex(results, tmp_path):
    awkward = {name: changed(runs) for name, runs in results.items() if name != "cpl-base"}
    awkward[AWKWARD] = changed(results["cpl-base"], method=AWKWARD, forecast_weights=None)
    write_latex(board_of(awkward), path := tmp_path / "table.tex", ["all"])
    return path


@pytest.mark.parametrize(
    ("chosen", "headings"),
    [
        ([], ["Model", "Strategy", "Seeds", "PSNR", "Forgot", "Kept"]),
        (["ssim", "return", "model", "psnr"], ["SSIM", "Model", "PSNR"]),
        (["seeds", "return"], ["Model", "Strategy", "Seeds", "PSNR", "Forgot", "Kept"]),
    ],
)
def test_the_latex_table_has_the_chosen_columns_or_a_short_default(results, tmp_path, chosen, headings):
    write_latex(board_of(results), path := tmp_path / "table.tex", chosen)
    assert re.findall(r"& (?:\\shortstack{)?([A-Z]\w+)", path.read_text()) == headings


def test_the_latex_table_has_intervals_and_no_reference_in_bold(latex):
    rows = {
        cells[0]: cells[3:] for line in latex.read_text().splitlines() if (cells := line.split(" & "))[1:]
    }
    _, full, plus, awkward, joint, persistence = rows.values()
    assert [full[1], plus[1], joint[1]] == [
        r"$\mathbf{25.00} \pm 12.42$",
        r"$24.00 \pm 12.81$",
        r"$25.20 \pm 12.41$",
    ]
    assert (persistence[1], joint[3], awkward[7]) == ("$9.00$", "--", "?")
    assert r"Method & Model & Strategy & " in latex.read_text()
    assert "cpl-full & mixture & replay & " in latex.read_text()
    assert list(rows)[4] == r"\midrule joint"
    assert list(rows)[2:4] == [
        "cpl-plus (ours)",
        r"{[}a]\_b\&c\%\$x\textasciicircum{}2\$ \#\textasciitilde{}\{\textbackslash{}input\} "
        r"\textless{}{-}-\textgreater{} *",
    ]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_table_compiles(latex):
    paper = (
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{table}\end{document}"
    )
    latex.with_name("paper.tex").write_text(paper)
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-draftmode", "paper.tex"]
    done = subprocess.run(command, cwd=latex.parent, capture_output=True, text=True)
    assert not done.returncode, done.stdout


@pytest.mark.parametrize(("width", "last"), [(60, "±"), (80, "dB"), (120, "s")])
def test_a_narrow_terminal_loses_columns_and_no_name_or_digit(results, monkeypatch, width, last):
    console = Console(file=StringIO(), width=width, force_terminal=True, color_system=None)
    monkeypatch.setattr(terminal, "stdout", console)
    terminal.show_ranking(board_of(results))
    lines = {line.split()[0]: line for line in console.file.getvalue().splitlines() if line.strip()}
    assert max(map(len, lines.values())) <= width and lines["method"].split()[-1] == last
    assert lines["cpl-plus"].split()[:4] == ["cpl-plus", "cpl-base", "experts", "yes"]
    assert "24.00  12.81" in lines["cpl-plus"] and "yes" not in lines["cpl-full"]


def test_25_rows_differ_in_colour_and_in_marker_or_line(results):
    rows = {f"method {number}": results["cpl-base"] for number in range(22)}
    rows |= {"joint": results["joint"], "joint-wide": results["joint"], "persistence": results["persistence"]}
    for (a, one), (b, other) in combinations(styles(rows).items(), 2):
        assert deltaE_ciede2000(*(rgb2lab(np.array(to_rgb(look["color"]))) for look in (one, other))) > 15, (
            a,
            b,
        )
        assert one | {"color": ""} != other | {"color": ""} or {a, b} == {"joint", "joint-wide"}


def test_an_unknown_cost_is_named_and_not_drawn_as_zero(results):
    board = board_of(results | {"cpl-plus": changed(results["cpl-plus"], score_flops=None)})
    panels = {axes.get_xlabel(): axes for axes in quality_against_cost(board.table, board.results).axes}
    scoring, kept = panels["GFLOP to score one clip"], panels["MB kept beyond a single task's model"]
    assert (scoring.get_title(), len(scoring.containers)) == ("not recorded for cpl-plus", 4)
    drawn = [bar[0].get_xydata()[0] for bar in kept.containers]
    np.testing.assert_allclose(drawn, board.table[["kept_bytes", "psnr"]] / [1e6, 1])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["kth-persons-01-04-fast", "metaworld-fast", "split-cifar10-fast"])
def test_a_stored_board_rebuilds_its_tables_which_all_name_model_and_strategy(tmp_path, name):
    [board] = report([stored := bundled("leaderboard") / name], tmp_path)
    tables = [read_table(board.folder / path.name) for path in stored.glob("*.csv")]
    for table, path in zip(tables, stored.glob("*.csv"), strict=True):
        pd.testing.assert_frame_equal(table, read_table(path), check_like=True)
    runs = api.load(stored)
    for table in (*tables, runs.scores, runs.matrices):
        assert list(table)[:4] == ["method", "model", "strategy", "ours"]
        assert table[["model", "strategy"]].map(len).all(axis=None)
        assert table["ours"].tolist() == table["method"].isin(["cpl-plus", "cpl-imitate"]).tolist()


def test_chance_is_level_with_chance_after_every_task():
    heat = Heat.of(api.load(bundled("leaderboard") / "posterior-modes-fast").results, "tinfer")
    assert heat.gains["chance"].abs().max(axis=None) < 1e-9
    above = heat.matrices["pr-dirac"].iloc[:, 0] - [100 / 2, 100 / 4, 100 / 6]
    assert heat.gains["pr-dirac"].iloc[:, 0].tolist() == pytest.approx(above.tolist())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("board", "methods", "figures"),
    [
        ("pushers-control-fast", ["random", "dreamer"], {"returns", "learning", "drift"}),
        ("posterior-modes-fast", ["chance", "pr-dirac"], {"entropy"}),
        ("posterior-regression-fast", ["chance", "pr-explicit"], {"fits"}),
        ("lerobot-lifelong-fast", ["persistence", "cpl-plus"], {"timeline"}),
        ("kth-models-fast", ["persistence", "simvp"], {"sharpness"}),
    ],
)
@pytest.mark.figures
def test_each_kinds_own_figures_are_drawn_from_stored_scores(tmp_path, board, methods, figures):
    stored = api.load(bundled("leaderboard") / board).results
    results = {method: stored[method][:1] for method in methods}
    drawn = {name: one for name, one in results[methods[0]][0].own_figures(results, tmp_path).items() if one}
    assert set(drawn) == figures
    for name, figure in drawn.items():
        save_figure(figure, path := tmp_path / f"{name}.png")
        with Image.open(path) as picture:
            assert np.asarray(picture.convert("L")).std() > 10


@pytest.mark.figures
def test_report_writes_vector_figures_and_a_table_and_run_does_not(cplvid, finished, tmp_path):
    copied(finished, tmp_path / "runs", "persistence", 0, split="val").update(about="", strategy="")
    status, printed, _ = cplvid("report", "runs", "--out", "report")
    assert not status and "These are validation scores" in printed
    board = tmp_path / "report" / "pushers-quickstart-smoke-val"
    assert "validation clips" in (board / "leaderboard.tex").read_text()
    assert "Repeats the last frame" in (board / "index.html").read_text(encoding="utf-8")
    for name in ("curves", "costs", "heatmaps_psnr"):
        content = (board / f"{name}.pdf").read_bytes()
        assert content.startswith(b"%PDF") and b"/CIDFontType2" in content and b"/Type3" not in content
    assert not list(finished.glob("*.pdf"))


@pytest.mark.slow
def test_tensorboard_reads_the_losses_and_scores_once_however_often_they_are_written(
    cplvid, finished, tmp_path
):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    run, _ = (copied(finished, tmp_path / "runs", name, 0) for name in ("cpl-base", "persistence"))
    for source in ("runs", "runs", "report"):
        assert not cplvid("report", source, "--out", "report", "--tensorboard")[0]
    [file] = tmp_path.glob("report/*/tensorboard/cpl-base/seed0/*")
    read = events.EventAccumulator(str(file)).Reload()
    log, scores = (read_table(run.path / name).query("task == 'ice'") for name in ("log.csv", "scores.csv"))
    for tag, steps, values in (
        ("training frames/ice", log["step"], log["frames"]),
        ("psnr by tasks learned/ice", [1, 2, 3], scores["psnr"]),
    ):
        found = [(one.step, one.value) for one in read.Scalars(tag)]
        np.testing.assert_allclose(found, np.c_[steps, values], rtol=1e-6)


def test_without_tensorboard_the_extra_is_named_before_any_work(cplvid, finished, tmp_path, monkeypatch):
    monkeypatch.setattr("cplvid.reports.export.events.find_spec", lambda name: None)
    status, _, errors = cplvid("report", finished, "--out", "report", "--tensorboard")
    assert status == 1 and "EXTRAS=tensorboard" in errors
    assert not (tmp_path / "report").exists()
