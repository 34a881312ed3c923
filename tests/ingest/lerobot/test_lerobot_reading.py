"""An episode's frames and actions, and what makes it unusable."""

import av
import numpy as np
import pytest
from lerobot_sets import (
    TOP,
    change_rows,
    episode_file,
    marks_of,
    painted,
    random_actions,
    read_plan,
    write_mp4,
    write_set,
)

from cplvid.core.errors import UserError
from cplvid.data.manifest import Framing
from cplvid.ingest.sources.lerobot.source import plan
from cplvid.ingest.video.footage import each_frame


def read(root, **options):
    return read_plan(plan(root, **options))


def numbers(sequence):
    return [frame for _, frame, _ in marks_of(sequence.frames)]


@pytest.mark.parametrize("images", [False, True])
def test_an_episode_that_starts_between_key_frames_has_its_own_first_and_last_frame(tmp_path, images):
    assert int(123 / 30 * 30) == 122
    write_set(tmp_path, "v3.0", (123, 25, 12), fps=30, key_every=10, images=images)
    [sequence] = read(tmp_path, fps=30)[0][1]
    assert marks_of(sequence.frames) == [(1, frame, 0) for frame in range(25)]


def test_a_shared_video_with_reordered_frames_is_entered_at_any_frame(tmp_path):
    write_set(tmp_path, "v3.0", lengths := [13] * 12, fps=30)
    frames = [painted(episode, frame, 0) for episode in range(12) for frame in range(13)]
    write_mp4(next(tmp_path.rglob("*.mp4")), frames, 30, 12, x264=":open-gop=1:bframes=3:b-adapt=0")
    usable, _ = read(tmp_path, fps=30)
    assert [mark for [one] in usable.values() for mark in marks_of(one.frames)] == [
        (episode, frame, 0) for episode in range(len(lengths)) for frame in range(13)
    ]


def test_an_episode_that_starts_after_its_video_has_ended_is_skipped(tmp_path):
    write_set(tmp_path, "v3.0")
    late = {f"videos/{TOP}/from_timestamp": 900.0}
    change_rows(next(tmp_path.glob("meta/episodes/*/*")), lambda rows: [*rows[:2], rows[2] | late])
    usable, skipped = read(tmp_path)
    assert list(usable) == [0, 1] and "from_timestamp" in skipped[2]


def test_damage_in_a_shared_video_costs_only_the_episodes_that_it_touches(tmp_path):
    write_set(tmp_path, "v3.0", (20, 20, 20, 20))
    with av.open(path := next(tmp_path.rglob("*.mp4"))) as container:
        packets = [(packet.pos, packet.size) for packet in container.demux()]
    data, (start, size) = bytearray(path.read_bytes()), packets[10]
    data[start : start + size] = b"\xff" * size
    path.write_bytes(data[: packets[70][0] + 3])
    usable, skipped = read(tmp_path)
    assert list(usable) == [1, 2]  # so they were sought, and not decoded from the start
    assert all("damaged" in skipped[episode] for episode in (0, 3))


@pytest.mark.parametrize(
    ("rate", "fps"), [(30, 5), (12, 5), (29.97, 5), (7, 5), (5.05, 5), (25, 10), (10, 4)]
)
def test_the_frames_are_those_that_predict_takes_from_the_same_video(tmp_path, rate, fps):
    write_set(tmp_path, lengths=[90], fps=rate)
    [sequence] = read(tmp_path, fps=fps)[0][0]
    frames = each_frame(episode_file(tmp_path, 0, "mp4"), Framing(size=64, fps=fps))
    np.testing.assert_array_equal(sequence.frames, [frame for frame in frames if frame is not None])
    assert len(set(numbers(sequence))) == len(sequence.frames)


def test_the_actions_between_kept_frames_are_averaged_and_joined_in_their_own_units(tmp_path):
    write_set(tmp_path, lengths=[30], fps=12, actions=lambda _, length: 100.0 * np.arange(length)[:, None])
    [sequence] = read(tmp_path)[0][0]
    assert numbers(sequence) == [0, 2, 5, 7, 10, 12, 14, 17, 19, 22, 24, 26, 29]
    assert sequence.actions[:3].tolist() == [[50], [300], [550]]
    np.testing.assert_allclose(sequence.joined[:3], [[100 / 2.4, 100], [900 / 2.4, 400], [1100 / 2.4, 600]])


def test_a_dot_moves_by_the_action_of_its_own_row(tmp_path):
    moves = np.random.default_rng(0).integers(-3, 4, (30, 2))
    places = 32 + np.cumsum([[0, 0], *moves], 0)

    def dot(episode, frame, camera):
        picture = np.zeros((64, 64, 3), np.uint8)
        picture[tuple(places[frame])] = 255
        return picture

    write_set(tmp_path, lengths=[30], paint=dot, actions=lambda *_: moves.astype(np.float32))
    [sequence] = read(tmp_path)[0][0]
    seen = np.diff([divmod(frame.sum(2).argmax(), 64) for frame in sequence.frames], axis=0)
    np.testing.assert_array_equal(seen, sequence.actions)
    assert abs(seen[1:] - sequence.actions[:-1]).mean() > 1
    assert sequence.joined is None


def test_the_whole_frame_is_resized_with_antialiasing(tmp_path):
    picture = np.zeros((256, 512, 3), np.uint8)
    picture[:, ::8], picture[:, :32] = 240, (255, 0, 0)
    write_set(tmp_path, lengths=[12], images=True, paint=lambda *_: picture)
    [sequence] = read(tmp_path)[0][0]
    assert sequence.frames.shape == (12, 64, 64, 3)
    assert sequence.frames[0, 30, [0, 30]].tolist() == [[255, 0, 0], [30, 30, 30]]


@pytest.mark.parametrize(("shape", "width"), [((), 1), ((3,), 3), ((2, 3), 6)])
def test_an_action_is_a_scalar_or_a_list_of_any_depth(tmp_path, shape, width):
    rows = np.arange(12.0 * width).reshape(12, *shape)
    write_set(tmp_path, lengths=[12], action_column="actions")
    change_rows(episode_file(tmp_path, 0, "parquet"), lambda _: [{"actions": row} for row in rows.tolist()])
    np.testing.assert_array_equal(read(tmp_path)[0][0][0].actions, rows.reshape(12, width)[:-1])


def test_a_set_without_actions_names_its_numeric_columns_and_can_be_read_as_video(tmp_path):
    write_set(tmp_path, action_column="left_arm")
    with pytest.raises(UserError, match=r"numeric columns are: left_arm\. Add --no-actions"):
        plan(tmp_path)
    [sequence] = read(tmp_path, no_actions=True, grey=True)[0][0]
    assert (sequence.actions, sequence.joined, sequence.frames.shape) == (None, None, (12, 64, 64, 1))


def test_a_long_episode_comes_in_sequences_that_hold_each_clip_once(tmp_path, monkeypatch):
    monkeypatch.setattr("cplvid.ingest.video.pieces.SEQUENCE_BYTES", 30 * 3 * 64**2)
    write_set(tmp_path, lengths=[140], fps=10)
    sequences, rows = read(tmp_path)[0][0], random_actions(0, 140)
    assert [(one.first_frame, len(one.frames)) for one in sequences] == [
        (0, 30),
        (19, 30),
        (38, 30),
        (57, 13),
    ]
    for one in sequences:
        assert numbers(one) == [2 * (one.first_frame + place) for place in range(len(one.frames))]
        np.testing.assert_array_equal(one.joined[:, 2:], rows[numbers(one)[:-1] + np.array(1)])


def test_a_video_of_just_the_episodes_frames_may_have_another_rate(tmp_path):
    write_set(tmp_path, lengths=[14])
    write_mp4(episode_file(tmp_path, 0, "mp4"), [painted(0, frame, 0) for frame in range(14)], 30)
    assert numbers(read(tmp_path)[0][0][0]) == list(range(14))


def refilm(frames):
    pictures = [painted(1, frame, 0) for frame in frames]
    return lambda root: write_mp4(episode_file(root, 1, "mp4"), pictures, 5, times=list(frames))


def rewrite(change):
    return lambda root: change_rows(episode_file(root, 1, "parquet"), change)


def with_cell(column, value):
    return rewrite(lambda rows: [*rows[:3], rows[3] | {column: value}, *rows[4:]])


@pytest.mark.parametrize(
    ("images", "damage", "reason"),
    [
        (False, lambda root: episode_file(root, 1, "mp4").unlink(), "episode_000001.mp4 is missing"),
        (False, lambda root: episode_file(root, 1, "mp4").write_text("text"), "cannot be decoded"),
        (False, lambda root: episode_file(root, 1, "parquet").unlink(), "episode_000001.parquet is missing"),
        (False, lambda root: episode_file(root, 1, "parquet").write_text("text"), "parquet is damaged"),
        (False, refilm(range(13)), "its video ends after 13 of 14 frames"),
        (False, refilm([*range(6), *range(7, 14)]), "its video lacks frame 6 of 14"),
        (False, rewrite(lambda rows: rows[:-1]), "it has 13 rows for 14 frames"),
        (False, with_cell("frame_index", 2), "its rows go from frame 2 to frame 2"),
        (False, with_cell("action", [0, float("nan")]), "the action of step 3 is not a number"),
        (False, with_cell("action", [0, 1e300]), "the action of step 3 is not a number"),
        (False, with_cell("action", None), "does not hold as many numbers in every row"),
        (False, rewrite(lambda rows: [row | {"action": "up"} for row in rows]), "does not hold as many"),
        (False, rewrite(lambda rows: [row | {"action": [0.5]} for row in rows]), "have 1 numbers"),
        (False, rewrite(lambda rows: [{"state": 0} for _ in rows]), "has no column action"),
        (True, with_cell(TOP, {"bytes": None, "path": "a.png"}), "holds no picture for frame 3"),
        (True, with_cell(TOP, {"bytes": b"text", "path": "a.png"}), "its image 3 is damaged"),
    ],
)
def test_an_unusable_episode_is_skipped_with_its_reason(tmp_path, images, damage, reason):
    damage(write_set(tmp_path, lengths=(12, 14, 12), images=images))
    usable, skipped = read(tmp_path)
    assert (list(usable), list(skipped)) == ([0, 2], [1])
    assert reason in skipped[1]


def test_the_last_action_is_not_used_and_need_not_be_a_number(tmp_path):
    write_set(tmp_path, lengths=[12], actions=lambda *_: np.array([[1.0]] * 11 + [[np.nan]]))
    assert read(tmp_path)[0][0][0].actions.tolist() == [[1]] * 11


def test_an_episode_is_black_only_if_no_pixel_of_any_frame_is_above_8(tmp_path):
    def dark(episode, frame, camera):
        picture = np.full((128, 128, 3), 8, np.uint8)
        picture[5, 5, 2] += (episode, frame) == (1, 7)  # a frame that is dropped
        return picture

    write_set(tmp_path, lengths=(24, 24, 22), fps=10, images=True, paint=dark)
    usable, skipped = read(tmp_path)
    assert list(usable) == [1]
    assert skipped == {
        0: "it is black in every frame",
        2: "it is too short: it gives 11 frames, and a clip has 12. Raise --fps",
    }
