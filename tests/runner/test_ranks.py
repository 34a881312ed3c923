import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from builders import TINY, UNEVEN, run_tiny, set_options

from cplvid.core import ranks
from cplvid.records.run import RunFolder
from cplvid.records.scores import read_table

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "CUDA_VISIBLE_DEVICES": ""}


def torchrun(*arguments):
    options = [
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    command = [sys.executable, "-m", "torch.distributed.run", *options, *arguments]
    done = subprocess.run(command, env=os.environ | LOOPBACK, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def out(tiny_data, tmp_path_factory):
    assert len(list(tiny_data.glob("oak/*/*.tar"))) == 2  # a side has one shard for both processes
    torchrun(
        Path(__file__).parents[1] / "support" / "on_two_ranks.py",
        tiny_data,
        out := tmp_path_factory.mktemp("ranks"),
    )
    return out


def reported(out, run, what):
    return [json.loads((out / f"rank{rank}.json").read_text())[run][what] for rank in range(2)]


def assert_alike(folder, other, names=("scores.csv", "clip_scores.csv", "step_scores.csv"), atol=0.01):
    for name in names:
        pd.testing.assert_frame_equal(
            read_table(folder / name), read_table(other / name), atol=atol, rtol=1e-4
        )


@pytest.mark.parametrize(("items", "count"), [(6, 2), (5, 2), (1, 2), (2, 8), (0, 3)])
def test_shares_are_even_and_cover_each_item_once(monkeypatch, items, count):
    monkeypatch.setattr(ranks, "count", count)
    shares = [monkeypatch.setattr(ranks, "rank", rank) or ranks.share(items) for rank in range(count)]
    assert [item for share in shares for item in share] == list(range(items))
    assert max(map(len, shares)) - min(map(len, shares)) <= 1


@pytest.mark.parametrize(
    ("run", "periods"), [("all", 25), ("one clip", 6), ("standard", 14), ("openings", 4), ("hidden", 12)]
)
@pytest.mark.release
def test_every_strategys_state_agrees_and_only_the_leader_writes(out, run, periods):
    assert reported(out, run, "end") == ["finished"] * 2
    leader, other = reported(out, run, "states")
    assert leader == other
    assert len(leader) == periods
    leader, other = reported(out, run, "written")
    assert "scores.csv" in leader
    assert other == []


@pytest.mark.parametrize(("run", "shares"), [("all", ([5, 0, 1, 2], [5, 3, 4])), ("one clip", ([1, 0], [1]))])
@pytest.mark.release
def test_each_clip_is_scored_by_one_process(out, run, shares):
    for scored, share in zip(reported(out, run, "scored"), shares, strict=True):
        # persistence has no state, so it is scored on 3 cells where a learner is on 9.
        assert scored == [share] * {"all": 72, "one clip": 12}[run]


@pytest.mark.release
def test_two_processes_learn_and_score_what_one_does(out, tiny_data, tmp_path):
    for folder in RunFolder.all_in(run_tiny(tiny_data, tmp_path / "all", UNEVEN)):
        assert_alike(folder.path, out / folder.path.relative_to(tmp_path))
    assert_alike(tmp_path / "all/cpl-full/seed0", out / "all/cpl-full/seed0", ["log.csv"], atol=1e-3)
    one_clip = {"methods": ["cpl-full"], "training.batch_size": 1, "evaluation.max_clips": 1}
    alone = run_tiny(tiny_data, tmp_path / "one clip", UNEVEN | one_clip)
    assert_alike(alone / "cpl-full/seed0", out / "one clip/cpl-full/seed0", ["scores.csv", "log.csv"])


@pytest.mark.release
def test_sigterm_to_one_process_stops_both_and_they_resume_at_that_step(out):
    assert reported(out, "stopped", "end") == ["143"] * 2
    assert reported(out, "resumed", "steps") == [[2, 3, 4, 5, *range(6)]] * 2
    for name in ("clip_scores.csv", "log.csv"):
        resumed, alone = (out / run / "cpl-full" / "seed0" / name for run in ("stopped", "all"))
        assert resumed.read_text() == alone.read_text()


@pytest.mark.parametrize(
    ("run", "message"), [("changed", "steps was 6 and is now 2"), ("diverged", "diverged")]
)
@pytest.mark.release
def test_an_error_reaches_every_process(out, run, message):
    assert all(message in end for end in reported(out, run, "end"))


@pytest.mark.slow
def test_run_works_under_torchrun_and_speaks_once(tiny_data, finished, tmp_path):
    shutil.copytree(finished / "persistence", tmp_path / "persistence")
    options = ["--data", tiny_data, "--out", tmp_path, "--methods", "joint", *set_options(TINY)]
    done = torchrun("-m", "cplvid.run", "quickstart", *options)
    assert done.stdout.count("The leaderboard") == 1
    assert "FutureWarning" not in done.stderr
    assert RunFolder.of(tmp_path, "joint", 0).read().hardware.startswith("2 x ")
    assert_alike(tmp_path / "joint" / "seed0", finished / "joint" / "seed0")


@pytest.mark.release
def test_evaluate_runs_under_torchrun_and_speaks_once(finished, tmp_path):
    run = shutil.copytree(finished / "joint/seed0", tmp_path / "seed0")
    assert torchrun("-m", "cplvid.evaluate", run).stdout.count("Final PSNR") == 1
    assert_alike(run / "rescored", run)


@pytest.mark.parametrize(("run", "kept"), [("compiled", True), ("no compiler", False)])
@pytest.mark.release
def test_processes_compile_all_or_not_at_all(out, run, kept):
    assert reported(out, run, "end") == ["finished"] * 2
    leader, other = reported(out, run, "states")
    assert leader == other
    folder, plain = (RunFolder.of(out / name, "cpl-base", 0) for name in (run, "uncompiled"))
    assert ("compile" in folder.read().choices, "compile" in folder.read().fallbacks) == (kept, not kept)
    assert_alike(folder.path, plain.path)
