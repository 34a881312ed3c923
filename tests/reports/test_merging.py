"""`cplvid report`, and the figures that a leaderboard adds to the scores."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from builders import counting_plan, read_results, report, run_tiny, written
from report_builders import copied
from scipy.stats import ttest_rel

from cplvid import api
from cplvid.core.errors import UserError
from cplvid.records.examples import Examples
from cplvid.records.run import FORMAT_VERSION, RunFolder
from cplvid.records.scores import read_table, write_table
from cplvid.reports.analysis.statistics import comparisons, half_interval


def seeds(board):
    return dict(zip(board.table["method"], board.table["seeds"], strict=True))


def test_the_interval_is_students():
    assert half_interval(pd.Series([1.0, 2, 3])) == pytest.approx(4.3027 / 3**0.5, abs=1e-4)
    assert np.isnan(half_interval(pd.Series([1.0])))


def test_pairing_sees_a_small_steady_lead_and_not_a_large_unsteady_one(finished, tmp_path):
    finals = {
        "joint": [20.2, 25.21, 30.19],
        "cpl-full": [20, 25, 30],
        "cpl-base": [25, 15, 26],
        "persistence": [9],
    }
    folders = [copied(finished, tmp_path, name, *run) for name in finals for run in enumerate(finals[name])]
    compared = comparisons(read_results(folders)).set_index(["method", "other"])
    assert compared.loc[[("joint", other) for other in list(finals)[1:]], "verdict"].tolist() == [
        "ahead",
        "cannot be told apart",
        "too few seeds",
    ]
    low, high = ttest_rel(finals["joint"], finals["cpl-base"]).confidence_interval()
    assert compared.loc[("joint", "cpl-base"), "psnr_ci95"] == pytest.approx((high - low) / 2)
    [board] = report([tmp_path], tmp_path / "report")
    assert board.table["tied_with"].tolist() == ["cpl-base", "cpl-base", "joint, cpl-full", ""]


def test_costs_count_replay_and_what_is_kept(finished):
    board = read_table(finished / "leaderboard.csv").set_index("method")
    flops, kept = board["train_flops"], board["kept_bytes"]
    assert flops["persistence"] == kept["persistence"] == kept["cpl-base"] == 0
    assert flops["joint"] == flops["cpl-base"] > 0
    assert flops["cpl-full-adapt"] == flops["cpl-full"] > 22 / 18 * flops["cpl-base"]
    assert kept["cpl-full"] == board.loc["cpl-full", "state_bytes"] - board.loc["cpl-base", "state_bytes"]


@pytest.mark.slow
def test_runs_from_two_machines_merge_and_the_report_rebuilds_itself(finished, tmp_path):
    copied(finished, tmp_path / "other machine", "joint", 1, psnr=20.0)
    [board] = report([finished, tmp_path / "other machine", finished], out := tmp_path / "report")
    assert seeds(board) == {
        "joint": 2,
        "cpl-base": 1,
        "cpl-full": 1,
        "cpl-full-adapt": 1,
        "cpl-plus": 1,
        "persistence": 1,
    }
    files = {path.relative_to(out): path.read_bytes() for path in out.rglob("*") if path.is_file()}
    assert not any(str(tmp_path.parent).encode() in content for content in files.values())
    moved = shutil.copytree(
        out, tmp_path / "moved", ignore=shutil.ignore_patterns("*.png", "*.html", "leaderboard.csv")
    )
    report([moved], moved)
    assert {path: (moved / path).read_bytes() for path in files} == files


def test_other_protocols_get_other_boards_and_a_seed_cannot_be_replaced(finished, tmp_path, capsys):
    for method in ("persistence", "joint"):
        copied(finished, tmp_path / "first", method, 0)
        copied(finished, tmp_path / "val", method, 1, split="val")
    copied(finished, tmp_path / "lucky", "joint", 0, psnr=50.0)
    report([tmp_path / "first"], tmp_path / "report")
    boards = report([tmp_path / "val", tmp_path / "lucky"], tmp_path / "report")
    assert [seeds(board) for board in boards] == [{"persistence": 1, "joint": 1}] * 2
    assert [board.folder.name for board in boards] == [
        "pushers-quickstart-smoke",
        "pushers-quickstart-smoke-val",
    ]
    assert boards[0].table["psnr"].max() < 50
    assert "lucky" in capsys.readouterr().err


@pytest.mark.slow
def test_a_setting_parts_only_the_runs_that_read_it(tiny_data, finished, tmp_path, capsys):
    out = shutil.copytree(finished, tmp_path / "out")
    run_tiny(tiny_data, out, {"methods": ["joint", "predrnn"], "predrnn.hidden": 4})
    assert len(read_table(out / "leaderboard.csv")) == 7
    run_tiny(tiny_data, out, {"methods": ["predrnn"], "seeds": [1]})
    assert read_table(out / "leaderboard.csv").set_index("method").loc["predrnn", "seeds"] == 1
    assert "predrnn.hidden was 4 and is now 8" in capsys.readouterr().err
    boards = report([out], tmp_path / "report")
    assert [board.table.set_index("method").loc["predrnn", "own_settings"] for board in boards] == [
        "predrnn.hidden=4",
        "",
    ]
    assert [board.folder.name.partition("smoke-")[2] for board in boards] == [
        "predrnn.hidden_4",
        "predrnn.hidden_8",
    ]
    page = (boards[1].folder / "index.html").read_text(encoding="utf-8")
    assert 'this board has <span class="setting">predrnn.hidden: 8.</span>' in page


def as_our_former_variant(folder):
    """Before format 10, this key made `cpl-full` run our replay."""
    record = json.loads((path := folder.path / "run.json").read_text())
    del record["model"], record["strategy"]
    record["settings"]["replay"]["form"] = "openings"
    record["settings"]["evaluation"]["inference"] = "weighted"
    record["method_keys"] = {"evaluation.inference": "context"}
    path.write_text(json.dumps(record | {"format_version": 9}))


@pytest.mark.parametrize("place", ["old", "report/mine/scores"])
def test_an_old_variant_is_kept_under_its_true_name_apart_from_the_papers_method(finished, tmp_path, place):
    copied(finished, tmp_path / place, "persistence", 0, psnr=9.0)
    as_our_former_variant(copied(finished, tmp_path / place, "cpl-full", 0, psnr=30.0))
    copied(finished, tmp_path / "new", "cpl-full", 0, psnr=20.0)
    for sources in ([tmp_path / place, tmp_path / "new"], [tmp_path / "report"]):
        [board] = report(sources, tmp_path / "report")
        assert board.table[["method", "model", "strategy", "ours", "psnr"]][:2].to_numpy().tolist() == [
            ["cpl-clips", "mixture", "clip-replay", True, 30],
            ["cpl-full", "mixture", "replay", False, 20],
        ]
    for method, psnr in (("cpl-clips", 30), ("cpl-full", 20)):
        assert read_table(board.folder / "scores" / method / "seed0/scores.csv")["psnr"].mean() == psnr


def test_a_board_whose_scores_are_packed_is_rebuilt_loaded_and_joined(finished, tmp_path):
    for method in ("persistence", "joint"):
        copied(finished, tmp_path / "runs", method, 0)
    [board] = report([tmp_path / "runs"], out := tmp_path / "report")
    home = board.folder.rename(out / "mine")
    table = (home / "leaderboard.csv").read_bytes()
    archive = Path(shutil.make_archive(home / "scores", "xztar", home, "scores"))
    shutil.rmtree(home / "scores")
    report([out], out)
    assert (home / "leaderboard.csv").read_bytes() == table and not (home / "scores").exists()
    copied(finished, tmp_path / "new", "joint", 1)
    [board] = report([tmp_path / "new"], out)
    assert (board.folder, seeds(board)) == (home, {"persistence": 1, "joint": 2})
    assert [one.path for one in RunFolder.all_in(home / "scores")] == [home / "scores/joint/seed1"]
    assert len(api.load(home).scores) == 3
    archive.write_bytes(archive.read_bytes()[:-100])
    with pytest.raises(UserError, match="tar archive"):
        report([out], out)


def test_an_archive_of_other_files_is_refused(tmp_path):
    with tarfile.open(tmp_path / "scores.tar.xz", "w:xz") as tar:
        tar.addfile(tarfile.TarInfo("notes.txt"))
    with pytest.raises(UserError, match=r"notes\.txt"):
        report([tmp_path], tmp_path / "report")


def test_a_page_of_the_users_or_of_the_other_command_stays(tiny_data, finished, tmp_path, capsys):
    (page := tmp_path / "index.html").write_text("mine")
    run_tiny(tiny_data, tmp_path, {"methods": ["persistence"]})
    assert "stays as it is" in capsys.readouterr().err
    for out in (tmp_path, finished):
        with pytest.raises(UserError, match="not written by `cplvid report`"):
            report([finished], out)
    assert page.read_text() == "mine"


def test_another_tools_run_is_passed_over_and_a_method_is_no_path(finished, tmp_path):
    path = copied(finished, tmp_path, "persistence", 0).path / "run.json"
    (tmp_path / "run.json").write_text("{}")
    assert len(report([tmp_path], tmp_path / "report")) == 1
    path.write_text(path.read_text().replace('"persistence"', '"../persistence"'))
    with pytest.raises(UserError, match="damaged"):
        report([tmp_path], tmp_path / "report")


@pytest.mark.slow
def test_a_run_of_format_1_is_ranked_and_goes_on(tiny_data, finished, tmp_path):
    out = shutil.copytree(finished, tmp_path / "out")
    for folder in RunFolder.all_in(out):
        record = json.loads((folder.path / "run.json").read_text())
        for key in (
            "sections",
            "kept_bytes",
            "train_flops",
            "role",
            "own_settings",
            "method_keys",
            "metrics",
        ):
            del record[key]
        for key in ("predrnn", "svg", "phydnet", "ewc", "lwf", "rehearsal", "options", "shuffle_tasks"):
            del record["settings"][key]
        del record["settings"]["evaluation"]["lpips"], record["settings"]["evaluation"]["lpips_weights"]
        record |= {"format_version": 1, "finished": record["method"] != "joint"}
        (folder.path / "run.json").write_text(json.dumps(record))
    board = read_table(run_tiny(tiny_data, out) / "leaderboard.csv")
    assert board["psnr"].tolist() == read_table(finished / "leaderboard.csv")["psnr"].tolist()
    assert board.loc[board["train_flops"].notna(), "method"].tolist() == ["joint"]
    assert RunFolder.of(out, "joint", 0).read().format_version == FORMAT_VERSION


def test_real_footage_is_shown_only_when_asked_for_and_never_kept(tmp_path):
    out = run_tiny(
        written(counting_plan(), tmp_path / "data"), tmp_path / "out", {"methods": ["persistence"]}
    )
    assert 'class="moving"' in (out / "index.html").read_text(encoding="utf-8")
    for asked in (False, True):
        [board] = report([out], tmp_path / "report", real_footage=asked)
        assert ('class="moving"' in (board.folder / "index.html").read_text(encoding="utf-8")) == asked
        assert not list((tmp_path / "report").rglob("*.npz"))


def test_only_a_model_that_takes_the_task_is_shown_under_a_wrong_one(finished):
    full, base = (
        Examples.read(RunFolder.of(finished, name, 0).examples) for name in ("cpl-full", "cpl-base")
    )
    assert full.wrong_label.shape == full.forecasts[0].shape
    assert base.wrong_label is None


@pytest.mark.slow
def test_random_orders_differ_by_seed_and_are_ranked_together(tiny_data, finished, tmp_path):
    run_tiny(tiny_data, tmp_path, {"methods": ["persistence"], "seeds": [0, 1, 2], "shuffle_tasks": True})
    orders = [tuple(folder.read().data.tasks) for folder in RunFolder.all_in(tmp_path)]
    assert len({order[0] for order in orders}) == 3
    assert {frozenset(order) for order in orders} == {frozenset(["oak", "ice", "felt"])}
    row = read_table(tmp_path / "leaderboard.csv").iloc[0]
    assert (row["seeds"], row["forward_transfer_psnr"]) == (3, 0)
    assert len(report([tmp_path, finished], tmp_path / "report")) == 2


def test_names_are_no_formulas_in_a_spreadsheet_and_read_back_whole(tmp_path):
    table = pd.DataFrame({"task": ["=1+1", "-a", "@b", "+c", "'=d", "'e", "f-g"], "psnr": -1.5})
    write_table(table, tmp_path / "table.csv")
    cells = [line.split(",") for line in (tmp_path / "table.csv").read_text().splitlines()[1:]]
    assert [name for name, _ in cells] == ["'=1+1", "'-a", "'@b", "'+c", "''=d", "'e", "f-g"]
    pd.testing.assert_frame_equal(read_table(tmp_path / "table.csv"), table)


@pytest.mark.parametrize(
    ("source", "message"),
    [("missing", "no folder"), ("joint/seed0/checkpoints", "no finished run"), ("joint", "no persistence")],
)
def test_a_mistaken_source_is_named_and_nothing_is_written(finished, tmp_path, source, message):
    with pytest.raises(UserError, match=message):
        report([finished / source], tmp_path / "report")
    assert not (tmp_path / "report").exists()
