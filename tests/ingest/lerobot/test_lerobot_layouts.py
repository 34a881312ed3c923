"""Metadata, templates and rows: every episode is found where its version puts it."""

import json

import numpy as np
import pytest
from lerobot_sets import (
    TOP,
    WRIST,
    change_info,
    change_rows,
    episode_file,
    marks_of,
    random_actions,
    read_plan,
    write_set,
)

from cplvid.core.errors import UserError
from cplvid.ingest.sources.lerobot.source import plan

LENGTHS = (12, 15, 13, 14, 12)


def assert_read_back(root, lengths, camera=None, number=0):
    usable, skipped = read_plan(plan(root, camera=camera))
    assert (list(usable), skipped) == (list(range(len(lengths))), {})
    for episode, [sequence] in usable.items():
        assert marks_of(sequence.frames) == [(episode, frame, number) for frame in range(lengths[episode])]
        np.testing.assert_array_equal(sequence.actions, random_actions(episode, lengths[episode])[:-1])


@pytest.mark.parametrize(("version", "field"), [("v2.0", "episode_chunk"), ("v2.1", "chunk_index")])
def test_version_2_is_read_by_its_own_templates_and_chunks(tmp_path, version, field):
    place = f"part{{{field}}}/{{episode_index:02d}}"
    templates = (f"rows/{place}.parquet", f"films/{{video_key}}/{place}.mp4")
    write_set(tmp_path, version, LENGTHS[:3], cameras=(TOP, WRIST), chunks_size=2, templates=templates)
    assert (tmp_path / "rows/part1/02.parquet").exists()
    assert_read_back(tmp_path, LENGTHS[:3], ["wrist"], 1)


def test_version_3_follows_each_cameras_own_files_and_times(tmp_path):
    per_file = {"meta": 3, "data": 4, TOP: 2, WRIST: 3}
    write_set(tmp_path, "v3.0", LENGTHS, cameras=(TOP, WRIST), per_file=per_file, chunks_size=2)
    assert [len(list(tmp_path.glob(f"{kind}/*/*.parquet"))) for kind in ("meta/episodes", "data")] == [2, 2]
    assert_read_back(tmp_path, LENGTHS, ["top"], 0)
    assert_read_back(tmp_path, LENGTHS, ["wrist"], 1)


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_embedded_images_are_read_in_order_of_frame_however_the_rows_lie(tmp_path, version):
    write_set(tmp_path, version, lengths := (40, 70, 12), images=True)
    for path in tmp_path.glob("data/*/*"):
        change_rows(path, lambda rows: np.random.default_rng(0).permutation(rows).tolist())
    assert_read_back(tmp_path, lengths)


@pytest.mark.parametrize("chunks_size", [1, 1000])
def test_an_episode_that_is_listed_under_the_file_before_its_own_is_found(tmp_path, chunks_size):
    write_set(tmp_path, "v3.0", LENGTHS, per_file={"data": 3}, chunks_size=chunks_size)
    misfiled = {"data/chunk_index": 0, "data/file_index": 0}
    change_rows(
        next(tmp_path.glob("meta/episodes/*/*")), lambda rows: [*rows[:3], rows[3] | misfiled, rows[4]]
    )
    assert_read_back(tmp_path, LENGTHS)


def test_rows_are_found_in_whichever_shared_table_holds_them(tmp_path):
    write_set(tmp_path, "v3.0", LENGTHS, per_file={"data": 2})
    listing = next(tmp_path.glob("meta/episodes/*/*"))
    change_rows(listing, lambda rows: [row | {"data/file_index": 4 - row["episode_index"]} for row in rows])
    assert_read_back(tmp_path, LENGTHS)


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_episodes_that_the_list_lacks_are_not_lost_in_silence(tmp_path, version):
    root = write_set(tmp_path / "arm", version, per_file={"meta": 2, "data": 2})
    change_info(root, total_episodes=3)
    if version == "v3.0":
        max(root.glob("meta/episodes/*/*")).unlink()
    else:
        (listing := root / "meta/episodes.jsonl").write_text("\n".join(listing.read_text().splitlines()[:2]))
    with pytest.raises(UserError, match="counts 3 episodes, and only 2"):
        plan(root)
    max(root.glob("data/*/*")).unlink()
    [reason] = plan(root).skipped.values()
    assert "counts 3 episodes, and only 2" in reason


@pytest.mark.parametrize("files", ["videos/*/*/*.mp4", "data/*/*.parquet", "meta/tasks.parquet"])
def test_a_git_lfs_pointer_is_called_one(tmp_path, files):
    [path] = write_set(tmp_path, "v3.0").glob(files)
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n")
    try:
        [reason] = {*read_plan(plan(tmp_path))[1].values()}
    except UserError as refusal:
        reason = str(refusal)
    assert "Git LFS pointer" in reason and path.name in reason


def test_version_2_bears_with_the_marks_of_editing_by_hand(tmp_path):
    write_set(tmp_path, lengths=LENGTHS)
    changes = [
        lambda row: row | {"episode_index": 77},
        lambda row: {"action": row["action"]},
        lambda row: row | {"frame_index": row["frame_index"] + 1},
        lambda row: row | {key: [row[key]] for key in ("episode_index", "frame_index", "task_index")},
    ]
    for episode, change in enumerate(changes):
        change_rows(episode_file(tmp_path, episode, "parquet"), lambda rows, one=change: list(map(one, rows)))
    lines = (listing := tmp_path / "meta/episodes.jsonl").read_text().splitlines()
    listing.write_text("\n".join([json.dumps({"episode_index": 2, "length": 99}), "", *reversed(lines)]))
    assert_read_back(tmp_path, LENGTHS)


def test_files_may_be_links_that_leave_the_folder(tmp_path):
    write_set(root := tmp_path / "set")
    for number, path in enumerate([path for path in root.rglob("*") if path.is_file()]):
        path.symlink_to(path.rename(tmp_path / f"blob{number}"))
    assert_read_back(root, (12, 12, 12))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"codebase_version": "v1.6", "features": None}, "is a LeRobot v1.6 data set"),
        ({"codebase_version": "v4.0"}, "is a LeRobot v4.0 data set"),
        ({"fps": 0}, "fps: Input should be greater than 0"),
        ({"chunks_size": 0}, "chunks_size: "),
        ({"video_path": None}, "there is no video_path"),
        ({"features": {"action": {"dtype": "float32"}}}, "has no camera"),
        ({"data_path": "{episode_index.real}.parquet"}, "only the plain fields"),
        ({"data_path": "{episode_index!r}.parquet"}, "only the plain fields"),
        ({"data_path": "{episode_index:999999d}.parquet"}, "only the plain fields"),
        ({"data_path": "{}.parquet"}, "only the plain fields"),
        ({"data_path": "{episode_index"}, "info.json cannot be read"),
        ({"data_path": "../{episode_index}.parquet"}, "leads out of the data set"),
        ({"video_path": "/{episode_index}.mp4"}, "leads out of the data set"),
        ({"video_path": "a\\..\\..\\{episode_index}.mp4"}, "leads out of the data set"),
        ({"features": {"..": {"dtype": "video"}, "action": {}}}, "leads out of the data set"),
    ],
)
def test_wrong_metadata_is_refused_in_one_line(tmp_path, changes, message):
    change_info(write_set(tmp_path, lengths=[12]), **changes)
    with pytest.raises(UserError, match=message) as refusal:
        plan(tmp_path)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("version", "file", "content", "message"),
    [
        ("v2.1", "info.json", b"{", "info.json cannot be read"),
        ("v2.1", "info.json", b"[]", "info.json is not as LeRobot writes it"),
        ("v2.1", "info.json", None, "info.json is missing"),
        ("v2.1", "episodes.jsonl", None, "episodes.jsonl is missing"),
        ("v2.1", "episodes.jsonl", b"", "lists no episode"),
        ("v2.1", "episodes.jsonl", b'{"episode_index": 0}', "episodes.jsonl .*length: Field required"),
        ("v2.1", "tasks.jsonl", b"\xff", "tasks.jsonl is not as LeRobot writes it"),
        ("v3.0", "tasks.parquet", b"version https://git-lfs", "tasks.parquet cannot be read"),
        ("v3.0", "episodes/chunk-000/file-000.parquet", b"", "file-000.parquet cannot be read"),
    ],
)
def test_damaged_metadata_is_named(tmp_path, version, file, content, message):
    (path := write_set(tmp_path, version, [12]) / "meta" / file).unlink()
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(UserError, match=message):
        plan(tmp_path)
