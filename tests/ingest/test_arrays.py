"""Arrays: what is read, how it is split, and that no bit of it is lost."""

import tracemalloc

import av
import h5py
import numpy as np
import pytest
import tifffile
import torch
from array_builders import field, prepared, same_bits, task_in, uses
from PIL import Image

from cplvid import api
from cplvid.core.errors import UserError
from cplvid.data.manifest import read_manifest
from cplvid.data.streams import open_stream
from cplvid.ingest.sources.arrays import files, sequences
from cplvid.ingest.sources.arrays import source as planning
from cplvid.ingest.sources.arrays.axes import axes_of
from cplvid.ingest.sources.dispatch import plan_for


def in_hdf5(path, array, **attributes):
    with h5py.File(path, "w") as file:
        file.create_dataset("radar/rain", data=array, compression="gzip").attrs.update(attributes)
        file["times"] = np.arange(12)


@pytest.fixture
def task(tmp_path):
    return task_in(tmp_path)


NO_DATA = (42113, "s", 0, "-9")
SAVERS = {
    "x.npy": np.save,
    "fortran.npy": lambda path, array: np.save(path, np.asfortranarray(array)),
    "big-endian.npy": lambda path, array: np.save(path, array.astype(array.dtype.newbyteorder(">"))),
    "x.npz": lambda path, array: np.savez_compressed(path, rain=array, times=np.arange(12)),
    "x.h5": in_hdf5,
    "x.tif": lambda path, array: tifffile.imwrite(path, array, compression="lzw"),
}


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
def test_every_format_comes_back_bit_for_bit(task, name, dtype):
    SAVERS[name](task / name, rain := field(5, 12, 32, 48, dtype=dtype))
    assert same_bits(out := prepared(task), rain)
    assert read_manifest(out).frame_shape == (32, 48, 1)


def deep_png(path, frame):
    encoder = av.CodecContext.create("png", "w")
    encoder.height, encoder.width, encoder.pix_fmt = *frame.shape[:2], "rgb48be"
    path.write_bytes(b"".join(map(bytes, [*encoder.encode(av.VideoFrame.from_ndarray(frame, "rgb48le"))])))


@pytest.mark.parametrize(
    ("suffix", "channels", "dtype", "save"),
    [
        ("png", (), np.uint16, lambda path, frame: Image.fromarray(frame).save(path)),
        ("png", (3,), np.uint16, deep_png),
        (
            "tif",
            (),
            np.float32,
            lambda path, frame: Image.fromarray(frame).save(path, compression="tiff_lzw"),
        ),
        ("tif", (3,), np.float32, lambda path, frame: tifffile.imwrite(path, frame, photometric="rgb")),
        ("npy", (), np.float64, np.save),
    ],
)
def test_a_folder_of_deep_frames_keeps_every_bit(task, suffix, channels, dtype, save):
    frames = (100 * field(12, 16, 24, *channels)).astype(dtype)
    for number, frame in enumerate(frames):
        save(task / f"frame{number}.{suffix}", frame)
    assert same_bits(prepared(task), frames)


def test_a_stack_that_was_written_a_page_at_a_time_is_one_sequence(task):
    for frame in (frames := field(12, 16, 24)):
        tifffile.imwrite(task / "stack.tif", frame, append=True)
    assert same_bits(prepared(task), frames)


@pytest.mark.parametrize(
    "options",
    [
        {"metadata": None},
        {"imagej": True},
        {"compression": "zlib"},
        {"compression": "lzw"},
        {"tile": (16, 16)},
        {"tile": (16, 16), "metadata": None, "bigtiff": True, "byteorder": ">"},
    ],
    ids=str,
)
def test_a_stack_is_refused_wherever_it_is_cut(task, options):
    tifffile.imwrite(path := task / "x.tif", frames := field(6, 16, 32), **options)
    whole = path.read_bytes()
    for length in range(9, len(whole) - 200, 61):  # the last bytes may be padding
        path.write_bytes(whole[:length])
        with pytest.raises(UserError, match="is damaged"), files.reading("x.tif"):
            files.variables_in(path)
    path.write_bytes(whole)
    assert files.variables_in(path)[""].shape == frames.shape


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((40, 32, 48), "THW"),
        ((40, 32, 48, 2), "THWC"),
        ((40, 1, 32, 48), "TCHW"),
        ((9, 20, 32, 48), "NTHW"),
        ((1, 20, 32, 48), "NTHW"),
        ((9, 20, 32, 48, 12), "NTHWC"),
        ((9, 20, 2, 32, 48), "NTCHW"),
    ],
)
def test_a_shape_with_one_reading_is_taken(shape, axes):
    assert axes_of("x", shape, None, clip_length=10) == axes


@pytest.mark.parametrize(
    "shape",
    [
        (20, 10000, 64, 64),
        (60, 13, 32, 64),
        (20, 50, 1, 64, 64),
        (100, 8, 2, 32, 32),
        (5, 10, 12, 32, 32),
        (9, 64, 64, 21, 1),
        (200, 32, 48, 12),
        (200, 3, 32, 48),
        (64, 64, 200),
        (32, 48, 3),
        (10, 32, 32, 50),
        (32, 48, 10),
    ],
)
def test_any_other_shape_is_a_question(shape):
    with pytest.raises(UserError, match=r"Is that .*\? Say so with --axes"):
        axes_of("x", shape, None, clip_length=10)


def test_stated_axes_may_come_in_any_order(task):
    np.save(task / "x.npy", (rain := field(5, 12, 16, 24, 7)).transpose(2, 4, 1, 3, 0))
    assert same_bits(prepared(task, axes="hctwn"), rain)


def test_packed_values_are_unpacked(task):
    in_hdf5(
        task / "x.nc", packed := field(5, 12, 32, 48, dtype=np.int16), scale_factor=[0.5], add_offset=270.0
    )
    assert same_bits(prepared(task), packed * 0.5 + 270)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda at: np.savez(at / "x.npz", u=field(12, 8, 9), v=field(12, 8, 9)), r"u \(12, 8, 9\).*--key"),
        (lambda at: (at / "x.npy").write_bytes(b"not an array"), "a/x.npy is damaged"),
        (lambda at: (at / "x.h5").write_bytes(b""), "a/x.h5 cannot be used: it is not HDF5"),
        (lambda at: np.save(at / "x.npy", field(12, 8, 9).astype(object)), "not an array of numbers"),
        (lambda at: np.save(at / "x.npy", field(12, 8, 9).astype(complex)), "holds complex128"),
        (lambda at: np.save(at / "x.npy", np.zeros((12, 8, 600), bool)), "Shrink them with --frame-size"),
        (lambda at: [np.save(at / f"{n}.npy", field(12, 8, n)) for n in (9, 10)], "one size"),
        (lambda at: [np.save(at / f"{n}.npy", field(12, 9, 9, n)) for n in (1, 2)], "same channels"),
        (
            lambda at: tifffile.imwrite(at / "x.tif", np.full((12, 8, 9), -9), extratags=[NO_DATA]),
            "wholly missing",
        ),
        (
            lambda at: h5py.File(at / "x.h5", "w").create_dataset("x", (12, 8, 9), "f", fillvalue=9e36),
            "wholly missing",
        ),
        (lambda at: (at / "notes.txt").touch(), "has no task"),
    ],
)
def test_bad_input_names_its_cause(task, write, cause):
    write(task)
    with pytest.raises(UserError, match=cause):
        prepared(task)


def test_the_last_sequences_are_held_out(task):
    np.save(task / "x.npy", field(10, 12, 8, 24))
    assert [*uses(prepared(task, axes="NTHW")).values()] == [*["train"] * 7, "val", "test", "test"]


def test_a_lone_sequence_is_cut_in_time(task):
    np.save(task / "x.npy", field(200, 8, 9))
    expected = {"a/x.npy[0:144]": "train", "a/x.npy[144:160]": "val", "a/x.npy[160:200]": "test"}
    assert uses(prepared(task)) == expected


def test_names_set_the_split_and_a_copy_in_the_test_set_is_named(task):
    (task / "Validation").mkdir()
    for name, frames in (("train", 12), ("test", 12), ("Validation/x", 13)):
        np.save(task / f"{name}.npy", field(frames, 8, 9) + 50 * (frames - 12))
    assert uses(out := prepared(task)) == {
        "a/train.npy": "train",
        "a/Validation/x.npy": "val",
        "a/test.npy": "test",
    }
    assert any("a/train.npy" in note and "a/test.npy" in note for note in read_manifest(out).notes)


def test_a_split_word_in_the_names_sets_the_split_and_stray_files_are_skipped(task):
    for name in ("radar_train", "radar_test"):
        np.save(task / f"{name}.npy", field(12, 8, 9))
    np.save(task / "latitudes.npy", np.arange(8))
    Image.new("RGB", (50, 50)).save(task / "plot1.png")
    assert uses(prepared(task)) == {"a/radar_train.npy": "train", "a/radar_test.npy": "test"}


def test_keys_name_the_split_or_many_sequences(task, tmp_path):
    np.savez(task / "x.npz", test=field(12, 8, 9), train=field(13, 8, 9))
    assert uses(prepared(task)) == {"a/x.npz/train": "train", "a/x.npz/test": "test"}
    assert [one.source for one in plan_for("arrays", task.parent, key="t*n").recordings] == ["a/x.npz"]
    with pytest.raises(UserError, match="has no array 'rain'"):
        plan_for("arrays", task.parent, key="rain")


@pytest.mark.parametrize(("shape", "axes"), [((16, 24), None), ((12, 16, 24), "CHW")])
def test_a_file_for_each_time_step_is_a_frame(task, shape, axes):
    for number, frame in enumerate(frames := field(12, *shape)):
        in_hdf5(task / f"scan{number}.h5", frame)
    assert same_bits(prepared(task, axes=axes), np.moveaxis(frames, 1, -1) if axes else frames)


def test_a_long_sequence_is_read_in_pieces_that_hold_each_clip_once(task, monkeypatch):
    monkeypatch.setattr(planning, "PIECE_VALUES", 50_000)
    monkeypatch.setattr(sequences, "BLOCK_VALUES", 10_000)
    for use, rain in zip(("train", "test"), field(2, 1005, 32, 48), strict=True):
        np.save(task / f"{use}.npy", rain)
    plan_for("arrays", task.parent)  # so that its imports are not counted
    tracemalloc.start()
    pieces = sum(1 for one in plan_for("arrays", task.parent).recordings for _ in one.read())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert pieces > 60
    assert peak < rain.nbytes / 4
    [scored] = open_stream(prepared(task), context=5, horizon=5).scored
    assert [window.first_frame for window in scored.windows] == [*range(0, 996, 10)]


def test_each_channel_is_scaled_by_its_training_values_alone(tmp_path):
    values = field(5, 10, 8, 9, 3, dtype=np.float64) * [1, 1e-3, 0] + [0, 1e5, 7]
    values[4, 0, 0, 0, 0] = 1.5 * values[..., 0].max()
    out = api.prepare_arrays({"a": values}, tmp_path, axes="NTHWC")
    scale, frames = read_manifest(out).value_range, api.stream("arrays", data=out).scored[0][0]["frames"]
    assert scale.high == (*values[:4].max((0, 1, 2, 3))[:2], 14)
    assert frames.max() > 1
    np.testing.assert_allclose(scale.unscaled(frames.movedim(1, -1)) - scale.low, values[4] - scale.low, 1e-6)


class Clips(torch.utils.data.Dataset):
    def __init__(self, array):
        self.array = array

    def __len__(self):
        return len(self.array)

    def __getitem__(self, place):
        return {"frames": torch.from_numpy(self.array[place])[:, None]}


@pytest.mark.parametrize(
    "form",
    [
        np.asarray,
        torch.from_numpy,
        list,
        Clips,
        lambda x: torch.utils.data.TensorDataset(torch.from_numpy(x)),
    ],
)
def test_python_writes_the_same_data_as_the_command(task, tmp_path, form):
    np.save(task / "x.npy", rain := field(5, 12, 32, 48, dtype=np.float64))
    from_python = api.prepare_arrays({"a": form(rain)}, tmp_path / "python")
    assert read_manifest(from_python).fingerprint == read_manifest(prepared(task)).fingerprint


@pytest.mark.parametrize(
    ("tasks", "cause"),
    [
        ({"../a": field(12, 8, 9)}, "cannot name"),
        ({"a": {"training": field(12, 8, 9)}}, "Name its parts"),
        ({"a": [(field(12, 8, 9), 1)]}, r"a\[0\] must be one array"),
        ({"a": field(8, 9)}, "an axis of time"),
    ],
)
def test_python_refuses_bad_input(tmp_path, tasks, cause):
    with pytest.raises(UserError, match=cause):
        api.prepare_arrays(tasks, tmp_path)


def test_the_command_says_how_it_read_and_what_to_run(task, cplvid):
    np.save(task / "x.npy", field(5, 12, 30, 50))
    status, printed, errors = cplvid("prepare", "arrays", task.parent, "--range", "0,64", "--clip-length", 6)
    assert not status, errors
    assert "a/x.npy is read as NTHW: 5 sequences of 12 frames of 30x50 in 1 channel." in printed
    assert "Models see 0 to 64 as 0 to 1" in printed
    assert "--set context=3 --set horizon=3" in printed
    assert "frame_size" not in printed


def test_frames_shrink_to_any_size_and_are_never_enlarged(task):
    np.save(task / "x.npy", field(12, 20, 30))
    with pytest.raises(UserError, match="would enlarge"):
        plan_for("arrays", task.parent, frame_size="24x24")
    assert read_manifest(prepared(task, frame_size="9x30")).frame_shape == (9, 30, 1)
