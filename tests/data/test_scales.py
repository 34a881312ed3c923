"""Standardised actions: from each task's training episodes, padded, and right when frames are dropped."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from builders import written
from lerobot_sets import random_actions, write_set
from video_builders import counting, write_video

from cplvid.data.actions import joined
from cplvid.data.manifest import read_manifest
from cplvid.data.scales import ActionScale
from cplvid.data.sources import folder
from cplvid.data.sources.folder import FolderOptions
from cplvid.data.sources.planning import plan_for
from cplvid.data.streams import ModelInput, open_stream

pytestmark = pytest.mark.usefixtures("no_workers")


def robots(source, out):
    return written(plan_for("lerobot", source, frame_size=16), out)


def stream_of(data, **options):
    return open_stream(data, context=2, horizon=3, actions=True, **options)


def training_actions(task):
    return torch.cat([task.action_sequence(stretch) for stretch in range(len(task.stretches))])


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
    assert (stream.shape.action_size, stream.manifest.format_version) == (3, 2)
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
    return written(folder.plan(source, None, 16, FolderOptions(**options)), out)


def test_a_folders_tasks_may_differ_in_width_and_dropped_frames_double_it(tmp_path):
    source = own_videos(tmp_path / "videos", {"a": 1, "b": 2})
    assert stream_of(prepared(source, tmp_path / "all")).shape.action_size == 2
    stream = stream_of(prepared(source, tmp_path / "half", fps=5))
    task, scale = stream.training[1], stream.action_scales["b"]
    own = np.load(source / task.stretches[0].source.replace(".mp4", ".npy"))
    restored = task[0]["actions"].numpy() * scale.std + scale.mean
    np.testing.assert_allclose(restored, np.c_[(own[0:8:2] + own[1:8:2]) / 2, own[1:8:2]], rtol=1e-5)


def test_data_of_format_1_keeps_its_raw_means_even_when_prepared_again(tmp_path):
    source, out = own_videos(tmp_path / "videos", {"a": 2}), tmp_path / "out"
    plan = folder.plan(source, None, 16, FolderOptions(fps=5))
    written(replace(plan, standardise=False), out)
    before = (out / "manifest.json").read_text()
    assert json.loads(before)["format_version"] == 1 and "action_scale" not in before
    assert (prepared(source, out, fps=5) / "manifest.json").read_text() == before
    raw = training_actions(stream_of(out).training[0])
    assert raw.shape[1] == 2 and raw.mean() == pytest.approx(100, abs=3)
    assert training_actions(stream_of(out, standardise=True).training[0]).mean() == pytest.approx(0, abs=1e-5)
    assert read_manifest(written(plan, out, overwrite=True)).fingerprint != json.loads(before)["fingerprint"]


def test_a_trained_model_gets_new_data_as_it_got_the_old(tmp_path):
    out = prepared(own_videos(tmp_path / "videos", {"a": 2, "b": 2}), tmp_path / "out", fps=5)
    raw = stream_of(out, trained=ModelInput(2, {}))
    assert (raw.shape.action_size, raw.action_scales) == (2, {})
    learned = ActionScale(numbers=2, mean=[90, 90], std=[2, 2])
    stream = stream_of(out, trained=ModelInput(3, {"a": learned}))
    known, new = map(training_actions, stream.training)
    torch.testing.assert_close(known[:, :2], (training_actions(raw.training[0]) - 90) / 2)
    assert new.std(0, correction=0).tolist() == pytest.approx([1, 1, 0], abs=1e-5)


def test_validation_episodes_are_left_out_of_the_statistics_and_scaling_can_be_turned_off(tmp_path):
    def inflated(episode, length):
        return random_actions(episode, length) * (1000 if episode == 2 else 1)

    data = robots(write_set(tmp_path / "arm", actions=inflated), tmp_path / "out")
    stream = stream_of(data, split="val")
    assert training_actions(stream.training[0]).std(0, correction=0).tolist() == pytest.approx([1, 1])
    assert stream.scored[0][0]["actions"].abs().max() > 100
    raw = stream_of(data, standardise=False).training[0].action_sequence(0)
    np.testing.assert_array_equal(raw, random_actions(0, 12)[:-1])
