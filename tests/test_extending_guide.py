"""The forecasting examples of docs/extending.md, and the longer ones that it links to."""

import shutil
import sys

import pytest
import yaml
from builders import DOCS, TINY, guide_blocks, set_options

from cplvid import api
from cplvid.records.scores import read_table

STACK = "cpl-base+more_methods:AGEM+ewc"
LONGER = [
    STACK,
    "more_methods:Stacked+replay",
    "more_methods:Latent",
    "more_methods:Tints",
    {"name": "more_methods:SI", "as": "si", "set": {"training.learning_rate": 0.001, "options.strength": 10}},
    {
        "name": "more_methods:Stacked+more_methods:SI",
        "as": "stacked-si",
        "set": {"training.optimiser": "adamw", "training.weight_decay": 0.01},
    },
]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (folder := tmp_path / "elsewhere").mkdir()
    (folder / "mine.py").write_text("\n\n".join(guide_blocks("extending.md", "python")))
    shutil.copy(DOCS.parent / "examples" / "more_methods.py", folder)
    yield folder
    for name in ("mine", "more_methods"):
        sys.modules.pop(name, None)


@pytest.mark.slow
def test_the_guides_file_is_ranked_beside_the_built_in_methods(cplvid, tiny_data, tmp_path, folder):
    recipe = yaml.safe_load(*guide_blocks("extending.md", "yaml", "A metric"))
    recipe["methods"] += LONGER
    recipe["evaluation"]["metrics"].append("more_methods:ContrastGap")
    (folder / "mine.yaml").write_text(yaml.safe_dump(recipe))
    options = ["--data", tiny_data, "--device=cpu", *set_options(TINY | {"tasks": "[oak, ice]"})]
    status, printed, errors = cplvid("run", folder / "mine.yaml", *options)
    assert not status, errors
    assert "si is more_methods:SI with options.strength=10, training.learning_rate=0.001." in printed
    assert "is called outside training" in errors

    out = tmp_path / "runs" / "mine-smoke"
    board = read_table(out / "leaderboard.csv").set_index("method")
    assert len(board) == len(recipe["methods"]) + 1
    assert f"{board.loc['si', 'ssim']:.4f}" in printed.split()  # a table that is too wide loses no digit
    assert board.loc[STACK, "train_flops"] > 1.4 * board.loc["cpl-base", "train_flops"]
    assert STACK in printed.split()
    assert board.loc["stacked-si", "settings"] == "training.optimiser=adamw, training.weight_decay=0.01"
    assert board.loc["persistence", "skill"] == pytest.approx(0, abs=1e-3)
    for metric in ("mae", "skill", "contrast_gap"):
        assert board[[metric, f"forgetting_{metric}"]].notna().all(axis=None)
        assert (out / f"heatmaps_{metric}.png").exists()
    assert "training.learning_rate=0.001" in (out / "index.html").read_text(encoding="utf-8")
    assert api.TrainedModel(out / "si/seed0").strategy.importance.max() > 0
    assert len(api.TrainedModel(run := out / "more_methods.Tints/seed0", after="oak").strategy.tints) == 1

    assert not cplvid("evaluate", run, "--device=cpu")[0]
    assert (run / "rescored/scores.csv").read_text() == (run / "scores.csv").read_text()
    del sys.modules["mine"], sys.modules["more_methods"]
    sys.path.remove(str(folder.resolve()))
    assert not cplvid("report", out, "--out", "report")[0]
    assert not {"mine", "more_methods"} & sys.modules.keys()
    assert read_table(next(tmp_path.glob("report/*/leaderboard.csv"))).set_index("method").equals(board)
