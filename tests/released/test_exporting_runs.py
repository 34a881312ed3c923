"""Exporting each family of model and strategy. Stored runs serve, so that nothing is trained."""

import getpass
import json
import re
import shutil
import socket
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from builders import contents
from safetensors.torch import load_file

from cplvid import api

from .exported import forecast

RELEASE = "cb75bed"
# By run: what it exports beside the model's own weights.
KEPT = {
    **{f"video/{name}": set() for name in ("persistence", "cpl-full", "er")},
    **{f"models/{name}": set() for name in ("svg", "predrnn-lwf", "phydnet", "simvp", "diffusion")},
    **{f"strategies/{name}": set() for name in ("si", "rehearsal", "der++", "agem")},
    **dict.fromkeys(("weighted/cpl-full", "clips/cpl-full-adapt", "arrays/cpl-base"), frozenset()),
    **dict.fromkeys(("flow/cpl-full", "flow/cpl-base-ewc"), frozenset()),
    "video/cpl-plus": {"earlier"},
    "models/fade": {"means", "weights", "appearance"},
    "strategies/single": {"earlier"},
    "strategies/lora": {"adapters"},
    "strategies/packnet": {"owner_bits", "shares", "freed"},
    "strategies/meta-replay": {"posterior", "seed"},
}


@pytest.mark.parametrize("name", KEPT)
def test_an_export_forecasts_as_its_run_and_holds_nothing_that_only_trains(old, tmp_path, name):
    (model := api.TrainedModel(old / "runs" / name / "seed0", "cpu")).save_pretrained(tmp_path)
    loaded, episode = api.TrainedModel.from_pretrained(tmp_path), np.load(old / "episode.npz")
    for task in (None, "oak"):
        wanted, found = (forecast(one, episode, task=task) for one in (model, loaded))
        np.testing.assert_equal(vars(found), vars(wanted))
    weights = load_file(tmp_path / "model.safetensors")
    assert {key.partition(".")[0] for key in weights} - {"model"} == KEPT[name]
    own = model.strategy.model.state_dict(prefix="model.")
    assert all(torch.equal(weights[key], own[key]) for key in own)


@pytest.mark.parametrize("after", ["oak", "1"])
def test_the_command_exports_an_earlier_state_that_predicts_without_its_run(cplvid, old, after):
    run, episode = shutil.copytree(old / "runs/video/cpl-plus/seed0", "run"), np.load(old / "episode.npz")
    wanted = forecast(api.TrainedModel(run, after=1), episode).frames
    score = pd.read_csv("run/scores.csv").query("after_task == 'oak' and task == 'oak'")["psnr"].item()
    assert not cplvid("export", run, "--out", "model", "--after", after)[0]
    shutil.rmtree(run)
    assert set(map(str, contents(Path("model")))) == {"config.json", "model.safetensors", "README.md"}
    for path in ("model", "model/model.safetensors"):
        model = api.TrainedModel(path)
        assert model.tasks == ["oak"]
        np.testing.assert_array_equal(forecast(model, episode).frames, wanted)
    card = Path("model/README.md").read_text(encoding="utf-8")
    assert re.search(rf"`oak` \| 2 \| {score:.2f}", card) and "`ice`" not in card
    assert all(re.search(line, card) for line in ("Data.*pushers", "Budget.*smoke", "Seed.*0", "Split.*test"))
    assert "after" in cplvid("export", "model", "--out", "again", "--after", after)[2]


def test_predict_takes_an_exported_folder(cplvid, old):
    np.save("seen.npy", np.load(old / "episode.npz")["fields"])
    run = old / "runs/arrays/cpl-base/seed0"
    assert not cplvid("export", run, "--out", "model")[0]
    for source, out in ((run, "a.npy"), ("model", "b.npy")):
        assert not cplvid("predict", source, "seen.npy", "--axes=THW", "--out", out)[0]
    np.testing.assert_array_equal(np.load("a.npy"), np.load("b.npy"))


def test_what_cannot_be_exported_or_loaded_is_named(cplvid, old):
    run = old / "runs/video/cpl-plus/seed0"
    with pytest.raises(api.UserError, match="cplvid export"):
        api.TrainedModel(shutil.copy(run / "checkpoints/after-2.safetensors", "."))
    with pytest.raises(api.UserError, match="is a run"):
        api.TrainedModel.from_pretrained(run)
    assert "control" in cplvid("export", old / "runs/control/curl/seed0", "--out", "model")[2]
    assert "not finished" in cplvid("export", old / "stopped/video/cpl-plus/seed0", "--out", "model")[2]
    assert "1 (oak), 2 (ice)" in cplvid("export", run, "--out", "model", "--after", 3)[2]
    assert "is a run" in cplvid("export", run, "--out", shutil.copytree(run, "copy"))[2]
    assert not Path("model").exists() and contents(Path("copy")) == contents(run)


def test_a_run_that_stopped_before_its_first_scores_is_exported_without_any(cplvid, old):
    Path(shutil.copytree(old / "stopped/video/cpl-plus/seed0", "run"), "scores.csv").unlink()
    assert not cplvid("export", "run", "--out", "model", "--after", 1)[0]
    assert "PSNR" not in Path("model/README.md").read_text(encoding="utf-8")


def test_nothing_of_the_machine_is_exported(old, tmp_path):
    run = shutil.copytree(old / "runs/video/cpl-plus/seed0", tmp_path / "run")
    secret = f"/secret/{getpass.getuser()}@{socket.gethostname()}"
    stored = json.loads((run / "run.json").read_text())
    stored["data"]["folder"] = stored["recipe"] = stored["processor"] = secret
    stored["settings"]["evaluation"] |= {"lpips_weights": secret, "dinov2_weights": secret}
    stored["settings"] |= {"options": {"key": "secret"}, "planning": {"simulator": "secret:Arm"}}
    (run / "run.json").write_text(json.dumps(stored))
    api.TrainedModel(run).save_pretrained(tmp_path / "model")
    for content in contents(tmp_path / "model").values():
        assert b"secret" not in content and str(tmp_path).encode() not in content


def test_only_an_untouched_export_is_replaced_and_only_when_asked(cplvid, old):
    def export(method, *options):
        return cplvid("export", old / "runs/video" / method / "seed0", "--out", out, *options)

    (out := Path("model")).mkdir()
    (out / "notes.txt").write_text("mine")
    for name in ("README.md", "config.json", "model.safetensors"):
        (out / name).write_text("{}")
        assert name in export("er", "--overwrite")[2]
        assert contents(out) == {Path(name): b"{}", Path("notes.txt"): b"mine"}
        (out / name).unlink()
    assert not export("er")[0] and not export("er")[0]
    first = contents(out)
    assert "--overwrite" in export("cpl-plus")[2] and contents(out) == first
    assert not export("cpl-plus", "--overwrite")[0]
    assert len(api.TrainedModel(out).strategy.earlier) == 1 and (out / "notes.txt").read_text() == "mine"
    with (out / "README.md").open("a") as card:
        card.write("My licence.")
    edited = contents(out)
    assert "README.md" in export("er", "--overwrite")[2] and contents(out) == edited
    assert api.TrainedModel(out).tasks == ["oak", "ice"]
