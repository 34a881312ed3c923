"""From `--source` to tasks, cameras and the split."""

import shutil
from pathlib import Path

import pytest
from builders import written
from lerobot_sets import TOP, WRIST, change_info, change_rows, episode_file, write_records, write_set

from cplvid.core.errors import UserError
from cplvid.data.manifest import read_manifest
from cplvid.data.splits import index_side
from cplvid.ingest.sources.lerobot.features import candidates
from cplvid.ingest.sources.lerobot.language import folder_name
from cplvid.ingest.sources.lerobot.source import plan, split


def episodes_by_task(made):
    return {
        task: [int(one.source[-6:]) for one in made.recordings if one.task == task] for task in made.tasks
    }


def test_a_folder_of_sets_has_a_task_for_each_in_natural_order(tmp_path):
    write_set(first := tmp_path / "arm10", lengths=[12, 12], tasks=["a", "b"])
    for name in ("owner/arm2", "ann/cup", "bob/cup", "my arm, left", ".hidden/arm1"):
        shutil.copytree(first, tmp_path / name)
    (tmp_path / "owner" / "loop").symlink_to(tmp_path)
    assert list(plan(tmp_path).tasks) == ["arm2", "arm10", "ann-cup", "bob-cup", "my arm_ left"]
    assert episodes_by_task(plan(tmp_path / "owner" / ".." / "ann")) == {"cup": [0, 1]}
    assert list(plan(Path(f"{first},{tmp_path / 'ann'}")).tasks) == ["arm10", "cup"]


def test_tasks_are_chosen_and_ordered_and_the_others_are_not_opened(tmp_path):
    for name in "abc":
        write_set(tmp_path / name, lengths=[12])
    change_info(tmp_path / "b", codebase_version="v1.6")
    assert list(plan(tmp_path, ["c", "a"]).tasks.items()) == [("c", 12), ("a", 12)]
    with pytest.raises(UserError, match=r"no task 'd'\. Choose from a, b, c"):
        plan(tmp_path, ["d"])


@pytest.mark.parametrize("column", ["task", "__index_level_0__"])
def test_one_set_has_a_task_for_each_text_in_order_of_index(tmp_path, column):
    write_set(tmp_path, "v3.0", [12] * 4, tasks=["0", "1", "0", "2"])
    texts = {2: "Open the drawer.", 3: "Never done", 0: "Wipe it!", 1: "Lift the cup"}
    write_records(tmp_path / "meta/tasks.parquet", [{"task_index": key, column: texts[key]} for key in texts])
    found = episodes_by_task(plan(tmp_path))
    assert list(found.items()) == [("wipe-it", [0, 2]), ("lift-the-cup", [1]), ("open-the-drawer", [3])]
    assert list(plan(tmp_path, ["open-the-drawer", "wipe-it"]).tasks) == ["open-the-drawer", "wipe-it"]


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_an_episodes_task_is_its_commonest_and_on_a_tie_its_earliest(tmp_path, version):
    tasks = [["b"] * 2 + ["a"] * 8, ["a"] * 5 + ["b"] * 5, ["b"] * 5 + ["a"] * 5]
    write_set(tmp_path, version, [10] * 3, tasks=tasks)
    assert episodes_by_task(plan(tmp_path, clip_length=5)) == {"b": [2], "a": [0, 1]}


def test_the_listed_task_serves_where_the_rows_give_none(tmp_path):
    write_set(tmp_path, tasks=["a", "b", "b"])
    change_rows(
        episode_file(tmp_path, 1, "parquet"), lambda rows: [{"action": row["action"]} for row in rows]
    )
    episode_file(tmp_path, 2, "parquet").unlink()
    assert episodes_by_task(plan(tmp_path)) == {"a": [0], "b": [1, 2]}


def relist(root, tasks):
    listed = [{"episode_index": index, "length": 12, "tasks": [task]} for index, task in enumerate(tasks)]
    write_records(root / "meta/episodes.jsonl", listed)


@pytest.mark.parametrize(("texts", "listed"), [(2, "pull"), (1, "pull"), (2, 1)])
def test_an_episode_whose_tables_name_different_tasks_is_skipped(tmp_path, texts, listed):
    root = write_set(tmp_path / "arm", tasks=["push"] * 3)
    table = [{"task_index": 0, "task": "push"}, {"task_index": 1, "task": "pull"}]
    write_records(root / "meta/tasks.jsonl", table[:texts])
    relist(root, ["push", "push", listed])
    made = plan(root)
    assert episodes_by_task(made) == {"push": [0, 1], "pull": []}
    assert all(text in made.skipped["arm/episode_000002"] for text in ("push", "pull"))
    assert episodes_by_task(plan(tmp_path)) == {"arm": [0, 1, 2]}


def test_a_text_that_was_reworded_in_one_table_is_still_one_task(tmp_path):
    relist(write_set(tmp_path, tasks=["a", "a", "b"]), ["Lift it", "lift it.", "Drop it"])
    assert episodes_by_task(plan(tmp_path)) == {"a": [0, 1], "b": [2]}


def test_tasks_without_texts_stay_apart_and_an_index_with_two_is_refused(tmp_path):
    relist(write_set(tmp_path, tasks=["a", "a", "b"]), [None] * 3)
    (tmp_path / "meta/tasks.jsonl").unlink()
    assert episodes_by_task(plan(tmp_path)) == {"task-0": [0, 1], "task-1": [2]}
    write_records(tmp_path / "meta/tasks.jsonl", [{"task_index": 0, "task": text} for text in "ab"])
    with pytest.raises(UserError, match="task_index 0"):
        plan(tmp_path)


def test_a_set_in_the_hubs_cache_is_read_once_under_its_own_name(tmp_path):
    repo = tmp_path / "hub/datasets--lab--arm"
    write_set(repo / "snapshots" / ("f" * 40), lengths=[12, 12])
    write_set(old := repo / "snapshots" / ("0" * 40), lengths=[12])
    shutil.copytree(old, tmp_path / "hub/datasets--lab--cup/snapshots" / ("1" * 40))
    (repo / "refs").mkdir()
    (repo / "refs/v2.1").write_text("f" * 40)
    assert episodes_by_task(plan(tmp_path)) == {"arm": [0, 1], "cup": [0]}
    assert plan(old).recordings[0].source == "arm/episode_000000"


@pytest.mark.parametrize("spoil", [Path.unlink, lambda path: path.write_bytes(b"no video")])
def test_a_task_that_lost_its_only_test_episode_gets_another(tmp_path, spoil):
    spoil(episode_file(root := write_set(tmp_path / "arm", lengths=[12] * 5), 1, "mp4"))
    [task] = read_manifest(out := written(plan(root, size=16), tmp_path / "out")).tasks
    sources = {
        side: [int(one.source[-6:]) for one in index_side(out, task, side)] for side in ("train", "test")
    }
    assert sources == {"train": [0, 2, 3], "test": [4]}


def test_of_two_episodes_that_are_left_one_trains_and_one_tests():
    assert split(["a", "b", "c"], {"b"}) == {"a": "train", "c": "test"}
    assert split(["a", "b"], {"b"}) == {"a": "train"}


def test_names_made_of_text_are_safe_and_distinct(tmp_path):
    write_set(tmp_path, lengths=[12] * 5, tasks=["Go 2", "go", "Go!", "../..", "叠衣服"])
    assert list(plan(tmp_path).tasks) == ["go-2", "go", "go-3", "task", "叠衣服"]
    assert folder_name("put the bowl " * 9) == "put-the-bowl-" * 4 + "put-the"
    assert folder_name("x" * 300) == "x" * 60


def test_deleting_a_video_moves_no_other_episode(tmp_path):
    write_set(tmp_path, lengths=[12] * 18, tasks=["other", *["main"] * 17])

    def uses():
        return {
            int(one.source[-6:]): "val" if one.validation else one.side
            for one in plan(tmp_path, ["main"], 16).recordings
        }

    before = uses()
    assert [episode for episode, use in before.items() if use == "test"] == [2, 7, 12, 17]
    assert [episode for episode, use in before.items() if use == "val"] == [3, 15]
    episode_file(tmp_path, 1, "mp4").unlink()
    assert uses() == {episode: use for episode, use in before.items() if episode != 1}


def test_the_default_camera_is_a_fixed_colour_camera_whose_videos_are_there(tmp_path, capsys):
    cameras = ["range", "a.depth", WRIST, "left_hand", TOP, "side"]
    write_set(root := tmp_path / "arm", lengths=[12], cameras=cameras)
    features = {key: {"dtype": "video"} for key in cameras} | {"action": {}}
    features["range"]["video_info"] = {"video.is_depth_map": True}
    change_info(root, features=features)
    assert plan(tmp_path).options["cameras"] == {"arm": TOP}
    assert f"arm: camera {TOP} (also on offer: a.depth, {WRIST}, left_hand, side)" in capsys.readouterr().out
    shutil.rmtree(root / "videos/chunk-000" / TOP)
    assert plan(tmp_path).options["cameras"] == {"arm": "side"}
    assert list(plan(tmp_path, camera=["top"]).skipped) == ["arm/episode_000000"]


def test_each_set_uses_the_first_named_camera_that_it_has():
    offered = {"a": [TOP, WRIST], "b": ["x.front", TOP], "c": ["image"]}
    assert candidates(offered, ["wrist", TOP]) == {"a": [WRIST], "b": [TOP], "c": ["image"]}
    for sets, asked, message in [
        (offered, ["wrist"], f"b has no camera 'wrist'. Choose from x.front, {TOP}"),
        ({"c": ["image"]}, ["top"], "c has no camera 'top'"),
        ({"d": ["left.rgb", "right.rgb"]}, ["rgb"], "fits left.rgb and right.rgb of d"),
    ]:
        with pytest.raises(UserError, match=message):
            candidates(sets, asked)


def test_a_slow_set_keeps_its_rate_unless_a_higher_one_is_asked_for(tmp_path):
    write_set(tmp_path / "fast", lengths=[24], fps=10)
    write_set(tmp_path / "slow", lengths=[13], fps=3)
    made = plan(tmp_path)
    assert [len(next(iter(one.read())).frames) for one in made.recordings] == [12, 13]
    assert made.notes == ["slow keeps its own 3 frames a second, which is below the usual 5."]
    with pytest.raises(UserError, match="--fps 5 is above the 3 of slow"):
        plan(tmp_path, fps=5)


@pytest.mark.parametrize("shape", [[32, 64, 3], [3, 32, 64]])
def test_a_small_camera_is_not_enlarged(tmp_path, shape):
    change_info(
        write_set(tmp_path, lengths=[12]), features={TOP: {"dtype": "video", "shape": shape}, "action": {}}
    )
    for size, stored in [(64, 32), (16, 16)]:
        [sequence] = plan(tmp_path, size=size).recordings[0].read()
        assert sequence.frames.shape[1] == stored and sequence.frames.shape[2] <= size


def test_a_stamp_changes_with_the_episodes_own_files_alone(tmp_path):
    before = [one.stamp for one in plan(write_set(tmp_path)).recordings]
    change_rows(episode_file(tmp_path, 1, "parquet"), lambda rows: [row | {"action": [0, 0]} for row in rows])
    after = [one.stamp for one in plan(tmp_path).recordings]
    assert [one == other for one, other in zip(before, after, strict=True)] == [True, False, True]


def test_the_default_rate_rises_until_short_episodes_give_a_clip(tmp_path):
    planned = plan(write_set(tmp_path / "arm", lengths=[25, 25, 90], fps=15))
    assert (planned.options["fps"], planned.skipped) == (8, {})
    assert "keep up to 8" in planned.notes[0]
    asked = plan(tmp_path / "arm", fps=5)
    assert asked.skipped["arm/episode_000000"].endswith("Raise --fps")


@pytest.mark.parametrize("spoil", [Path.unlink, lambda path: path.write_bytes(b"no video")])
def test_unusable_episodes_set_neither_the_rate_nor_the_width(tmp_path, spoil):
    root = write_set(tmp_path / "arm", lengths=[25, 25, 25, 40, 40], fps=15)
    for episode in range(3):
        spoil(episode_file(root, episode, "mp4"))
        wider = episode_file(root, episode, "parquet")
        change_rows(wider, lambda rows: [row | {"action": [0.0, 1.0, 2.0]} for row in rows])
    manifest = read_manifest(written(plan(root), tmp_path / "out"))
    assert (manifest.options["fps"], manifest.action_size, len(manifest.skipped)) == (5, 2, 3)
    assert not any("keep up to" in note for note in manifest.notes)


def test_a_camera_with_a_comma_can_be_named(tmp_path):
    write_set(tmp_path / "arm", cameras=(TOP, "observation.images.left,low"))
    assert plan(tmp_path, camera=["left", "low"]).options["cameras"] == {"arm": "observation.images.left,low"}
