"""Runs that start from trained weights: by `init`, or by pretraining."""

import shutil
from dataclasses import replace

import pytest
import torch
from builders import (
    CPU,
    built,
    pushers_plan,
    rescored,
    run_recipe,
    same_state,
    scrambled,
    tiny_recipe,
    written,
)
from model_hub import serving_models

from cplvid import api
from cplvid.core.errors import UserError
from cplvid.core.noise import Noise
from cplvid.data.clips import ClipShape, Context
from cplvid.data.schedule import START
from cplvid.experiment import Experiment, read_result
from cplvid.forecasting.inputs import open_for
from cplvid.forecasting.models.action_flow.model import ActionFlow
from cplvid.forecasting.start.loading import load_fitting
from cplvid.forecasting.start.source import Source, weights_for
from cplvid.forecasting.strategies.base import add_modules_for
from cplvid.forecasting.training.loop import TrainingLoop
from cplvid.records.run import RunFolder
from cplvid.records.scores import read_scores, read_table
from cplvid.runner.checkpoint import Checkpoint
from cplvid.runner.resuming import as_begun

QUICK = {"actions": True, "training.steps": 2, "evaluation.max_clips": 2, "standardise_actions": True}
SHAPE = ClipShape(4, 3, 3, 16, 2)


def recipe_of(**keys):
    return tiny_recipe(QUICK | keys, "action-flow")


def run(data, out, **keys):
    run_recipe(as_begun(recipe_of(**keys), out), data, out, CPU)
    return RunFolder.of(out, keys["methods"][-1], 0)


def weights(folder, visits, prefix="strategy/model."):
    return Checkpoint.read(folder.checkpoint_after(visits)).section(prefix)


def stop_at(monkeypatch, count):
    """Stop at that step of all, with a checkpoint of the step before."""
    step, steps = TrainingLoop.step, iter(range(10**6))

    def stopping(loop, number):
        if next(steps) == count:
            raise KeyboardInterrupt
        return step(loop, number)

    monkeypatch.setattr("cplvid.runner.runner.CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(TrainingLoop, "step", stopping)


@pytest.fixture(scope="module")
def source(tiny_data, tmp_path_factory):
    return run(tiny_data, tmp_path_factory.mktemp("source"), methods=["joint"], tasks=["oak"])


def test_layers_that_do_not_fit_start_afresh_and_lora_trains_only_those_in_full():
    settings = recipe_of(init="any").settings
    theirs = weights_for(scrambled("action-flow-by-task", SHAPE, settings), 1)
    lora = built("lora", replace(SHAPE, action_size=5), settings)
    afresh = load_fitting(lora, theirs, "it")
    assert afresh == [f"motion.{name}.matrices" for name in ("to_code", "to_gained", "to_weights")]
    for name, weight in lora.model.named_parameters():
        assert weight.requires_grad == name.startswith("motion.to_") != weight.equal(theirs[name])
    resumed = built("lora", lora.shape, settings)
    resumed.load_state_dict(lora.state_dict())
    assert len(resumed.trainable()) == len(lora.trainable())
    with pytest.raises(UserError, match="No layer"):
        load_fitting(built("svg", SHAPE, settings), theirs, "it")


@pytest.mark.parametrize(
    ("theirs", "ours"), [("action-flow-by-task", "lora"), ("lora", "meta-replay"), ("meta-replay", "single")]
)
def test_a_started_strategy_forecasts_as_its_source_does_on_its_last_task(theirs, ours):
    settings = recipe_of(**{"init": "any", "meta_replay.rank": None}).settings
    one, other = scrambled(theirs, SHAPE, settings, 1), built(ours, SHAPE, settings)

    def begin(strategy, tasks):
        for index in range(tasks):
            add_modules_for(strategy, index + 1, CPU)
            strategy.begin_task(api.TrainingTask("task", index, [], SHAPE))

    begin(one, 2)
    with torch.no_grad():
        for weight in one.trainable():
            weight += 0.02 * torch.randn_like(weight)
    load_fitting(other, weights_for(one, 1), "it")
    begin(other, 1)
    inputs = Context(torch.rand(1, 4, 3, 16, 16), torch.randn(1, 6, 2)), 3
    was, now = (
        strategy.eval().predict(*inputs, torch.tensor([task]), Noise(torch.tensor([0]))).frames
        for strategy, task in ((one, 1), (other, 0))
    )
    assert (was - now).abs().max() < 0.1 * (was - inputs[0].frames[:, -1:]).abs().max()
    assert ours == "meta-replay" or torch.allclose(was, now, atol=1e-6)  # its hypernetwork starts near 0


def test_few_episodes_give_the_training_clips_and_the_statistics(tiny_data, tmp_path):
    few, whole = (open_for(recipe_of(episodes=count).settings, tiny_data) for count in (2, None))
    prepared = open_for(recipe_of().settings, written(pushers_plan(["oak"], range(2)), tmp_path / "two"))
    assert [one.source for one in few.training[1].sequences] == ["ice-train-0", "ice-train-1"]
    assert few.action_scales["oak"] == prepared.action_scales["oak"] != whole.action_scales["oak"]
    assert few.scored_clips == whole.scored_clips
    after = open_for(recipe_of(**{"episodes": 2, "pretrain.tasks": ["oak"]}).settings, tiny_data)
    assert [(one.name, one.index) for one in after.training] == [("ice", 0), ("felt", 1)]
    assert after.action_scales["ice"] == whole.action_scales["oak"]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"pretrain.tasks": ["elm"]}, "pretrain.tasks"),
        ({"pretrain.tasks": ["oak", "ice", "felt"]}, "no task for the stream"),
        ({"pretrain.steps": 3}, "needs pretrain.tasks"),
        ({"init": "runs/none/seed0"}, "no folder"),
    ],
)
def test_a_start_that_cannot_work_is_refused(tiny_data, keys, cause):
    with pytest.raises(UserError, match=cause):
        Experiment.of(recipe_of(methods=["finetune"], **keys), tiny_data, CPU)


@pytest.mark.slow
def test_a_run_resumes_is_rescored_and_exported_without_its_source(source, tiny_data, tmp_path, monkeypatch):
    init = shutil.copytree(source.path, tmp_path / "source")
    keys = {"methods": ["lora", "single"], "tasks": ["ice", "felt"], "init": str(init)}
    whole = run(tiny_data, tmp_path / "whole", **keys)
    stop_at(monkeypatch, 5)
    with pytest.raises(KeyboardInterrupt):
        run(tiny_data, tmp_path / "parts", **keys)
    shutil.rmtree(init)
    parts = run(tiny_data, tmp_path / "parts", **keys)
    assert same_state(weights(whole, 2, ""), weights(parts, 2, ""))
    assert same_state(weights(parts, 2, "strategy/initial.network."), weights(source, 1))
    assert same_state(weights(RunFolder.of(tmp_path / "parts", "lora", 0), 2), weights(source, 1))
    assert parts.read().data.action_scales["ice"] == source.read().data.action_scales["oak"]

    scores = read_scores(parts.path)
    assert scores.equals(read_scores(rescored(parts, CPU)))
    matrix = api.load(tmp_path / "parts").matrix("single")
    assert list(matrix.index) == [START, "ice", "felt"] and matrix.notna().all(axis=None)

    lora = api.TrainedModel(tmp_path / "parts" / "lora" / "seed0")
    lora.save_pretrained(export := tmp_path / "export")
    assert str(tmp_path) not in (export / "config.json").read_text()
    assert Source.named(str(export)).pin == Source.named(str(tmp_path / "parts" / "lora" / "seed0")).pin
    assert load_fitting(built("er", lora.shape, lora.settings), Source.named(str(export)).weights, "") == []
    with pytest.raises(UserError, match="init was sha256"):
        run(tiny_data, tmp_path / "parts", **keys | {"init": str(export)})


@pytest.mark.slow
def test_a_model_on_the_hub_is_taken_at_its_revision(source, tiny_data, tmp_path, monkeypatch):
    with serving_models(monkeypatch, tmp_path):
        api.TrainedModel(source.path).push_to_hub("lab/model", private=False, token="test")
        folder = run(tiny_data, tmp_path / "out", methods=["finetune"], tasks=["ice"], init="lab/model@main")
        with pytest.raises(UserError, match="revision"):
            Source.named("lab/model@other")
    assert same_state(weights(folder, 0), weights(source, 1))


@pytest.mark.slow
def test_videos_that_the_source_learned_from_are_not_scored(source, tiny_data, tmp_path):
    plan = pushers_plan(["ice"], range(2), range(1))
    [learned] = pushers_plan(["oak"], range(1), ()).recordings
    copy = replace(learned, task="ice", side="test", source="renamed")
    data = written(replace(plan, recordings=[*plan.recordings, copy]), tmp_path / "data")
    keys = {"methods": ["finetune"], "init": str(source.path), "evaluation.max_clips": None}
    folder = run(data, tmp_path / "out", **keys)
    for scored in (folder.path, rescored(folder, CPU)):
        assert {*read_table(scored / "clip_scores.csv")["source"]} == {"ice-test-0"}
    assert "oak-train-0" in {*read_table(folder.training_sources)["source"]}
    with pytest.raises(UserError, match="Every val clip"):
        Experiment.of(recipe_of(**keys, tasks=["oak"], split="val"), tiny_data, CPU)


@pytest.mark.slow
def test_methods_share_one_pretraining_which_resumes_and_equals_a_joint_run(
    source, tiny_data, tmp_path, monkeypatch
):
    methods = [
        {"name": "single", "as": "scratch", "set": {"pretrain.steps": 0}},
        {"name": "finetune", "set": {"training.learning_rate": 0.01}},
        "single",
    ]
    keys = {"methods": methods, "pretrain.tasks": ["oak"], "tasks": ["oak", "ice"], "episodes": 1}
    stop_at(monkeypatch, 3)
    with pytest.raises(KeyboardInterrupt):
        run(tiny_data, tmp_path, **keys)
    run(tiny_data, tmp_path, **keys)
    assert len(list(tmp_path.glob(".pretrained/*/run.json"))) == 1
    for method in ("finetune", "single"):
        assert same_state(weights(RunFolder.of(tmp_path, method, 0), 0), weights(source, 1))
    assert not read_result(RunFolder.of(tmp_path, "scratch", 0)).has_start
    board = api.load(tmp_path).scores.set_index("method")
    assert board["pretrain_steps"].to_dict() == {"finetune": 2, "persistence": 0, "scratch": 0, "single": 2}
    single, scratch = board.loc["single"], board.loc["scratch"]
    assert single["train_flops"] == pytest.approx(scratch["train_flops"] + source.read().train_flops)
    assert scratch["gain_psnr"] == pytest.approx(scratch["psnr"] - single["psnr"])


@pytest.mark.release
@pytest.mark.parametrize("schedule", [{}, {"schedule.boundaries": "hidden", "detector.signal": "error"}])
def test_every_kind_of_method_starts_from_the_same_row(source, tiny_data, tmp_path, schedule):
    methods = ["fade", "packnet", "meta-replay", "agem"] * (not schedule)
    methods += ["er", "ewc", "si", "lwf", "lora", "cpl-plus", "single", "joint", "action-flow-by-task+replay"]
    keys = {"init": str(source.path), "tasks": ["ice", "felt"], "probes.points": 1, **schedule}
    run(tiny_data, tmp_path, methods=methods, **keys)
    cells = api.load(tmp_path).matrices
    start = cells[cells["after_task"] == START]
    assert {*start["method"]} == {*methods} - {"fade"}
    assert (start.groupby("task")["psnr"].std() < 1e-3).all()


@pytest.mark.release
def test_a_started_run_goes_on_with_new_tasks(source, tiny_data, tmp_path):
    keys = {"methods": ["single"], "init": str(source.path), "pretrain.tasks": ["oak"], "episodes": 2}
    first = run(tiny_data, tmp_path / "first", **keys, tasks=["ice"])
    Experiment.after(first, None, tiny_data, {}, CPU).run(tmp_path / "later")
    later, whole = RunFolder.of(tmp_path / "later", "single", 0), run(tiny_data, tmp_path / "whole", **keys)
    assert same_state(weights(later, 2), weights(whole, 2))


class Scaled(ActionFlow):
    def __init__(self, shape, settings):
        super().__init__(shape, settings)
        self.folder = settings.options["folder"]


@pytest.mark.slow
def test_an_export_names_its_start_and_cannot_vouch_for_it(source, tiny_data, tmp_path, capsys):
    keys = {"methods": [f"{__name__}:Scaled"], "options": {"folder": "/own/weights"}, "tasks": ["ice"]}
    started = {"init": str(source.path), "pretrain.tasks": ["felt"], "episodes": 1}
    api.TrainedModel(run(tiny_data, out := tmp_path / "out", **keys, **started).path).save_pretrained(
        export := tmp_path / "export"
    )
    card = (export / "README.md").read_text()
    assert "another model, `sha256:" in card and "pretraining on `felt`" in card and "a task | 1 |" in card
    capsys.readouterr()
    Experiment.of(recipe_of(**keys, init=str(export)), tiny_data, CPU)
    assert "cannot check" in " ".join(capsys.readouterr().err.split())

    pretrained = [*out.glob(".pretrained/*/checkpoints/*")]
    run_recipe(
        recipe_of(**keys | started | {"methods": ["persistence"], "options": {}}),
        tiny_data,
        out,
        CPU,
        overwrite=True,
    )
    assert pretrained and all(path.exists() for path in pretrained)
