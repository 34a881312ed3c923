"""The examples of docs/world-models.md. Its planning loop, live learner and experiments are run elsewhere."""

import shlex
from functools import partial
from pathlib import Path

import pytest
from builders import guide_blocks, set_options

from cplvid import api
from cplvid.data.schedule import START

blocks = partial(guide_blocks, "world-models.md")
BRIEF = {"budget": "smoke", "frame_size": 16, "training.steps": 2, "evaluation.metrics": "[]"}
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_flops")]


def run(cplvid, command, *options):
    status, _, errors = cplvid(*shlex.split(command)[1:], *options)
    assert not status, errors


def test_a_run_forecasts_tries_actions_and_is_exported(cplvid, tiny_data):
    brief = set_options(BRIEF | {"planning.goals": 0})
    run(cplvid, blocks("sh")[0], "--data", tiny_data, "--out=runs/planning-fast", *brief)
    run(cplvid, *blocks("sh", "Sharing"))
    _, trying = blocks("python", "Planning")
    exec("\n".join([*blocks("python", "Forecasting"), trying, *blocks("python", "Sharing")]), made := {})
    assert made["forecast"].frames.shape == (8, 16, 16, 3) and Path("forecast.gif").exists()
    assert made["ends"].shape == (16, 1, 16, 16, 3) and made["candidates"].grad.any()
    assert made["observation"] in made["env"].observation_space
    again = made["shared"].forecast(made["frames"], actions=[[-1, 0]] * 9)
    assert (again.frames == made["forecast"].frames).all()
    assert api.TrainedModel("runs/planning-fast/cpl-plus/seed0", after="ice").tasks == ["oak", "ice"]

    assert guide_blocks("../README.md", "sh") == [blocks("sh")[0] + blocks("sh", "Sharing")[0]]
    exec(*guide_blocks("../README.md", "python"), readme := {})
    assert readme["left"] == 1 and readme["model"].tasks == made["shared"].tasks


def test_runs_start_from_a_trained_model_and_from_pretraining(cplvid, tiny_data):
    for command in "".join(blocks("sh", "Adapting")).splitlines():
        run(cplvid, command, "--data", tiny_data, *set_options(BRIEF))
    for folder in ("runs/started", "runs/pretrained"):
        matrix = api.load(folder).matrix("lora")
        assert (list(matrix.index), list(matrix.columns)) == ([START, "felt"], ["felt"])
