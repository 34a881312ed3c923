from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from builders import (
    Brightening,
    built,
    counting_plan,
    evaluator_for,
    same_state,
    scrambled,
    tiny_recipe,
    with_predictor,
    written,
)

from cplvid.config.validation import change_settings
from cplvid.data.clips import ClipShape
from cplvid.experiment import load_recipe
from cplvid.forecasting.inputs import open_for
from cplvid.forecasting.prediction.adaptation import adapted, clips_at_once
from cplvid.forecasting.prediction.inference import infer_task
from cplvid.forecasting.settings import Settings
from cplvid.forecasting.strategies.base import Strategy

TASKS = ["oak", "ice", "felt"]
every_kind = pytest.mark.parametrize(
    ("size", "adapts"), [("fast", False), ("fast", True), ("paper", False), ("paper", True)]
)


def set_up(data, size="fast", adapts=False, overrides=None):
    settings = tiny_recipe(overrides, size).settings
    stream = open_for(settings, data)
    evaluator = evaluator_for(
        scrambled("cpl-full", stream.shape, settings), TASKS, settings, adapts, pure=True
    )
    return evaluator, stream.scored[1]


@pytest.fixture
def counting(tmp_path):
    def evaluator_and_tasks(overrides=None, seen=("a", "b", "c")):
        settings = tiny_recipe(overrides).settings
        stream = open_for(settings, written(counting_plan(tasks="abc"), tmp_path))
        return evaluator_for(
            Strategy(Brightening(), stream.shape, settings), list(seen), settings
        ), stream.scored

    return evaluator_and_tasks


def test_a_perfect_forecast_of_numbered_frames_scores_the_cap(counting):
    evaluator, tasks = counting()
    cell = evaluator.score(tasks[1])
    assert (cell.summary["psnr"], cell.summary["ssim"], cell.summary["task_accuracy"]) == (60, 1, 1)
    assert evaluator.score(tasks[0]).summary["task_accuracy"] == 0


def test_a_given_label_is_used_and_steps_are_scored_one_by_one(counting):
    evaluator, tasks = counting({"evaluation.task_label": "given"})
    cell = evaluator.score(tasks[0])
    expected = 20 * np.log10(255 / np.array([1, 2, 3]))
    np.testing.assert_allclose(cell.details["step_scores.csv"]["psnr"], expected)
    assert cell.summary["psnr"] == pytest.approx(expected.mean())


def test_a_task_not_yet_learned_is_inferred_even_when_labels_are_given(counting):
    evaluator, tasks = counting({"evaluation.task_label": "given"}, seen=("a", "b"))
    cell = evaluator.score(tasks[2])
    assert set(cell.details["clip_scores.csv"]["label"]) == {"b"}
    assert np.isnan(cell.summary["task_accuracy"])


def test_random_labels_differ_between_clips(counting):
    evaluator, tasks = counting({"evaluation.task_label": "random"})
    assert {
        label for task in tasks for label in evaluator.score(task).details["clip_scores.csv"]["label"]
    } == {"a", "b", "c"}


def test_each_clip_gets_its_own_task_from_one_batch_with_shared_noise(counting):
    evaluator, tasks = counting()
    clips = tasks[0].read(tasks[0].windows, seed=0)
    speeds = torch.tensor([2, 0, 1, 2])
    frames = (speeds[:, None] * torch.arange(7) / 255)[..., None, None, None].expand_as(clips.frames)
    context = replace(clips, frames=frames).split(4)[0]
    assert infer_task(evaluator.predictor.strategy, context, 3, clips.noise).tolist() == speeds.tolist()
    [(candidates, keys)] = evaluator.predictor.strategy.model.calls
    assert candidates.tolist() == [0] * 4 + [1] * 4 + [2] * 4
    assert keys.view(3, 4).tolist() == [keys[:4].tolist()] * 3
    assert infer_task(evaluator.predictor.strategy, context, 2, clips.noise).tolist() == [1, 0, 1, 1]


@every_kind
def test_the_future_and_the_true_label_do_not_reach_the_forecast(tiny_data, size, adapts):
    evaluator, task = set_up(tiny_data, size, adapts)
    clips = task.read(task.windows[:3], seed=0)
    frames = torch.cat([clips.frames[:, :4], torch.rand_like(clips.frames[:, 4:])], dim=1)
    blinded = replace(clips, frames=frames, task=clips.task + 1)
    assert all(map(torch.equal, evaluator.forecast(clips, "ice"), evaluator.forecast(blinded, "felt")))


@every_kind
def test_every_clip_is_scored_once_whatever_its_batch_and_order(tiny_data, size, adapts):
    evaluator, task = set_up(tiny_data, size, adapts)
    before = deepcopy(evaluator.predictor.strategy.state_dict())
    expected = evaluator.score(task).details["clip_scores.csv"]
    assert len(expected) == len(expected.drop_duplicates(["source", "first_frame"])) == 6
    for batch_size in (1, 4):
        other = with_predictor(
            evaluator, settings=tiny_recipe({"evaluation.batch_size": batch_size}, size).settings
        )
        backwards = other.score(replace(task, windows=task.windows[::-1])).details["clip_scores.csv"]
        pd.testing.assert_frame_equal(backwards[::-1].reset_index(drop=True), expected, atol=1e-3, rtol=0)
    assert same_state(evaluator.predictor.strategy.state_dict(), before)
    assert all(parameter.grad is None for parameter in evaluator.predictor.strategy.parameters())


@pytest.mark.parametrize("size", ["fast", "paper"])
def test_adaptation_fits_the_context_better(tiny_data, size):
    evaluator, task = set_up(tiny_data, size, overrides={"adaptation.steps": 5})
    clips = task.read(task.windows[:1], seed=0)
    context = clips.split(4)[0]
    first, second = context.halves()
    student = adapted(
        evaluator.predictor.strategy,
        context,
        clips.task,
        clips.noise,
        evaluator.predictor.settings.adaptation,
    )
    before, after = (
        (strategy.predict(first, 2, clips.task, clips.noise).frames - second).square().mean()
        for strategy in (evaluator.predictor.strategy, student)
    )
    assert after < 0.98 * before


@pytest.mark.parametrize("size", ["fast", "paper"])
def test_clips_that_adapt_together_end_as_copies_that_adapt_alone(tiny_data, size):
    evaluator, task = set_up(tiny_data, size, adapts=True, overrides={"adaptation.steps": 3})
    clips = task.read(task.windows[:3], seed=0)
    together, alone, unadapted = (
        with_predictor(evaluator, **change).forecast(clips, task.name)[0].float()
        for change in ({}, {"pure": False}, {"adapts": False})
    )
    assert (together - alone).abs().mean() < 0.01
    assert (unadapted - alone).abs().mean() > 0.3


def test_a_large_model_adapts_one_clip_at_a_time():
    with torch.device("meta"):
        shape, budgets = ClipShape(10, 10, 1, 64, 0), ("fast", "paper")
        models = [built("cpl-full", shape, load_recipe("kth", {"budget": one}).settings) for one in budgets]
    assert list(map(clips_at_once, models)) == [16, 1]


@pytest.mark.parametrize(
    ("device", "overrides", "size"),
    [("cpu", {}, 16), ("cuda", {}, 128), ("cuda", {"evaluation.batch_size": 16}, 16)],
)
def test_a_gpu_scores_larger_batches_unless_told_a_size(tiny_data, device, overrides, size):
    assert replace(set_up(tiny_data, overrides=overrides)[0], device=torch.device(device)).batch_size == size


def test_rescoring_on_a_gpu_takes_the_larger_batch_too(tiny_data):
    evaluator = replace(set_up(tiny_data)[0], device=torch.device("cuda"))
    stored = Settings.model_validate_json(evaluator.predictor.settings.model_dump_json())
    assert with_predictor(evaluator, settings=change_settings(stored, {})).batch_size == 128


def test_the_headline_is_the_mean_of_samples_and_the_best_stands_apart(tiny_data):
    evaluator, task = set_up(tiny_data, "paper")
    forecasts, _ = evaluator.forecast(clips := task.read(task.windows, seed=0), task.name)
    errors = (forecasts.double() - (clips.frames[:, 4:] * 255).round()).square().mean((3, 4, 5))
    by_sample = (10 * torch.log10(255**2 / errors)).mean(2)
    summary = evaluator.score(task).summary
    assert summary["psnr"] == pytest.approx(by_sample.mean().item())
    assert summary["psnr_best"] == pytest.approx(by_sample.amax(0).mean().item())
    assert summary["psnr_best"] > summary["psnr"]
