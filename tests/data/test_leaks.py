"""The same footage on two sides of a split, or in two tasks."""

import shutil
from functools import partial

import numpy as np
import pytest
from builders import pushers_plan, written
from scipy.ndimage import gaussian_filter
from threadpoolctl import threadpool_info, threadpool_limits
from video_builders import write_video

from cplvid.core.errors import UserError
from cplvid.data.leaks import likeness
from cplvid.data.manifest import read_manifest
from cplvid.data.streams import open_stream
from cplvid.ingest.plan import FrameSequence, Plan, Recording
from cplvid.ingest.sources.dispatch import plan_for
from cplvid.ingest.sources.folder import source as folder

SCENE = 128 + 300 * gaussian_filter(np.random.default_rng(0).standard_normal((64, 64, 3)), (4, 4, 0))


def take(seed, frames=40):
    """A bright spot wanders over the one scene, from the one place."""
    heading = np.cumsum(np.random.default_rng(seed).normal(0, 0.5, frames)) + 2.4 * seed
    path = 32 + 24 * np.sin(np.cumsum([np.cos(heading), np.sin(heading)], 1) / 16)
    rows, columns = (np.exp(-(((np.arange(64) - axis[:, None]) / 5) ** 2)) for axis in path)
    return (SCENE + 150 * rows[:, :, None, None] * columns[:, None, :, None]).clip(0, 255).astype(np.uint8)


def leaks_in(plan, out):
    return [note for note in read_manifest(written(plan, out)).notes if "same frames" in note]


def plan_of(**videos):
    """A name such as `a_test_1` gives the task and the use."""
    recordings = []
    for name, frames in videos.items():
        task, use = name.split("_")[:2]
        read = partial(list, [FrameSequence(frames, validation=use == "val")])
        recordings.append(Recording(task, "test" if use == "test" else "train", name, read))
    return Plan("takes", dict.fromkeys((one.task for one in recordings), 5), recordings)


def test_a_byte_copy_is_named_or_stops_a_strict_run(tmp_path, capsys):
    first = write_video(tmp_path / "source/a/clip.mp4", take(1))
    shutil.copy(first, first.with_stem("clip (1)"))
    plan = folder.plan(tmp_path / "source", size=16)
    [note] = leaks_in(plan, tmp_path / "out")
    assert "a/clip.mp4 (" in note and "a/clip (1).mp4 (" in note and "(test)" in note
    assert note in capsys.readouterr().err and not read_manifest(tmp_path / "out").skipped
    with pytest.raises(UserError, match=r"same frames.*--strict"):
        written(plan, tmp_path / "strict", strict=True)
    assert not (tmp_path / "strict/manifest.json").exists()


@pytest.mark.parametrize(
    ("first", "second", "part", "fps"),
    [
        ("t/train/x", "t/test/y", slice(17, 29), None),
        ("t/train/x.mp4", "t/val/y", slice(None), None),
        ("t/train/x.mp4", "u/train/y.avi", slice(7, 35), None),
        ("t/train/x.webm", "t/test/y.mp4", slice(21, None), None),
        ("t/train/x.mp4", "t/test/y.avi", slice(13, None), 10),  # no kept frame is in both
        ("t/train/x.mp4", "t/test/y", slice(13, None), 10),  # images keep every frame
    ],
)
def test_a_part_or_another_form_of_a_video_is_named_and_other_takes_are_not(
    tmp_path, first, second, part, fps
):
    source = tmp_path / "source"
    write_video(source / first, take(1, 60), 30)
    write_video(source / second, take(1, 60)[part], 30)
    for seed, name in enumerate(["t/test/other.mp4", "t/val/other.mp4", "u/test/other.mp4"], 2):
        write_video(source / name, take(seed), 30)
    [note] = leaks_in(folder.plan(source, size=32, fps=fps), tmp_path / "out")
    assert f"{first} (" in note and f"{second} (" in note and "other" not in note
    if not second.startswith("u/"):
        split = "val" if "/val/" in second else "test"
        [task] = open_stream(tmp_path / "out", context=2, horizon=2, tasks=["t"], split=split).scored
        assert task.left_out and all("other" in window.sequence.source for window in task.windows)


def test_an_overlap_a_slower_copy_and_equal_stills_are_found_in_any_source(tmp_path):
    faint = take(3) // 8  # too faint to be told after a new encoding
    plan = plan_of(
        a_train_1=take(1)[:25],
        a_val_1=take(1)[15:],
        a_train_2=faint,
        b_train_2=faint[1::3],
        b_train_3=take(4)[:1],
        b_test_3=take(4)[:1],
    )
    assert leaks_in(plan, tmp_path) == [
        "The same frames are in b_test_3 image 0 (b, test) and b_train_3 image 0 (b, training).",
        "The same frames are in a_train_1 (a, training) and a_val_1 (a, validation).",
        "The same frames are in a_train_2 (a, training) and b_train_2 (b, training).",
    ]


def test_blanks_titles_fades_and_one_use_give_no_alarm(tmp_path):
    random = np.random.default_rng(0)
    black, still = np.zeros((12, 64, 64, 3), np.uint8), take(0, 1).repeat(12, 0)
    flickering = (still + random.integers(-3, 4, still.shape)).clip(0, 255).astype(np.uint8)

    fade = (still * np.linspace(0, 1, 12)[:, None, None, None]).astype(np.uint8)

    def opened(seed):
        return np.concatenate([black, flickering, black + 255, fade, take(seed)])

    videos = {f"a_{('train', 'test', 'val')[seed % 3]}_{seed}": opened(seed) for seed in range(1, 10)}
    alike = {"a_train_x": take(20), "a_train_y": take(20), "a_train_dark": black, "a_test_dark": black}
    assert not leaks_in(plan_of(**videos, **alike, b_train_still=still, b_test_still=still[:11]), tmp_path)


def test_walks_on_a_small_grid_repeat_pictures_and_give_no_alarm(tmp_path):
    pictures = np.stack([take(seed)[-1] for seed in range(12)])
    walks = np.random.default_rng(0).integers(0, 12, (6, 60))
    plan = plan_of(**{f"a_{('train', 'test')[n % 2]}_{n}": pictures[walk] for n, walk in enumerate(walks)})
    assert not leaks_in(plan, tmp_path)


def test_only_the_part_that_another_encoding_shares_is_left_out_and_a_mirror_hides_nothing(tmp_path):
    noisy = take(1, 60)[:40] | np.random.default_rng(0).integers(0, 2, (40, 64, 64, 3), np.uint8)
    forms = {"same": noisy, "mirrored": noisy[:, :, ::-1], "upended": noisy[:, ::-1], "reversed": noisy[::-1]}
    tests = {f"a_test_{name}": one for name, one in forms.items()}
    out = written(plan_of(a_train_1=take(1, 60)[20:], **tests), tmp_path)
    [task] = open_stream(out, context=2, horizon=3).scored
    assert [window.start for window in task.windows] == [0, 5, 10, 15] * 3 + [20, 25, 30, 35]


def test_a_movement_that_one_video_repeats_gives_no_alarm(tmp_path):
    passes = [FrameSequence(take(1)), FrameSequence(take(1) | 1, first_frame=40, validation=True)]
    assert not leaks_in(
        Plan("takes", {"a": 5}, [Recording("a", "train", "v", partial(list, passes))]), tmp_path
    )


def test_simulated_episodes_give_no_alarm(tmp_path):
    assert not leaks_in(pushers_plan(train=range(4)), tmp_path)


def test_each_sequence_is_compared_with_only_a_few_and_every_copy_is_named(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(likeness, "move_alike", lambda *pair: calls.append(1))
    frames = take(1, 12)[:, ::4, ::4]
    noise = np.random.default_rng(0).integers(0, 2, (60, *frames.shape), np.uint8)
    assert not leaks_in(plan_of(**{f"t{n}_train": frames | noise[n] for n in range(60)}), tmp_path / "near")
    assert 0 < len(calls) <= 4 * 60
    [note] = leaks_in(plan_of(**{f"t{n}_train": frames for n in range(60)}), tmp_path / "equal")
    assert note.count("training") == 60


@pytest.mark.slow
@pytest.mark.parametrize(("name", "options"), [("kth", {"test_persons": [10, 20, 25]}), ("robonet", {})])
def test_real_takes_give_no_alarm(samples, tmp_path, name, options):
    assert not leaks_in(plan_for(name, samples / name, **options), tmp_path)


def test_frames_are_compared_on_one_thread(tmp_path, monkeypatch):
    """Beside a busy core, NumPy's threads spent longer waiting than working."""
    threads, thumbnails = set(), likeness.thumbnails

    def counted(frames):
        threads.update(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")
        return thumbnails(frames)

    monkeypatch.setattr(likeness, "thumbnails", counted)
    with threadpool_limits(2, "blas"):
        assert not leaks_in(plan_of(a_train_1=take(1), a_test_1=take(2)), tmp_path)
    assert threads == {1}
