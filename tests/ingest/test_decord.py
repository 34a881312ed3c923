"""decord gives PyAV's frames, or the file is refused by cause."""

import io
import sys

import numpy as np
import pytest
from builders import written
from video_builders import counting, encode, frames_and_losses, write_video

from cplvid.core.errors import UnusableFile, UserError
from cplvid.data.manifest import read_manifest
from cplvid.ingest.sources import kth
from cplvid.ingest.video.footage import pictures
from cplvid.ingest.video.pixels import Conversion


@pytest.fixture
def decord():
    return pytest.importorskip("decord")


def noise(width=64):
    return np.random.default_rng(0).integers(0, 256, (12, 48, width, 3), np.uint8)


@pytest.mark.release
def test_the_kth_sample_has_the_same_fingerprint(decord, samples, tmp_path):
    plans = {
        name: kth.plan(samples / "kth", test_persons=[10, 20, 25], decoder=name)
        for name in ("pyav", "decord")
    }
    usual, other = (read_manifest(written(plan, tmp_path / name)) for name, plan in plans.items())
    assert usual.fingerprint == other.fingerprint and not other.skipped and not usual.notes
    assert (usual.framing.decoder, other.framing.decoder) == ("pyav", "decord")


@pytest.mark.parametrize(
    ("name", "width", "options"),
    [
        *((f"a{suffix}", 64, {}) for suffix in (".mp4", ".avi", ".webm", ".gif")),
        *(("a.mp4", width, {}) for width in (16, 96, 100)),
        ("a.mov", 64, {"rotation": 90}),
        ("a.mp4", 64, {"times": [*range(9), 10, 12, 14]}),
    ],
)
def test_both_decoders_give_the_same_frames(decord, tmp_path, monkeypatch, name, width, options):
    path = write_video(tmp_path / name, noise(width), **options)
    expected, losses = frames_and_losses(path)
    read, reader = [], decord.VideoReader
    monkeypatch.setattr(decord, "VideoReader", lambda file, **how: read.append(file) or reader(file, **how))
    frames, same_losses = frames_and_losses(path, decoder="decord")
    assert read and abs(frames.astype(int) - expected).max() <= 2 and same_losses == losses


def test_what_decord_would_change_is_refused(decord, tmp_path):
    mirrored = write_video(tmp_path / "a.mov", counting(), mirrored=True)
    for path in (mirrored, encode(tmp_path / "a.mkv", counting(), "ffv1", "yuv420p10le")):
        with pytest.raises(UnusableFile, match="Leave out --decoder"):
            frames_and_losses(path, decoder="decord")


def test_a_zips_member_is_read_and_a_cut_one_crashes_nothing(decord, tmp_path):
    whole = write_video(tmp_path / "a.avi", noise()).read_bytes()
    assert len([*pictures(io.BytesIO(whole), "decord", Conversion())]) == 12
    with pytest.raises(UnusableFile, match="damaged"):
        [*pictures(io.BytesIO(whole[: len(whole) // 2]), "decord", Conversion())]


def test_a_missing_decord_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "decord", None)
    with pytest.raises(UserError, match=r"pip install '\.\[decord\]'"):
        kth.plan(tmp_path, decoder="decord")
