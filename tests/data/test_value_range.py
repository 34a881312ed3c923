"""Which values of an array become 0 and 1."""

import numpy as np
import pytest

from cplvid import api
from cplvid.core.errors import UserError
from cplvid.data.manifest import read_manifest


def noise(seed=0):
    return np.random.default_rng(seed).random((10, 20, 16, 16))


def manifest_of(tmp_path, values, **options):
    return read_manifest(api.prepare_arrays({"a": values}, tmp_path, axes="NTHW", **options))


@pytest.mark.parametrize("glitches", [[9999], [-50], [30, 4000, -1e30]])
@pytest.mark.parametrize("sequence", [0, 9])
def test_a_hot_pixel_is_missing_and_sets_no_range(tmp_path, glitches, sequence):
    (values := noise())[sequence, 3, 4, : len(glitches)] = glitches
    manifest = manifest_of(tmp_path, values)
    assert [*manifest.value_range.low, *manifest.value_range.high] == pytest.approx([0, 1], abs=1e-3)
    assert manifest.tasks[0].missing == len(glitches)
    assert any(f"{glitches[0]:g}" in note for note in manifest.notes)


@pytest.mark.parametrize(("pixels", "value"), [(1, 50), (100, -999), (200, 9.969e36)])
def test_a_stuck_pixel_or_an_undeclared_mark_is_asked_about(tmp_path, pixels, value):
    values = noise() * (200 if value == -999 else 1)
    values.reshape(10, 20, -1)[..., :pixels] = value
    with pytest.raises(UserError, match="--missing"):
        manifest_of(tmp_path, values)
    assert manifest_of(tmp_path, values, value_range=(0, 1)).tasks[0].missing == 0


@pytest.mark.parametrize(
    ("place", "value"),
    [(np.s_[..., 3], 5000), (np.s_[..., :4, :], -1e10), (np.s_[2, 3:8], 1e6), (noise(2) < 0.004, 4095)],
    ids=["a hot column", "an unusual mark", "spoilt frames", "sparks"],
)
def test_far_values_that_do_not_move_are_asked_about(tmp_path, place, value):
    (values := noise())[place] = value
    with pytest.raises(UserError, match="--missing"):
        manifest_of(tmp_path, values)


def particle(width):
    frames, rows, columns = np.ogrid[:200, :32, :32]
    squares = (rows - frames % 31) ** 2 + (columns - frames % 29) ** 2
    return np.exp(-squares / 2 / width**2).astype(np.float32).reshape(10, 20, 32, 32)


@pytest.mark.parametrize(("width", "grain"), [(0.3, 0), (0.5, 0), (0.1, 0.001)])
@pytest.mark.parametrize("hot", [0, 1])
def test_a_particle_is_data_and_a_hot_pixel_beside_it_is_not(tmp_path, width, grain, hot):
    values = particle(width) + grain * np.random.default_rng(0).random((10, 20, 32, 32))
    values[3, 3, 3, 3] += 5000 * hot
    manifest = manifest_of(tmp_path, values)
    assert (manifest.tasks[0].missing, *manifest.value_range.high) == pytest.approx((hot, 1), abs=0.002)


def storm():
    rain = np.random.default_rng(0).lognormal(0, 1.5, (10, 20, 16, 16)) * (noise(1) < 0.02)
    return np.concatenate([rain[:8], 50 * rain[8:]])


@pytest.mark.parametrize(
    "values",
    [storm(), 255 * (noise() < 1e-4).astype(np.uint8), np.where(noise() < 0.1, 1, noise(1) / 100)],
    ids=["a storm after drizzle", "rare marks on black", "bright shapes on faint noise"],
)
def test_real_extremes_are_kept(tmp_path, values):
    manifest = manifest_of(tmp_path, values)
    assert (manifest.tasks[0].missing, *manifest.value_range.high) == (0, values[:8].max())


def test_tasks_outside_a_stream_do_not_set_its_range(tmp_path):
    data = api.prepare_arrays({"a": noise(), "b": 2 * noise(1), "c": 30 * noise(2)}, tmp_path, axes="NTHW")
    highs = [
        api.stream("arrays", data=data, overrides={"tasks": tasks}).shape.value_range.high[0]
        for tasks in (["a", "b"], None)
    ]
    assert highs == pytest.approx([2, 30], rel=1e-3)
