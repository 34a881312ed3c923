import shutil
import subprocess
import sys

import pytest
from builders import TINY, counting_plan, set_options, written
from tiers import tiered

from cplvid.ingest.sources import pushers
from cplvid.records.scores import read_table


@pytest.mark.parametrize(
    "module",
    tiered(
        ["cplvid", "cplvid.prepare", "cplvid.run", "cplvid.evaluate", "cplvid.predict", "cplvid.export"],
        slow=["cplvid.prepare", "cplvid.run"],
    ),
)
def test_each_command_runs_as_a_module(module):
    assert "Usage" in subprocess.check_output([sys.executable, "-m", module, "--help"], text=True)


@pytest.mark.slow
def test_quickstart_builds_its_data_runs_ranks_and_rescores(cplvid, monkeypatch, tmp_path):
    monkeypatch.setattr(pushers, "EPISODES", {"pushers": 2})
    status, output, _ = cplvid("run", "quickstart", "--methods", "joint", "--seeds", "3", *set_options(TINY))
    out = tmp_path / "runs" / "quickstart-smoke"
    assert status == 0
    for _, row in read_table(out / "leaderboard.csv").iterrows():
        assert any({row["method"], f"{row['psnr']:.2f}"} <= set(line.split()) for line in output.splitlines())
    assert {"heatmaps_psnr.png", "heatmaps_ssim.png", "forecasts.gif"} < {path.name for path in out.iterdir()}
    assert cplvid("evaluate", out / "joint" / "seed3", "--data", "data/pushers", "--out", "again")[0] == 0
    assert (tmp_path / "again" / "scores.csv").read_text() == (
        out / "joint" / "seed3" / "scores.csv"
    ).read_text()


@pytest.fixture(scope="module")
def counting(tmp_path_factory):
    return written(counting_plan(), tmp_path_factory.mktemp("counting"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run kth", "cplvid prepare kth"),
        ("run kth --data nowhere", "no prepared data in nowhere"),
        ("run kht", "no recipe kht"),
        ("run kth.yaml", "no recipe kth.yaml"),
        ("run kth --set budgets.fast.training.steps=3", "without `budgets`"),
        ("run kth --budget quick", "no budget 'quick'"),
        ("run kth --methods cpl", "no method 'cpl'"),
        ("run kth --seeds one", "--seeds"),
        ("run kth --split train", "'train'"),
        ("run kth --set steps", "key=value"),
        ("run kth --set training.step=3", "'training.steps'"),
        ("run kth --device tpu", "no device 'tpu'"),
        ("run kth --data counting", "no training clip of 20 frames for a, b"),
        ("run kth --data counting --methods persistence --split val", "no val clip of 20 frames"),
        ("run kth --data counting --set tasks=[z]", "no task 'z'"),
        ("run quickstart --data counting --set frame_size=400", "never enlarged"),
        ("run quickstart --data damaged", "shard-00000.tar is damaged"),
        ("prepare folder", "needs --source"),
        ("prepare folder --source nowhere", "nowhere is not a folder"),
        ("prepare arrays --source nowhere", "nowhere is not a folder"),
        ("prepare kth --source counting --frame-size 100", "512"),
        ("prepare kth --source counting --frame-size 1024", "512"),
        ("prepare kth --source counting --grey", "--grey"),
        ("prepare robonet --source counting --sample", "takes no --source"),
        ("prepare robonet --source counting --from-tfds", "dataset_info.json"),
        ("predict nowhere a.mp4 --out a.txt", "a.txt is none of these"),
        ("predict nowhere a.mp4 --out a.gif", "nowhere is not a run"),
        ("run --budget smoke", "Name a recipe"),
        ("prepare kth --source counting", "no .avi file under counting"),
        ("prepare kth --source counting --test-persons 26", "numbers from 1 to 25"),
        ("prepare robonet --source nowhere", "not a folder"),
        ("prepare pushers --tasks lava", "no lab 'lava'"),
        ("prepare mnist", "no data set 'mnist'"),
        ("evaluate counting", "not a run"),
    ],
)
def test_a_mistake_ends_in_one_message_before_any_training(cplvid, counting, tmp_path, arguments, message):
    for name in ("counting", "damaged"):
        shutil.copytree(counting, tmp_path / name)
    (tmp_path / "damaged" / "b" / "test" / "shard-00000.tar").write_bytes(b"")
    status, _, errors = cplvid(*arguments.split())
    assert (status, len(errors.splitlines())) == (1, 1)
    assert message in errors
    assert not (tmp_path / "runs").exists()


@pytest.mark.slow
def test_persistence_on_the_kth_sample_matches_the_reference(cplvid, samples, tmp_path):
    assert cplvid("prepare", "kth", "--source", samples / "kth", "--test-persons", "10,20,25")[0] == 0
    assert cplvid("run", "recipes/kth.yaml", "--methods", "persistence")[0] == 0
    final = read_table(tmp_path / "runs" / "kth-fast" / "persistence" / "seed0" / "scores.csv").tail(6)
    assert final["clips"].tolist() == [40, 13, 26, 29, 52, 19]
    assert final["psnr"].tolist() == pytest.approx(
        [28.648, 30.933, 24.725, 23.094, 22.390, 21.699], abs=0.002
    )
    assert final["ssim"].tolist() == pytest.approx(
        [0.9078, 0.9145, 0.8383, 0.7647, 0.7367, 0.6662], abs=0.0002
    )


@pytest.mark.release
def test_both_robonet_recipes_run_on_the_sample(cplvid, samples, tmp_path):
    assert cplvid("prepare", "robonet", "--source", samples / "robonet")[0] == 0
    for recipe, rows in (("robonet_ac", 7), ("robonet_af", 6)):
        status, output, errors = cplvid("run", recipe, "--budget", "smoke", "--set", "training.steps=3")
        assert status == 0
        assert "no test clips of google" in errors
        assert "* partial" in output
        assert (
            read_table(tmp_path / "runs" / f"{recipe}-smoke" / "leaderboard.csv")["psnr"].gt(10).sum() == rows
        )
