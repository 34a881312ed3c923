"""Every row gets its own frame, or its episode is skipped."""

import numpy as np
import pytest
from lerobot_sets import TOP, change_rows, marks_of, painted, read_plan, write_mp4, write_set

from cplvid.core.errors import UnusableFile, UserError
from cplvid.data.manifest import Framing
from cplvid.ingest.sources.lerobot.one_episode import RobotEpisode
from cplvid.ingest.sources.lerobot.source import plan

FPS, LENGTH, EPISODES = 10, 20, range(3)
ALL = range(LENGTH)
FROM, TO = f"videos/{TOP}/from_timestamp", f"videos/{TOP}/to_timestamp"


def robot(root, version="v3.0", **options):
    """Its actions say which row they are, as its pictures do."""

    def actions(episode, length):
        return np.float32([[episode, row] for row in range(length)])

    return write_set(root, version, [LENGTH] * 3, fps=FPS, actions=actions, **options)


def relist(root, change):
    change_rows(next(root.glob("meta/episodes/*/*")), lambda rows: [row | change(row) for row in rows])


def refilm(root, shown, rate=FPS, times=None, measured=True):
    """Write the shared video again with these frames of each episode, and list the times that they take."""
    frames = [painted(episode, frame, 0) for episode in EPISODES for frame in shown[episode]]
    write_mp4(next(root.rglob("*.mp4")), frames, rate, times=times)
    ends = np.cumsum([0, *map(len, shown)]) / rate
    if measured:
        relist(root, lambda row: {FROM: ends[row["episode_index"]], TO: ends[row["episode_index"] + 1]})


def trim(root, kept, change=lambda row, place: row):
    """Keep these rows of each episode, and leave the videos whole."""
    for path in root.glob("data/*/*"):
        change_rows(
            path,
            lambda rows: [
                change(row, kept.index(row["frame_index"])) for row in rows if row["frame_index"] in kept
            ],
        )
    if (listing := root / "meta/episodes.jsonl").exists():
        listing.write_text(listing.read_text().replace(f'"length": {LENGTH}', f'"length": {len(kept)}'))
    else:
        relist(root, lambda row: {"length": len(kept)})


def skipped_of(root):
    """Check that `prepare` and `predict` pair each row with its own frame, and skip the same episodes."""
    usable, skipped = read_plan(plan(root, fps=FPS))
    for episode, [sequence] in usable.items():
        rows = [(episode, int(row), 0) for row in (*sequence.actions[:, 1], sequence.actions[-1, 1] + 1)]
        assert marks_of(sequence.frames) == rows
        alone = RobotEpisode(root, episode, None)
        np.testing.assert_array_equal(list(alone.each_frame(Framing(size=64), set())), sequence.frames)
        np.testing.assert_array_equal(alone.actions(), sequence.actions)
    for episode in skipped:
        with pytest.raises((UnusableFile, UserError)):
            next(RobotEpisode(root, episode, None).each_frame(Framing(size=64), set()))
    return skipped


@pytest.mark.parametrize("lost", [1, 3])
@pytest.mark.parametrize("episode", EPISODES)
def test_an_episode_that_lost_frames_is_not_filled_from_the_next(tmp_path, episode, lost):
    short = [*range(8), *range(8 + lost, LENGTH)]
    refilm(robot(tmp_path), [short if one == episode else ALL for one in EPISODES])
    assert list(skipped_of(tmp_path)) == [episode]


def test_nor_from_one_that_is_no_longer_listed(tmp_path):
    refilm(robot(tmp_path), [ALL, ALL[1:], ALL])
    change_rows(next(tmp_path.glob("meta/episodes/*/*")), lambda rows: rows[:2])
    assert list(skipped_of(tmp_path)) == [1]


def test_frames_lost_at_an_unknown_place_cost_the_whole_video(tmp_path):
    refilm(robot(tmp_path), [ALL[1:], ALL, ALL], measured=False)
    assert list(skipped := skipped_of(tmp_path)) == [0, 1, 2]
    assert "5.90 s" in skipped[0] and "6.00 s" in skipped[0]


@pytest.mark.parametrize("lost", [0, 25])
def test_a_gap_in_the_videos_clock_costs_only_its_episode(tmp_path, lost):
    shown = [[frame for frame in ALL if episode * LENGTH + frame != lost] for episode in EPISODES]
    refilm(robot(tmp_path), shown, times=[time for time in range(60) if time != lost], measured=False)
    assert list(skipped_of(tmp_path)) == [lost // LENGTH]


@pytest.mark.parametrize("measured", [True, False])
@pytest.mark.parametrize(("rate", "first"), [(12, 0), (30, 0), (7, 0), (9.9, 0), (FPS, 5), (12, 5)])
def test_a_shared_video_may_have_another_rate_or_a_late_clock(tmp_path, rate, first, measured):
    refilm(robot(tmp_path), [ALL] * 3, rate, range(first, first + 60), measured)
    assert not skipped_of(tmp_path)


def test_the_listed_times_may_follow_a_late_clock(tmp_path):
    refilm(robot(tmp_path), [ALL] * 3, times=range(5, 65))
    relist(tmp_path, lambda row: {FROM: row[FROM] + 0.5, TO: row[TO] + 0.5})
    assert not skipped_of(tmp_path)


@pytest.mark.parametrize("end", [lambda row: row[TO] - 1 / FPS, lambda row: None])
def test_to_timestamp_may_be_the_last_frames_time_or_absent(tmp_path, end):
    refilm(robot(tmp_path), [ALL, ALL[1:], ALL])
    relist(tmp_path, lambda row: {TO: end(row)})
    assert list(skipped_of(tmp_path)) == [1]


def test_episodes_that_claim_the_same_seconds_are_both_skipped(tmp_path):
    relist(robot(tmp_path, per_file={TOP: 2}), lambda row: {f"videos/{TOP}/file_index": 0})
    assert list(skipped := skipped_of(tmp_path)) == [0, 2]
    assert "same seconds" in skipped[0]


@pytest.mark.parametrize("version", ["v2.0", "v2.1", "v3.0"])
@pytest.mark.parametrize("kept", [ALL[5:], ALL[:15], ALL[1:18]])
@pytest.mark.parametrize(
    "change",
    [
        lambda row, place: row,
        lambda row, place: row | {"frame_index": place},
        lambda row, place: row | {"timestamp": row["timestamp"] + 0.03 * (place % 2)},
        lambda row, place: {key: row[key] for key in row if key != "timestamp"},
    ],
)
def test_trimmed_rows_are_paired_by_time(tmp_path, version, kept, change):
    trim(robot(tmp_path, version), kept, change)
    assert not skipped_of(tmp_path)


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
@pytest.mark.parametrize(
    ("kept", "change"),
    [
        ([*range(7), *range(10, LENGTH)], lambda row, place: row | {"frame_index": place}),
        (ALL[5:], lambda row, place: row | {"timestamp": place / FPS}),
        (ALL[5:], lambda row, place: row | {"timestamp": row["timestamp"] + 0.5}),
        (ALL[5:], lambda row, place: row | {"timestamp": float("nan")}),
    ],
)
def test_trimmed_rows_whose_times_do_not_fit_are_skipped(tmp_path, version, kept, change):
    trim(robot(tmp_path, version), kept, change)
    assert ["timestamp" in reason for reason in skipped_of(tmp_path).values()] == [True] * 3


def test_rows_that_reach_past_to_timestamp_are_skipped(tmp_path):
    trim(robot(tmp_path), ALL[5:])
    relist(tmp_path, lambda row: {TO: row[TO] - 0.5})
    assert ["to_timestamp" in reason for reason in skipped_of(tmp_path).values()] == [True] * 3


def test_a_faster_video_gives_the_frame_at_each_rows_time(tmp_path):
    refilm(robot(tmp_path), [[frame for row in ALL for frame in (row, 99, 99)]] * 3, 3 * FPS)
    assert not skipped_of(tmp_path)


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_with_a_frame_for_each_row_a_wall_clock_does_no_harm(tmp_path, version):
    trim(robot(tmp_path, version), ALL, lambda row, place: row | {"timestamp": 0.2 + 0.13 * place})
    assert not skipped_of(tmp_path)


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_trimmed_rows_take_their_embedded_images_along(tmp_path, version):
    trim(robot(tmp_path, version, images=True), ALL[5:])
    assert not skipped_of(tmp_path)


def test_an_episode_with_more_rows_than_its_length_is_skipped(tmp_path):
    relist(robot(tmp_path), lambda row: {"length": LENGTH - 3 * (row["episode_index"] == 1)})
    assert list(skipped_of(tmp_path)) == [1]
