"""Arrays are read as their files declare: the values, the axes, and what is missing."""

import zipfile

import h5py
import hdf5plugin
import netCDF4
import numpy as np
import pytest
import tifffile
import xarray as xr
from array_builders import field, in_netcdf, planned, prepared, read, same_bits, stored_frames, task_in, uses
from numpy.testing import assert_array_equal
from PIL import Image

from cplvid import api
from cplvid.core.errors import UserError
from cplvid.ingest.sources.dispatch import plan_for

COUNTS = np.random.default_rng(0).integers(0, 256, (12, 8, 9), np.uint8)


@pytest.fixture
def task(tmp_path):
    return task_in(tmp_path)


SHORTS = (COUNTS.astype(np.uint16) * 257).view(np.int16)
CF = {
    "unsigned": (SHORTS, {"_Unsigned": "true", "scale_factor": np.float32(0.0015), "_FillValue": -1}),
    "unsigned range": (
        COUNTS.view(np.int8),
        {"_Unsigned": "true", "valid_range": np.int8([5, -6]), "_FillValue": 0},
    ),
    "packed range": (
        SHORTS,
        {"scale_factor": 0.5, "add_offset": 3.0, "valid_range": np.int16([-9000, 9000])},
    ),
    "least": (SHORTS, {"valid_min": np.int16(0)}),
    "greatest": (field(12, 8, 9), {"valid_max": np.float32(50)}),
    "two marks": (SHORTS, {"_FillValue": 257, "missing_value": np.int16([514, 771])}),
    "default fill": (np.where(COUNTS > 200, np.float32(netCDF4.default_fillvals["f4"]), COUNTS), {}),
    "wide": (SHORTS.astype(np.int32) * 4097, {"scale_factor": np.float32(0.1)}),
}


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC"])
@pytest.mark.parametrize("case", CF)
def test_values_are_those_that_netcdf4_reads(task, case, form):
    in_netcdf(task / "x.nc", CF[case][0], form=form, **CF[case][1])
    with netCDF4.Dataset(task / "x.nc") as file:
        expected = file["rain"][:].astype(float).filled(np.nan)
    assert np.isnan(expected).any() == (case != "wide")
    assert_array_equal(read(task)[..., 0], expected)


@pytest.mark.parametrize("case", ["packed range", "unsigned range", "unsigned"])
@pytest.mark.parametrize("decoded", [True, False])
def test_xarray_gives_what_its_file_does(task, tmp_path, case, decoded):
    in_netcdf(task / "x.nc", CF[case][0].T, ("lon", "lat", "time"), np.arange(12)[::-1], **CF[case][1])
    with xr.open_dataset(task / "x.nc", decode_cf=decoded) as file:
        for given in (file, file["rain"]):
            out = api.prepare_arrays({"a": given}, tmp_path / "out", overwrite=True)
            assert_array_equal(stored_frames(out), read(task))


def test_a_range_of_floats_limits_the_unpacked_values(task):
    in_netcdf(task / "x.nc", SHORTS, scale_factor=0.01, valid_range=np.float32([-25, 125]))
    assert_array_equal(np.isnan(read(task)[..., 0]), (SHORTS < -2500) | (SHORTS > 12500))


def test_whole_numbers_become_floats_only_where_one_is_missing(task):
    in_netcdf(task / "x.nc", large := COUNTS.astype(np.int32) + 2**30, _FillValue=-1)
    assert same_bits(prepared(task), large)
    large[3, 2, 1] = -1
    in_netcdf(task / "x.nc", large, _FillValue=-1)
    assert_array_equal(read(task)[..., 0], np.where(large < 0, np.nan, large))


@pytest.mark.parametrize("name", ["x.nc4", "x.CDF", "wrfout_d01"])
def test_netcdf_is_read_under_any_name(task, name):
    in_netcdf(task / name, SHORTS)
    assert_array_equal(read(task)[..., 0], SHORTS)


@pytest.mark.parametrize("lost", [4, 500, 3400])
def test_classic_netcdf_that_is_cut_short_is_refused(task, lost):
    in_netcdf(path := task / "x.nc", field(12, 8, 9), form="NETCDF3_64BIT_OFFSET")
    path.write_bytes(path.read_bytes()[:-lost])
    with pytest.raises(UserError, match="cut short"):
        read(task)


@pytest.mark.parametrize(
    ("dims", "order"),
    [
        (("time", "level", "lat", "lon"), (0, 3, 1, 2)),
        (("latitude", "longitude", "band", "valid_time"), (1, 2, 3, 0)),
        (("x", "y", "time", "channel"), (2, 1, 0, 3)),
    ],
)
def test_dimensions_say_which_axis_is_which(task, dims, order):
    in_netcdf(task / "x.nc", (rain := field(12, 16, 24, 13)).transpose(order), dims)
    assert_array_equal(read(task), rain)


def test_forecasts_run_along_their_lead_time(task):
    in_netcdf(task / "x.nc", rain := field(12, 11, 8, 9), ("time", "step", "y", "x"), 24 * np.arange(12))
    assert_array_equal(planned(task)["a/x.nc[11]"].frames[..., 0], rain[11])


def test_hdf5_labels_say_which_axis_is_which(task):
    with h5py.File(task / "x.h5", "w") as file:
        file["x"] = rain = field(12, 11, 8, 9)
        for axis, label in zip(file["x"].dims, ("time", "sample", "height", "width"), strict=True):
            axis.label = label
    assert_array_equal(planned(task)["a/x.h5[10]"].frames[..., 0], rain[:, 10])


@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_a_microscopes_stack_says_which_axis_is_which(task, kind):
    tifffile.imwrite(
        task / "x.tif", cells := field(12, 11, 2, 8, 9), metadata={"axes": "TZCYX"}, **{kind: True}
    )
    assert_array_equal(read(task), np.moveaxis(cells.reshape(12, 22, 8, 9), 1, -1))
    tifffile.imwrite(task / "x.tif", cells := field(12, 8, 9), metadata={"axes": "ZYX"}, **{kind: True})
    with pytest.raises(UserError, match="calls no axis time"):
        read(task)
    assert_array_equal(read(task, axes="THW")[..., 0], cells)


def in_radar_files(task, frames, key, groups):
    for number, frame in enumerate(frames):
        with h5py.File(task / f"scan{number}.h5", "w") as file:
            file[key] = frame
            for group, attributes in groups.items():
                file.require_group(group).attrs.update(attributes)


@pytest.mark.parametrize(
    ("quantity", "undetect", "dry"),
    [("DBZH", 0, -30), ("DBZH", 254, -32), ("RATE", 254, 0), ("VRADH", 0, np.nan)],
)
def test_odim_is_calibrated_and_no_echo_is_dry(task, quantity, undetect, dry):
    groups = {
        "dataset1/what": {"gain": 9.0, "offset": -30.0, "nodata": 255.0, "undetect": float(undetect)},
        "dataset1/data1/what": {"gain": 0.5, "quantity": np.bytes_(quantity)},
    }
    in_radar_files(task, COUNTS, "dataset1/data1/data", groups)
    expected = np.select([COUNTS == 255, undetect == COUNTS], [np.nan, dry], COUNTS * 0.5 - 30)
    assert_array_equal(read(task)[..., 0], expected)


@pytest.mark.parametrize("formula", ["GEO=0.5*PV+-32.0", "GEO = 0.500000 * PV - 32"])
def test_knmi_is_calibrated(task, formula):
    marks = {"calibration_missing_data": [0], "calibration_out_of_image": [255]}
    groups = {"image1/calibration": {"calibration_formulas": np.bytes_([formula]), **marks}}
    in_radar_files(task, COUNTS, "image1/image_data", groups)
    assert_array_equal(read(task)[..., 0], np.where(COUNTS % 255, COUNTS * 0.5 - 32, np.nan))


def test_gdal_scales_each_band(task):
    items = '<Item name="SCALE" sample="1" role="scale">0.5</Item>'
    items += '<Item name="OFFSET" sample="0" role="offset">3</Item>'
    tags = [(42112, "s", 0, f"<GDALMetadata>{items}</GDALMetadata>"), (42113, "s", 0, "255")]
    for number, frame in enumerate(bands := np.stack([COUNTS, COUNTS[::-1]], -1)):
        tifffile.imwrite(task / f"{number}.tif", frame, planarconfig="contig", extratags=tags, metadata=None)
    assert_array_equal(read(task), np.where(bands == 255, np.nan, bands * [1, 0.5] + [3, 0]))


def test_a_geotiffs_overview_is_no_frame_and_its_mask_is_applied(task):
    for number, frame in enumerate(COUNTS):
        with tifffile.TiffWriter(task / f"{number}.tif") as tiff:
            tiff.write(frame, metadata=None)
            tiff.write(frame > 9, photometric="mask", subfiletype=4, metadata=None)
            tiff.write(frame[::2, ::2], subfiletype=1, metadata=None)
    assert_array_equal(read(task)[..., 0], np.where(COUNTS > 9, COUNTS, np.nan))


@pytest.mark.parametrize("suffix", ["png", "gif"])
def test_a_palettes_index_is_the_value(task, suffix):
    def save(number, seed):
        (image := Image.fromarray(COUNTS[number])).putpalette(np.random.default_rng(seed).bytes(768))
        image.save(task / f"{number}.{suffix}", optimize=False)

    for number in range(12):
        save(number, 0)
    assert_array_equal(read(task)[..., 0], COUNTS)
    save(5, 1)
    with pytest.raises(UserError, match="different palettes"):
        read(task)


@pytest.mark.parametrize("packer", [hdf5plugin.Blosc, hdf5plugin.Zstd, hdf5plugin.Bitshuffle])
def test_hdf5_is_read_under_the_usual_plugins(task, packer):
    with h5py.File(task / "x.h5", "w") as file:
        file.create_dataset("x", data=COUNTS, **packer())
    assert_array_equal(read(task)[..., 0], COUNTS)


def test_links_are_followed_and_a_broken_one_is_named(task, tmp_path):
    with h5py.File(tmp_path / "part.h5", "w") as file:
        file["x"] = COUNTS
    with h5py.File(task / "x.h5", "w") as file:
        file["far"], file["near"] = h5py.ExternalLink("../../part.h5", "x"), h5py.SoftLink("/far")
        file["circle"] = h5py.SoftLink("/")
    for key in (None, "near", "*"):
        assert_array_equal(read(task, key=key)[..., 0], COUNTS)
    (tmp_path / "part.h5").unlink()
    with pytest.raises(UserError, match=r"link to \.\./\.\./part.h5"):
        read(task)


def test_a_virtual_array_needs_its_parts(task, tmp_path):
    with h5py.File(part := tmp_path / "part.h5", "w") as file, h5py.File(task / "x.h5", "w") as whole:
        layout = h5py.VirtualLayout(COUNTS.shape, COUNTS.dtype)
        layout[:] = h5py.VirtualSource(file.create_dataset("x", data=COUNTS))
        whole.create_virtual_dataset("x", layout)
    assert_array_equal(read(task)[..., 0], COUNTS)
    part.unlink()
    with pytest.raises(UserError, match=r"part\.h5 is not there"):
        read(task)


@pytest.mark.parametrize("together", [1, 2])
def test_sequences_that_were_never_written_are_left_out_before_the_split(task, together):
    with h5py.File(task / "x.h5", "w") as file:
        file.create_dataset("x", (5, 10, 8, 9), "f4", chunks=(together, 10, 8, 9))[:3] = field(3, 10, 8, 9)
    assert uses(prepared(task)) == {"a/x.h5[0]": "train", "a/x.h5[1]": "val", "a/x.h5[2]": "test"}
    with pytest.raises(UserError, match=r"x.h5\[3\] and a/x.h5\[4\].*never written"):
        prepared(task, strict=True)


def test_zeros_that_were_written_are_data_and_an_unwritten_tile_is_not(task):
    with h5py.File(task / "x.h5", "w") as file:
        file.create_dataset("x", data=(dry := COUNTS * (np.arange(12) < 6)[:, None, None]), chunks=(1, 4, 9))
    assert_array_equal(read(task)[..., 0], dry)
    with h5py.File(task / "x.h5", "w") as file:
        file.create_dataset("x", COUNTS.shape, "u1", chunks=(1, 4, 9))[:, :4] = COUNTS[:, :4]
    assert_array_equal(read(task)[..., 0], np.where(np.arange(8)[:, None] < 4, COUNTS, np.nan))


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((10**8, 12, 16, 32), None),
        ((10**5, 12, 16, 32), "NTHW"),
        ((20, 16, 16, 10**7), "THWC"),
        ((10**7, 8, 9), None),
    ],
)
def test_a_tiny_file_that_declares_a_huge_shape_is_refused(task, shape, axes):
    with h5py.File(task / "x.h5", "w") as file:
        file.create_dataset("x", shape, "f4", chunks=(1,) * len(shape))
    with pytest.raises(UserError, match=r"limits are|of that was written|--axes"):
        read(task, axes=axes)


def test_an_archives_names_are_read_once(task, monkeypatch):
    np.savez(task / "x.npz", **{f"s{number}": COUNTS for number in range(20)})
    openings, usual = [], zipfile.ZipFile
    monkeypatch.setattr(zipfile, "ZipFile", lambda path: openings.append(path) or usual(path))
    assert len(planned(task, key="s*")) == 20
    assert len(openings) == 1


@pytest.mark.parametrize(
    "name", ["x.grib", "x.mat", "x.zarr/rain/0.0", "x.pt", "x.npy.gz", "x_1.txt", "x.csv"]
)
def test_a_file_that_cannot_be_read_is_named(task, name):
    (task / name).parent.mkdir(parents=True, exist_ok=True)
    for other in (name, "README", "notes.txt", "make.py"):
        (task / other).write_text("1")
    with pytest.raises(UserError, match=name.split("/")[0]):
        read(task)
    np.save(task / "rain.npy", COUNTS)
    assert [*plan_for("arrays", task.parent).skipped] == [f"a/{name.split('/')[0]}"]


def test_classic_netcdf_with_a_long_header_is_sound(task):
    in_netcdf(
        task / "x.nc", COUNTS.view(np.int8), form="NETCDF3_CLASSIC", **{f"n{n}": "x" * 90 for n in range(41)}
    )
    assert_array_equal(read(task)[..., 0], COUNTS.view(np.int8))


def test_files_in_different_units_are_refused(task):
    for unit in ("K", "degC"):
        in_netcdf(task / f"{unit}.nc", SHORTS, units=unit)
    with pytest.raises(UserError, match="is in degC"):
        read(task)


@pytest.mark.parametrize("chunks", [None, (40, 4, 4)])
def test_frames_that_a_writer_never_reached_are_left_out(task, chunks):
    with h5py.File(task / "x.h5", "w") as file:
        file.create_dataset("x", (40, 8, 9), "f4", chunks=chunks)[:33] = (values := field(33, 8, 9))
    assert_array_equal(read(task)[..., 0], values)


@pytest.mark.parametrize(
    ("dry", "wet", "chunks"), [([5, 39], 1, None), ([39], 0.1, None), ([39], 1, (1, 8, 9))]
)
def test_dry_frames_that_were_written_are_kept(task, dry, wet, chunks):
    values = field(40, 8, 9) * (np.random.default_rng(0).random((40, 8, 9)) < wet)
    values[dry] = 0
    with h5py.File(task / "x.h5", "w") as file:
        file.create_dataset("x", data=values, chunks=chunks)
    assert_array_equal(read(task)[..., 0], values)


@pytest.mark.parametrize(
    "attributes",
    [
        {"scale_factor": "0.5", "valid_range": "0 254", "missing_value": "none"},
        {"scale_factor": 0.5, "nodata": 255},
        {"gain": 0.5, "offset": 0, "nodata": 255},
    ],
)
def test_attributes_count_as_text_and_under_their_other_names(task, attributes):
    with h5py.File(task / "x.h5", "w") as file:
        file.create_dataset("x", data=COUNTS).attrs.update(attributes)
    assert_array_equal(read(task)[..., 0], np.where(COUNTS == 255, np.nan, COUNTS / 2))


@pytest.mark.parametrize("dims", [("t", "z", "x"), ("time", "lat", "lev")])
def test_a_vertical_section_is_a_frame(task, dims):
    in_netcdf(task / "x.nc", COUNTS, dims)
    assert_array_equal(read(task)[..., 0], COUNTS)


def test_files_whose_latitudes_run_opposite_ways_are_refused(task):
    def save(name, latitudes):
        xr.Dataset({"t": (("time", "lat", "lon"), np.ones((10, 16, 16)))}, {"lat": latitudes}).to_netcdf(
            task / name
        )

    save("a.nc", np.arange(16.0))
    save("b.nc", np.arange(16.0) + 30)
    assert plan_for("arrays", task.parent).recordings
    save("b.nc", np.arange(16.0)[::-1])
    with pytest.raises(UserError, match=r"rises in .*a\.nc and falls in .*b\.nc"):
        plan_for("arrays", task.parent)
