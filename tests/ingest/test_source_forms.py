"""KTH and RoboNet in the forms in which they lie on people's disks."""

import io
import shutil
import subprocess
import sys
import tarfile
from importlib.util import find_spec
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import h5py
import numpy as np
import pytest
from builders import avi_bytes, contents, write_trajectory, written
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from video_builders import write_video

from cplvid.core.errors import UserError
from cplvid.data.manifest import read_manifest
from cplvid.data.splits import index_side
from cplvid.ingest import limits
from cplvid.ingest.archives import tar_members
from cplvid.ingest.sources import kth
from cplvid.ingest.sources.robonet import source as robonet

NAMES = ["person01_boxing_d1", "person17_boxing_d2", "person02_walking_d1", "person18_walking_d1"]
RANGES = "".join(f"{name}\t\tframes\t1-4, 6-9\r\n" for name in NAMES)
TASKS = ["boxing", "walking"]


def frames_of(name):
    return np.random.default_rng(NAMES.index(name)).integers(0, 256, (10, 24, 32, 3), np.uint8)


def lay_out(root, pattern, ranges="00sequences.txt"):
    root.mkdir(exist_ok=True)
    (root / ranges).write_bytes(RANGES.encode())
    for name in NAMES:
        fields = {"name": name, "NAME": name.upper(), "action": name.split("_")[1]}
        for number, frame in enumerate(frames_of(name), 1):
            (path := root / pattern.format(number=number, **fields)).parent.mkdir(parents=True, exist_ok=True)
            if "{number" in pattern:
                Image.fromarray(frame).save(path)
        if path.suffix.lower() == ".avi":
            path.write_bytes(avi_bytes(frames_of(name)))
        elif path.suffix == ".mp4":
            write_video(path, frames_of(name))
    return root


def zipped(root, keep=False):
    for action in TASKS:
        with ZipFile(root / f"{action}.zip", "w", ZIP_DEFLATED) as archive:
            for path in sorted((root / action).iterdir()):
                archive.write(path, path.name)
                archive.writestr(f"__MACOSX/._{path.name}", "stray")
        if not keep:
            shutil.rmtree(root / action)
    return root


CLEAN = "{action}/{name}_uncomp.avi"


def shards(out):
    return {path: content for path, content in contents(out).items() if path.suffix == ".tar"}


def places(out):
    stored = [
        one
        for task in read_manifest(out).tasks
        for side in task.shards
        for one in index_side(out, task, side)
    ]
    return [(one.source, one.first_frame, len(one.frames), one.validation) for one in stored]


@pytest.fixture
def clean(tmp_path):
    return written(kth.plan(lay_out(tmp_path / "clean source", CLEAN), TASKS), tmp_path / "clean")


@pytest.mark.parametrize(
    "make",
    [
        lambda root: zipped(lay_out(root, CLEAN)),
        lambda root: zipped(lay_out(root, CLEAN), keep=True),
        lambda root: lay_out(root, "{name}_uncomp.avi"),
        lambda root: lay_out(root, "{NAME}_UNCOMP.AVI", "00SEQUENCES.TXT"),
        lambda root: lay_out(root, "{action}/{name}/image_{number:04d}.png"),
        lambda root: lay_out(root, "processed/{action}/{name}/image-{number:03d}_160x120.png"),
        lambda root: Path(shutil.make_archive(root, "zip", lay_out(root, "kth/{name}_uncomp/{number}.png"))),
    ],
    ids=["zips", "zips and unpacked", "flat", "upper case", "PredRNN", "SVG", "one zip of frames"],
)
def test_a_lossless_kth_gives_the_clean_shards(clean, tmp_path, make):
    (root := tmp_path / "данные #1 {a,b}").mkdir()
    for stray in (".DS_Store", f"._{NAMES[0]}_uncomp.avi", f"__MACOSX/{NAMES[0]}_uncomp.avi"):
        (root / stray).parent.mkdir(exist_ok=True)
        (root / stray).write_text("stray")
    out = written(kth.plan(make(root), TASKS), tmp_path / "out", strict=True)
    assert shards(out) == shards(clean) and len(shards(out)) == 4
    assert read_manifest(out).fingerprint == read_manifest(clean).fingerprint


@pytest.mark.parametrize("pattern", ["{name}.mp4", "{name}/image_{number:04d}.jpg"])
def test_a_lossy_kth_gives_the_same_clips_and_says_what_it_lacks(clean, tmp_path, pattern):
    out = written(kth.plan(lay_out(tmp_path / "source", pattern), TASKS), tmp_path / "out")
    assert places(out) == places(clean) and read_manifest(out).fingerprint != read_manifest(clean).fingerprint
    assert "re-encodes" in read_manifest(out).notes[0] and not read_manifest(clean).notes


def test_a_re_encode_at_another_rate_is_skipped(tmp_path):
    source = lay_out(tmp_path / "source", "{name}.mp4")
    write_video(source / f"{NAMES[0]}.mp4", frames_of(NAMES[0]).repeat(2, axis=0), rate=50)
    [skipped] = read_manifest(written(kth.plan(source, TASKS), tmp_path / "out")).skipped
    assert "50 frames a second" in skipped.reason


def test_the_original_is_preferred_to_other_copies(clean, tmp_path):
    for pattern in ("a/{name}.mp4", "b/{name}/{number}.jpg", "c/{name}_uncomp.avi"):
        source = lay_out(tmp_path / "source", pattern)
    out = written(kth.plan(source, TASKS), tmp_path / "out")
    assert shards(out) == shards(clean) and len(read_manifest(out).skipped) == 8


def test_svgs_sizes_are_told_apart_and_a_lost_frame_skips_its_video(tmp_path):
    for size in (64, 128):
        source = lay_out(tmp_path / "source", f"{{name}}/image-{{number:03d}}_{size}x{size}.png")
    (source / NAMES[0] / "image-001_64x64.png").unlink()
    (source / NAMES[1] / "image-005_64x64.png").unlink()
    out = written(kth.plan(source, TASKS), tmp_path / "out")
    assert [one.source for one in read_manifest(out).skipped] == NAMES[:2] and len(places(out)) == 4


def test_a_cut_zip_is_refused_and_a_damaged_or_huge_member_is_skipped(tmp_path, monkeypatch):
    source = zipped(lay_out(tmp_path / "source", CLEAN))
    whole = (archive := source / "boxing.zip").read_bytes()
    archive.write_bytes(whole[:5000] + bytes(10) + whole[5010:])
    [skipped] = read_manifest(written(kth.plan(source, TASKS), tmp_path / "out")).skipped
    assert skipped.source == f"{NAMES[0]}_uncomp.avi" and "boxing.zip" in skipped.reason
    monkeypatch.setattr(limits, "MEMBER_BYTES", 1000)
    with pytest.raises(UserError, match="over the limit"):
        written(kth.plan(source, TASKS), tmp_path / "huge", strict=True)
    archive.write_bytes(whole[:5000])
    with pytest.raises(UserError, match=r"boxing\.zip is cut"):
        kth.plan(source)


SPANS = st.lists(st.tuples(st.integers(1, 900), st.integers(0, 200)), max_size=4)


@given(
    st.dictionaries(st.sampled_from(NAMES), SPANS),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["\t\t", "    ", " \t"]),
    st.sampled_from(["", "KTH, 2004-2005: person11, 12", "Training: person01"]),
)
def test_any_ranges_read_back_with_any_header_and_line_ends(spans, line_end, gap, header):
    lines = [
        gap.join(
            [name, "frames", ", ".join(f"{first}-{first + more}" for first, more in own)]
            if own
            else [name, "*missing*"]
        )
        for name, own in spans.items()
    ]
    expected = {
        name: [range(first - 1, first + more) for first, more in sorted(own)] for name, own in spans.items()
    }
    assert kth.parse_ranges(line_end.join([header, *lines])) == expected


def trajectories(root):
    (root := root / "deep" / "hdf5").mkdir(parents=True)
    for number, name in enumerate(["google_0", "google_1", *(f"penn_{n}" for n in range(14))]):
        random = np.random.default_rng(number)
        frames, actions = random.integers(0, 256, (4, 24, 32, 3), np.uint8), random.random((3, 5))
        write_trajectory(root / f"{name}.hdf5", frames, actions, image_format="BGR" if number < 2 else "RGB")
    return root


def packed(folder, archive, extra=()):
    with tarfile.open(archive, "w:gz") as tar:
        for path in sorted(folder.iterdir(), reverse=True):
            tar.add(path, f"./hdf5/{path.name}")
        for name, content in extra:
            (member := tarfile.TarInfo(name)).size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return archive


def test_robonets_archive_gives_the_folders_shards_and_is_never_unpacked(tmp_path):
    folder = trajectories(tmp_path / "source")
    clean = written(robonet.plan(tmp_path / "source"), tmp_path / "clean")
    escaping = (folder / "penn_3.hdf5").rename(tmp_path / "aside").read_bytes()
    extra = [
        ("../../PENN_3.HDF5", escaping),
        ("hdf5/._penn_1.hdf5", b"stray"),
        ("copy/penn_3.hdf5", b"second"),
    ]
    (downloads := tmp_path / "a" / "downloads").mkdir(parents=True)
    archive = packed(folder, downloads / "robonet #1.tar.gz", extra)
    for source, out in ((archive, tmp_path / "of file"), (downloads, tmp_path / "of folder")):
        assert contents(written(robonet.plan(source), out)) == contents(clean)
    assert any(validation for *_, validation in places(clean))
    assert {path.parent for path in tmp_path.rglob("*.[hH][dD][fF]5")} == {folder}


@pytest.mark.parametrize("damage", ["cut", "flipped", "huge"])
def test_a_damaged_archive_is_refused_as_it_would_move_the_split(tmp_path, monkeypatch, damage):
    whole = (archive := packed(trajectories(tmp_path), tmp_path / "robonet.tar.gz")).read_bytes()
    if damage == "huge":
        monkeypatch.setattr(limits, "MEMBER_BYTES", 1000)
    else:
        archive.write_bytes(whole[:60_000] + (b"" if damage == "cut" else b"flip" + whole[60_004:]))
    with pytest.raises(UserError, match="over the limit" if damage == "huge" else "no whole tar"):
        robonet.plan(archive)


def test_all_cameras_of_a_trajectory_stay_on_one_side(tmp_path):
    for path in trajectories(tmp_path / "source").glob("penn*"):
        with h5py.File(path, "a") as file:
            file.copy("env/cam0_video", "env/cam1_video")
            file["env/cam1_video/frames"].attrs["image_format"] = "BGR"
    one, both = (
        written(robonet.plan(tmp_path / "source", ["penn"], 32, cameras), tmp_path / str(cameras))
        for cameras in (False, True)
    )
    for side in ("train", "test"):
        first, views = (index_side(out, read_manifest(out).tasks[0], side) for out in (one, both))
        assert [view.source for view in views] == [one.source + end for one in first for end in ("", "#cam1")]
        np.testing.assert_array_equal(views[1].frames.rows(0, 4), first[0].frames.rows(0, 4)[..., ::-1])
    assert read_manifest(both).frame_shape == (32, 32, 3)


@pytest.mark.slow
def test_the_real_samples_keep_their_fingerprints_from_archives(samples, tmp_path):
    with ZipFile(tmp_path / "kth.zip", "w") as archive:
        for path in [samples / "kth" / kth.RANGES_FILE, *samples.glob("kth/*/*.avi")]:
            archive.write(path, path.name)
    plans = {
        "7efb792b4098": kth.plan(tmp_path / "kth.zip", test_persons=[10, 20, 25]),
        "4b55d7e7d9d2": robonet.plan(packed(samples / "robonet", tmp_path / "robonet.tar.gz")),
    }
    for fingerprint, plan in plans.items():
        assert read_manifest(written(plan, tmp_path / plan.name)).fingerprint.startswith(fingerprint)


@pytest.mark.release
@pytest.mark.skipif(not find_spec("tensorflow_datasets"), reason="needs the extra `tfds`")
def test_a_tfds_folder_gives_the_same_split_colours_and_actions(tmp_path):
    """TensorFlow stays in a process of its own, as it may clash with the simulators' libraries."""
    folder = trajectories(tmp_path / "source")
    script = Path(__file__).parents[1] / "support" / "through_tfds.py"
    arguments = [folder, tmp_path / "tfds #1", out := tmp_path / "out"]
    output = subprocess.run([sys.executable, script, *arguments], capture_output=True, text=True)
    assert output.returncode == 0, output.stderr
    assert "no gripper bounds" in output.stdout and "BGR" in "".join(read_manifest(out).notes)
    assert shards(out) == shards(written(robonet.plan(folder), tmp_path / "clean"))


@pytest.mark.parametrize("cut", [True, False])
def test_a_damaged_xz_archive_is_named(tmp_path, cut):
    (tmp_path / "member").write_bytes(np.random.default_rng(0).bytes(100_000))
    with tarfile.open(path := tmp_path / "a.tar.xz", "w:xz") as tar:
        tar.add(tmp_path / "member", "member")
    whole = path.read_bytes()
    path.write_bytes(whole[:50_000] + (b"" if cut else bytes(9) + whole[50_009:]))
    with pytest.raises(UserError, match=r"a\.tar\.xz"):
        [read() for _, read in tar_members(path)]
