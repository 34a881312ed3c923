"""States and further cameras from their sources to shards. Each value says which frame it is of."""

import h5py
import numpy as np
import pytest
from builders import written
from lerobot_sets import TOP, WRIST, change_rows, episode_file, marks_of, read_plan, write_set, write_states

from cplvid import api
from cplvid.core.errors import UserError
from cplvid.data.manifest import read_manifest
from cplvid.data.streams import open_stream
from cplvid.ingest.sources.dispatch import plan_for

SIDE = "observation.images.side"
ASKED = {"states": True, "views": ["wrist"]}


def robots(source, **options):
    return plan_for("lerobot", source, frame_size=32, clip_length=3, **options)


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_a_kept_frame_has_the_state_and_the_views_of_its_own_row(tmp_path, monkeypatch, version):
    monkeypatch.setattr("cplvid.ingest.video.pieces.SEQUENCE_BYTES", 0)  # so that an episode has pieces
    cameras = (TOP, WRIST, SIDE)
    root = write_states(write_set(tmp_path, version, (24, 20), fps=12, cameras=cameras, per_file={WRIST: 1}))
    usable, skipped = read_plan(robots(root, states=True, views=["side", "wrist"]))
    assert not skipped and len(usable[0]) > 1
    for episode, pieces in usable.items():
        for piece in pieces:
            numbers = [number for _, number, _ in marks_of(piece.frames)]
            assert {*np.diff(numbers)} <= {2, 3}
            assert piece.states.tolist() == [[episode, number, 7] for number in numbers]
            for place, camera in enumerate((2, 1)):
                assert marks_of(piece.views[:, place]) == [(episode, number, camera) for number in numbers]


def test_an_episode_with_a_bad_state_or_view_is_skipped_only_if_they_are_asked_for(tmp_path):
    root = write_states(write_set(tmp_path, lengths=[4] * 5, cameras=(TOP, WRIST)))
    for episode, state in ((1, [0, np.nan, 0]), (2, [0.0, 0.0])):
        table = episode_file(root, episode, "parquet")
        change_rows(table, lambda rows, state=state: [row | {"observation.state": state} for row in rows])
    next(root.rglob(f"{WRIST}/episode_000003.mp4")).unlink()
    skipped = read_plan(robots(root, **ASKED))[1]
    assert skipped.keys() == {1, 2, 3}
    assert "not a number" in skipped[1] and "2 numbers" in skipped[2] and WRIST in skipped[3]
    usable, skipped = read_plan(robots(root))
    assert not skipped and not usable[0][0].sensors


def test_a_robot_with_less_is_padded_and_what_none_has_is_refused(tmp_path):
    write_states(write_set(tmp_path / "sets/a", lengths=(4, 4), cameras=(TOP, WRIST)), width=4)
    plain = write_set(tmp_path / "sets/b", lengths=(4, 4))
    with pytest.raises(UserError, match=r"b has no column `observation\.state`"):
        robots(tmp_path / "sets", states=True)
    with pytest.raises(UserError, match="'elbow'"):
        robots(tmp_path / "sets", views=["wrist", "elbow"])
    write_states(plain)
    stream = open_stream(written(robots(tmp_path / "sets", **ASKED), tmp_path / "out"), context=2, horizon=1)
    a, b = (task[1] for task in stream.training)
    assert (a["states"][0].tolist(), b["states"][0].tolist()) == ([0, 1, 7, 7], [0, 1, 7, 0])
    assert a["views"].min() > 0 and not b["views"].any()
    assert any(note.startswith("b has 0 of 1") for note in stream.manifest.notes)


def arrays(**changes):
    times = np.arange(36.0).reshape(3, 12)
    frames = np.float32(times[..., None, None] + np.zeros((8, 8)))
    return {"frames": frames, "states": np.stack([times, -times], -1), "wrist": frames + 100} | changes


def from_files(folder, **options):
    plan = plan_for("arrays", folder, axes="NTHW", clip_length=3, levels=(0, 100), **options)
    return written(plan, folder.with_name("out"), overwrite=True)


def from_memory(given, out, **options):
    return api.prepare_arrays(given, out, axes="NTHW", clip_length=3, value_range=(0, 100), **options)


def test_every_form_of_arrays_gives_the_same_aligned_data(tmp_path):
    given = arrays()
    stream = open_stream(from_memory({"a": given}, tmp_path / "memory", **ASKED), context=2, horizon=1)
    for clip in (*stream.training[0], *stream.scored[0]):
        times = 100 * clip["frames"][:, 0, 8, 8].numpy()
        assert clip["states"][:, 0].numpy() == pytest.approx(times)
        assert 100 * clip["views"][:, 0, 0, 8, 8].numpy() == pytest.approx(times + 100)
        assert clip["frames"][..., 0].isnan().all() and not clip["views"][..., 0].any()  # the padding
    items = [{key: one[number] for key, one in given.items()} for number in range(3)]
    others = [read_manifest(from_memory({"a": items}, tmp_path / "items", **ASKED))]
    for form in ("npy", "npz", "h5"):
        (folder := tmp_path / form / "a").mkdir(parents=True)
        if form == "npy":
            for key, one in given.items():
                np.save(folder / f"run_1_{key}.npy".replace("_frames", ""), one)
        elif form == "npz":
            np.savez(folder / "run.npz", **given)
        else:
            with h5py.File(folder / "run.h5", "w") as file:
                file.create_group("demo").update(given)
        others.append(read_manifest(from_files(folder.parent, **ASKED)))
    assert {one.fingerprint for one in others} == {stream.manifest.fingerprint}

    def fingerprint(given, **options):
        return read_manifest(from_memory({"a": given}, tmp_path / "x", overwrite=True, **options)).fingerprint

    assert fingerprint(given) == fingerprint(given["frames"])
    assert fingerprint(arrays(states=2 * given["states"]), **ASKED) != stream.manifest.fingerprint


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (arrays(states=np.zeros((3, 11, 2))), "one row for each frame"),
        (arrays(states=np.full((3, 12, 2), np.inf)), "not a number"),
        (arrays(wrist=np.zeros((3, 11, 8, 8))), "needs that of"),
        (arrays(wrist=np.full((3, 12, 8, 8), np.nan)), "missing pixels"),
        ({"train": arrays(), "test": arrays(states=np.zeros((3, 12, 5)))}, "5 numbers"),
        (arrays()["frames"], "no states"),
        ({key: one for key, one in arrays().items() if key != "wrist"}, "'wrist'"),
    ],
)
def test_arrays_that_do_not_fit_their_frames_are_refused(tmp_path, given, cause):
    with pytest.raises(UserError, match=cause):
        from_memory({"a": given}, tmp_path, **ASKED)
