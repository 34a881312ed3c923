"""A full disk or a kill loses nothing that was finished."""

import errno
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from builders import TINY, contents, set_options, written
from video_builders import counting, own_videos, write_video

from cplvid.core import locks
from cplvid.data.manifest import read_manifest
from cplvid.ingest import decoded, preparation
from cplvid.ingest.sources.folder import reading as folder_reading
from cplvid.ingest.sources.folder import source as folder
from cplvid.records.scores import read_scores
from cplvid.runner import checkpoint

KILLED = """
import os, signal, sys
from pathlib import Path
from builders import written
from cplvid.ingest import workers
from cplvid.ingest.sources.folder import source as folder

read = folder.read_sequences
def killing(path, *rest):
    yield from read(path, *rest)
    if path.parent.name == "second":
        os.kill(os.getpid(), signal.SIGKILL)
folder.read_sequences = killing
workers.run_in_pool = lambda _, waiting, count: (job() for job in waiting)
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
    tasks, each_frame = [], folder_reading.each_frame
    monkeypatch.setattr(
        folder_reading,
        "each_frame",
        lambda path, *how: tasks.append(path.parent.name) or each_frame(path, *how),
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
    ("module", "name", "again"), [(decoded, "sample", 3), (preparation, "write_shards", 0)]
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


def test_what_decoding_lost_is_told_once_for_each_kind_even_after_a_stop(tmp_path, monkeypatch, capsys):
    each_frame = folder_reading.each_frame

    def losing(path, framing, losses, *rest):
        yield from each_frame(path, framing, losses, *rest)
        losses.update(["its alpha is dropped"] + ["it is HDR"] * (path.parent.name == "first"))

    plan = folder.plan(own_videos(tmp_path / "source"))
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(folder_reading, "each_frame", losing)
        patch.setattr(preparation, "write_shards", full_after(0, None))
        written(plan, tmp_path / "out")
    hdr, alpha = read_manifest(written(plan, tmp_path / "out")).notes[:2]
    assert alpha.endswith("and 3 more: its alpha is dropped.") and alpha in capsys.readouterr().err
    assert hdr == "first/clip 0.mp4, first/clip 1.mp4 and first/clip 2.mp4: it is HDR."


def test_a_second_prepare_waits_for_the_first(tmp_path, monkeypatch):
    plan, out = folder.plan(own_videos(tmp_path / "source", ["t"])), tmp_path / "out"
    waits = threading.Event()
    monkeypatch.setattr(locks, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(locks, "say", lambda _: waits.set())
    second = threading.Thread(target=preparation.write_prepared, args=(plan, out))
    with locks.taking_turns([out / preparation.LOCK]):
        second.start()
        assert waits.wait(10) and not contents(out)
    second.join()
    assert read_manifest(out).tasks[0].shards["test"]


@pytest.mark.slow
def test_sigterm_ends_prepare_and_its_workers_in_silence(tmp_path):
    command = [sys.executable, "-m", "cplvid", "prepare", "pushers", "--out", tmp_path, "--workers", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not any(tmp_path.glob(".partial/decoded/[!.]*")):
            time.sleep(0.05)
        process.terminate()
        # The pipes close only once every process that it started has ended.
        assert process.communicate(timeout=60)[1] == "" and process.returncode == 128 + signal.SIGTERM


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
        patch.setattr(checkpoint, "save", full_after(4, checkpoint.save))  # persistence has three
        status, _, errors = cplvid(*arguments)
    first = tmp_path / "out/cpl-full/seed0/checkpoints/after-1.safetensors"
    assert status == 1 and "Make room" in errors and [*first.parent.iterdir()] == [first]
    saved = first.stat().st_mtime_ns
    assert cplvid(*arguments)[0] == 0 and first.stat().st_mtime_ns == saved
    assert read_scores(tmp_path / "out/cpl-full/seed0").equals(read_scores(finished / "cpl-full/seed0"))
