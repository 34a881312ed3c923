import io
import json
import multiprocessing
import os
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from builders import contents, counting_plan, counting_sequence, written
from webdataset import TarWriter
from webdataset.tariterators import group_by_keys, tar_file_expander

from cplvid.core.errors import UnusableFile, UserError
from cplvid.data.manifest import read_manifest
from cplvid.data.streams import open_stream
from cplvid.ingest import shard_writer
from cplvid.ingest.plan import Recording
from cplvid.ingest.preparation import write_prepared
from cplvid.ingest.workers import read_all


def with_recording(plan, read, side="train"):
    return replace(plan, recordings=[*plan.recordings, Recording("b", side, "extra.avi", read)])


def test_shards_are_plain_webdataset_tars(tmp_path):
    written(counting_plan(), tmp_path)
    with (tmp_path / "a" / "train" / "shard-00000.tar").open("rb") as file:
        samples = list(group_by_keys(tar_file_expander([{"url": "a", "stream": file}])))
    assert [json.loads(sample["json"])["source"] for sample in samples] == ["a.0.avi", "a.20.avi", "a.40.avi"]
    frames, actions = (np.load(io.BytesIO(samples[0][name])) for name in ("frames.npy", "actions.npy"))
    assert (frames.shape, frames.dtype, actions.shape) == ((12, 16, 16, 1), np.uint8, (11, 2))
    with TarWriter(theirs := io.BytesIO(), user="", group="", encoder=False, mtime=0) as tar:
        for sample in samples:
            tar.write({name: sample[name] for name in ("__key__", "json", "frames.npy", "actions.npy")})
    assert theirs.getvalue() == (tmp_path / "a" / "train" / "shard-00000.tar").read_bytes()


def test_the_command_leaves_torch_to_its_workers():
    modules = "cplvid.cli, cplvid.ingest.preparation, cplvid.ingest.sources.dispatch"
    subprocess.run(
        [sys.executable, "-c", f"import sys, {modules}; assert 'torch' not in sys.modules"], check=True
    )


@pytest.mark.slow
@pytest.mark.workers
def test_bytes_depend_on_neither_the_clock_nor_the_workers(tmp_path, monkeypatch):
    write_prepared(counting_plan(), tmp_path / "parallel", workers=2)
    monkeypatch.setattr(time, "time", lambda: 12345.0)
    assert contents(written(counting_plan(), tmp_path / "serial")) == contents(tmp_path / "parallel")


def test_a_path_is_never_a_command_or_a_pattern(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = written(counting_plan(), Path("pipe:touch ran #1 {a,b}"))
    assert len(open_stream(folder, context=2, horizon=1).scored[0].windows) == 4
    assert [path.name for path in tmp_path.iterdir()] == [folder.name]


def test_full_shards_roll_over_and_keep_the_fingerprint(tmp_path, monkeypatch):
    whole = read_manifest(written(counting_plan(), tmp_path / "whole"))
    monkeypatch.setattr(shard_writer, "SHARD_BYTES", 3000)
    split = read_manifest(written(counting_plan(), tmp_path / "split"))
    assert [shard.samples for shard in split.tasks[0].shards["train"]] == [1, 2]
    assert split.fingerprint == whole.fingerprint
    assert len(open_stream(tmp_path / "split", context=2, horizon=1).training[0]) == 10 + 1 + 7


def test_the_fingerprint_follows_frames_actions_and_split(tmp_path):
    [sequence] = counting_sequence(8)
    variants = [
        (sequence, "train"),
        (sequence, "test"),
        (replace(sequence, validation=True), "train"),
        (replace(sequence, frames=sequence.frames + 1), "train"),
        (replace(sequence, actions=sequence.actions + 1), "train"),
    ]
    plans = [with_recording(counting_plan(), partial(list, [one]), side) for one, side in variants]
    manifests = [read_manifest(written(plan, tmp_path / str(place))) for place, plan in enumerate(plans)]
    assert len({manifest.fingerprint for manifest in manifests}) == len(variants)


@pytest.mark.slow
@pytest.mark.workers
def test_a_crashing_worker_costs_one_file(tmp_path, capsys):
    plan = with_recording(counting_plan(tasks=["b"]), partial(os._exit, 139))
    plan = replace(plan, recordings=plan.recordings[-2:])
    manifest = write_prepared(plan, tmp_path, workers=2)
    assert [(one.source, one.reason) for one in manifest.skipped] == [
        ("extra.avi", "it crashed the decoder, or hung it")
    ]
    assert manifest.tasks[0].shards["test"][0].frames == 22
    assert "Skipped extra.avi" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.workers
def test_a_hung_reader_costs_one_file_and_a_stop_does_not_wait_for_a_slow_one():
    slow = Recording("a", "train", "", partial(time.sleep, 3600))
    outcomes = read_all([replace(slow, seconds=0.01), replace(slow, read=list), slow], workers=1)
    assert "hung" in str(next(outcomes)) and next(outcomes) == []
    outcomes.close()
    assert not multiprocessing.active_children()


@pytest.mark.slow
@pytest.mark.workers
def test_workers_read_only_a_few_recordings_ahead(tmp_path):
    recordings = [Recording("a", "train", "", (tmp_path / str(number)).touch) for number in range(50)]
    outcomes = read_all(recordings, workers=1)
    next(outcomes)
    outcomes.close()
    assert 1 <= len(list(tmp_path.iterdir())) <= 3


def test_a_failure_leaves_no_shard_and_spares_earlier_data(tmp_path):
    def full_disk():
        raise OSError("No space left on device")

    failing = with_recording(counting_plan(), full_disk)
    with pytest.raises(OSError, match="No space"):
        written(failing, tmp_path)
    assert contents(tmp_path) == {}
    before = contents(written(counting_plan(), tmp_path))
    with pytest.raises(OSError, match="No space"):
        written(failing, tmp_path, overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("other", "difference"),
    [
        (counting_plan(tasks=["a"]), "tasks"),
        (with_recording(counting_plan(), partial(counting_sequence, 5)), "fingerp"),
    ],
)
def test_other_data_is_replaced_only_with_the_flag(tmp_path, other, difference):
    (tmp_path / "notes.txt").write_text("mine")
    before = contents(written(counting_plan(), tmp_path))
    with pytest.raises(UserError, match=f"{difference}.*--overwrite"):
        written(other, tmp_path)
    assert contents(tmp_path) == before
    manifest = read_manifest(written(other, tmp_path, overwrite=True))
    assert {path.relative_to(tmp_path) for path in tmp_path.rglob("*.tar")} == set(manifest.shard_paths())
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_preparing_again_mends_a_shard(tmp_path):
    before = contents(written(counting_plan(), tmp_path))
    (tmp_path / "a" / "test" / "shard-00000.tar").write_bytes(b"")
    assert contents(written(counting_plan(), tmp_path)) == before


def test_strict_passes_over_damage_only_if_it_is_known(tmp_path):
    def damaged():
        raise UnusableFile("it is damaged")

    plan = with_recording(counting_plan(tasks=["b"]), damaged)
    with pytest.raises(UserError, match=r"extra\.avi is unusable"):
        written(plan, tmp_path, strict=True)
    plan.recordings[-1] = replace(plan.recordings[-1], known_damage=True)
    assert [one.source for one in read_manifest(written(plan, tmp_path, strict=True)).skipped] == [
        "extra.avi"
    ]
