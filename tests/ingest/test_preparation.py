import multiprocessing
import os
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch
from builders import contents, counting_plan, counting_sequence, guide_blocks, pushers_plan, written

from cplvid.core.errors import UnusableFile, UserError
from cplvid.data.manifest import read_manifest
from cplvid.data.streams import open_stream
from cplvid.ingest import shard_writer
from cplvid.ingest.plan import Recording
from cplvid.ingest.preparation import write_prepared
from cplvid.ingest.workers import outcomes, within


def with_recording(plan, read, side="train"):
    return replace(plan, recordings=[*plan.recordings, Recording("b", side, "extra.avi", read)])


def test_the_docs_stream_shards_with_webdataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    written(pushers_plan(), Path("data/pushers"))
    [block] = guide_blocks("data.md", "python", "Shards in your own loop")
    exec(block, names := {})
    task = open_stream(Path("data/pushers"), context=2, horizon=10, actions=True).training[0]
    ours = {(255 * one["frames"]).round().byte().numpy().tobytes(): one["actions"] for one in task}
    seen = 0
    for frames, actions in names["loader"]:
        for clip, own in zip(frames, actions, strict=True):
            assert torch.equal(ours[clip.movedim(-1, 1).contiguous().numpy().tobytes()], own)
            seen += 1
    assert seen == 2 * len(task.sequences)


def test_planning_does_not_import_torch():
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
    slow = partial(time.sleep, 3600)
    results = outcomes([partial(within, 0.01, slow), list, slow], workers=1)
    assert "hung" in str(next(results)) and next(results) == []
    results.close()
    assert not multiprocessing.active_children()


@pytest.mark.slow
@pytest.mark.workers
def test_workers_read_only_a_few_recordings_ahead(tmp_path):
    results = outcomes([(tmp_path / str(number)).touch for number in range(50)], workers=1)
    next(results)
    results.close()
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
