"""The examples of the guides and of docs/api.md, run as they are printed."""

import re
import shlex
import sys
from pathlib import Path

import pytest
from builders import DOCS, TINY, guide_blocks, set_options

from cplvid import api
from cplvid.records.scores import read_table


@pytest.mark.slow
def test_the_guides_file_is_ranked_beside_the_built_in_methods(cplvid, tiny_data, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (folder := tmp_path / "elsewhere").mkdir()
    (folder / "mine.py").write_text("\n\n".join(guide_blocks("extending.md", "python")[1:]))
    (folder / "mine.yaml").write_text(*guide_blocks("extending.md", "yaml"))
    options = ["--data", tiny_data, "--device=cpu", *set_options(TINY | {"tasks": "[oak, ice]"})]
    status, printed, errors = cplvid("run", folder / "mine.yaml", *options)
    assert not status, errors
    assert "si is mine:SI with options.strength=10, training.learning_rate=0.001." in printed
    assert "is called outside training" in errors

    out = tmp_path / "runs" / "mine-smoke"
    board = read_table(out / "leaderboard.csv").set_index("method")
    assert len(board) == 7
    assert f"{board.loc['si', 'ssim']:.4f}" in printed.split()  # a table that is too wide loses no digit
    assert board.loc["cpl-base+mine:AGEM+ewc", "train_flops"] > 1.4 * board.loc["cpl-base", "train_flops"]
    assert "cpl-base+mine:AGEM+ewc" in printed.split()
    assert board.loc["stacked-si", "settings"] == "training.optimiser=adamw, training.weight_decay=0.01"
    assert board.loc["persistence", "skill"] == pytest.approx(0, abs=1e-3)
    for metric in ("mae", "skill", "contrast_gap"):
        assert board[[metric, f"forgetting_{metric}"]].notna().all(axis=None)
        assert (out / f"heatmaps_{metric}.png").exists()
    assert "training.learning_rate=0.001" in (out / "index.html").read_text(encoding="utf-8")
    assert api.TrainedModel(out / "si/seed0").strategy.importance.max() > 0
    assert len(api.TrainedModel(out / "mine.Tints/seed0", after="oak").strategy.tints) == 1

    assert not cplvid("evaluate", run := out / "mine.Tints/seed0", "--device=cpu")[0]
    assert (run / "rescored/scores.csv").read_text() == (run / "scores.csv").read_text()
    del sys.modules["mine"], sys.path[-1]
    assert not cplvid("report", out, "--out", "report")[0]
    assert "mine" not in sys.modules
    assert read_table(next(tmp_path.glob("report/*/leaderboard.csv"))).set_index("method").equals(board)


@pytest.mark.slow
def test_the_examples_of_the_reference_run_in_order(tiny_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    Path("data", "pushers").symlink_to(tiny_data)
    exec("\n".join(guide_blocks("api.md", "python")), made := {})
    board, runs = made["board"].set_index("method"), made["runs"]
    assert set(board.index) == {"persistence", "cpl-plus", "cpl-base+ewc+lwf", "sgd"}
    means = runs.scores.groupby("method")["mae"].mean()
    assert means.to_dict() == pytest.approx(board["mae"].to_dict())
    assert runs.matrix("sgd").iloc[-1].mean() == pytest.approx(board.loc["sgd", "psnr"])
    assert len(runs.matrices) == 4 * 2 * 3 * 3
    assert (made["forecast"].task, made["forecast"].frames.shape) == ("oak", (6, 64, 64, 3))
    assert Path("forecast.gif").exists()
    assert made["shared"].tasks == ["oak", "ice", "felt"]


def test_the_reference_names_all_of_the_api():
    page = (DOCS / "api.md").read_text(encoding="utf-8")
    assert [name for name in api.__all__ if not re.search(rf"`(api\.)?{name}\b", page)] == []


@pytest.mark.release
def test_the_guide_to_arrays_runs_in_order(cplvid):
    saving, *using = guide_blocks("own-arrays.md", "python")
    exec(saving, made := {})
    preparing, running = (shlex.split(command)[1:] for command in guide_blocks("own-arrays.md", "sh"))
    assert not cplvid(*preparing)[0]
    assert not cplvid(*running, "--device=cpu", "--methods=cpl-base,cpl-plus", "--set=training.steps=25")[0]
    exec("\n".join(using), made)
    board = read_table(Path("runs/rain/leaderboard.csv")).set_index("method")
    assert board.loc["cpl-plus", "mae"] < board.loc[["cpl-base", "persistence"], "mae"].min()
    assert board.loc["cpl-base", "forgetting_mae"] > 0
    assert made["board"].loc[0, "mae"] == board.loc["persistence", "mae"]
    assert (made["forecast"].task, made["forecast"].frames.shape) == ("northerly", (5, 32, 48, 1))
