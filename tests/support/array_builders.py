"""Writing arrays as users do, and reading back what was prepared of them."""

import netCDF4
import numpy as np

from cplvid.data.manifest import read_manifest
from cplvid.data.splits import index_side
from cplvid.ingest.preparation import write_prepared
from cplvid.ingest.sources.dispatch import plan_for


def field(*shape, dtype=np.float32):
    return np.random.default_rng(0).gamma(0.5, 40, shape).astype(dtype)


def stored(folder):
    task = read_manifest(folder).tasks[0]
    return [one for side in ("train", "test") for one in index_side(folder, task, side)]


def stored_frames(folder):
    return np.concatenate([one.frames.whole() for one in stored(folder)])


def same_bits(folder, array):
    frames = stored_frames(folder)
    return frames.dtype == array.dtype and frames.tobytes() == array.tobytes()


def uses(folder):
    task = read_manifest(folder).tasks[0]
    return {
        one.source: "val" if one.validation else side
        for side in ("train", "test")
        for one in index_side(folder, task, side)
    }


def task_in(folder):
    (task := folder / "source" / "a").mkdir(parents=True)
    return task


def prepared(task, strict=False, **options):
    out = task.parent.parent / "out"
    write_prepared(plan_for("arrays", task.parent, **options), out, strict=strict, overwrite=True)
    return out


def planned(task, **options):
    """Return each sequence by its name, without writing any shard."""
    plan = plan_for("arrays", task.parent, **options)
    return {one.source + sequence.view: sequence for one in plan.recordings for sequence in one.read()}


def read(task, **options):
    return np.concatenate([one.frames for one in planned(task, **options).values()])


def in_netcdf(path, values, dims=("time", "lat", "lon"), hours=None, form="NETCDF4", **attributes):
    path.parent.mkdir(parents=True, exist_ok=True)
    with netCDF4.Dataset(path, "w", format=form) as file:
        for dim, length in zip(dims, values.shape, strict=True):
            file.createDimension(dim, length)
        rain = file.createVariable("rain", values.dtype, dims, fill_value=attributes.pop("_FillValue", None))
        rain[:] = values
        rain.setncatts(attributes)
        if hours is not None:
            time = file.createVariable("time", "f8", ("time",) if "time" in dims else ())
            time.units, time[...] = "hours since 2020-01-01", hours
