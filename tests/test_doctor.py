from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from builders import CPU, scrambled, tiny_recipe

from cplvid.diagnosis import pictures, report, training
from cplvid.diagnosis.findings import Finding
from cplvid.forecasting.inputs import open_for
from cplvid.forecasting.learner import ForecastingLearner
from cplvid.forecasting.methods import find_method
from cplvid.nn.trials import BF16, GRAPHS, Trials


@pytest.mark.slow
def test_this_machine_passes(cplvid):
    status, printed, _ = cplvid("doctor")
    assert status == 0, printed
    assert f"torch {torch.__version__}" in printed
    assert "falls back" not in printed
    for check in ("fast model", "paper model", "Dreamer", "decoding", "rendering pushers"):
        assert f"ok         {check}: " in printed


def test_a_failure_is_reported_and_the_other_checks_still_run(cplvid, monkeypatch):
    def broken(*arguments):
        raise NotImplementedError(f"no kernel in {Path.home() / 'torch'}\nand a long trace")

    read = pictures.read_video
    monkeypatch.setattr(training, "MODELS", {})
    monkeypatch.setattr(training, "control", broken)
    monkeypatch.setattr(report, "within", lambda seconds, check: check())
    monkeypatch.setattr(pictures, "read_video", lambda *given, **how: read(*given, **how)[..., ::-1])
    monkeypatch.setattr(report.simulators, "installed", lambda: False)
    status, printed, errors = cplvid("doctor", "--device", "cpu")
    assert "FAILED     Dreamer: NotImplementedError: no kernel in ~/torch\nFAILED     decoding" in printed
    assert "ok         rendering pushers" in printed and "skipped    rendering dmc" in printed
    assert status == 1 and "failed: Dreamer; decoding." in errors


def test_a_device_whose_gradients_are_wrong_fails(tiny_data):
    settings = tiny_recipe().settings
    learner = ForecastingLearner(
        find_method("cpl-base", settings), open_for(settings, tiny_data), settings, 0, CPU
    )
    learner.state = scrambled("cpl-base", learner.stream.shape, settings, tasks=1)
    assert training.against_the_cpu("model", learner).verdict == "ok"
    for weight in learner.state.trainable():
        weight.register_hook(torch.neg)  # a copy does not take the hook along
    assert training.against_the_cpu("model", learner).verdict == "FAILED"


def test_a_shortcut_that_fails_its_trial_is_reported_as_a_fallback():
    (trials := Trials()).judge(GRAPHS, lambda: 0.6)
    expected = Finding("model with CUDA graphs", "falls back", "it differs from the plain step by 60%")
    assert training.verdict_on("model", GRAPHS, trials) == expected
    assert training.verdict_on("model", BF16, trials).verdict == "skipped"


def test_a_missing_compiler_is_reported_as_a_fallback(tiny_data, monkeypatch):
    monkeypatch.setattr(training, "COMPILED_ON", ("cpu",))
    monkeypatch.setattr(torch, "compile", Mock(side_effect=ImportError("no Triton")))
    steps, compiled = training.forecasting("action-flow model", tiny_data, CPU)
    assert (steps.verdict, compiled.verdict) == ("ok", "falls back")
    assert "no Triton" in compiled.detail
