"""A full disk or a kill loses nothing that was finished."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from builders import TINY, contents, set_options, written
from video_builders import counting, own_videos, write_video

from cplvid.data import decoded, preparation
from cplvid.data.sources import folder
from cplvid.records.scores import read_scores

pytestmark = pytest.mark.usefixtures("no_workers")
KILLED = """
import os, signal, sys
from pathlib import Path
from builders import written
from cplvid.data.sources import folder

read = folder.read_stretches
def killing(path, *rest):
    yield from read(path, *rest)
    if path.parent.name == "second":
        os.kill(os.getpid(), signal.SIGKILL)
folder.read_stretches, folder.outcomes = killing, lambda jobs, workers: [job() for job in jobs]
written(folder.plan(Path(sys.argv[1])), Path(sys.argv[2]))
"""


def full_after(calls, function):
    left = iter(range(calls))

    def filling(*arguments):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return function(*arguments)

    return filling


@pytest.fixture
def read(monkeypatch):
    """The tasks of the videos that get decoded."""
    tasks, each_frame = [], folder.each_frame
    monkeypatch.setattr(
        folder, "each_frame", lambda path, how: tasks.append(path.parent.name) or each_frame(path, how)
    )
    return tasks


@pytest.mark.slow
def test_after_a_kill_only_the_unfinished_and_the_changed_are_decoded(tmp_path, read):
    source, out = own_videos(tmp_path / "source"), tmp_path / "out"
    killed = subprocess.run(
        [sys.executable, "-c", KILLED, source, out], cwd=Path(__file__).parents[1] / "support"
    )
    assert killed.returncode == -signal.SIGKILL and not (out / "manifest.json").exists()
    write_video(source / "first" / "clip 0.mp4", counting(20))
    written(folder.plan(source), out)
    assert read == ["first"] + ["second"] * 3
    assert contents(out) == contents(written(folder.plan(source), tmp_path / "clean"))


@pytest.mark.parametrize(
    ("module", "name", "again"), [(decoded, "encode", 3), (preparation, "write_shards", 0)]
)
def test_prepare_goes_on_after_a_full_disk(cplvid, tmp_path, monkeypatch, read, module, name, again):
    arguments = ["prepare", "folder", "--source", own_videos(tmp_path / "source")]
    with monkeypatch.context() as patch:
        patch.setattr(module, name, full_after(3, getattr(module, name)))
        status, _, errors = cplvid(*arguments)
    assert status == 1 and "No space left on device. Make room" in errors and "Skipped" not in errors
    read.clear()
    assert cplvid(*arguments)[0] == 0 and len(read) == again
    cplvid(*arguments, "--out", "clean")
    assert contents(tmp_path / "data/folder") == contents(tmp_path / "clean")


@pytest.mark.slow
def test_run_goes_on_after_a_full_disk(cplvid, tiny_data, finished, tmp_path, monkeypatch):
    arguments = [
        "run",
        "quickstart",
        "--data",
        tiny_data,
        "--out",
        "out",
        "--methods",
        "cpl-full",
        *set_options(TINY),
    ]
    with monkeypatch.context() as patch:
        patch.setattr(
            Path, "write_bytes", full_after(4, Path.write_bytes)
        )  # persistence has three checkpoints
        status, _, errors = cplvid(*arguments)
    first = tmp_path / "out/cpl-full/seed0/checkpoints/after-1.safetensors"
    assert status == 1 and "Make room" in errors and [*first.parent.iterdir()] == [first]
    saved = first.stat().st_mtime_ns
    assert cplvid(*arguments)[0] == 0 and first.stat().st_mtime_ns == saved
    assert read_scores(tmp_path / "out/cpl-full/seed0").equals(read_scores(finished / "cpl-full/seed0"))
