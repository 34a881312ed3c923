"""A score comes from the data and the weights that its record names, or there is none."""

import json
import os
import shutil

import pytest
import torch
from builders import CPU, pushers_plan, rescored, run_recipe, tiny_recipe, written
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from cplvid import api
from cplvid.core.errors import UserError
from cplvid.forecasting.learner import ForecastingLearner
from cplvid.forecasting.training.loop import TrainingLoop
from cplvid.records.run import RunFolder
from cplvid.runner.checkpoint import Checkpoint, Position, save_checkpoint

RECIPE = {"methods": ["cpl-base"], "training.steps": 3}
OWN = pushers_plan(["oak", "ice"], train=range(2), test=range(1))
OTHER = pushers_plan(["oak", "ice"], train=range(2, 4), test=range(1, 2))


def run_on(data, out):
    run_recipe(tiny_recipe(RECIPE), data, out, CPU)
    return RunFolder.of(out, "cpl-base", 0)


def scores(run):
    return (run.path / "scores.csv").read_text()


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    return run_on(written(OWN, folder / "data"), folder / "out")


@pytest.fixture
def run(alone, tmp_path):
    return RunFolder(shutil.copytree(alone.path, tmp_path / "seed0"))


def during_training(monkeypatch, change):
    step, waiting = TrainingLoop.step, [change]

    def changing(loop, number):
        while number == 1 and waiting:
            waiting.pop()()
        return step(loop, number)

    monkeypatch.setattr(TrainingLoop, "step", changing)


def zero_in_place(data):
    for shard in data.rglob("*.tar"):
        before = shard.stat()
        with shard.open("r+b") as file:
            file.seek(before.st_size // 2)
            file.write(bytes(2000))
        os.utime(shard, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "change", [lambda data: written(OTHER, data, overwrite=True), zero_in_place, shutil.rmtree]
)
@pytest.mark.slow
def test_data_that_changes_under_a_run_stops_it_and_the_old_data_resumes_it(
    alone, tmp_path, monkeypatch, change
):
    data = written(OWN, tmp_path / "data")
    during_training(monkeypatch, lambda: change(data))
    with pytest.raises(UserError, match="The data has changed since it was opened"):
        run_on(data, tmp_path / "out")
    assert scores(run_on(written(OWN, data, overwrite=True), tmp_path / "out")) == scores(alone)


@pytest.mark.slow
def test_the_same_data_prepared_again_under_a_run_changes_nothing(alone, tmp_path, monkeypatch):
    data = written(OWN, tmp_path / "data")
    during_training(monkeypatch, lambda: written(OWN, data, overwrite=True))
    assert scores(run_on(data, tmp_path / "out")) == scores(alone)


def test_evaluate_scores_other_data_only_if_it_is_named(tmp_path, capsys):
    run = run_on(data := written(OWN, tmp_path / "data"), tmp_path / "out")
    written(OTHER, data, overwrite=True)
    with pytest.raises(UserError, match="has changed since the run"):
        rescored(run, CPU)
    assert not (run.path / "rescored").exists()
    assert (rescored(run, CPU, data) / "scores.csv").read_text() != scores(run)
    assert "is not the data that the run was trained on" in capsys.readouterr().err


def test_evaluate_notices_a_run_that_is_replaced_under_it(run, monkeypatch):
    score = ForecastingLearner.score

    def replacing(*arguments):
        run.update(costs=run.read().costs.model_copy(update={"train_seconds": 0.0}))
        return score(*arguments)

    monkeypatch.setattr(ForecastingLearner, "score", replacing)
    with pytest.raises(UserError, match="was run again while it was scored"):
        rescored(run, CPU)
    assert not (run.path / "rescored/scores.csv").exists()


def half_zeroed(stored):
    half = (8 + int.from_bytes(stored[:8], "little") + len(stored)) // 2
    return stored[:half] + bytes(len(stored) - half)


@pytest.mark.parametrize(
    "damage",
    [
        half_zeroed,
        lambda stored: stored[:-1] + bytes([stored[-1] ^ 1]),
        lambda stored: stored.replace(b'real_steps\\":6', b'real_steps\\":7'),
        lambda stored: stored.replace(b'"sha256"', b'"sha257"'),
        lambda stored: stored.replace(b'"position"', b'"positiom"'),
    ],
)
def test_a_checkpoint_of_the_right_length_and_the_wrong_bytes_is_refused(run, damage):
    path = run.checkpoint_after(2)
    path.write_bytes(damage(path.read_bytes()))
    for use in (lambda: rescored(run, CPU), lambda: api.TrainedModel(run.path, "cpu")):
        with pytest.raises(UserError, match="missing or damaged"):
            use()


def test_every_kind_of_tensor_passes_the_checksum(tmp_path):
    tensors = {
        "scalar": torch.tensor(3),
        "empty": torch.zeros(0, 2),
        "halved": torch.randn(3).bfloat16(),
        "mask": torch.tensor([True, False]),
        "turned": torch.randn(2, 3).T,
    }
    state = torch.nn.Module()
    for name, tensor in tensors.items():
        state.register_buffer(name, tensor)
    save_checkpoint(tmp_path / "one", Position(format_version=1), state)
    read = Checkpoint.read(tmp_path / "one")
    torch.testing.assert_close(read.section("strategy/"), tensors, rtol=0, atol=0)
    assert read.position.format_version == 2


def test_evaluate_says_when_a_checkpoint_with_no_checksum_scores_otherwise(run, capsys):
    path = run.checkpoint_after(2)
    with safe_open(path, "pt") as file:
        position = json.dumps(json.loads(file.metadata()["position"]) | {"format_version": 1})
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    save_file(tensors, path, {"position": position})
    assert (rescored(run, CPU) / "scores.csv").read_text() == scores(run)
    assert not capsys.readouterr().err
    save_file(
        {name: tensor + torch.randn(tensor.shape) for name, tensor in tensors.items()},
        path,
        {"position": position},
    )
    rescored(run, CPU)
    assert "from what the run recorded" in capsys.readouterr().err
