import json
import tarfile

import pytest
import torch
from builders import counting_plan, written

from cplvid.core.errors import UserError
from cplvid.data.clips import to_uint8
from cplvid.data.streams import open_stream, sample_clips


@pytest.fixture
def folder(tmp_path):
    return written(counting_plan(), tmp_path)


def opened(folder, **options):
    return open_stream(folder, **{"context": 4, "horizon": 3, "actions": True} | options)


def numbers(frames):
    return to_uint8(frames)[:, :, 0, 0, 0].long()


def starts(task):
    return [window.first_frame for window in task.windows]


def test_training_clips_start_anywhere_never_cross_a_sequence_and_keep_actions_in_step(folder):
    clips = sample_clips(opened(folder).training[:1], 200)
    frames = numbers(clips.frames)
    assert set(frames[:, 0].tolist()) == {0, 1, 2, 3, 4, 5, 40, 41, 42}
    assert (frames.diff() == 1).all()
    assert torch.equal(clips.actions[..., 0].long(), frames[:, :-1])


def test_the_context_and_its_halves_hold_the_right_frames(folder):
    task = opened(folder, context=5).scored[0]
    context, future = task.read(task.windows[:1], seed=0).split(5)
    first, second = context.halves()
    assert numbers(future).tolist() == [[105, 106, 107]]
    assert (numbers(first.frames).tolist(), numbers(second).tolist()) == ([[100, 101]], [[102, 103, 104]])
    assert first.actions[0, :, 0].tolist() == [100, 101, 102, 103]
    assert {name for name, one in vars(context).items() if one is not None} == {"frames", "actions"}


def test_test_clips_follow_the_stride_or_are_the_first_window(folder, tmp_path):
    assert starts(opened(folder).scored[0]) == [100, 105, 110, 115]
    assert starts(opened(folder, max_clips=2).scored[0]) == [100, 110]
    assert starts(opened(written(counting_plan(stride=None), tmp_path / "first")).scored[0]) == [100]


def test_validation_clips_are_held_out_of_training_and_are_no_test_clips(folder):
    stream = opened(folder, split="val")
    assert starts(stream.scored[0]) == [40]
    assert numbers(sample_clips(stream.training, 100).frames).max() == 11


def test_tasks_are_labelled_in_the_order_asked_for(folder):
    stream = opened(folder, tasks=["b", "a"])
    assert stream.training[0].sequences[0].source == "b.0.avi"
    assert sample_clips(stream.training[1:], 3).task.tolist() == [1, 1, 1]
    assert set(sample_clips(stream.training, 30).task.tolist()) == {0, 1}


def test_shuffling_gives_every_clip_the_actions_of_another(folder):
    batches = list(opened(folder).scored[0].batches(3, seed=0, shuffle_actions=True))
    assert torch.cat([numbers(clips.frames)[:, 0] for clips in batches]).tolist() == [100, 105, 110, 115]
    assert torch.cat([clips.actions[:, 0, 0] for clips in batches]).tolist() == [110, 115, 100, 105]


def test_mirroring_flips_some_clips_whole(tiny_data):
    clips = sample_clips(opened(tiny_data).training, 20)
    mirrored = clips.randomly_mirrored().frames
    kept, flipped = (
        (mirrored == frames).flatten(1).all(1) for frames in (clips.frames, clips.frames.flip(-1))
    )
    assert (kept ^ flipped).all()
    assert 3 < flipped.sum() < 17


@pytest.mark.parametrize("damage", ["cut between members", "one bit", "gone"])
def test_a_damaged_shard_is_named(folder, damage):
    path = folder / "b" / "train" / "shard-00000.tar"
    content = bytearray(path.read_bytes())
    with tarfile.open(path) as tar:
        members = tar.getmembers()
    if damage == "gone":
        path.unlink()
    elif damage == "one bit":
        content[members[1].offset_data + 200] ^= 1
        path.write_bytes(content)
    else:
        path.write_bytes(content[: members[3].offset])
    with pytest.raises(UserError, match=r"b.train.shard-00000\.tar is (damaged|missing)"):
        opened(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "Upgrade"),
        ({"tasks": [{"name": "../a", "test_stride": 1, "shards": {}}]}, "damaged"),
    ],
)
def test_a_manifest_that_cannot_be_followed_is_refused(folder, change, message):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(UserError, match=message):
        opened(folder)
