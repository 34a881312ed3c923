import shutil
from dataclasses import replace

import pytest
from builders import CPU, counting_plan, pushers_plan, rescored, written

from cplvid.core.errors import UserError
from cplvid.records.run import RunFolder
from cplvid.records.scores import read_table


@pytest.mark.parametrize("method", ["persistence", "cpl-full", "cpl-full-adapt", "joint"])
def test_the_same_data_gives_the_same_tables(finished, tmp_path, method):
    run = RunFolder.of(finished, method, 0)
    rescored(run, CPU, out=tmp_path)
    for name in ("scores.csv", "clip_scores.csv", "step_scores.csv"):
        assert (tmp_path / name).read_text() == (run.path / name).read_text()


def test_other_data_is_matched_by_task_name(finished, tmp_path):
    run = RunFolder.of(finished, "cpl-full", 0)
    data = written(pushers_plan(["slate", "felt", "oak"], train=[]), tmp_path / "data")
    table = read_table(rescored(run, CPU, data, tmp_path / "out") / "scores.csv").set_index(
        ["after_task", "task"]
    )
    assert table.loc["felt"].index.tolist() == ["oak", "felt", "slate"]
    own = read_table(run.path / "scores.csv").set_index(["after_task", "task"])
    assert table.loc[("ice", "felt"), "psnr"] == own.loc[("ice", "felt"), "psnr"]


def test_only_test_time_keys_can_be_set(finished, tmp_path):
    run = RunFolder.of(finished, "cpl-full", 0)
    out = rescored(run, CPU, out=tmp_path, overrides={"evaluation.task_label": "given"})
    assert read_table(out / "scores.csv")["task_accuracy"].dropna().tolist() == [1] * 6
    with pytest.raises(UserError, match="only keys under evaluation"):
        rescored(run, CPU, out=tmp_path, overrides={"mixture.hidden": 3})


def test_other_scores_are_never_replaced_unasked(finished, tmp_path):
    run, other = RunFolder.of(finished, "persistence", 0), RunFolder.of(finished, "joint", 0)
    for _ in range(2):
        rescored(run, CPU, out=tmp_path)
    with pytest.raises(UserError, match="holds other scores"):
        rescored(other, CPU, out=tmp_path)
    assert len(read_table(rescored(other, CPU, out=tmp_path, overwrite=True) / "scores.csv")) == 3
    with pytest.raises(UserError, match="is a run"):
        rescored(run, CPU, out=run.path, overwrite=True)


def test_unfit_data_and_an_unfinished_run_are_refused(finished, tmp_path):
    run = RunFolder(shutil.copytree(finished / "joint" / "seed0", tmp_path / "run"))
    with pytest.raises(UserError, match="takes 3 colour channels"):
        rescored(run, CPU, written(counting_plan(), tmp_path / "grey"))
    run.write(run.read().model_copy(update={"finished": False}))
    with pytest.raises(UserError, match="not finished"):
        rescored(run, CPU)


def test_videos_that_the_run_trained_on_are_not_scored(finished, tmp_path, capsys):
    run, plan = RunFolder.of(finished, "joint", 0), pushers_plan(train=range(1))
    rescored(run, CPU, written(plan, tmp_path / "clean"), tmp_path / "a")
    assert "left out" not in capsys.readouterr().err
    leaky = replace(plan, recordings=[replace(one, side="test") for one in plan.recordings])
    scores = rescored(run, CPU, written(leaky, tmp_path / "leaky"), tmp_path / "b") / "clip_scores.csv"
    assert "-test-" in scores.read_text() and "-train-" not in scores.read_text()
    assert "3 of oak" in capsys.readouterr().err


def test_a_lone_clip_cannot_have_its_actions_shuffled(finished, tmp_path, capsys):
    lone = {"evaluation.shuffle_actions": True, "evaluation.max_clips": 1}
    rescored(RunFolder.of(finished, "joint", 0), CPU, out=tmp_path, overrides=lone)
    assert "are not shuffled" in capsys.readouterr().err
