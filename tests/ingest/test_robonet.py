import hashlib

import h5py
import numpy as np
import pytest
from builders import write_trajectory

from cplvid.core.errors import UnusableFile
from cplvid.ingest.sources.robonet import source as robonet

ORANGE = np.broadcast_to(np.array([220, 120, 20], np.uint8), (4, 24, 32, 3))


def read(path):
    [sequence] = robonet.read_trajectory(path, 64, all_cameras=False)
    return sequence


def test_the_split_takes_every_fifth_of_the_first_4800_by_hash():
    names = [f"penn_traj{number}.hdf5" for number in range(5000)]
    by_hash = sorted(names, key=lambda name: hashlib.sha256(name.encode()).hexdigest())
    split = robonet.split_lab(names)
    assert (len(split["train"]), len(split["test"])) == (3840, 960)
    assert split["test"][:2] == [by_hash[1], by_hash[6]]
    assert {*split["train"], *split["test"]} == set(by_hash[:4800])


def test_every_tenth_training_trajectory_validates(tmp_path):
    for number in range(26):
        write_trajectory(tmp_path / f"penn_{number}.hdf5", ORANGE, np.zeros((3, 5)), encoding="jpg")
    (tmp_path / "mit_0.hdf5").touch()
    plan = robonet.plan(tmp_path)
    held_out = [(place, one.side) for place, one in enumerate(plan.recordings) if one.validation]
    assert held_out == [(9, "train"), (19, "train")]
    assert list(plan.skipped) == ["mit_0.hdf5"]


@pytest.mark.parametrize("encoding", ["mp4", "jpg"])
@pytest.mark.parametrize(("image_format", "colour"), [("RGB", [220, 120, 20]), ("BGR", [20, 120, 220])])
def test_frames_come_out_as_rgb(tmp_path, encoding, image_format, colour):
    frames = read(
        write_trajectory(tmp_path / "a.hdf5", ORANGE, np.zeros((3, 5)), encoding, image_format)
    ).frames
    assert frames.shape == (4, 64, 64, 3)
    np.testing.assert_allclose(frames[2, 30, 30], colour, atol=2)


def test_an_action_after_the_last_frame_is_dropped(tmp_path):
    actions = np.arange(20.0).reshape(4, 5)
    assert (
        read(write_trajectory(tmp_path / "a.hdf5", ORANGE, actions)).actions.tolist() == actions[:3].tolist()
    )


def test_two_columns_are_padded_with_zeros(tmp_path):
    actions = read(write_trajectory(tmp_path / "a.hdf5", ORANGE, np.ones((3, 2)))).actions
    assert actions.tolist() == [[1, 1, 0, 0, 0]] * 3


@pytest.mark.parametrize("gripper", [(0, 100, [90, 10, 60, 40]), (-1, 1, [1, -1, 0.2, -0.2])])
def test_autograsp_reads_the_next_gripper_state_against_its_bounds(tmp_path, gripper):
    actions = read(write_trajectory(tmp_path / "a.hdf5", ORANGE, np.zeros((3, 4)), gripper=gripper)).actions
    assert actions[:, 4].tolist() == [-1, 1, -1]


def test_a_recorded_fifth_action_is_kept_under_autograsp(tmp_path):
    path = write_trajectory(tmp_path / "a.hdf5", ORANGE, np.full((3, 5), 0.25), gripper=(0, 1, [0, 1, 0, 1]))
    assert (read(path).actions == 0.25).all()


@pytest.mark.parametrize("place", ["metadata", "misc", "metadata, and others in env"])
def test_the_bounds_may_lie_in_the_metadata(tmp_path, place):
    path = write_trajectory(tmp_path / "a.hdf5", ORANGE, np.zeros((3, 4)), gripper=(0, 1, [90, 10, 60, 40]))
    with h5py.File(path, "a") as file:
        file["metadata"].attrs["primitives"] = np.bytes_("autograsp")
        for key, bound in (("low_bound", 0), ("high_bound", 100)):
            (file.require_group("misc") if place == "misc" else file["metadata"].attrs)[key] = [0, 0, bound]
            if "env" not in place:
                del file["env"][key]
    assert read(path).actions[:, 4].tolist() == [-1, 1, -1]


@pytest.mark.parametrize(
    ("states", "rows", "frames"), [(4, 2, 3), (3, 3, 3), (6, 5, 4), (4, 7, 4), (2, 3, 2)]
)
def test_the_shortest_of_frames_states_and_actions_sets_the_length(tmp_path, states, rows, frames):
    actions = np.arange(4.0 * rows).reshape(rows, 4)
    with h5py.File(write_trajectory(tmp_path / "a.hdf5", ORANGE, actions, gripper=(0, 1, 0)), "a") as file:
        del file["env/state"]
        file["env/state"] = np.arange(states)[:, None].repeat(5, 1) % 2
    sequence = read(tmp_path / "a.hdf5")
    assert len(sequence.frames) == frames
    assert sequence.actions.tolist() == [[*actions[step], (1, -1)[step % 2]] for step in range(frames - 1)]


def test_a_video_that_is_shorter_than_it_declares_is_damaged(tmp_path):
    with h5py.File(write_trajectory(tmp_path / "a.hdf5", ORANGE, np.zeros((3, 5))), "a") as file:
        file["env/cam0_video/frames"].attrs["T"] = 5
    with pytest.raises(UnusableFile, match="4 of 5"):
        read(tmp_path / "a.hdf5")


@pytest.mark.parametrize(
    ("actions", "reason"), [(np.full((3, 5), np.nan), "not numbers"), (np.zeros((0, 5)), "no two frames")]
)
def test_bad_actions_are_refused(tmp_path, actions, reason):
    with pytest.raises(UnusableFile, match=reason):
        read(write_trajectory(tmp_path / "a.hdf5", ORANGE, actions))


def test_a_gripper_state_that_is_no_number_is_refused(tmp_path):
    with pytest.raises(UnusableFile, match="gripper states"):
        read(
            write_trajectory(tmp_path / "a.hdf5", ORANGE, np.zeros((3, 4)), gripper=(0, 1, [0, np.nan, 0, 0]))
        )


def test_a_missing_key_and_an_empty_file_are_refused(tmp_path):
    with h5py.File(write_trajectory(tmp_path / "a.hdf5", ORANGE, np.zeros((3, 5))), "a") as file:
        del file["policy"]
    (tmp_path / "b.hdf5").touch()
    for path in tmp_path.iterdir():
        with pytest.raises(UnusableFile, match="not a whole RoboNet trajectory"):
            read(path)


def test_the_real_sample_reads_whole(samples):
    plan = robonet.plan(samples / "robonet")
    sequences = {one.source: one.read()[0] for one in plan.deliver(plan.recordings)}
    assert sorted(len(sequence.frames) for sequence in sequences.values()) == [15, 20, 31, 31, 31, 31, 31]
    assert all(sequence.actions.shape == (len(sequence.frames) - 1, 5) for sequence in sequences.values())
    red, _, blue = sequences["stanford_fetch_traj464.hdf5"].frames.mean((0, 1, 2))
    with h5py.File(samples / "robonet" / "stanford_fetch_traj464.hdf5") as file:
        assert file["env/cam0_video/frames"].attrs["image_format"] == "BGR"
    assert red > blue  # its floor is brown
