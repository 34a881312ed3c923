"""Scoring a trained model at other horizons, and the curves of error against the horizon."""

import shutil

import pytest
from builders import CPU, report, rescored, run_recipe, tiny_recipe
from report_builders import copied
from tiers import tiered

from cplvid.core.errors import UserError
from cplvid.records.run import RunFolder
from cplvid.records.scores import read_table

# Each has weights or stored data whose size depends on the training horizon.
SIZED_BY_HORIZON = ["fade", "der++", "rehearsal", "cpl-clips", "simvp", "action-flow"]


@pytest.fixture
def runs(finished, tmp_path):
    for method in ("persistence", "joint"):
        shutil.copytree(finished / method, tmp_path / "runs" / method)
    return tmp_path / "runs"


def test_the_first_steps_of_a_clip_score_alike_at_any_horizon(runs):
    run, first = RunFolder.of(runs, "joint", 0), {"evaluation.max_clips": 1}
    short, own, long = (
        read_table(rescored(run, CPU, overrides=first | {"horizon": steps}) / "step_scores.csv")
        for steps in (2, 3, 9)
    )
    assert (len(short), len(own), len(long)) == (3 * 2, 3 * 3, 3 * 9)
    assert long["psnr"][long["step"] <= 3].tolist() == pytest.approx(own["psnr"].tolist(), abs=0.01)
    assert own["psnr"][own["step"] <= 2].tolist() == pytest.approx(short["psnr"].tolist(), abs=0.01)


def test_the_baseline_is_that_of_a_run_at_that_horizon(runs, tiny_data, tmp_path, cplvid):
    status, said, _ = cplvid("evaluate", runs / "joint/seed0", "--horizon", 15)
    run_recipe(tiny_recipe({"methods": ["persistence"], "horizon": 15}), tiny_data, tmp_path / "long", CPU)
    wanted = read_table(tmp_path / "long/persistence/seed0/scores.csv")["psnr"][-3:]
    assert read_table(runs / "joint/seed0/horizon-15/baseline/scores.csv")["psnr"].tolist() == list(wanted)
    assert not status and f"{wanted.mean():.2f}" in said


def test_too_long_a_horizon_is_refused_with_the_longest_that_fits(runs):
    run = RunFolder.of(runs, "persistence", 0)
    with pytest.raises(UserError, match=r"fits is 20\."):  # of 24 frames
        rescored(run, CPU, overrides={"horizon": 21})
    assert not list(run.path.glob("horizon-*"))
    assert read_table(rescored(run, CPU, overrides={"horizon": 20}) / "scores.csv")["clips"].eq(2).all()


def test_a_report_plots_each_horizon_apart_and_ranks_only_the_runs_own(runs, tmp_path, capsys):
    run, [before] = RunFolder.of(runs, "joint", 0), report([runs], tmp_path / "before")
    longer = rescored(run, CPU, overrides={"horizon": 15, "evaluation.batch_size": 3})
    rescored(run, CPU, overrides={"horizon": 5, "evaluation.shuffle_actions": True})
    [board] = report([runs], tmp_path / "report")
    assert board.table.equals(before.table) and "shuffle_actions" in capsys.readouterr().err
    curves = read_table(board.folder / "horizons.csv")
    means = curves.groupby(["horizon", "method"])["psnr"].mean()
    folders = [run.path, runs / "persistence/seed0", longer, longer / "baseline"]
    finals = [read_table(folder / "scores.csv")[-3:] for folder in folders]
    assert means.tolist() == pytest.approx([one["psnr"].mean() for one in finals])
    assert curves["clips"].unique().tolist() == [finals[0]["clips"].sum(), finals[2]["clips"].sum()]
    (board.folder / "horizons.csv").unlink()
    report([], tmp_path / "report")
    assert read_table(board.folder / "horizons.csv").equals(curves)


def test_runs_without_step_scores_are_still_ranked(finished, tmp_path):
    for method in ("persistence", "joint"):
        (copied(finished, tmp_path / "runs", method, 0).path / "step_scores.csv").unlink()
    [board] = report([tmp_path / "runs"], tmp_path / "report")
    assert len(board.table) == 2 and not list(board.folder.rglob("horizons.*"))


@pytest.mark.parametrize("method", tiered(SIZED_BY_HORIZON, slow=["fade"]))
def test_a_method_is_rebuilt_at_its_training_horizon(tiny_data, tmp_path, method):
    keys = {"methods": [method], "tasks": ["oak", "ice"], "training.steps": 1, "evaluation.max_clips": 1}
    run_recipe(tiny_recipe(keys), tiny_data, tmp_path, CPU)
    for horizon in (1, 7):
        out = rescored(RunFolder.of(tmp_path, method, 0), CPU, overrides={"horizon": horizon})
        steps = read_table(out / "step_scores.csv")
        assert steps["step"].max() == horizon and steps["psnr"].notna().all()
