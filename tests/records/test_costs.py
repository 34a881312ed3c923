"""The costs in `run.json`: every weight, the cost of a forecast, and whose times can be compared."""

import json
import shutil
from types import SimpleNamespace

import pytest
import torch
from builders import CPU, read_results, run_recipe, tiny_recipe
from control_builders import NARROW_PAPER, learner_for
from report_builders import copied, trained_on
from safetensors.torch import load_file

from cplvid.core.device import machine, processor, processor_in
from cplvid.forecasting.models.fixed_window import FixedWindow
from cplvid.forecasting.strategies.base import Strategy
from cplvid.records.migration import upgraded
from cplvid.records.run import Costs, RunFolder, RunRecord
from cplvid.reports.analysis.leaderboard import comparable_times
from cplvid.runner import runner

POSTERIOR = "meta-replay-uncertainty"
FEW = {"tasks": ["oak", "ice"], "training.steps": 1, "evaluation.max_clips": 1}


@pytest.fixture(scope="module")
def runs(tiny_data, finished, tmp_path_factory):
    out = tmp_path_factory.mktemp("costs")
    run_recipe(tiny_recipe(FEW | {"methods": ["single", POSTERIOR, "fade"]}), tiny_data, out, CPU)
    return {folder.path.parent.name: folder for one in (out, finished) for folder in RunFolder.all_in(one)}


@pytest.mark.slow
def test_every_weight_that_a_forecast_can_use_is_counted(runs):
    counts, model = (
        {name: run.read().forecast_weights for name, run in runs.items()},
        runs["joint"].read().parameters,
    )
    assert [counts[name] for name in ("persistence", "joint", "single", "cpl-plus")] == [
        0,
        model,
        2 * model,
        3 * model,
    ]
    assert counts["cpl-full"] == runs["cpl-full"].read().parameters  # its generator makes no forecast
    stored = load_file(runs[POSTERIOR].checkpoint_after(2))
    hypernetwork = sum(one.numel() for name, one in stored.items() if ".hypernetwork." in name)
    assert counts[POSTERIOR] >= hypernetwork > 0
    assert counts[POSTERIOR] != model


@pytest.mark.slow
def test_the_cost_of_scoring_includes_task_inference_and_adaptation(runs):
    flops = {name: run.read().score_flops for name, run in runs.items()}
    assert flops["persistence"] == 0 < flops["joint"] == flops["cpl-base"]
    # Each of 3 experts runs through the clip's 6 steps, and through the context's 3 in each of 3 backtests.
    assert flops["cpl-plus"] == pytest.approx(3 * (1 + 3 * 3 / 6) * flops["joint"], rel=0.2)
    assert flops["cpl-full-adapt"] > flops["cpl-full"] > 2 * flops["joint"]
    assert flops[POSTERIOR] > 2 * 2 * flops["joint"]  # samples of each task's weights


def at_format_6(folder, **changes):
    stored = json.loads((folder.path / "run.json").read_text())
    new = ("forecast_weights", "score_flops", "processor", "about", "ours")
    del stored["costs"]["machines"]
    old = {key: value for key, value in stored.items() if key not in new}
    return RunRecord.model_validate(old | {"format_version": 6} | changes)


@pytest.mark.slow
def test_an_older_run_has_the_exact_count_or_none(runs):
    for name, folder in runs.items():
        old, new = at_format_6(folder), folder.read()
        assert old.forecast_weights == (None if name == POSTERIOR else new.forecast_weights), name
        assert (old.score_flops, old.ours) == (None, new.ours)
    assert at_format_6(runs["cpl-plus"], implementation="mine:Experts").forecast_weights is None
    assert at_format_6(runs["cpl-plus"], finished=False).forecast_weights is None


def as_format_8(folder, **counted_then):
    stored = json.loads((folder.path / "run.json").read_text())
    del stored["model"], stored["strategy"], stored["superseded"]
    return RunRecord.model_validate(stored | {"format_version": 8} | counted_then)


@pytest.mark.parametrize(
    ("size", "method", "keys"),
    [
        ("fast", "mixture", {}),
        ("paper", "mixture+ewc", {}),
        ("action-flow", "action-flow-by-task+replay", {}),
        ("action-flow", "action-flow-by-task", {"actions": False, "frame_size": "16x32"}),
        ("action-flow", "action-flow-by-task+experts", {}),
    ],
)
@pytest.mark.slow
def test_weights_for_each_task_count_as_kept_in_new_and_stored_runs(tiny_data, tmp_path, size, method, keys):
    run_recipe(tiny_recipe(FEW | keys | {"methods": [method]}, size), tiny_data, tmp_path, CPU)
    record = (folder := RunFolder.of(tmp_path, method, 0)).read()
    first, both = (
        sum(one.nbytes for name, one in load_file(path).items() if name.startswith("strategy/model."))
        for path in map(folder.checkpoint_after, (1, 2))
    )
    assert record.kept_bytes == record.state_bytes - first
    assert (both > first) == ("experts" not in method)
    old = as_format_8(folder, kept_bytes=record.state_bytes - both)
    assert old.kept_bytes == record.kept_bytes


class Heads(Strategy):
    def add_task_modules(self, task):
        self.model.add_module(f"head{task}", torch.nn.Linear(4, 5))


@pytest.mark.slow
def test_heads_on_a_users_model_count_from_the_second_and_were_not_known(tiny_data, tmp_path):
    name = f"{__name__}:Heads"
    run_recipe(tiny_recipe(FEW | {"methods": [name]}), tiny_data, tmp_path, CPU)
    folder = RunFolder.of(tmp_path, name, 0)
    assert folder.read().kept_bytes == 4 * 25
    old = as_format_8(folder, kept_bytes=0)
    assert (old.kept_bytes, old.train_flops, old.score_flops) == (None, None, None)
    assert (old.superseded["kept_bytes"], old.superseded["train_flops"]) == (0, folder.read().train_flops)


class Reserving(FixedWindow):
    uses_task = True

    def __init__(self, shape, settings):
        super().__init__(shape, settings)
        self.table, self.trunk = torch.nn.Embedding(5, 16), torch.nn.Linear(16, 16)
        self.heads = torch.nn.ModuleList(torch.nn.Linear(16, 16) for _ in range(5))

    def predict_window(self, frames, actions, task, noise):
        features = self.trunk(frames[:, -1:] + self.table(task)[:, None, None, None])
        return torch.stack([self.heads[one](own) for one, own in zip(task, features, strict=True)])


@pytest.mark.slow
def test_heads_and_rows_that_a_model_reserves_count_for_each_later_task(tiny_data, tmp_path):
    name, keys = f"{__name__}:Reserving", FEW | {"tasks": ["oak", "ice", "felt"]}
    run_recipe(tiny_recipe(keys | {"methods": [name]}), tiny_data, tmp_path, CPU)
    assert RunFolder.of(tmp_path, name, 0).read().kept_bytes == 2 * 4 * (16 + 16 * 16 + 16)


class Banking(FixedWindow):
    def __init__(self, shape, settings):
        super().__init__(shape, settings)
        self.norm = torch.nn.BatchNorm2d(shape.channels)
        self.register_buffer("constants", torch.rand(50))
        self.register_buffer("bank", torch.zeros(8, *shape.frame))

    def predict_window(self, frames, actions, task, noise):
        if self.training:
            self.bank[0] = frames[0, 0]
        return self.norm(frames[:, -1])[:, None]


class Sharing(Strategy):
    def __init__(self, model, shape, settings):
        super().__init__(model, shape, settings)
        self.each = 64 // (len(settings.tasks) - 1)


def test_a_buffer_that_a_model_fills_counts_and_its_constants_and_norms_do_not(tiny_data, tmp_path):
    run_recipe(tiny_recipe(FEW | {"methods": [name := f"{__name__}:Banking"]}), tiny_data, tmp_path, CPU)
    assert RunFolder.of(tmp_path, name, 0).read().kept_bytes == 4 * 8 * 3 * 16 * 16


@pytest.mark.slow
def test_a_method_that_cannot_be_built_for_one_task_finishes_with_no_kept_bytes(tiny_data, tmp_path):
    run_recipe(tiny_recipe(FEW | {"methods": [name := f"{__name__}:Sharing"]}), tiny_data, tmp_path, CPU)
    record = RunFolder.of(tmp_path, name, 0).read()
    assert (record.finished, record.kept_bytes) == (True, None)


@pytest.mark.slow
def test_a_stored_run_whose_tasks_returned_has_no_figure_for_their_weights(runs):
    data = runs["cpl-full"].read().data.model_dump() | {"order": ["oak", "ice", "felt", "oak"]}
    assert as_format_8(runs["cpl-full"], data=data).kept_bytes is None
    assert as_format_8(runs["cpl-base"], data=data).kept_bytes == 0


@pytest.mark.parametrize("keys", [{}, NARROW_PAPER], ids=["fast", "paper"])
@pytest.mark.parametrize("method", ["cpl-full", "cpl-base", "dreamer-ewc", "cpl-plus", "single"])
def test_control_counts_all_beyond_one_agent_for_one_task(tmp_path, method, keys):
    learner = learner_for(method, keys)
    one = sum(weight.nbytes for weight in learner.agents[0].trainable())
    for segment in learner.schedule:
        learner.begin(segment)
    new = learner.finish(RunFolder(tmp_path), Costs())
    assert new["kept_bytes"] == new["state_bytes"] - one
    assert (4 * new["parameters"] == one) == (method in ("cpl-plus", "single"))
    then = sum(weight.numel() for agent in learner.agents for weight in agent.trainable())
    stored = {
        "format_version": 8,
        "method": method,
        "settings": learner.settings.model_dump(),
        "data": {"name": "pushers", "tasks": learner.tasks, "shape": {"size": learner.settings.frame_size}},
    }
    old = upgraded(stored | new | {"parameters": then, "kept_bytes": new["state_bytes"] - 4 * then})
    assert {key: old[key] for key in new} == new


def test_training_that_moves_to_another_processor_goes_on_and_names_both(
    tiny_data, finished, tmp_path, monkeypatch
):
    folder = RunFolder.of(tmp_path, "cpl-base", 0)
    shutil.copytree(finished / "persistence", tmp_path / "persistence")
    shutil.copytree(finished / "cpl-base", folder.path.parent)
    folder.checkpoint_after(3).unlink()
    folder.update(finished=False)
    first = machine(CPU)
    for module in ("core.device", "runner.lineup"):
        monkeypatch.setattr(f"cplvid.{module}.processor", lambda: "a new one")
    run_recipe(tiny_recipe({"methods": ["cpl-base"]}), tiny_data, tmp_path, CPU)
    record = folder.read()
    assert record.finished and record.processor == processor()
    assert record.costs.machines == [first, f"{record.hardware} on a new one"]


def test_seconds_from_before_the_processor_was_recorded_stay_unknown():
    (costs := Costs(train_seconds=1)).note_machine("here")
    assert costs.machines == ["", "here"]


@pytest.mark.parametrize(
    ("machines", "comparable"),
    [
        ([["a"], ["b"], ["b"]], {"cpl-base", "cpl-full"}),
        ([["a"], ["a", "b"], ["", "a"]], {"joint"}),
        ([[], [], [""]], set()),
    ],
)
def test_only_times_from_one_known_machine_are_comparable(finished, tmp_path, machines, comparable):
    names = ["joint", "cpl-base", "cpl-full"]
    folders = [
        trained_on(copied(finished, tmp_path, name, 0), own)
        for name, own in zip(names, machines, strict=True)
    ]
    results = read_results([*folders, RunFolder.of(finished, "persistence", 0)])
    assert comparable_times(results) == comparable | {"persistence"}


@pytest.mark.parametrize(
    ("cpu_info", "name"),
    [
        (
            "processor\t: 0\nmodel\t\t: 106\nmodel name\t: Intel(R)  Xeon(R)\nbugs\t:\n",
            "Intel(R) Xeon(R), model 106",
        ),
        (
            "processor\t: 0\nCPU implementer\t: 0x41\nCPU part\t: 0xd0c\n",
            "CPU implementer 0x41, CPU part 0xd0c",
        ),
        ("processor\t: 0\n", ""),
    ],
)
def test_a_processor_is_named_with_its_numbers(cpu_info, name):
    assert processor_in(cpu_info) == name


def test_work_at_a_tasks_end_counts_as_training(tiny_data, tmp_path, monkeypatch):
    ended = []
    monkeypatch.setattr(runner, "time", SimpleNamespace(monotonic=lambda: 7.0 * len(ended)))
    monkeypatch.setattr(Strategy, "end_task", lambda self, task: ended.append(task))
    run_recipe(tiny_recipe(FEW | {"methods": ["cpl-base"]}), tiny_data, tmp_path, CPU)
    seconds = {one.read().method: one.read().costs.train_seconds for one in RunFolder.all_in(tmp_path)}
    assert seconds == {"persistence": 0, "cpl-base": 14}
