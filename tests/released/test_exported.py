"""Exported models of format 1 keep opening, and a changed one is refused with its cause."""

import json
import re
import shutil
import sys
from importlib import import_module
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from builders import contents
from markdown_it import MarkdownIt
from model_hub import serving_models
from safetensors.torch import load_file, save_file

from cplvid import api
from cplvid.config.validation import dotted_keys
from cplvid.forecasting.sharing import config as configs
from cplvid.forecasting.sharing.building import NOT_SHARED

from .comparing import assert_same_frames
from .exported import RUNS, forecast
from .stored import HERE

RELEASE = "exported-1"
load = api.TrainedModel.from_pretrained


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with serving_models(monkeypatch, tmp_path) as server:
        yield server


@pytest.fixture
def folder(old, tmp_path):
    return shutil.copytree(old / "experts", tmp_path / "model")


def rewrite(folder, settings=None, forged=True, **fields):
    """A stranger can give any config its right checksum."""
    stored = json.loads((folder / "config.json").read_text())
    stated = stored.pop("checksum")
    stored["settings"] |= settings or {}
    stored |= {key: stored[key] | new if isinstance(new, dict) else new for key, new in fields.items()}
    stored["checksum"] = configs.digest(stored) if forged else stated
    (folder / "config.json").write_text(json.dumps(stored))


def assert_as_stored(model, old, name="experts"):
    assert_same_frames(forecast(model, np.load(old / "episode.npz")).frames, np.load(old / f"{name}.npy"))


@pytest.mark.parametrize("name", RUNS)
def test_format_1_forecasts_as_it_did(old, monkeypatch, name):
    monkeypatch.syspath_prepend(HERE / "recipes")
    model = load(old / name, classes=[import_module("own_method").Drift])
    assert model.tasks == ["oak", "ice"]
    assert_as_stored(model, old, name)
    model.save_pretrained("again")
    assert_as_stored(load("again", classes=[import_module("own_method").Drift]), old, name)


def test_a_renamed_or_removed_key_is_followed_and_a_new_one_takes_its_default(old, folder, monkeypatch):
    stored = json.loads((folder / "config.json").read_text())
    keys = stored["settings"]
    keys |= {"mixture.width": keys.pop("mixture.hidden"), "mixture.gone": 1}
    del keys["adaptation.steps"]
    (folder / "config.json").write_text(json.dumps(stored))
    rewrite(folder)
    monkeypatch.setattr(configs, "RENAMED_KEYS", {"mixture.width": "mixture.hidden", "mixture.gone": None})
    assert_as_stored(model := load(folder), old)
    assert model.settings.adaptation.steps == 5


def test_a_config_that_an_editor_saved_unchanged_opens(old, folder):
    stored = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(stored, indent=4), encoding="utf-8-sig", newline="\r\n")
    assert_as_stored(load(folder), old)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 2, "shape": None, "forged": False}, "format 2.*Upgrade"),
        ({"labels": ["ice", "oak"], "forged": False}, "config.json has been edited"),
        ({"labels": []}, "labels"),
        ({"shape": {"size": 10**6}}, "side"),
        ({"shape": {"channels": 10**9}}, "far larger"),
        ({"parts": ["later-model"]}, "later-model.*Upgrade"),
        ({"parts": ["cpl-base", "experts", "packnet"]}, "does not stack"),
        ({"settings": {"mixture.later": 1}}, "mixture.later.*Upgrade"),
        ({"settings": {"mixture.hidden": "wide"}}, "mixture.hidden"),
        ({"settings": {"mixture.hidden": 4}}, "does not fit"),
        ({"settings": {"mixture.hidden": 10**5}}, "far larger"),
        ({"settings": {"mixture.layers": 10**9}}, "far larger"),
        ({"parts": ["cpl-base", "lora"], "settings": {"lora.rank": 10**10}}, "far larger"),
    ],
)
def test_a_wrong_config_is_refused(folder, change, cause):
    rewrite(folder, **change)
    with pytest.raises(api.UserError, match=cause):
        load(folder)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda weight: {}, "{} is missing"),
        (lambda weight: {"{}": weight, "stowaway": weight.clone()}, "stowaway"),
        (lambda weight: {"{}": weight[1:].clone()}, "{} is .* shape"),
        (lambda weight: {"{}": weight[..., None]}, "{} is .* shape"),
        (lambda weight: {"{}": weight.half()}, "{} is torch.float16"),
        (lambda weight: {"{}": weight + 1}, "damaged"),
    ],
)
def test_wrong_weights_are_refused(folder, change, cause):
    path = folder / "model.safetensors"
    weights = {key: one.clone() for key, one in load_file(path).items()}
    name = next(key for key, one in weights.items() if key.endswith("weight") and one.ndim == 4)
    changed = {key.format(name): one for key, one in change(weights.pop(name)).items()}
    save_file(weights | changed, path)
    with pytest.raises(api.UserError, match=cause.format(name)):
        load(folder)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_cut_or_missing_file_is_named_and_no_pickle_stands_in(folder, monkeypatch, name):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    monkeypatch.delattr(torch, "load")
    content = (path := folder / name).read_bytes()
    for damage in (content[:-9], b"", (folder / "pytorch_model.bin").read_bytes(), None):
        path.unlink() if damage is None else path.write_bytes(damage)
        with pytest.raises(api.UserError, match=f"{name} is missing, cut short"):
            api.TrainedModel(folder)


def test_another_librarys_config_is_refused(folder):
    (folder / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(api.UserError, match="not the config"):
        load(folder)


@pytest.fixture
def planted(folder, monkeypatch):
    """The name of a class that could be imported. The test fails if its module is."""
    (folder / "planted.py").write_text("from cplvid.api import Forecaster as Net")
    monkeypatch.syspath_prepend(folder)
    yield "planted:Net"
    assert "planted" not in sys.modules


@pytest.mark.parametrize(
    "parts", ["{}", "cpl-base {}", "cpl-base+{}", "{}+replay-adapt", "fade {}", "experts"]
)
def test_no_part_is_imported(folder, planted, parts):
    rewrite(folder, {"world_model": planted}, parts=parts.format(planted).split())
    for opening in (load, api.TrainedModel):
        with pytest.raises(api.UserError, match=r"classes=|Forecaster '(experts|fade)'"):
            opening(folder)


def test_no_setting_or_run_beside_it_is_imported(old, folder, planted):
    keys = {"world_model": planted, "evaluation.metrics": [planted], "planning.simulator": planted}
    keys |= {"planning": {"simulator": planted}, "evaluation.lpips_weights": planted}
    rewrite(folder, keys, options={"net": planted}, origin={"method": planted, "data": planted})
    (folder / "run.json").write_text(json.dumps({"method": planted}))
    assert_as_stored(model := api.TrainedModel(folder), old)
    assert planted not in str(model.settings.model_dump(exclude={"options"}))
    model.save_pretrained("again")
    rewrite(folder, framing={"decoder": planted})
    with pytest.raises(api.UserError, match="decoder"):
        load(folder)


def test_every_setting_of_free_text_is_known_to_name_no_code_or_is_not_shared():
    """If this fails, add the new key to NOT_SHARED in sharing/building.py, or here if it is only a name."""

    def annotation(key):
        section, _, name = key.rpartition(".")
        owner = api.Settings.model_fields[section].annotation if section else api.Settings
        return str(owner.model_fields[name].annotation)

    texts = {key for key in dotted_keys(api.Settings) if re.search(r"\bstr\b", annotation(key))}
    names = {"budget", "tasks", "schedule.order", "frame_size", "options", "evaluation.position_columns"}
    names |= {"pretrain.tasks", "init"}  # an export has only the hash of its init, and never opens that
    assert texts - {*NOT_SHARED} <= names and "tasks" in texts


def test_a_users_names_stay_text_in_the_card(folder):
    names = ["a | b\n---\nlicense: mit", "`<img src=x onerror=y>`` [z](w) *v* {0}"]
    scores = {name: {"psnr": 20.0} for name in names}
    rewrite(
        folder, visits=names, labels=names, origin={"scores": scores, "method": names[1], "data": names[0]}
    )
    load(folder).save_pretrained(out := folder.with_name("again"))
    _, front, body = (out / "README.md").read_text(encoding="utf-8").split("---\n", 2)
    assert set(yaml.safe_load(front)) == {"library_name", "tags"}
    tokens = MarkdownIt().enable("table").parse(body)
    inline = [child for token in tokens for child in token.children or ()]
    assert {token.type for token in inline} == {"text", "code_inline", "softbreak"}
    cells = [now.children for before, now in pairwise(tokens) if before.type == "td_open" and now.children]
    assert [cell[0].content for cell in cells[:4]] == [" ".join(names[0].split()), "20.00", names[1], "20.00"]


def test_a_model_goes_to_a_private_repository_and_comes_back_by_revision(old, hub, folder):
    address = load(folder).push_to_hub("lab/arm", token="made-up")
    [first] = hub.repos["lab/arm"]["commits"]
    assert hub.repos["lab/arm"]["private"] and first in address
    load(folder).save_pretrained(saved := folder.with_name("saved"))
    assert hub.repos["lab/arm"]["commits"][first] == {str(key): one for key, one in contents(saved).items()}
    load(old / "flow").push_to_hub("lab/arm", token="made-up")
    assert_as_stored(load("lab/arm", token="made-up"), old, "flow")
    assert_as_stored(load("lab/arm", revision=first, token="made-up", device="cpu"), old)
    hub.requests.clear()
    assert_as_stored(load("lab/arm", local_files_only=True), old, "flow")
    assert not hub.requests


def test_a_public_repository_takes_a_model_only_when_told(old, hub, folder):
    load(folder).push_to_hub("lab/open", private=False, token="made-up")
    with pytest.raises(api.UserError, match="private=False"):
        load(old / "flow").push_to_hub("lab/open", token="made-up")
    assert_as_stored(load("lab/open"), old)
    [commit] = hub.repos["lab/open"]["commits"]
    assert hub.requests[-1].endswith(f"/{commit}/model.safetensors")


def test_what_the_hub_lacks_or_refuses_is_named(hub, folder):
    with pytest.raises(api.UserError, match="hf auth login"):
        load(folder).push_to_hub("lab/arm")
    load(folder).push_to_hub("lab/arm", token="made-up")
    for name, options, cause in (
        ("lab/arm", {}, "hf auth login"),
        ("lab/other", {"token": "made-up"}, "no such model"),
        ("lab/arm", {"token": "made-up", "revision": "v9"}, "revision"),
        ("lab/arm", {"local_files_only": True}, "not in the cache"),
    ):
        with pytest.raises(api.UserError, match=cause):
            load(name, **options)
    [files] = hub.repos["lab/arm"]["commits"].values()
    files["pytorch_model.bin"] = files.pop("model.safetensors")
    with pytest.raises(api.UserError, match="lacks"):
        load("lab/arm", token="made-up")
    hub.requests.clear()
    for name in ("mistyped", "./mistyped", "runs/lab/arm", Path("lab/arm")):
        with pytest.raises(api.UserError, match="no folder"):
            load(name)
    with pytest.raises(api.UserError, match="revision"):
        load(folder, revision="main")
    assert not hub.requests
