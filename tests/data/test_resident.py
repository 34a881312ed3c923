"""Frames that stay on the device."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from builders import CPU

from cplvid.core.noise import Noise
from cplvid.data import resident
from cplvid.data.resident import resident_clips
from cplvid.data.streams import TrainingTask, open_stream
from cplvid.data.value_range import ValueRange
from cplvid.data.visits import StreamDraws, Visit
from cplvid.data.windows import is_from_stream, read_clips

PLENTY = 10**9


def bits(clips):
    return [(one.shape, one.stride(), np.asarray(one).tobytes()) for one in clips.tensors()]


@pytest.mark.parametrize(
    ("options", "values"),
    [
        ({"actions": True, "standardise": True}, False),
        ({"frame_size": 24}, False),
        ({"frame_size": "20x27"}, False),
        ({"frame_size": "20x27"}, True),
    ],
)
def test_resident_clips_are_those_from_disk_bit_for_bit(tiny_data, monkeypatch, options, values):
    monkeypatch.setattr(resident, "FRAMES_AT_ONCE", 7)
    stream = open_stream(tiny_data, context=2, horizon=3, **options)
    shape = replace(stream.shape, value_range=ValueRange(low=[3] * 3, high=[200] * 3) if values else None)
    tasks = [TrainingTask(task.name, task.index, task.sequences[:2], shape) for task in stream.training]
    held = resident_clips(tasks, PLENTY, PLENTY, CPU)
    windows = [task.window(number) for task in tasks for number in (0, len(task) // 2, len(task) - 1)]
    expected = read_clips(windows, shape, Noise.fresh(len(windows)))
    clips = held.clips(held.starts(windows), expected.task, expected.noise)
    assert bits(clips) == bits(expected)
    assert is_from_stream(clips.frames)
    assert held.frames.dtype == (torch.float32 if values else torch.uint8)


def test_frames_stream_if_they_do_not_fit_or_few_are_drawn(tiny_data):
    tasks = open_stream(tiny_data, context=2, horizon=3, actions=True).training[:1]
    held = resident_clips(tasks, PLENTY, PLENTY, CPU)
    size = held.frames.nbytes + held.actions.nbytes
    assert resident_clips(tasks, PLENTY, size, CPU)
    assert not resident_clips(tasks, PLENTY, size - 1, CPU)
    assert not resident_clips(tasks, len(held.frames) // 5 - 1, PLENTY, CPU)


@pytest.mark.parametrize("ramps", [(0, 0), (6, 0), (0, 6), (6, 6)])
def test_only_the_tasks_that_a_visit_draws_from_are_held(tiny_data, ramps):
    tasks = open_stream(tiny_data, context=2, horizon=3).training
    visits = [Visit(task.name, 10 * k, 10, (0, *ramps)[k]) for k, task in enumerate(tasks)]
    draws = StreamDraws(visits, tasks, 32, single_pass=False)
    for number, visit in enumerate(visits):
        drawn = {window.task for step in range(visit.start, visit.stop) for window in draws.windows(step)}
        assert {task.index for task in draws.tasks_drawn(range(number, number + 1))} == drawn
