import pytest
import torch
from builders import tiny_recipe

from cplvid.config.forecasting import TrainingSettings
from cplvid.core.errors import UserError
from cplvid.core.noise import Noise
from cplvid.data.augmentation import augmented, jittered
from cplvid.data.clips import Clips

NOISE = Noise(torch.arange(200))


def test_a_still_clip_stays_still_and_each_clip_is_changed_in_its_own_way():
    frames = torch.rand(1, 1, 1, 16, 16, generator=torch.Generator().manual_seed(0)).expand(200, 3, 1, 16, 16)
    changed = jittered(frames, NOISE, 1)
    assert not changed.diff(dim=1).any()
    assert len(changed[:, 0].flatten(1).unique(dim=0)) == 200
    torch.testing.assert_close(jittered(frames[5:7], NOISE[5:7], 1), changed[5:7])
    torch.testing.assert_close(jittered(frames, NOISE, 0), frames)


def test_a_square_is_moved_and_zoomed_within_the_limits_and_stays_sharp():
    frames = torch.full((200, 1, 1, 64, 64), 0.25)
    frames[..., 22:42, 22:42] = 0.75
    changed = jittered(frames, NOISE, 1)
    assert all(len(clip.unique()) == 2 for clip in changed)
    square = (changed == changed.amax((3, 4), keepdim=True))[:, 0, 0]
    widths = square.any(1).sum(1)
    assert 14 <= widths.min() <= 16 and 26 <= widths.max() <= 28
    for across in (square.any(1), square.any(2)):
        offsets = (across * torch.arange(64)).sum(1) / across.sum(1) - 31.5
        assert 7 < offsets.max() < 12 and 7 < -offsets.min() < 12


def test_with_neither_key_the_clips_are_left_alone():
    clips = Clips(torch.zeros(2, 1, 1, 4, 4), None, torch.zeros(2), NOISE[:2])
    assert augmented(clips, TrainingSettings()) is clips


def test_jitter_is_refused_with_actions():
    with pytest.raises(UserError, match="zoom frames but not their actions"):
        tiny_recipe({"training.jitter": 1})
