"""Finding a stream's changes from its clips."""

import pytest
import torch
from builders import random_clips

from cplvid.config.streams import DetectorSettings
from cplvid.data.clips import Clips, ClipShape
from cplvid.forecasting.detectors import AppearanceDetector, ErrorDetector
from cplvid.forecasting.strategies.experts.appearance import Appearance, Motion

SHAPE = ClipShape(context=2, horizon=2, channels=1, size=16, action_size=0)
DARK, GREY, LIGHT = 0.0, 0.4, 0.8


def scenes(*levels):
    clips = random_clips(SHAPE, len(levels))
    frames = 0.1 * clips.frames + torch.tensor(levels).view(-1, 1, 1, 1, 1)
    return Clips(frames, None, clips.task, clips.noise)


def alarms(batches, warm_up=8):
    detector = AppearanceDetector(SHAPE, DetectorSettings(warm_up=warm_up))
    for step, levels in enumerate(batches):
        detector.detect_change(scenes(*levels), step, None)
    return detector.spans()[1:]


def page_hinkley(values):
    detector = ErrorDetector(SHAPE, DetectorSettings(threshold=2))
    return [place for place, value in enumerate(values) if detector.rises(value)]


def test_a_rise_in_the_error_raises_one_alarm_at_its_third_value():
    assert page_hinkley([0] * 100 + [1] * 100) == [102]


def test_a_falling_error_raises_none():
    assert page_hinkley([-step / 10 for step in range(200)]) == []


def test_the_error_raises_none_before_thirty_values():
    assert page_hinkley([0] * 5 + [9] * 40) == [29]


def test_a_scene_that_returns_is_known_again():
    levels = [DARK] * 4 + [LIGHT] * 4 + [DARK] * 4 + [GREY] * 4
    assert alarms([level] * 4 for level in levels) == [(4, 1), (8, 0), (12, 2)]


@pytest.mark.parametrize(("draws_at_random", "found"), [(True, [(20, 1), (24, 0)]), (False, [])])
def test_a_still_scene_is_found_within_the_range_of_a_moving_camera(draws_at_random, found):
    def views(clips):
        return torch.rand(clips, 1, 1, 4, 4).repeat_interleave(4, -1).repeat_interleave(4, -2)

    detector, still = AppearanceDetector(SHAPE, DetectorSettings(), draws_at_random), views(1)
    for step in range(28):
        clips = random_clips(SHAPE, 16)
        frames = (still if 20 <= step < 24 else views(16)).expand_as(clips.frames)
        detector.detect_change(Clips(frames, None, clips.task, clips.noise), step, None)
    assert detector.spans()[1:] == found


def test_a_few_odd_clips_start_no_task():
    assert alarms([[DARK] * 4] * 4 + [[DARK, DARK, LIGHT, LIGHT]] * 4 + [[DARK] + [LIGHT] * 3]) == [(8, 1)]


def test_a_task_is_not_left_for_a_new_one_while_it_warms_up():
    assert alarms([[DARK] * 4] * 2 + [[LIGHT] * 4] * 4, warm_up=16) == []


@pytest.mark.parametrize("kind", [Appearance, Motion])
def test_a_gaussian_that_is_fitted_batch_by_batch_is_that_of_all_batches(kind):
    batches = [scenes(*[level] * clips).frames * scale for level, clips, scale in ((0, 3, 1), (0.2, 5, 0.5))]
    whole, running = kind(SHAPE), kind(SHAPE, running=True)
    whole.add_task(batches)
    for batch in batches:
        running.update(0, batch)
    torch.testing.assert_close(running(batches[0][:, :2]), whole(batches[0][:, :2]), rtol=1e-3, atol=1e-3)
