"""The paper's KTH clips, from trimmed folders of frames."""

import shutil

import numpy as np
import pytest
from builders import written
from PIL import Image

from cplvid.core.errors import UserError
from cplvid.data.manifest import read_manifest
from cplvid.data.streams import open_stream
from cplvid.ingest.sources.dispatch import plan_for

FOLDERS = {
    "boxing/person01_boxing_d1_uncomp.avi": range(1, 46),
    "boxing/person02_boxing_d1_uncomp.avi": range(1, 21),
    "boxing/person17_boxing_d1_uncomp.avi": [*range(3, 26), *range(30, 49), *range(60, 100)],
    "running/person16_running_d1": [*range(5, 32), *range(50, 70)],
    "running/person25_running_d1": range(10, 34),
}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A frame's red is its number."""
    root = tmp_path_factory.mktemp("frames") / "kth_action"
    for folder, numbers in FOLDERS.items():
        (root / folder).mkdir(parents=True)
        (root / folder / "Thumbs.db").touch()
        for number in numbers:
            Image.new("RGB", (16, 16), (number, 200, 200)).save(root / folder / f"image_{number:04d}.png")
    return root


def prepared(source, out):
    return written(plan_for("kth_action", source, ["boxing", "running"], frame_size=16), out)


def firsts(task):
    clips = [(255 * clip["frames"][:, 0, 8, 8]).round().int().tolist() for clip in task]
    assert all(clip == [*range(clip[0], clip[0] + 20)] for clip in clips)
    return [clip[0] for clip in clips]


def test_clips_are_counted_from_the_end_of_each_run_at_one_stride_for_both_sides(source, tmp_path):
    stream = open_stream(prepared(source, tmp_path), context=10, horizon=10)
    assert [firsts(task) for task in stream.training] == [[6, 26, 1], [6, 9, 12, 50]]
    assert [firsts(task) for task in stream.scored] == [[6, 60, 80], [11, 14]]
    assert any("7 train and 5 test" in note for note in stream.manifest.notes)


def test_validation_holds_out_a_person(source, tmp_path):
    stream = open_stream(prepared(source, tmp_path), context=10, horizon=10, split="val")
    assert (firsts(stream.training[0]), firsts(stream.scored[0])) == ([1], [6, 26])


@pytest.mark.parametrize("form", ["zip", "gztar"])
def test_an_archive_gives_the_folders_data(source, tmp_path, form):
    shutil.make_archive(tmp_path / "in/kth_action", form, source.parent)
    outs = prepared(source, tmp_path / "a"), prepared(tmp_path / "in", tmp_path / "b")
    assert len({read_manifest(out).fingerprint for out in outs}) == 1


def test_frames_are_resized_with_no_antialiasing(tmp_path):
    (folder := tmp_path / "in/boxing/person01_boxing_d1").mkdir(parents=True)
    frame = np.random.default_rng(0).integers(0, 256, (48, 48, 3), np.uint8)
    for number in range(20):
        Image.fromarray(frame).save(folder / f"image-{number:04d}.png")
    clip = open_stream(prepared(tmp_path / "in", tmp_path / "out"), context=10, horizon=10).training[0][0]
    assert ((255 * clip["frames"][0, 0]).round().numpy() == frame[1::3, 1::3, 0]).all()


@pytest.mark.parametrize("ranges", [None, "person25_running_d1 frames 10-33", "person01_boxing_d1 1-46"])
def test_plain_kth_refuses_trimmed_frames(source, tmp_path, ranges):
    shutil.copytree(source, tmp_path / "in")
    if ranges:
        (tmp_path / "in/00sequences.txt").write_text(ranges)
    with pytest.raises(UserError, match="prepare kth_action"):
        plan_for("kth", tmp_path / "in")


def test_other_sources_and_an_enlarging_size_are_refused(source, tmp_path):
    for given, size, cause in ((None, 64, "--source"), (tmp_path, 64, "no frames"), (source, 256, "enlarge")):
        with pytest.raises(UserError, match=cause):
            plan_for("kth_action", given, frame_size=size)


def test_a_manifest_of_format_4_gets_what_its_name_stood_for(source, tmp_path):
    now = read_manifest(prepared(source, tmp_path))
    assert (now.framing.fps, now.framing.antialias_above, now.framing.grey) == (25, 160, True)
    before = now.model_copy(update={"format_version": 4}).model_dump_json(
        exclude={"framing": True, "by_person": True, "tasks": {"__all__": {"train_stride"}}}
    )
    (tmp_path / "manifest.json").write_text(before)
    assert read_manifest(tmp_path).model_dump() == now.model_dump() | {"format_version": 4}
