"""Standardised actions: from each robot's first task, padded, and right when frames are dropped."""

import json
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
import torch
from builders import CPU, run_recipe, same_state, tiny_recipe, written
from lerobot_sets import random_actions, write_set
from safetensors.torch import load_file
from video_builders import counting, write_video

from cplvid.data.manifest import read_manifest
from cplvid.data.scales import ActionScale
from cplvid.data.streams import ModelInput, open_stream
from cplvid.ingest.actions.files import joined
from cplvid.ingest.plan import FrameSequence, Plan, Recording
from cplvid.ingest.sources.dispatch import plan_for
from cplvid.ingest.sources.folder import source as folder
from cplvid.records.run import RunFolder


def robots(source, out):
    return written(plan_for("lerobot", source, frame_size=16), out)


def stream_of(data, **options):
    return open_stream(data, context=2, horizon=3, actions=True, **options)


def training_actions(task):
    return torch.cat([task.action_sequence(sequence) for sequence in range(len(task.sequences))])


def test_statistics_are_those_of_all_rows_even_around_a_large_value():
    rows = (np.random.default_rng(0).normal(size=(50, 2)) * [0.01, 3] + [4000, -1]).astype(np.float32)
    scale = ActionScale.of(2, np.split(rows, [1, 1, 20]))
    assert scale.mean == pytest.approx(rows.astype(float).mean(0), rel=1e-12)
    assert scale.std == pytest.approx(rows.astype(float).std(0), rel=1e-9)


def test_each_robot_is_standardised_alone_and_padded_and_a_constant_gives_zeros(tmp_path):
    def degrees(episode, length):
        return random_actions(episode, length, 3) * np.float32([90, 0, 5]) + np.float32([2000, 7, -3])

    write_set(tmp_path / "sets/arm", width=1)
    write_set(tmp_path / "sets/hand", actions=degrees)
    stream = stream_of(robots(tmp_path / "sets", tmp_path / "out"))
    arm, hand = map(training_actions, stream.training)
    assert stream.shape.action_size == 3
    for actions, deviations in ((arm, [1, 0, 0]), (hand, [1, 0, 1])):
        assert actions.mean(0).tolist() == pytest.approx([0, 0, 0], abs=1e-5)
        assert actions.std(0, correction=0).tolist() == pytest.approx(deviations, abs=1e-5)
    assert not arm[:, 1:].any() and not hand[:, 1].any()
    assert stream_of(tmp_path / "out", tasks=["arm"]).shape.action_size == 3


def test_neither_test_episodes_nor_the_sets_own_statistics_change_a_training_value(tmp_path):
    def inflated(episode, length):
        return random_actions(episode, length) * (1000 if episode == 1 else 1)

    write_set(tmp_path / "plain")
    (write_set(tmp_path / "spoilt", actions=inflated) / "meta/stats.json").write_text(
        '{"action": {"std": [9]}}'
    )
    plain, spoilt = (
        stream_of(robots(tmp_path / one, tmp_path / f"{one}-out")) for one in ("plain", "spoilt")
    )
    assert torch.equal(training_actions(plain.training[0]), training_actions(spoilt.training[0]))
    assert spoilt.scored[0][0]["actions"].abs().max() > 100


@pytest.mark.parametrize(("frames", "stride"), [([0, 3, 6, 9], 3), ([0, 2, 5, 7, 10], 2.4)])
def test_joined_actions_tell_how_far_velocities_moved_and_where_targets_led(frames, stride):
    actions = random_actions(0, 10, 1)
    sums, lasts = joined(actions, frames, stride).T
    by_velocity, by_target = np.r_[0, actions[:, 0].cumsum()], np.r_[0, actions[:, 0]]
    assert stride * sums == pytest.approx(np.diff(by_velocity[frames]), abs=1e-5)
    assert lasts.tolist() == by_target[frames[1:]].tolist()


def own_videos(source, widths, rate=10):
    for task, width in widths.items():
        for video in range(3):
            write_video(source / task / f"{video}.mp4", counting(24), rate)
            np.save(source / task / f"{video}.npy", 100 + 10 * random_actions(video, 23, width))
    return source


def prepared(source, out, **options):
    return written(folder.plan(source, None, 16, **options), out)


def test_a_folders_tasks_may_differ_in_width_and_dropped_frames_double_it(tmp_path):
    source = own_videos(tmp_path / "videos", {"a": 1, "b": 2})
    assert stream_of(prepared(source, tmp_path / "all")).shape.action_size == 2
    stream = stream_of(prepared(source, tmp_path / "half", fps=5))
    task, scale = stream.training[1], stream.action_scales["b"]
    own = np.load(source / task.sequences[0].source.replace(".mp4", ".npy"))
    restored = task[0]["actions"].numpy() * scale.std + scale.mean
    np.testing.assert_allclose(restored, np.c_[(own[0:8:2] + own[1:8:2]) / 2, own[1:8:2]], rtol=1e-5)


def test_data_without_statistics_keeps_its_raw_means_even_when_prepared_again(tmp_path):
    source, out = own_videos(tmp_path / "videos", {"a": 2}), tmp_path / "out"
    plan = folder.plan(source, None, 16, fps=5)
    written(replace(plan, standardise=False), out)
    before = (out / "manifest.json").read_text()
    assert not read_manifest(out).action_scales
    assert (prepared(source, out, fps=5) / "manifest.json").read_text() == before
    raw = training_actions(stream_of(out).training[0])
    assert raw.shape[1] == 2 and raw.mean() == pytest.approx(100, abs=3)
    assert training_actions(stream_of(out, standardise=True).training[0]).mean() == pytest.approx(0, abs=1e-5)
    assert read_manifest(written(plan, out, overwrite=True)).fingerprint != json.loads(before)["fingerprint"]


def test_a_trained_model_gets_new_data_as_it_got_the_old(tmp_path):
    out = prepared(own_videos(tmp_path / "videos", {"a": 2, "b": 2}), tmp_path / "out", fps=5)
    shape = stream_of(out).shape
    raw = stream_of(out, trained=ModelInput(replace(shape, action_size=2), {}))
    assert (raw.shape.action_size, raw.action_scales) == (2, {})
    learned = ActionScale(numbers=2, mean=[90, 90], std=[2, 2])
    stream = stream_of(out, trained=ModelInput(replace(shape, action_size=3), {"a": learned}))
    known, new = map(training_actions, stream.training)
    torch.testing.assert_close(known[:, :2], (training_actions(raw.training[0]) - 90) / 2)
    torch.testing.assert_close(new[:, :2], (training_actions(raw.training[1]) - 90) / 2)


def test_validation_episodes_are_left_out_of_the_statistics_and_scaling_can_be_turned_off(tmp_path):
    def inflated(episode, length):
        return random_actions(episode, length) * (1000 if episode == 2 else 1)

    data = robots(write_set(tmp_path / "arm", actions=inflated), tmp_path / "out")
    stream = stream_of(data, split="val")
    assert training_actions(stream.training[0]).std(0, correction=0).tolist() == pytest.approx([1, 1])
    assert stream.scored[0][0]["actions"].abs().max() > 100
    raw = stream_of(data, standardise=False).training[0].action_sequence(0)
    np.testing.assert_array_equal(raw, random_actions(0, 12)[:-1])


def tasks_with(out, robots=(), **moves):
    """Actions are unit noise, times and plus a task's two numbers. Episode 1 validates, and 2 tests."""
    random, recordings = np.random.default_rng(0), []
    for task, (times, plus) in moves.items():
        for episode, side in enumerate(["train", "train", "test"]):
            frames = random.integers(0, 255, (12, 16, 16, 1), np.uint8)
            actions = (random.normal(size=(11, 2)) * times + plus).astype(np.float32)
            read = partial(list, [FrameSequence(frames, actions, validation=episode == 1)])
            recordings.append(Recording(task, side, f"{task}{episode}", read))
    plan = Plan("robots", dict.fromkeys(moves, 5), recordings, standardise=True, robots=dict(robots))
    return written(plan, out)


@pytest.mark.parametrize("split", ["test", "val"])
@pytest.mark.parametrize("order", ["abc", "bca", "cb"])
def test_a_robots_tasks_take_the_statistics_of_its_first(tmp_path, order, split):
    robots = {"a": "arm", "b": "arm", "c": "other"}
    data = tasks_with(tmp_path, robots, a=(1, 0), b=(3, 20), c=(5, -7))
    raw = stream_of(data, tasks=[*order], split=split, standardise=False).training
    stream = stream_of(data, tasks=[*order], split=split)
    for task, own in zip(stream.training, raw, strict=True):
        first = training_actions(next(one for one in raw if robots[one.name] == robots[task.name]))
        expected = (training_actions(own) - first.mean(0)) / first.std(0, correction=0)
        torch.testing.assert_close(training_actions(task), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("noise", [0, 1e-4])
def test_a_column_that_was_idle_gets_its_unit_from_the_first_task_that_moves_it(tmp_path, noise):
    data = tasks_with(tmp_path, a=([2, noise], 50), b=([9, 300], 50), c=([9, 900], 50))
    stream = stream_of(data)
    a, b, c = stream.action_scales.values()
    assert a == stream_of(data, tasks=["a"]).action_scales["a"]
    assert b == c and b.mean == a.mean and b.std[0] == a.std[0]
    assert training_actions(stream.training[1])[:, 1].square().mean() == pytest.approx(1, rel=1e-3)


def test_a_new_task_of_a_known_robot_takes_what_the_run_recorded(tmp_path):
    old = stream_of(tasks_with(tmp_path / "old", {"a": "arm"}, a=(1, 0)))
    data = tasks_with(tmp_path / "new", {"b": "arm", "c": "other"}, b=(3, 20), c=(5, -7))
    scales = stream_of(data, trained=ModelInput(old.shape, old.action_scales, old.robots)).action_scales
    assert scales == {"b": old.action_scales["a"], "c": read_manifest(data).action_scales["c"]}


def test_runs_begun_with_each_tasks_statistics_go_on_with_them_and_are_ranked_apart(tmp_path):
    data, keys = tasks_with(tmp_path / "data", a=(1, 0), b=(3, 20)), {"horizon": 2, "training.steps": 2}
    own = read_manifest(data).action_scales

    def run(out):
        run_recipe(tiny_recipe(keys | {"methods": ["cpl-base"]}), data, tmp_path / out, CPU)
        return RunFolder.of(tmp_path / out, "cpl-base", 0)

    with patch("cplvid.data.streams.robot_scales", return_value=(own, {})):
        former = run("former")
    weights = load_file(former.checkpoint_after(2))
    former.checkpoint_after(2).unlink()
    former.update(finished=False)
    assert same_state(load_file(run("former").checkpoint_after(2)), weights)
    assert former.read().data.action_scales == own
    assert former.read().differences(run("new").read())
