"""The metrics that expose blur: PSNR on moving pixels, and action use."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from builders import evaluator_for, scrambled, tiny_recipe

from cplvid.data.clips import Context
from cplvid.forecasting.evaluation.evaluator import clustered_error
from cplvid.forecasting.inputs import open_for
from cplvid.forecasting.metrics.measuring import Scored
from cplvid.forecasting.metrics.motion import MovingPSNR, MovingShare

METRICS = {"evaluation.metrics": ["moving_psnr", "moving_share", "action_use", "moving_action_use"]}


@pytest.mark.parametrize("size", [8, 32])
def test_four_moving_pixels_that_are_wrong_by_51_give_13_98_db(size):
    context, truth = (
        Context(torch.full((1, 2, 3, size, size), 100) / 255, None),
        torch.full((1, 2, 3, size, size), 110),
    )
    truth[0, 0, 1, 0, :4] = 111  # 11 in one channel moves, and 10 does not
    forecast = torch.randint(256, truth.shape)
    forecast[0, 0, :, 0, :4] = truth[0, 0, :, 0, :4] + 51
    inputs = forecast / 255, truth / 255, context
    moved, still = MovingPSNR(None)(*inputs)[0].tolist()
    assert moved == pytest.approx(13.98, abs=0.005) and math.isnan(still)
    assert MovingShare(None)(*inputs).tolist() == [[4 / size**2, 0]]
    assert MovingPSNR(None)(truth / 255, truth / 255, context)[0, 0] == 60


def test_blank_frames_and_clips_are_left_out_of_the_means():
    scores = np.array([[[10, math.nan], [math.nan, math.nan], [20, 40]]])
    np.testing.assert_array_equal(Scored(scores, np.ones_like(scores)).mean((0, 2)), [10, math.nan, 30])


def test_the_standard_error_counts_videos_and_not_clips():
    clips = pd.DataFrame({"source": list("aabbccd"), "use": [1, 1, 2, 2, 6, 6, math.nan]})
    assert clustered_error(clips["source"], clips["use"]) == pytest.approx(pd.Series([1, 2, 6]).sem())
    assert math.isnan(clustered_error(clips["source"][:2], clips["use"][:2]))


def scored(data, method="cpl-full", keys=None, change=lambda strategy: None, clips=None):
    settings = tiny_recipe(METRICS | (keys or {})).settings
    stream = open_for(settings, data)
    torch.manual_seed(0)
    change(strategy := scrambled(method, stream.shape, settings))
    task = replace(stream.scored[0], windows=stream.scored[0].windows[:clips])
    return evaluator_for(strategy, stream.task_names, settings).score(task)


def test_action_use_is_what_shuffling_costs_at_any_batch_size(tiny_data):
    given = {"evaluation.task_label": "given"}
    own, alone, shuffled = (
        scored(tiny_data, keys=given | keys).summary
        for keys in ({}, {"evaluation.batch_size": 1}, {"evaluation.shuffle_actions": True})
    )
    assert abs(own["action_use"]) > 1e-3 and own["action_use_se"] > 0
    assert own["action_use"] == pytest.approx(own["psnr"] - shuffled["psnr"])
    assert own["moving_action_use"] == pytest.approx(own["moving_psnr"] - shuffled["moving_psnr"])
    assert alone["action_use"] == pytest.approx(own["action_use"], abs=1e-3)
    assert math.isnan(shuffled["action_use"])


def test_a_stochastic_model_that_ignores_actions_uses_exactly_none(tiny_data):
    def deafen(strategy):
        strategy.model.register_forward_pre_hook(lambda _, inputs: (inputs[0], 0 * inputs[1], *inputs[2:]))

    summary = scored(tiny_data, change=deafen).summary
    assert summary["action_use"] == summary["moving_action_use"] == 0


def test_the_task_is_inferred_once_and_under_the_true_actions(tiny_data):
    horizons = []
    scored(
        tiny_data,
        change=lambda one: one.model.register_forward_pre_hook(lambda _, inputs: horizons.append(inputs[3])),
    )
    assert horizons == [2, 3, 3]


@pytest.mark.parametrize("options", [{"keys": {"actions": False}}, {"clips": 1}])
def test_action_use_is_blank_with_no_actions_or_one_clip(tiny_data, options):
    summary = scored(tiny_data, **options).summary
    assert math.isnan(summary["action_use"]) and math.isnan(summary["action_use_se"])
    assert math.isfinite(summary["moving_psnr"])


@pytest.mark.parametrize("trajectories", ["aa", "aaab", "aabbcc"])
def test_other_actions_are_never_those_of_another_camera(tiny_data, trajectories):
    task = open_for(tiny_recipe().settings, tiny_data).scored[0]
    first = task.windows[0]
    views = [
        first._replace(
            sequence=replace(first.sequence, source=f"{name}.hdf5#cam{camera}".removesuffix("#cam0"))
        )
        for camera, name in enumerate(trajectories)
    ]
    others = [window.sequence.source[0] for window in replace(task, windows=views).others]
    assert len(others) == len(trajectories) * (len({*trajectories}) > 1)
    assert all(other != own for other, own in zip(others, trajectories, strict=False))
