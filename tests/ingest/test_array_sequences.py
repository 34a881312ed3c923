"""How arrays become sequences: their times, their gaps, their halves and their actions."""

import h5py
import netCDF4
import numpy as np
import pytest
import torch
import xarray as xr
from array_builders import field, in_netcdf, planned, prepared, read, stored, stored_frames, task_in, uses
from numpy.testing import assert_array_equal
from PIL import Image

from cplvid import api
from cplvid.core.errors import UserError
from cplvid.data.clips import ClipShape
from cplvid.data.manifest import read_manifest
from cplvid.forecasting.prediction.array_context import read_array_context
from cplvid.ingest.sources.dispatch import plan_for


@pytest.fixture
def task(tmp_path):
    return task_in(tmp_path)


def showing(hours):
    """Frames whose every pixel is their hour."""
    return np.float32(hours)[:, None, None] + np.zeros((8, 9), np.float32)


def spans(task, **options):
    """Return each sequence's first and last hour, having checked that none is skipped between them."""
    hours = [one.frames[:, 0, 0, 0] for one in planned(task, **options).values()]
    assert all((np.diff(each) == 1).all() for each in hours)
    return sorted((each[0], each[-1]) for each in hours)


HOURS = np.r_[:14, 20:23, 500:526]
CUT = [(0, 13), (500, 515), (516, 525)]


@pytest.mark.parametrize(
    "hours",
    [HOURS, HOURS[::-1], np.random.default_rng(0).permutation(HOURS), np.r_[HOURS[:9], HOURS[6:]]],
    ids=["rising", "falling", "shuffled", "overlapping"],
)
def test_frames_are_put_in_order_and_cut_where_time_jumps(task, hours):
    in_netcdf(task / "x.nc", showing(hours), hours=hours)
    assert spans(task) == CUT


@pytest.mark.parametrize(
    "times",
    [
        HOURS * 0.1 + np.random.default_rng(0).uniform(0, 0.01, len(HOURS)),
        np.datetime64("2020-01") + HOURS,
        np.int64([f"{day}".replace("-", "") for day in np.datetime64("2020-01-25") + HOURS]),
    ],
    ids=["jitter", "months", "digits"],
)
def test_times_may_lie_beside_the_frames(task, times):
    np.savez(task / "x.npz", rain=showing(HOURS), time=times)
    assert spans(task) == CUT


@pytest.mark.parametrize("opener", [h5py.File, netCDF4.Dataset])
def test_an_array_in_an_open_file_keeps_its_times(task, tmp_path, opener):
    in_netcdf(task / "x.nc", showing(HOURS), hours=HOURS)
    with opener(task / "x.nc") as file:
        out = api.prepare_arrays({"a": file["rain"]}, tmp_path / "out")
    assert [len(one.frames) for one in stored(out)] == [14, 16, 10]


def test_a_name_may_count_the_days_of_the_year(task):
    for step, frame in enumerate(frames := np.uint8(showing(range(14)))):
        Image.fromarray(frame).save(task / f"AQC15135{15 + step // 12}{step % 12 * 5:02}F.png")
    assert_array_equal(read(task)[..., 0], frames)


def test_the_names_of_frames_set_a_use_only_where_they_differ(task):
    for hour in range(20):
        in_netcdf(task / f"test_{hour}.nc", showing([hour]), hours=hour)
    assert sorted(one.side for one in plan_for("arrays", task.parent).recordings) == ["test", "train"]
    for hour in range(20, 30):
        in_netcdf(task / f"train_{hour}.nc", showing([hour]), hours=hour)
    [tested] = [one for one in plan_for("arrays", task.parent).recordings if one.side == "test"]
    assert_array_equal(next(tested.read()).frames[:, 0, 0, 0], range(20))


def test_a_models_own_calendar_has_no_gap_at_its_leap_day(task):
    days = xr.date_range("2020-02-20", periods=15, calendar="noleap", use_cftime=True)
    xr.DataArray(showing(range(15)), {"time": days}, ("time", "y", "x")).to_netcdf(task / "x.nc")
    assert spans(task) == [(0, 14)]


def test_different_frames_of_one_time_are_refused(task):
    in_netcdf(task / "x.nc", showing(range(12)), hours=np.r_[:6, 5:11])
    with pytest.raises(UserError, match="2020-01-01T05:00:00: frame 5"):
        read(task)


@pytest.mark.parametrize("dims", [("y", "x"), ("time", "y", "x")])
def test_files_of_one_frame_follow_their_own_times_through_dated_folders(task, dims):
    for name, hour in enumerate(HOURS):
        frame = showing([hour]).reshape((1, 8, 9)[-len(dims) :])
        in_netcdf(task / f"day{hour // 6}" / f"{99 - name}.nc", frame, dims, hour)
    assert spans(task) == CUT


def test_the_latest_file_is_tested_whatever_its_name(task):
    for name, start in (("jan", 0), ("feb", 744)):
        in_netcdf(task / f"{name}.nc", field(12, 8, 9) + start, hours=start + np.arange(12))
    assert uses(prepared(task)) == {"a/jan.nc": "train", "a/feb.nc": "test"}


def test_a_frame_that_is_wholly_missing_is_a_gap(task):
    (rain := showing(range(60)))[[14, *range(41, 60)]] = np.nan
    np.save(task / "x.npy", rain)
    assert spans(task) == [(0, 13), (15, 30), (31, 40)]
    with pytest.raises(UserError, match=r"x.npy\[14:15\].*wholly missing"):
        prepared(task, strict=True)


@pytest.mark.parametrize("mark", [np.nan, np.inf, -999.9, 9.96921e36])
def test_a_missing_pixel_is_stored_as_nan(task, tmp_path, cplvid, mark):
    (rain := field(12, 8, 9, 1))[7, 2, 4] = np.nan
    np.save(task / "x.npy", marked := np.nan_to_num(rain, nan=mark))
    assert not cplvid("prepare", "arrays", task.parent, "--out", "out", "--missing", "-999.9,9.96921e36")[0]
    assert_array_equal(stored_frames(tmp_path / "out"), rain)
    masked = np.ma.masked_array(np.nan_to_num(rain), np.isnan(rain))
    for given in (marked, masked):
        assert_array_equal(stored_frames(api.prepare_arrays({"a": given}, missing=mark)), rain)


@pytest.mark.parametrize("in_one_file", [True, False])
def test_halves_are_joined_when_asked_and_never_taken_as_unrelated(task, in_one_file):
    whole = {"train": field(12, 20, 2, 8, 9), "test": field(3, 20, 2, 8, 9) + 1}
    halves = {f"X_{use}": whole[use][:, :10] for use in whole} | {
        f"Y_{use}": whole[use][:, 10:] for use in whole
    }
    if in_one_file:
        np.savez(task / "all.npz", **halves)
    for name in () if in_one_file else halves:
        np.save(task / name, halves[name])
    with pytest.raises(UserError, match="--join x,y"):
        read(task, key="*", axes="NTCHW")
    out = prepared(task, join=["X", "Y"])
    assert_array_equal(
        stored_frames(out), np.moveaxis(np.concatenate([*whole.values()]), 2, -1).reshape(-1, 8, 9, 2)
    )
    assert [*uses(out).values()].count("test") == 3


FRAMES, ACTIONS = field(5, 12, 8, 9), field(5, 12, 2)


def stored_actions(out):
    return np.stack([one.actions.whole() for one in stored(out)])


def in_episodes(task):
    with h5py.File(task / "x.h5", "w") as file:
        for number in range(5):
            file[f"demo_{number}/obs/image"], file[f"demo_{number}/actions"] = FRAMES[number], ACTIONS[number]
    return {"key": "*/image"}


def in_tables(task):
    for number in range(5):
        np.save(task / f"run{number}.npy", FRAMES[number])
        np.savetxt(task / f"run{number}.csv", ACTIONS[number], delimiter=",", header="dx,dy", comments="")


def time_first(task):
    np.savez(task / "x.npz", frames=FRAMES.swapaxes(0, 1), action=ACTIONS.swapaxes(0, 1))
    return {"axes": "TNHW"}


@pytest.mark.parametrize(
    "write",
    [
        lambda task: np.savez(task / "x.npz", frames=FRAMES, actions=ACTIONS[:, :-1]),
        lambda task: np.save(task / "x.npy", FRAMES) or np.save(task / "x_actions.npy", ACTIONS),
        lambda task: np.save(task / "x.npy", FRAMES) or np.save(task / "actions.npy", ACTIONS),
        lambda task: np.save(task / "x.npy", FRAMES) or np.savez(task / "actions.npz", ACTIONS),
        in_episodes,
        in_tables,
        time_first,
    ],
)
def test_actions_lie_beside_the_frames(task, write):
    options = write(task) or {}
    assert_array_equal(stored_actions(prepared(task, **options)), ACTIONS[:, :-1])


@pytest.mark.parametrize(
    "given",
    [
        {"frames": FRAMES, "actions": ACTIONS},
        [{"frames": one, "actions": torch.from_numpy(own)} for one, own in zip(FRAMES, ACTIONS, strict=True)],
        {
            "train": {"frames": FRAMES[:4], "actions": ACTIONS[:4]},
            "test": [{"frames": FRAMES[4], "action": ACTIONS[4].tolist()}],
        },
    ],
)
def test_arrays_in_memory_have_actions(tmp_path, given):
    assert_array_equal(stored_actions(api.prepare_arrays({"a": given}, tmp_path)), ACTIONS[:, :-1])


def test_actions_stay_with_their_frames_across_gaps_and_the_split(task, cplvid):
    np.savez(task / "x.npz", frames=showing(HOURS), time=HOURS, actions=HOURS)
    for one in planned(task).values():
        assert_array_equal(one.actions[:, 0], one.frames[:-1, 0, 0, 0])
    assert "actions=true" in cplvid("prepare", "arrays", task.parent)[1]
    assert not cplvid("prepare", "arrays", task.parent, "--no-actions", "--out", "plain")[0]
    assert not read_manifest(task.parent.parent / "plain").action_size


def test_frames_may_be_called_actions(task):
    for number, frames in enumerate(FRAMES):
        np.save(task / f"action_{number}.npy", frames)
    assert len(planned(task)) == len(FRAMES)


def test_tasks_with_actions_of_one_width_are_one_robot(task):
    for name, width in (("a", 2), ("b", 2), ("c", 1)):
        (task.parent / name).mkdir(exist_ok=True)
        np.savez(task.parent / name / "x.npz", frames=FRAMES, actions=ACTIONS[..., :width])
    plan = plan_for("arrays", task.parent)
    assert plan.standardise
    assert plan.robots["a"] == plan.robots["b"] != plan.robots["c"]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"x": FRAMES, "actions": ACTIONS[:, :9]}, r"\(5, 11 or 12, A\)"),
        ({"x": FRAMES, "actions": ACTIONS * np.nan}, "step 0 is not a number"),
        ({"u": FRAMES, "v": FRAMES, "actions": ACTIONS}, "could be the actions of"),
        ({"u": FRAMES, "v": FRAMES, "u_actions": ACTIONS}, "v.npy has none"),
        ({"x1": FRAMES, "actions2": ACTIONS}, "fits no array"),
    ],
)
def test_actions_are_never_dropped(task, files, cause):
    for name, array in files.items():
        np.save(task / name, array)
    with pytest.raises(UserError, match=cause):
        read(task)


def test_a_forecast_starts_from_the_latest_frames_and_never_from_a_gap(task):
    (rain := showing(HOURS[::-1]))[0, 1, 1] = -999
    in_netcdf(task / "x.nc", rain.T, ("lon", "lat", "time"), HOURS[::-1])
    shape = ClipShape(context=3, horizon=2, channels=1, size=8, action_size=0, other_width=9)
    frames = read_array_context(task / "x.nc", shape, None, None, None, [-999]).frames
    assert_array_equal(frames[:, 1, 1, 0], [523, 524, np.nan])
    with pytest.raises(UserError, match="have a gap"):
        read_array_context(task / "x.nc", shape, 12, None, None)


def test_a_forecast_may_start_from_a_folder_of_frames(task):
    for hour in range(5):
        in_netcdf(task / f"{9 - hour}.nc", showing([hour])[0], ("y", "x"), hour)
    shape = ClipShape(context=3, horizon=2, channels=1, size=8, action_size=0, other_width=9)
    assert_array_equal(read_array_context(task, shape, None, None, None).frames[:, 0, 0, 0], [2, 3, 4])


MONTHS = [100 * year + month for year in (2020, 2021) for month in range(1, 13)]
DAYS = [*range(20200120, 20200132), *range(20200201, 20200213)]


@pytest.mark.parametrize(
    "times",
    [MONTHS, np.float64(DAYS), np.array(DAYS, "S8"), np.zeros(24), np.array(DAYS, object)],
    ids=["months", "days as floats", "days as text", "never set", "pickled"],
)
def test_no_gap_is_found_where_there_is_none(task, times):
    np.savez(task / "x.npz", frames=showing(range(24)), time=times)
    plan = plan_for("arrays", task.parent, clip_length=3)
    assert not plan.warnings
    assert_array_equal(read(task), showing(range(24))[..., None])


def test_frames_beside_actions_keep_their_times(tmp_path):
    hours = [*range(15), *range(50, 65)]
    frames = xr.DataArray(showing(hours), {"time": hours}, ("time", "y", "x"))
    data = api.prepare_arrays({"a": {"frames": frames, "actions": field(30, 2)}}, tmp_path)
    assert all((np.diff(one.frames.whole()[:, 0, 0, 0]) == 1).all() for one in stored(data))


def test_files_of_two_variables_are_not_one_task(task):
    for name in ("u10", "v10"):
        days = xr.date_range("2020-01-01", periods=12)
        xr.DataArray(field(12, 8, 9), {"time": days}, ("time", "y", "x"), name).to_netcdf(task / f"{name}.nc")
    with pytest.raises(UserError, match=r"u10.*v10"):
        planned(task)
    assert len(planned(task, key="*")) == 2


def test_frames_that_pieces_share_are_counted_once(task, tmp_path, cplvid, monkeypatch):
    monkeypatch.setattr("cplvid.ingest.sources.arrays.source.PIECE_VALUES", 1)
    np.save(task / "x.npy", field(100, 8, 9))
    assert "80 training and 20 test" in cplvid("prepare", "arrays", task.parent, "--out", tmp_path / "out")[1]
