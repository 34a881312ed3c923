"""No clip that shares its moving frames with training is scored, and the run says how many."""

import json
from functools import partial

import numpy as np
import pytest
from builders import CPU, run_recipe, tiny_recipe, written

from cplvid import api
from cplvid.core.errors import UserError
from cplvid.data.streams import open_stream
from cplvid.experiment import rescore
from cplvid.ingest.plan import FrameSequence, Plan, Recording, Values
from cplvid.records.run import RunFolder
from cplvid.records.scores import read_table

pytestmark = pytest.mark.usefixtures("no_flops")


def series(seed, frames=20):
    return np.random.default_rng(seed).random((frames, 16, 16, 1), np.float32)


def dot(row, frames=16):
    """One pixel crosses an empty frame."""
    field = np.zeros((frames, 16, 16, 1), np.float32)
    field[range(frames), row, range(frames)] = 1
    return field


def prepared(out, strict=False, **arrays):
    """A name such as `a_test_1` gives the task and the use. A test clip starts at every frame."""
    recordings = []
    for name, frames in arrays.items():
        task, use = name.split("_")[:2]
        read = partial(list, [FrameSequence(frames, validation=use == "val")])
        recordings.append(Recording(task, "test" if use == "test" else "train", name, read))
    tasks = dict.fromkeys((one.task for one in recordings), 1)
    return written(Plan("arrays", tasks, recordings, values=Values((0, 1), "")), out, strict=strict)


def scored(data, length=4, **options):
    task = open_stream(data, context=2, horizon=length - 2, **options).scored[0]
    return [window.start for window in task.windows], task.left_out


@pytest.mark.parametrize("whole", [series(0, 16), dot(3)])
@pytest.mark.parametrize("overlap", [1, 2, 5])
def test_only_the_clips_in_an_overlap_of_windows_are_left_out(tmp_path, whole, overlap):
    data = prepared(tmp_path / "after", a_train=whole[: 6 + overlap], a_test=whole[6:])
    assert scored(data) == ([*range(overlap, 7)], overlap)
    data = prepared(tmp_path / "before", a_train=whole[10 - overlap :], a_test=whole[:10])
    assert scored(data) == ([*range(7 - overlap)], overlap)
    with pytest.raises(UserError, match="same frames"):
        prepared(tmp_path / "strict", True, a_train=whole[: 6 + overlap], a_test=whole[6:])


@pytest.mark.parametrize("overlap", [2, 4])
def test_an_overlap_is_found_in_footage_that_shows_each_picture_twice(tmp_path, overlap):
    whole = series(0, 12).repeat(2, 0)
    data = prepared(tmp_path, a_train=whole[: 12 + overlap], a_test=whole[12:])
    assert scored(data) == ([*range(overlap, 9)], overlap)


@pytest.mark.parametrize("length", [3, 4, 9])
def test_one_shared_frame_takes_out_the_clips_that_hold_it_at_any_length(tmp_path, length):
    test = series(1)
    test[10] = series(0)[4]
    starts = [start for start in range(21 - length) if not start <= 10 < start + length]
    assert scored(prepared(tmp_path, a_train=series(0), a_test=test), length) == (starts, length)


CHANGES = {
    "mirrored": lambda frames: frames[:, :, ::-1],
    "upended": lambda frames: frames[:, ::-1],
    "transposed": lambda frames: frames.swapaxes(1, 2),
    "reversed": lambda frames: frames[::-1],
    "mirrored and reversed": lambda frames: frames[::-1, :, ::-1],
    "widened": lambda frames: frames.astype(np.float64),
    "rounded": lambda frames: frames.astype(np.float16),
    "other NaN": lambda frames: np.where(np.isnan(frames), -np.float32("nan"), frames),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_copy_with_missing_pixels_is_left_out(tmp_path, change):
    train = series(0)
    train[:, 2, 3] = np.nan
    assert scored(prepared(tmp_path, a_train=train, a_test=CHANGES[change](train))) == ([], 17)


@pytest.mark.parametrize("size", [1e-12, 1e36])
def test_a_copy_is_found_however_large_its_values_are(tmp_path, size):
    train = series(0) * np.float32(size)
    assert scored(prepared(tmp_path, a_train=train, a_test=train[5:11])) == ([], 3)


def test_dry_frames_a_home_pose_and_like_takes_are_no_leak(tmp_path):
    dry, home, wave = np.zeros((6, 16, 16, 1), np.float32), series(9, 1), np.arange(16)[:, None] / 3
    dry[::2, 0, 0] = np.nan

    def episode(seed):
        waves = np.sin(wave + np.arange(12)[:, None, None, None] / 2 + seed / 200).repeat(16, 1) / 2 + 0.5
        return np.concatenate([home, series(seed, 4), dry, waves, home, series(seed + 20, 3), home])

    data = prepared(tmp_path, True, a_train_1=episode(1), a_train_2=episode(2), a_test=episode(3))
    assert scored(data) == ([*range(25)], 0)


def waves(phase, frames):
    steps, rows, columns = np.ogrid[:frames, :32, :32]
    return 128 + 80 * np.sin((rows + columns) / 5 + phase + 0.4 * steps)


def test_8_bit_takes_of_one_simulation_and_the_cycle_of_one_series_are_no_leak(tmp_path):
    takes = np.array([waves(phase / 25, 12) for phase in range(4)], np.uint8)
    cycle = (waves(0, 200) + np.random.default_rng(0).normal(0, 3, (200, 32, 32))).astype(np.uint8)
    tasks = {"takes": {"train": takes[:3], "test": takes[3:]}, "cycle": cycle[None]}
    for name, task in tasks.items():
        data = api.prepare_arrays({name: task}, tmp_path / name, axes="NTHW")
        starts, left_out = scored(data)
        assert starts and not left_out


def test_the_dry_part_of_a_copy_is_still_scored(tmp_path):
    frames = np.concatenate([np.zeros((6, 16, 16, 1), np.float32), series(0, 6)])
    assert scored(prepared(tmp_path, a_train=frames, a_test=frames)) == ([0, 1, 2], 6)


def test_only_what_this_stream_trains_on_counts(tmp_path):
    tasks = {"a_train": series(0), "a_val": series(1), "a_test": series(2), "b_train": series(2)}
    data = prepared(tmp_path, **tasks, b_val=series(1), b_test=series(3))
    assert scored(data) == ([], 17)
    assert scored(data, tasks=["a"])[1] == scored(data, split="val")[1] == 0
    data = prepared(tmp_path / "other", **tasks | {"a_val": series(0)[:8], "b_train": series(4)})
    assert (scored(data)[1], scored(data, split="val")) == (0, ([], 5))


def run(data, out, **keys):
    keys = {"methods": ["cpl-base"], "actions": False, "training.steps": 1, "frame_size": None} | keys
    run_recipe(tiny_recipe(keys), data, out, CPU)
    return RunFolder.of(out, "cpl-base", 0)


def test_a_run_counts_them_and_leaves_a_task_blank_or_stops(tmp_path, capsys):
    tasks = {"a_train": series(0), "a_test": series(0), "b_train": series(1), "b_test": series(2, 8)}
    data = prepared(tmp_path / "data", **tasks)
    folder = run(data, tmp_path / "out")
    assert folder.read().data.left_out == {"a": 14} and "14 of a" in capsys.readouterr().err
    assert set(read_table(folder.path / "clip_scores.csv")["source"]) == {"b_test"}
    with pytest.raises(UserError, match="shares frames with training"):
        run(data, tmp_path / "none", tasks=["a"])

    other = prepared(tmp_path / "other", b_train_2=series(5), b_test_2=series(0), b_test_3=series(6, 8))
    again = rescore(folder, CPU, other).folder
    assert set(read_table(again.path / "clip_scores.csv")["source"]) == {"b_test_3"}


def test_earlier_data_is_searched_and_its_runs_are_scored_again_without_training(tmp_path):
    data = prepared(tmp_path / "data", a_train=series(0), a_test_1=series(0), a_test_2=series(1, 8))
    manifest = json.loads((data / "manifest.json").read_text())
    (data / "manifest.json").write_text(json.dumps(manifest | {"shared": {"test": []}}))
    folder = run(data, tmp_path / "out")
    leaked, weights = folder.read(), folder.checkpoint_after(1).read_bytes()

    del manifest["shared"]
    (data / "manifest.json").write_text(json.dumps(manifest | {"format_version": 3}))
    assert len(read_table(rescore(folder, CPU).folder.path / "clip_scores.csv")) == 2
    run(data, tmp_path / "out")
    assert set(read_table(folder.path / "clip_scores.csv")["source"]) == {"a_test_2"}
    assert folder.read().finished and folder.checkpoint_after(1).read_bytes() == weights
    assert leaked.differences(folder.read())
