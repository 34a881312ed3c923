"""`prepare folder`."""

import os
import shlex
import sys
import tracemalloc

import numpy as np
import pytest
from builders import written
from PIL import Image
from video_builders import counting, numbers_of, own_videos, write_video

from cplvid.core.errors import UserError
from cplvid.data.manifest import read_manifest
from cplvid.data.splits import index_side
from cplvid.data.streams import open_stream
from cplvid.ingest.sources.folder import source as folder
from cplvid.records.run import RunFolder


def prepared(source, out, **options):
    return read_manifest(written(folder.plan(source, None, 16, **options), out))


def stored(out, side):
    return [one for task in read_manifest(out).tasks for one in index_side(out, task, side)]


def test_a_mixed_folder_comes_out_at_one_size_and_rate_and_split_by_video(tmp_path, capsys):
    source = tmp_path / "my videos"
    write_video(source / "task10" / "wide.MP4", counting(24, 48, 96), 20)
    write_video(source / "task10" / "day 2" / "tall.webm", counting(36, 96, 48), 30)
    write_video(source / "task2" / "slow.gif", counting(), 10)
    write_video(source / "task2" / "grey frames", counting()[..., 0])
    Image.new("RGB", (8, 8)).save(source / "task10" / "thumb1.jpg")
    for stray in (
        "task2/._slow.gif",
        "__MACOSX/task2/slow.gif",
        ".DS_Store",
        "notes.txt",
        "task2/old.wmv",
        "loose.mp4",
    ):
        (source / stray).parent.mkdir(parents=True, exist_ok=True)
        (source / stray).write_text("stray")
    manifest = prepared(source, out := tmp_path / "out")
    assert [task.name for task in manifest.tasks] == ["task2", "task10"] and manifest.frame_shape == (
        16,
        16,
        3,
    )
    assert [one.source for one in manifest.skipped] == ["loose.mp4", "task2/old.wmv"]
    assert "lowest: 10, of task2/slow.gif" in capsys.readouterr().out
    assert len(stored(out, "train")) == len(stored(out, "test")) == 2
    assert {
        one.source: numbers_of(one.frames.rows(0, 12)) for one in stored(out, "train") + stored(out, "test")
    } == {
        "task10/wide.MP4": [*range(0, 24, 2)],
        "task10/day 2/tall.webm": [*range(0, 36, 3)],
        "task2/slow.gif": [*range(12)],
        "task2/grey frames": [*range(12)],
    }


@pytest.mark.parametrize(
    "layout", ["wave/{side}/{name}", "wave/camera 1/{side}/{name}", "{side}/wave/{name}"]
)
def test_folders_named_for_a_side_decide_the_split(tmp_path, layout):
    for side, name in (
        ("train", "a.mp4"),
        ("train", "b"),
        ("Test", "c.mp4"),
        ("Test", "d"),
        ("val", "e.mp4"),
    ):
        write_video(tmp_path / "source" / layout.format(side=side, name=name), counting())
    [task] = prepared(tmp_path / "source", out := tmp_path / "out").tasks
    assert task.name == "wave"
    found = {
        side: [(one.source.split("/")[-1], one.validation) for one in stored(out, side)]
        for side in ("train", "test")
    }
    assert found == {
        "train": [("a.mp4", False), ("b", False), ("e.mp4", True)],
        "test": [("c.mp4", False), ("d", False)],
    }


def test_a_fifth_of_the_videos_test_and_a_tenth_of_the_rest_validate(tmp_path):
    plan = folder.plan(own_videos(tmp_path, ["only"], videos=15), size=16)
    assert [one.side for one in plan.recordings].count("test") == 3
    assert [one.side for one in plan.recordings if one.validation] == ["train"] * 2


def test_actions_stay_with_their_frames_when_frames_are_dropped(tmp_path):
    steps = np.arange(24.0)[:, None].repeat(2, 1)
    np.save(write_video(tmp_path / "t/train/fast.mp4", counting(24), 20).with_suffix(".npy"), steps[:23])
    np.savetxt(write_video(tmp_path / "t/train/slow.avi", counting(), 10).with_suffix(".CSV"), steps[:12])
    np.savetxt(write_video(tmp_path / "t/test/images", counting()) / "actions.csv", steps[:11])
    prepared(tmp_path, out := tmp_path / "out")
    fast, slow, images = (
        one.actions.rows(0, 11)[:, 0].tolist() for one in stored(out, "train") + stored(out, "test")
    )
    assert fast == [step + 0.5 for step in range(0, 22, 2)] and slow == images == [*range(11)]


def test_bad_videos_are_skipped_whole_and_named_or_stop_a_strict_run(tmp_path, capsys):
    task = own_videos(source := tmp_path / "source", ["t"], videos=7, frames=40, actions=2) / "t"
    (task / "clip 0.mp4").write_bytes(b"")
    (task / "clip 1.mp4").write_bytes((task / "clip 1.mp4").read_bytes()[:-100])
    write_video(task / "clip 2.mp4", counting(9), rate=1)
    np.save(task / "clip 3.npy", np.full((39, 2), np.nan))
    np.save(task / "clip 4.npy", np.zeros((30, 2)))
    manifest, errors = prepared(source, out := tmp_path / "out"), capsys.readouterr().err
    reasons = ["empty", "damaged", "too short", "not a number", "30 actions for 40 frames"]
    for number, (skipped, reason) in enumerate(zip(manifest.skipped, reasons, strict=True)):
        assert (
            skipped.source == f"t/clip {number}.mp4" and skipped.source in errors and reason in skipped.reason
        )
    assert [len(one.frames) for one in stored(out, "train") + stored(out, "test")] == [40, 40]
    with pytest.raises(UserError, match=r"clip 0\.mp4 is unusable.*--strict"):
        written(folder.plan(source), tmp_path / "strict", strict=True)
    assert not (tmp_path / "strict" / "manifest.json").exists()


def test_a_cut_video_or_a_second_form_moves_neither_the_rate_nor_the_split(tmp_path):
    task = own_videos(source := tmp_path / "source", ["t"], actions=1) / "t"
    for path in sorted(task.glob("clip 0.*")) if sys.platform == "linux" else ():  # a name in Latin-1
        path.rename(path.with_stem(os.fsdecode(b"caf\xe9")))
    clean = prepared(source, tmp_path / "clean")
    slow = write_video(task / "slow.mp4", counting(40), rate=5)
    slow.write_bytes(slow.read_bytes()[:-100])
    write_video(task / "clip 1.webm", counting())
    (source / "empty").mkdir()
    manifest = prepared(source, tmp_path / "out")
    assert [one.source for one in manifest.skipped] == ["empty", "t/clip 1.webm", "t/slow.mp4"]
    assert manifest.fingerprint == clean.fingerprint and not clean.skipped


def test_what_would_be_a_guess_is_refused(tmp_path):
    task = own_videos(tmp_path, ["t"], actions=2) / "t"
    with pytest.raises(UserError, match="--fps 30 is above the 25"):
        folder.plan(tmp_path, fps=30)
    with pytest.raises(UserError, match="no task 'u'"):
        folder.plan(tmp_path, ["u"])
    with pytest.raises(UserError, match="has no task"):
        folder.plan(task)
    np.save(task / "clip 0.npy", np.zeros((11, 3)))
    with pytest.raises(UserError, match=r"clip 0\.mp4 has 3 and t/clip 2\.mp4 has 2"):
        folder.plan(tmp_path)
    (task / "clip 0.npy").unlink()
    with pytest.raises(UserError, match=r"clip 0\.mp4 has none.*--no-actions"):
        folder.plan(tmp_path)
    assert len(folder.plan(tmp_path, no_actions=True).recordings) == 3


def test_a_long_video_is_never_held_whole_and_gives_every_clip_once(tmp_path, monkeypatch):
    monkeypatch.setattr("cplvid.ingest.video.pieces.SEQUENCE_BYTES", 25 * 64 * 64 * 3)
    video = write_video(tmp_path / "t" / "long.mp4", counting(1000, 64, 64))
    np.save(video.with_suffix(".npy"), np.arange(999))
    plan = folder.plan(tmp_path)
    tracemalloc.start()
    written(plan, tmp_path / "out")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * 64 * 64 * 3 / 4
    task = open_stream(tmp_path / "out", context=5, horizon=5, actions=True).training[0]
    windows = [task.window(number) for number in range(len(task))]
    assert [one.first_frame for one in windows] == [*range(991)]
    assert [one.sequence.actions.rows(one.start, 1).item() for one in windows] == [*range(991)]


@pytest.mark.parametrize(
    ("options", "actions", "size"), [([], 0, 48), (["--frame-size", 32, "--clip-length", 6], 2, 32)]
)
@pytest.mark.slow
def test_the_printed_command_works_and_the_model_follows_the_frame_size(
    cplvid, tmp_path, options, actions, size
):
    source = own_videos(tmp_path / "мои #1 {a,b}", ["it's 1e3", "2024"], actions=actions)
    write_video(source / "only tested" / "test" / "a.mp4", counting())
    if actions:
        np.save(source / "only tested" / "test" / "a.npy", np.zeros((11, 2)))
    status, output, _ = cplvid("prepare", "folder", "--source", source, "--out", "my data $x", *options)
    command = shlex.split(output.splitlines()[-1])
    assert status == 0 and command[:3] == ["cplvid", "run", "folder"]
    assert (
        cplvid(*command[1:], "--budget", "smoke", "--methods", "cpl-full", "--set", "training.steps=3")[0]
        == 0
    )
    data = RunFolder.of(tmp_path / command[command.index("--out") + 1], "cpl-full", 0).read().data
    assert (data.tasks, data.shape.size, data.shape.action_size) == (["2024", "it's 1e3"], size, actions)


@pytest.mark.parametrize(
    ("tasks", "asked", "expected"),
    [
        (["cut, fold", "a,1", "b,1"], "b,1,cut, fold,a,1,b,1", ["b,1", "cut, fold", "a,1"]),
        (["a", "b", "a,b"], 'b,"a,b"', ["b", "a,b"]),
        (["a", "b", "a,b"], "a,b", ["a", "b"]),
    ],
)
def test_a_task_with_a_comma_can_be_named(cplvid, tmp_path, tasks, asked, expected):
    cplvid("prepare", "folder", own_videos(tmp_path / "source", tasks, videos=1), "--tasks", asked)
    assert [task.name for task in read_manifest(tmp_path / "data/folder").tasks] == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["folder", "--range", "9,1"], "--range takes"),
        (["folder", "--range", "0,inf"], "--range takes"),
        (["folder", "--decoder", "cv2"], "pyav or decord"),
        (["kth", "--range", "0,1"], "Only folder, arrays take --range"),
        (["pushers", "--decoder", "decord"], "Only kth, folder take --decoder"),
    ],
)
def test_decoding_options_are_checked(cplvid, arguments, message):
    assert message in cplvid("prepare", *arguments)[2]


def test_a_range_is_stored_and_usual_options_are_not(cplvid, tmp_path):
    source = own_videos(tmp_path / "source", ["t"], videos=1)
    cplvid("prepare", "folder", source, "--out", "usual", "--decoder", "pyav")
    cplvid("prepare", "folder", source, "--out", "ranged", "--range", "0,4095")
    usual, ranged = (read_manifest(tmp_path / name).options for name in ("usual", "ranged"))
    assert ranged == usual | {"levels": [0, 4095]} and not {"levels", "decoder"} & {*usual}


def test_with_one_video_a_task_it_says_why_there_is_nothing_to_run(cplvid, tmp_path):
    source = own_videos(tmp_path / "source", ["a b", "c"], videos=1)
    status, output, _ = cplvid("prepare", "folder", source, "--tasks", "c, a b")
    assert status == 0 and "add a second" in output and "cplvid run" not in output
    assert [task.name for task in read_manifest(tmp_path / "data" / "folder").tasks] == ["c", "a b"]


@pytest.mark.parametrize("name", ["small.mp4", "small"])
def test_no_video_is_enlarged(tmp_path, name):
    write_video(tmp_path / "t/large.mp4", counting(12, 96, 96))
    write_video(tmp_path / "t" / name, counting(12, 20, 80))
    for options, shape in (({}, (20, 20)), ({"stretch": True}, (20, 64))):
        out = written(folder.plan(tmp_path, **options), tmp_path / ".out", overwrite=True)
        assert read_manifest(out).frame_shape[:2] == shape
    for asked, size in ((16, 16), (128, 20), ("32x64", "20x40")):
        plan = folder.plan(tmp_path, size=asked)
        assert plan.options["size"] == size and (f"t/{name}" in str(plan.remarks)) == (size != asked)


def test_a_small_video_that_is_damaged_does_not_lower_the_size(tmp_path):
    write_video(tmp_path / "t/large.mp4", counting(12, 96, 96))
    image = write_video(tmp_path / "t/small", counting(12, 16, 16)) / "frame9.png"
    image.write_bytes(image.read_bytes()[:-30])
    plan = folder.plan(tmp_path)
    assert plan.options["size"] == 64 and [*plan.skipped] == ["t/small"]


@pytest.mark.parametrize(("kind", "suffix"), [(np.uint16, "png"), (np.float32, "tif")])
def test_one_video_of_unknown_range_stops_the_command_until_a_range_is_given(tmp_path, kind, suffix):
    write_video(tmp_path / "in/t/usual.mp4", counting())
    (deep := tmp_path / "in/t/deep").mkdir()
    for number in range(12):
        Image.fromarray(np.full((16, 16), 80 * number, kind)).save(deep / f"{number}.{suffix}")
    with pytest.raises(UserError, match=r"deep cannot be used.*--range"):
        prepared(tmp_path / "in", tmp_path / "out")
    out = written(folder.plan(tmp_path / "in", levels=(0, 1020)), tmp_path / "out")
    [frames] = [
        one.frames.whole() for side in ("train", "test") for one in stored(out, side) if "deep" in one.source
    ]
    assert frames[:, 0, 0, 0].tolist() == [*range(0, 240, 20)]
