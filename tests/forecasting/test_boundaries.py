"""Streams whose tasks return or come unannounced, from training to the leaderboard."""

import pickle
import re

import pandas as pd
import pytest
import torch
from builders import CPU, read_results, report, rescored, run_tiny, same_state, tiny_recipe
from tiers import tiered

from cplvid import api
from cplvid.core.errors import UserError
from cplvid.experiment import Experiment, read_result
from cplvid.forecasting.catalogue import STRATEGIES
from cplvid.forecasting.evaluation.cost import step_flops
from cplvid.forecasting.evaluation.evaluator import Evaluator
from cplvid.forecasting.training.loop import TrainingLoop
from cplvid.records.examples import Examples
from cplvid.records.run import RunFolder
from cplvid.records.scores import read_scores, read_table
from cplvid.reports.figures.timeline import timeline_figure
from cplvid.runner import runner
from cplvid.runner.checkpoint import Checkpoint

pytestmark = pytest.mark.usefixtures("no_flops")
RETURNS = {"schedule.order": ["oak", "ice", "oak", "felt"], "evaluation.max_clips": 2}
HIDDEN = RETURNS | {"schedule.boundaries": "hidden", "detector": {"warm_up": 4, "distance": 20}}
PROBED = {"probes": {"points": 2, "clips": 2}}
TOLD = []


class Listener(api.Strategy):
    def begin_task(self, task):
        TOLD.append(("begin", task.name, task.index, task.later_tasks, len(task)))

    def end_task(self, task):
        TOLD.append(("end", task.name, task.index, task.later_tasks, len(task)))


class ReturnsListener(Listener):
    takes_returns = True


class Watcher(api.Strategy):
    def after_step(self, clips, progress):
        TOLD.append((clips.task.tolist(), progress))


@pytest.fixture
def run(tiny_data, tmp_path):
    def run_one(method, keys, out="out"):
        TOLD.clear()
        recipe = tiny_recipe({"methods": [method], "mixture.layers": 1, "evaluation.samples": 1} | keys)
        Experiment.of(recipe, tiny_data, CPU).run(tmp_path / out)
        return RunFolder.of(tmp_path / out, method, 0)

    return run_one


@pytest.fixture(autouse=True)
def no_summary_or_contract(monkeypatch):
    """They would take half of a tiny run's time."""
    monkeypatch.setattr("cplvid.forecasting.contract.Contract.check", lambda _: None)
    monkeypatch.setattr("cplvid.experiment.write_summary", lambda *arguments: None)


def last_checkpoint(folder):
    return Checkpoint.read(folder.checkpoint_after(len(folder.read().data.visits)))


def final_state(folder):
    return last_checkpoint(folder).section("strategy/")


@pytest.mark.parametrize(
    ("strategy", "told"),
    [
        ("Listener", [("oak", 0, 3), ("ice", 1, 2), ("oak", 2, 1), ("felt", 3, 0)]),
        ("ReturnsListener", [("oak", 0, 2), ("ice", 1, 1), ("oak", 0, 2), ("felt", 2, 0)]),
    ],
)
def test_a_return_is_a_new_task_unless_the_strategy_takes_returns(run, strategy, told):
    run(f"{__name__}:{strategy}", RETURNS)
    assert [event[1:4] for event in TOLD if event[0] == "begin"][:4] == told


def test_in_a_single_pass_a_strategy_is_handed_only_what_it_has_met(run):
    run(f"{__name__}:Listener", {"schedule.single_pass": True, "tasks": ["oak"]})
    assert TOLD[:2] == [("begin", "oak", 0, 0, 2), ("end", "oak", 0, 0, 12)]


def test_hidden_boundaries_show_in_neither_labels_nor_progress(run):
    run(f"{__name__}:Watcher", HIDDEN)
    assert TOLD[:18] == [([0, 0], step / 18) for step in range(18)]


@pytest.mark.parametrize("method", tiered(["cpl-base", "der++", "cpl-plus"], slow=["der++"]))
def test_splitting_a_hidden_visit_changes_no_weight(run, method):
    whole = run(method, HIDDEN | {"schedule.order": ["oak", "ice"], "schedule.steps": [5, 3]}, "whole")
    split = run(method, HIDDEN | {"schedule.order": ["oak", "oak", "ice"], "schedule.steps": [2, 3, 3]})
    assert same_state(final_state(whole), final_state(split))


@pytest.mark.parametrize(
    ("method", "keys", "cause"),
    [
        ("cpl-base-ewc", {}, "cpl-base-ewc must be told.*detector.signal"),
        ("mixture", {}, "mixture must be told"),
        ("er+lwf", {}, r"er\+lwf must be told"),
        ("fade", {"detector.signal": "appearance"}, "fade must be told.*No detector"),
        ("packnet", {"detector.signal": "error"}, "packnet must be told.*No detector"),
    ],
)
def test_a_method_that_needs_boundaries_is_refused_by_name(run, method, keys, cause):
    with pytest.raises(UserError, match=cause):
        run(method, HIDDEN | keys)


@pytest.mark.slow
def test_a_detector_supplies_boundaries_and_names_no_task(run):
    run(f"{__name__}:ReturnsListener", HIDDEN | {"detector.signal": "appearance"})
    assert [(event, name, clips) for event, name, _, _, clips in TOLD[:8]] == [
        *(("begin", "task 1", 2), ("end", "task 1", 2), ("begin", "task 2", 2), ("end", "task 2", 2)),
        *(("begin", "task 1", 2), ("end", "task 1", 2), ("begin", "task 3", 2), ("end", "task 3", 2)),
    ]


@pytest.mark.slow
def test_a_detectors_hooks_reach_only_the_batch_at_hand(run, monkeypatch):
    events = []
    for event, hook in {"begin": "begin_task", "step": "after_step", "end": "end_task"}.items():
        monkeypatch.setattr(Listener, hook, lambda _, one, *rest, event=event: events.append((event, one)))
    monkeypatch.setattr(runner, "Unsaved", lambda *arguments: None)
    run(f"{__name__}:Listener", HIDDEN | {"detector.signal": "appearance"})
    last = max(place for place, (event, _) in enumerate(events) if event == "end")
    for place, (event, task) in enumerate(events[: last + 1]):
        if event != "step":
            batch = events[place + (1 if event == "begin" else -1)][1]
            [clips] = task.evenly(99)
            assert torch.equal(clips.frames, batch.frames) and torch.equal(clips.actions, batch.actions)
            assert all(len(one.frames) == task.shape.length and not one.scale for one in task.sequences)
            assert not re.search(rb"oak|ice\b|\.tar", pickle.dumps(task))


@pytest.mark.slow
def test_cpl_plus_finds_its_own_boundaries_and_goes_back_to_an_expert(run):
    found = run("cpl-plus", HIDDEN | {"training.schedule": "constant"})
    assert read_table(found.alarms).to_numpy().tolist() == [[3, 1], [9, 0], [12, 2]]
    assert last_checkpoint(found).position.labels == ["oak", "ice", "felt"]
    told = final_state(run("cpl-plus", RETURNS | {"training.schedule": "constant"}, "told"))
    assert same_state(told, {name: one for name, one in final_state(found).items() if name in told})
    assert len(told["earlier.codes"]) == 2


@pytest.mark.parametrize(
    "keys", [RETURNS, HIDDEN | {"detector.signal": "appearance"}], ids=["given", "found"]
)
@pytest.mark.parametrize("strategy", tiered([*STRATEGIES, "cpl-full"], slow=["er"]))
def test_probes_change_nothing_that_any_strategy_learns(run, strategy, keys):
    if strategy == "packnet" and "detector" in keys:
        keys = RETURNS | {"schedule.single_pass": True}
    keys = keys | {"training.steps": 4, "evaluation.cells": "diagonal", "detector.warm_up": 2}
    plain, probed = run(strategy, keys, "plain"), run(strategy, keys | {"probes": {"points": 1, "clips": 1}})
    assert same_state(final_state(plain), final_state(probed))
    assert read_table(probed.timeline)["psnr"].notna().all()


@pytest.mark.parametrize("stop", tiered([3, 4, 10], slow=[4]))
@pytest.mark.parametrize(
    ("method", "keys"),
    tiered(
        [("er", HIDDEN | {"schedule.ramp": 0.9}), ("cpl-plus", HIDDEN | {"appearance.weight": 0.25})],
        quick=[("er", HIDDEN | {"schedule.ramp": 0.9})],
    ),
)
def test_a_hidden_stream_resumes_at_any_step(run, monkeypatch, method, keys, stop):
    whole, launch = run(method, keys | PROBED, "whole"), TrainingLoop.launch
    with monkeypatch.context() as patch:
        patch.setattr(runner, "CHECKPOINT_SECONDS", 0)
        patch.setattr(
            TrainingLoop, "launch", lambda loop, step: 1 / 0 if step == stop else launch(loop, step)
        )
        with pytest.raises(ZeroDivisionError):
            run(method, keys | PROBED)
    resumed = run(method, keys | PROBED)
    assert same_state(final_state(whole), final_state(resumed))
    for name in ("timeline.csv", "scores.csv", "log.csv"):
        assert (whole.path / name).read_bytes() == (resumed.path / name).read_bytes()


def test_each_visit_has_a_row_of_the_matrix_which_is_its_last_probe(run):
    folder = run("cpl-base", RETURNS | PROBED)
    timeline, r = read_table(folder.timeline), read_result(folder).matrix("psnr")
    assert (list(r.index), list(r.columns)) == (["oak", "ice", "oak (2)", "felt"], ["oak", "ice", "felt"])
    assert r.notna().all(axis=None)
    assert timeline.groupby("visit")["step"].unique().map(list).tolist()[:2] == [
        [0, 1, 2, 3],
        [3, 4, 5, 6, 7, 9],
    ]
    ends = timeline[timeline["visit"] == 3].groupby("task")["psnr"].last()
    assert ends.to_dict() == pytest.approx(r.loc["oak (2)", ["oak", "ice"]].to_dict())


@pytest.mark.slow
def test_a_report_keeps_what_its_stream_columns_need(run, tmp_path):
    for method in ("cpl-plus", "joint"):
        run(method, HIDDEN | PROBED)
    [first] = report([tmp_path / "out"], tmp_path / "report")
    [again] = report([], tmp_path / "report")
    pd.testing.assert_frame_equal(first.table, again.table)
    rows = again.table.set_index("method")
    assert timeline_figure(again.results).axes[0].lines
    assert rows["anytime_psnr"].notna().all()
    assert list(rows.loc["cpl-plus", ["tasks_found", "detection_delay", "false_alarms"]]) == [3, 0, 0]
    assert rows.loc["persistence", "stability_gap"] == 0
    assert pd.isna(rows.loc["joint", "stability_gap"])


@pytest.mark.parametrize("method", tiered(["cpl-plus", "lora"], slow=["cpl-plus"]))
def test_a_run_with_found_boundaries_is_rescored_and_predicts(run, method):
    folder = run(method, HIDDEN | {"detector.signal": "appearance", "appearance.weight": 1})
    pd.testing.assert_frame_equal(read_scores(rescored(folder, CPU)), read_scores(folder.path))
    model = api.TrainedModel(folder.path, "cpu", after="oak (2)")
    forecast = model.forecast(torch.rand(4, 3, 16, 16), actions=torch.zeros(6, 2), task="oak")
    assert (model.tasks, forecast.task) == (["oak", "ice"], "oak")


@pytest.mark.parametrize(("cells", "count"), tiered([("seen", 6), ("diagonal", 5)], slow=[("diagonal", 5)]))
def test_fewer_cells_score_as_they_do_among_all(run, cells, count):
    every, few = (run("cpl-base", {"evaluation.cells": one}, one) for one in ("all", cells))
    assert len(scores := read_scores(few.path)) == count
    assert scores["psnr"].equals(scores[["after_task", "task"]].merge(read_scores(every.path))["psnr"])
    rows = [runs[0].measures({}) for one in (every, few) for runs in read_results([one]).values()]
    for name in ("psnr", "backward_transfer_psnr"):
        assert rows[0][name] == rows[1][name]


@pytest.mark.release
def test_flops_are_counted_for_a_method_that_missed_a_change(run, monkeypatch):
    monkeypatch.setattr("cplvid.forecasting.learner.step_flops", step_flops)
    assert run("cpl-plus", HIDDEN | {"detector.warm_up": 999, "appearance.weight": 1}).read().train_flops > 0


@pytest.mark.slow
def test_a_task_that_the_detector_missed_counts_as_not_found_and_cannot_be_given(run, capsys):
    folder = run("cpl-plus", HIDDEN | {"detector.warm_up": 999})
    assert read_result(folder).matrix("task_accuracy").iloc[-1].tolist() == [1, 0, 0]
    api.TrainedModel(folder.path, "cpu").forecast(torch.rand(4, 3, 16, 16), 3, torch.zeros(6, 2), task="ice")
    assert "never told ice" in capsys.readouterr().err


@pytest.mark.release
def test_replayed_clips_of_other_tasks_do_not_change_what_a_task_looks_like(run):
    state = final_state(run("er+experts", HIDDEN | {"appearance.weight": 1}))
    gaps = torch.cdist(state["appearance.means"], state["change_detector.looks.means"])
    assert gaps.diagonal().max() < 0.3


@pytest.mark.slow
def test_replayed_clips_are_named_by_their_visits(run):
    examples = Examples.read(run("cpl-full", RETURNS).examples)
    assert examples.replayed_tasks.tolist() == ["oak", "ice", "oak"]


def test_a_method_that_cannot_change_is_scored_once(tiny_data, tmp_path, monkeypatch):
    scored, score = [], Evaluator.score
    monkeypatch.setattr(Evaluator, "score", lambda *given: scored.append(given[1].name) or score(*given))
    out = run_tiny(tiny_data, tmp_path, {"methods": ["persistence"]})
    assert scored == ["oak", "ice", "felt"]
    assert len(read_scores(out / "persistence" / "seed0")) == 9


def test_a_single_pass_over_too_few_clips_is_refused(run):
    with pytest.raises(UserError, match="A single pass needs a batch for each visit"):
        run("cpl-base", {"schedule": {"single_pass": True, "rounds": 500}})
