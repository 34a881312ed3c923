"""A folder with an unusable file gives the data of the folder without it."""

from dataclasses import replace

import numpy as np
import pytest
from builders import written
from video_builders import counting, own_videos, write_video

from cplvid.core.errors import UnusableFile, UserError
from cplvid.data.manifest import read_manifest
from cplvid.ingest.sources.folder import reading as folder_reading
from cplvid.ingest.sources.folder import source as folder


@pytest.fixture(autouse=True)
def decoded(monkeypatch):
    """The names of the videos decoded. One with `bad` in its name fails only after its last frame."""
    names, each_frame = [], folder_reading.each_frame

    def failing(path, *how, **options):
        names.append(path.name)
        yield from each_frame(path, *how, **options)
        if "bad" in path.name:
            raise UnusableFile("it is damaged")

    monkeypatch.setattr(folder_reading, "each_frame", failing)
    return names


def prepared(source, out, **options):
    return read_manifest(written(folder.plan(source, None, 16, **options), out))


@pytest.mark.parametrize(
    ("name", "frames", "rate", "actions", "others", "fps"),
    [
        ("t/slow.mp4", 20, 5, (7, 2), 2, None),  # miscounted
        ("t/bad.mp4", 20, 5, (19, 2), 2, None),  # at its rate the others would be too short
        ("t/bad.mp4", 20, 20, (19, 2), 2, None),
        ("t/bad.mp4", 20, 5, None, 0, 20),  # it would make --fps too high
        ("t/bad.mp4", 20, 25, (19, 3), 2, None),
        ("t/bad.mp4", 20, 25, None, 2, None),
        ("t/bad.mp4", 20, 25, (19, 2), 0, None),
        ("t/fast.mp4", 20, 100, (19, 2), 2, None),  # too short, and the only one to drop frames
        ("t/fast.mp4", 20, 100, None, 2, None),
        ("t/test/bad.mp4", 20, 25, None, 0, None),
        ("u/bad.mp4", 20, 25, None, 0, None),
    ],
)
def test_a_skipped_file_leaves_no_trace(tmp_path, capsys, name, frames, rate, actions, others, fps):
    source = own_videos(tmp_path / "source", ["t"], frames=24, actions=others)
    clean = prepared(source, tmp_path / "clean", fps=fps)
    path = write_video(source / name, counting(frames), rate)
    if actions:
        np.save(path.with_suffix(".npy"), np.full(actions, 1000))
    for _ in ("first", "repeated"):
        manifest = prepared(source, tmp_path / "out", fps=fps)
        assert [one.source for one in manifest.skipped] == [name]
        assert manifest.model_copy(update={"skipped": []}) == clean
    output, errors = capsys.readouterr()
    assert "lowest" not in output and "1000" not in output and errors.count("Skipped") == 2


def test_a_new_split_decodes_nothing_again(tmp_path, decoded):
    source = own_videos(tmp_path / "source", ["t"], videos=6)
    write_video(source / "t/test/bad.mp4", counting())
    prepared(source, tmp_path / "out")
    assert len(decoded) == 7


def test_a_second_form_takes_the_place_of_a_damaged_first(tmp_path):
    source = own_videos(tmp_path / "source", ["t"])
    clean = prepared(source, tmp_path / "clean")
    write_video(source / "t/clip 0.avi", counting())

    def damaged():
        raise UnusableFile("it is damaged")

    plan = folder.plan(source, None, 16)
    plan.recordings[0] = replace(plan.recordings[0], read=damaged)
    manifest = read_manifest(written(plan, tmp_path / "out"))
    assert [one.source for one in manifest.skipped] == ["t/clip 0.avi"]
    assert manifest.fingerprint == clean.fingerprint


def test_a_folder_with_no_usable_file_names_no_task(tmp_path):
    write_video(tmp_path / "source/t/bad.mp4", counting())
    with pytest.raises(UserError, match=r"No usable folder file was found\. .*damaged"):
        prepared(tmp_path / "source", tmp_path / "out")
