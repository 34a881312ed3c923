"""Frozen backbones, on tiny random networks and on the real DINOv2."""

import os
import pickle
import shutil
from copy import deepcopy

import numpy as np
import pytest
import torch
from builders import CPU, DOCS, TINY, run_recipe, tiny_recipe
from model_hub import serving_models
from safetensors.torch import load_file, save_file

from cplvid import api
from cplvid.core.errors import UserError
from cplvid.core.plugins import load_class
from cplvid.experiment import Experiment
from cplvid.forecasting.catalogue import STRATEGIES
from cplvid.forecasting.prediction.adaptation import adapted
from cplvid.nn import backbone as module
from cplvid.nn.backbone import Backbone, backbones_of
from cplvid.records.run import RunFolder
from cplvid.runner.checkpoint import saved_and_read

MODEL = "dinov2_model:DinoDrift"
BRIEF = {"training.steps": 2, "evaluation.max_clips": 2}
FRAMES = np.random.default_rng(0).integers(0, 256, (4, 16, 16, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Two networks that differ only in their weights."""
    transformers, home = pytest.importorskip("transformers"), tmp_path_factory.mktemp("backbones")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "patch_size": 4}
    config = transformers.Dinov2Config(initializer_range=0.2, image_size=16, hidden_dropout_prob=0.5, **sizes)
    for seed in (0, 1):
        torch.manual_seed(seed)
        transformers.Dinov2Model(config).save_pretrained(home / str(seed))
    shutil.copy(DOCS.parent / "examples" / "dinov2_model.py", home)
    return home / "0", home / "1"


@pytest.fixture(autouse=True)
def example(folders, monkeypatch):
    monkeypatch.syspath_prepend(folders[0].parent)


def keys_for(folder, *methods):
    return BRIEF | {"methods": list(methods), "options": {"backbone": str(folder)} if folder else {}}


def run_of(data, out, folder, method):
    run_recipe(tiny_recipe(keys_for(folder, method)), data, out, CPU)
    return RunFolder.of(out, method, 0)


def forecast_of(model):
    return model.forecast(FRAMES, actions=np.zeros((6, model.shape.action_size))).frames


def replace_weights(folder, source):
    (folder / "model.safetensors").unlink()
    shutil.copy(source / "model.safetensors", folder)


def test_it_is_frozen_and_shared_and_passes_gradients_to_its_input(folders):
    model = torch.nn.Sequential(Backbone(folders[0])).train().requires_grad_()
    pixels = torch.rand(1, 3, 16, 16, requires_grad=True)
    first, again = (one(pixels).pooler_output for one in (model, deepcopy(model)))
    first[0, 0].backward()
    assert first.equal(again) and pixels.grad.any()  # dropout would part them
    assert all(weight.grad is None for weight in model[0].network.parameters())
    assert deepcopy(model)[0].network is api.Frozen(model).network[0].network is Backbone(folders[0]).network
    assert not [*model.parameters(), *model.buffers()]
    assert sum(one.nbytes for one in model.state_dict().values()) == 52


def test_it_moves_with_its_model_and_leaves_copies_where_they_are(folders):
    model = torch.nn.Sequential(Backbone(folders[0]))
    moved = deepcopy(model).to("meta").half()
    assert (moved[0].network.device.type, moved[0].network.dtype) == ("meta", torch.half)
    assert (model[0].network.device, model[0].network.dtype) == (CPU, torch.float32)
    assert moved.to("meta", torch.half)[0].network is deepcopy(moved)[0].network


def test_a_new_process_loads_it_again_and_draws_no_random_number(folders, tmp_path, monkeypatch):
    stored = pickle.dumps(Backbone(folder := shutil.copytree(folders[0], tmp_path / "copy")))
    monkeypatch.setattr(module, "NETWORKS", {})
    before = torch.get_rng_state()
    assert pickle.loads(stored).network.config.hidden_size == 8 and torch.get_rng_state().equal(before)
    module.NETWORKS.clear()
    replace_weights(folder, folders[1])
    with pytest.raises(UserError, match="has changed"):
        pickle.loads(stored)


def test_a_checkpoint_refuses_a_branch_that_has_moved_and_names_its_commit(folders, tmp_path, monkeypatch):
    old, new = ({file.name: file.read_bytes() for file in one.iterdir()} for one in folders)
    with serving_models(monkeypatch, tmp_path) as hub:
        hub.repos["lab/net"] = {"private": False, "commits": (commits := {"a" * 40: old})}
        checkpoint = saved_and_read(first := Backbone("lab/net"))
        assert (first.record.name, first.record.commit) == ("lab/net", "a" * 40)
        commits["b" * 40] = new
        with pytest.raises(UserError, match=f'{"b" * 40}.*revision="{"a" * 40}"'):
            checkpoint.restore_strategy(Backbone("lab/net", "main"))
        hub.requests.clear()
        for same in (Backbone("lab/net", revision="a" * 40), Backbone(folders[0])):
            checkpoint.restore_strategy(same)
        assert not hub.requests
        with pytest.raises(UserError, match="no such revision"):
            Backbone("lab/net", "v2")


@pytest.mark.parametrize("fault", ["no folder", "needs config.json", "cannot load", "random", "revision"])
def test_a_folder_that_is_no_backbone_gets_its_cause(folders, tmp_path, fault):
    shutil.copy(folders[0] / "config.json", tmp_path)
    if fault == "cannot load":
        (tmp_path / "model.safetensors").write_bytes(b"cut")
    elif fault == "random":
        save_file({"other": torch.zeros(1)}, tmp_path / "model.safetensors")
    with pytest.raises(UserError, match=fault):
        Backbone(tmp_path / "none" if fault == "no folder" else tmp_path, "main" * (fault == "revision"))


def test_lora_says_that_it_cannot_adapt_a_backbone(folders, tiny_data):
    keys = TINY | {"options": {"backbone": str(folders[0])}, "lora.frozen": "adapt"}
    with pytest.raises(UserError, match="cannot change a Backbone"):
        api.check(f"{MODEL}+lora", data=tiny_data, overrides=keys)


def test_a_worker_refuses_other_weights_than_the_run_was_begun_with(
    folders, tiny_data, tmp_path, monkeypatch
):
    monkeypatch.setattr("cplvid.forecasting.contract.Contract.check", lambda _: set())
    folder = shutil.copytree(folders[0], tmp_path / "copy")
    experiment = Experiment.of(tiny_recipe(keys_for(folder, MODEL)), tiny_data, CPU)
    replace_weights(folder, folders[1])
    with pytest.raises(UserError, match="made with the backbone"):
        experiment.by_seed[0].learner(experiment.records[-1], CPU)


@pytest.mark.slow
@pytest.mark.usefixtures("no_flops")
def test_a_run_and_its_export_name_the_backbone_and_refuse_another(folders, tiny_data, tmp_path):
    folder, out, export = (
        shutil.copytree(folders[0], tmp_path / "copy"),
        tmp_path / "out",
        tmp_path / "export",
    )
    run = run_of(tiny_data, out, folder, method := f"{MODEL}+experts")
    trained, record, backbone = api.TrainedModel(run.path), run.read(), Backbone(folder)
    trained.save_pretrained(export)
    assert record.backbones == [backbone.record]
    assert record.forecast_weights == 3 * record.parameters + backbone.record.weights
    for file in (run.checkpoint_after(3), export / "model.safetensors"):
        assert [one.nbytes for name, one in load_file(file).items() if "dino" in name] == [52]
    for name in ("config.json", "README.md"):
        text = (export / name).read_text(encoding="utf-8")
        assert backbone.record.sha256[:12] in text and str(tmp_path) not in text

    clip = api.sample_clips(api.stream("quickstart", data=tiny_data, overrides=TINY).training[:1], 1)
    copy = adapted(trained.strategy, clip.split(4)[0], clip.task + 2, clip.noise, trained.settings.adaptation)
    assert copy.model.dino.network is backbone.network
    assert not copy.model.scene.weight.equal(trained.strategy.model.scene.weight)

    def exported(place):
        options = {"backbone": str(place)}
        return api.TrainedModel.from_pretrained(export, classes=[load_class(MODEL)], options=options)

    assert np.array_equal(forecast_of(exported(folders[0])), forecast_of(trained))
    replace_weights(folder, folders[1])
    for again in (
        lambda: exported(folder),
        lambda: api.TrainedModel(run.path),
        lambda: run_of(tiny_data, out, folder, method),
    ):
        with pytest.raises(UserError, match=f"backbone.*{backbone.record.sha256[:12]}"):
            again()


@pytest.mark.release
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_strategy_trains_the_example_and_saves_no_backbone(folders, tiny_data, tmp_path, strategy):
    run = run_of(tiny_data, tmp_path, folders[0], f"{MODEL}+{strategy}")
    assert run.read().train_flops > 0
    assert {one.nbytes for name, one in load_file(run.checkpoint_after(3)).items() if "dino" in name} == {52}


@pytest.mark.release
@pytest.mark.skipif("CPLVID_PRETRAINED" not in os.environ, reason="set CPLVID_PRETRAINED to fetch DINOv2")
def test_the_example_on_the_real_dinov2(tiny_data, tmp_path):
    run = run_of(tiny_data, tmp_path / "out", None, f"{MODEL}+lora")
    (trained := api.TrainedModel(run.path)).save_pretrained(export := tmp_path / "export")
    loaded = api.TrainedModel.from_pretrained(export, classes=[load_class(MODEL)])
    [record] = run.read().backbones
    assert (record.name, record.commit[:7], record.weights) == (
        "facebook/dinov2-small",
        "ed25f3a",
        22_056_576,
    )
    assert backbones_of(loaded.strategy) == [record]
    assert max(file.stat().st_size for file in tmp_path.rglob("*.safetensors")) < 100_000
    assert np.array_equal(forecast_of(loaded), forecast_of(trained))
