"""That `bench` runs and that its checks can fail. No test here depends on a speed."""

import math
from dataclasses import replace
from functools import partial
from itertools import count
from subprocess import CompletedProcess
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
from builders import CPU, NARROW_PAPER, written
from tiers import tiered

from cplvid import bench as command
from cplvid.core.errors import UserError
from cplvid.data.shards import StoredArray
from cplvid.envs import simulators
from cplvid.experiment import load_recipe
from cplvid.forecasting.metrics import pixels
from cplvid.forecasting.models.layers import st_lstm, warping
from cplvid.forecasting.prediction import imagination, predictor
from cplvid.nn import compiling
from cplvid.speed import cases, control, growth, live, rollouts, timing
from cplvid.speed import table as speeds
from cplvid.speed.cases import LABS, ROBOTS, Bench
from cplvid.speed.footage import fleet_plan, grey_plan, labs_plan, robot_plan
from cplvid.speed.table import CASES
from cplvid.speed.timing import relative_error

SHORT = {"frame_size": 16, "context": 4, "horizon": 3, "evaluation.batch_size": 3}


@pytest.fixture(autouse=True)
def brief_turns(monkeypatch):
    monkeypatch.setattr(timing, "TURN_SECONDS", 0)
    monkeypatch.setattr(rollouts, "CANDIDATES", 2)
    monkeypatch.setattr(live, "TIMED_EPISODES", 1)


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    data = written(grey_plan(train=4, test=1), tmp_path_factory.mktemp("footage"))
    written(robot_plan(4), data / ROBOTS)
    written(labs_plan(6, train=2, test=1), data / LABS)
    written(fleet_plan(4, train=2), data / rollouts.FLEET)
    return Bench(data, CPU, load_recipe("kth", SHORT).settings, load_recipe("kth", NARROW_PAPER).settings)


@pytest.fixture
def small_command(bench, monkeypatch):
    monkeypatch.setattr(Bench, "on", lambda data, device: Bench(data, CPU, bench.fast, bench.paper))
    monkeypatch.setattr(speeds, "EPISODES", 4)
    monkeypatch.setattr(speeds, "LAB_EPISODES", 2)
    for module in (speeds, growth):
        monkeypatch.setattr(module, "in_new_process", lambda measure, *arguments: measure(*arguments))
        monkeypatch.setattr(module, "write_prepared", written)


@pytest.mark.slow
def test_the_command_writes_every_case(small_command, tmp_path, capsys, monkeypatch):
    smoke = {"budget": "smoke"}
    monkeypatch.setattr(control, "read_recipe", lambda name, *_: load_recipe(name, smoke))
    command.bench(tmp_path / "new" / "speeds.csv", rounds=1, device="cpu")
    table = pd.read_csv(tmp_path / "new" / "speeds.csv", index_col="case")
    training = ["train_paper", "train_fast", "train_robots"]
    assert list(table.index[:7]) == [*training, "evaluate", "adapt", "ssim", "loader"]
    assert table["unit"].tolist()[12:16] == ["plans/s", "updates/s", "updates/s", "steps/s"]
    assert table.loc["live", ["unit", "target"]].tolist() == ["frames/s", 10]
    assert ("control_walker" in table.index) == simulators.installed()
    assert (table["tuned"] > 0).all()
    assert table["agrees"].dropna().tolist() == [True] * 12  # control has no plain way to agree with
    pd.testing.assert_series_equal(table["ratio"], table["tuned"] / table["plain"], check_names=False)
    assert table["plain"].isna().tolist() == [False] * 6 + [True] + [False] * 5 + [True] * (len(table) - 12)
    assert table["peak_memory_mb"].between(100, 100_000).all()
    printed = capsys.readouterr().out
    assert "train_paper" in printed
    assert "None" not in printed


@pytest.mark.parametrize("compiles", tiered([True, False], slow=[True]))
def test_training_is_compiled_as_in_a_long_run_and_profiled(small_command, tmp_path, monkeypatch, compiles):
    def as_on_cuda(asked, *_, **__):
        return asked.model_copy(update={"bf16": False, "cuda_graphs": False})

    seconds = count(100, -1)
    monkeypatch.setattr(cases, "speed_for", as_on_cuda)
    monkeypatch.setattr(compiling, "seconds_of", lambda *_: 1e-3 * next(seconds))
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    command.bench(tmp_path / "gpu.csv", "train_fast", 1, device="cpu", compile=compiles, profile=compiles)
    assert ("compile: kept" in (tmp_path / "gpu.csv").read_text()) == compiles
    assert ["aten::sigmoid" in one.read_text() for one in tmp_path.glob("gpu-train_fast.txt")] == [
        True
    ] * compiles


def test_a_disagreement_fails_the_command_and_is_written_down(small_command, tmp_path, monkeypatch):
    monkeypatch.setattr(pixels, "C2", 50)
    with pytest.raises(UserError, match="disagrees with the reference implementation in ssim"):
        command.bench(tmp_path / "speeds.csv", cases="loader,ssim", rounds=1, device="cpu")
    assert pd.read_csv(tmp_path / "speeds.csv")["agrees"].tolist() == [True, False]


@pytest.mark.parametrize(("device", "target", "met"), [("cpu", 3, True), ("meta", None, None)])
def test_only_a_cpu_is_held_to_the_targets(bench, monkeypatch, device, target, met):
    monkeypatch.setitem(CASES, "ssim", CASES["ssim"]._replace(build=lambda _: timing.Case(True, True, None)))
    monkeypatch.setattr(speeds, "time_alternately", lambda *_: {"ratio": 4})
    monkeypatch.setattr(Bench, "on", lambda data, _: replace(bench, device=torch.device(device)))
    row = speeds.measure("ssim", 1, "cpu", bench.data)
    assert (row["target"], row["met"]) == (target, met)


def test_growth_measures_each_stage_at_both_sizes(small_command, tmp_path, monkeypatch):
    for name in ("TRAIN_EPISODES", "TEST_EPISODES", "STEPS"):
        monkeypatch.setattr(growth, name, 1)
    monkeypatch.setattr(growth.stdout, "quiet", False)  # so that it is put back
    command.bench(tmp_path / "growth.csv", growth=True, device="cpu")
    rows = pd.read_csv(tmp_path / "growth.csv")[["stage", "test_clips"]].to_numpy().tolist()
    assert rows == [[stage, clips] for stage in ("prepare", "train", "evaluate") for clips in (1, 10)]


@pytest.mark.slow
def test_a_long_stream_is_measured_as_a_whole_run(small_command, cplvid, tmp_path, monkeypatch):
    def in_this_process(arguments, **options):
        return CompletedProcess(arguments, *cplvid("run", *arguments[3:]))

    monkeypatch.setattr(growth, "subprocess", SimpleNamespace(run=in_this_process))
    monkeypatch.setattr(growth, "LENGTHS", [2])
    monkeypatch.setattr(growth, "LAB_EPISODES", (20, 1))
    monkeypatch.setattr(growth, "RUN", [*growth.RUN, "--budget", "smoke"])
    command.bench(tmp_path / "long.csv", long_stream=True, device="cpu")
    [row] = pd.read_csv(tmp_path / "long.csv").to_dict("records")
    assert row["tasks"] == 2
    assert 0.01 < row["disk_mb"] < 10


@pytest.mark.slow
def test_the_live_learner_is_set_beside_a_run_of_the_same_pass(cplvid, tmp_path, monkeypatch):
    def in_this_process(arguments, **options):
        return CompletedProcess(arguments, *cplvid("run", *arguments[3:]))

    small = {"frame_size": 16, "training.batch_size": 17, "evaluation.max_clips": 2}
    monkeypatch.setattr(growth, "subprocess", SimpleNamespace(run=in_this_process))
    monkeypatch.setattr(live, "in_new_process", lambda measure, *arguments: measure(*arguments))
    monkeypatch.setattr(live, "write_prepared", written)
    # Within one lab, the two also draw the same noise.
    monkeypatch.setattr(live.pushers, "plan", partial(live.pushers.plan, ["oak"]))
    monkeypatch.setattr(live, "EPISODES", 4)
    monkeypatch.setattr(live, "KEYS", live.KEYS | small)
    command.bench(tmp_path / "live.csv", live=True, seed=1, device="cpu")
    table = pd.read_csv(tmp_path / "live.csv")
    assert table["steps"].tolist() == [2, 4, 4]
    ours, runs = table["psnr"].dropna()
    assert ours == pytest.approx(runs, abs=1e-3)


ROWS, ENLARGE = StoredArray.rows, warping.Enlarge.forward


@pytest.mark.parametrize(
    ("name", "owner", "attribute", "fault"),
    [
        ("train_paper", st_lstm, "FORGET_BIAS", 0.99),
        ("train_fast", st_lstm, "FORGET_BIAS", 0.99),
        ("train_robots", warping.Enlarge, "forward", lambda self, maps: ENLARGE(self, maps).roll(1, -1)),
        ("evaluate", predictor, "infer_task", lambda strategy, context, seen, noise: noise.keys % seen),
        ("adapt", predictor, "AdaptedCopies", lambda strategy, *rest: strategy),
        ("experts_6", torch.Tensor, "topk", lambda self, count, dim: torch.topk(self, count, dim, False)),
        ("rollout_last", imagination.TaskModel, "run", lambda self, function, *inputs: function(*inputs)),
        ("loader", StoredArray, "rows", lambda array, start, number: ROWS(array, start - 1, number)),
    ],
)
def test_each_check_notices_a_fault(bench, monkeypatch, name, owner, attribute, fault):
    monkeypatch.setattr(owner, attribute, fault)
    assert CASES[name].build(bench).error() > CASES[name].tolerance


def test_a_nan_is_no_agreement():
    ones = torch.ones(2)
    assert math.isnan(relative_error([(ones, ones), (ones * math.nan, ones), (ones, ones)]))


def test_the_ways_take_turns():
    order = []
    plain, tuned = (timing.Workload(lambda name=name: order.append(name), 1) for name in "pt")
    timing.time_alternately(timing.Case(plain, tuned, lambda: 0.0), rounds=3, device=CPU)
    assert "".join(order) == "tp" + "pt" * 3  # after one of each to warm up


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cases": "sim"}, "no case 'sim'"),
        ({"cases": "ssim", "growth": True}, "no --cases"),
        ({"long_stream": True, "growth": True}, "goes with neither"),
        ({"growth": True, "profile": True}, "go with neither"),
        ({"live": True, "cases": "live"}, "goes only with"),
        ({"seed": 1}, "Only --live"),
        ({}, "is a folder"),
    ],
)
def test_a_mistake_is_named_before_anything_is_measured(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        command.bench(tmp_path / "speeds.csv" if options else tmp_path, **options)
