"""Whole runs on a real GPU. `test_steps.py` has single steps."""

import pytest
import torch
from builders import CPU, SIZES, rescored, run_recipe, tiny_recipe
from control_builders import NARROW_PAPER, on_second_task, run_control
from torch.nn import functional as F

from cplvid import api
from cplvid.control.loop import NetworkGradients
from cplvid.core.device import full_precision, set_up_device
from cplvid.forecasting.catalogue import METHODS
from cplvid.forecasting.training.loop import TrainingLoop
from cplvid.nn.trials import Trials
from cplvid.records.run import RunFolder
from cplvid.records.scores import read_scores
from cplvid.runner import runner

pytestmark = pytest.mark.gpu
both_sizes = pytest.mark.parametrize("size", ["fast", "paper"])
every_method = pytest.mark.parametrize("method", [*METHODS, "er", "der++", "agem", "si", "packnet", "lora"])


@pytest.fixture(autouse=True)
def cudnn_as_it_was(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)


@pytest.fixture(autouse=True)
def verdicts(monkeypatch):
    """A fallback would let a broken shortcut pass these tests, so a test must clear any that it expects."""
    failed, judge = {}, Trials.judge

    def noting(trials, *arguments):
        judge(trials, *arguments)
        failed.update(trials.failed)

    monkeypatch.setattr(Trials, "judge", noting)
    yield failed
    assert not failed


def run_on(device, method, size, data, out):
    recipe = tiny_recipe({"methods": [method]}, size)
    run_recipe(recipe, data, out, set_up_device(device))
    return RunFolder.of(out, method, 0)


def psnr(folder):
    return read_scores(folder)["psnr"].tolist()


@both_sizes
@every_method
def test_a_run_finishes_and_the_cpu_scores_it_alike(tiny_data, tmp_path, method, size):
    run = run_on("cuda", method, size, tiny_data, tmp_path / "run")
    assert run.read().finished
    assert psnr(rescored(run, CPU, out=tmp_path / "cpu")) == pytest.approx(psnr(run.path), abs=0.05)


@both_sizes
@pytest.mark.parametrize("method", ["cpl-full", "svg", "phydnet+ewc", "predrnn-lwf", "simvp", "diffusion"])
def test_the_contract_holds(tiny_data, method, size):
    api.check(method, data=tiny_data, overrides=SIZES[size], device="cuda")


@pytest.mark.parametrize(("first", "second"), [("cuda", "cuda"), ("cpu", "cuda"), ("cuda", "cpu")])
def test_a_run_stopped_within_a_task_resumes_on_either_device(
    tiny_data, tmp_path, monkeypatch, first, second
):
    steps, step = [], TrainingLoop.step

    def stopping(loop, number):
        steps.append(number)
        if len(steps) == 10:
            raise KeyboardInterrupt
        return step(loop, number)

    alone = run_on(first, "cpl-full", "fast", tiny_data, tmp_path / "alone")
    monkeypatch.setattr(TrainingLoop, "step", stopping)
    monkeypatch.setattr(runner, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        run_on(first, "cpl-full", "fast", tiny_data, tmp_path / "stopped")
    resumed = run_on(second, "cpl-full", "fast", tiny_data, tmp_path / "stopped")
    assert steps[9:11] == [3, 3]
    assert psnr(resumed.path) == pytest.approx(psnr(alone.path), abs=0.2)


@pytest.mark.parametrize("overrides", [{}, NARROW_PAPER], ids=["fast", "paper"])
@pytest.mark.parametrize(
    "method", ["dreamer-ewc", "dreamer-er", "curl-ewc", "cpl-full", "cpl-imitate", "joint", "single"]
)
def test_a_control_run_finishes_and_the_cpu_scores_it_alike(tmp_path, method, overrides):
    run = run_control(tmp_path / "run", method, overrides, set_up_device("cuda"))
    again = read_scores(rescored(run, CPU, out=tmp_path / "cpu"))
    assert again["return"].tolist() == pytest.approx(read_scores(run.path)["return"].tolist(), abs=0.02)


@pytest.mark.parametrize("method", ["dreamer-ewc", "curl", "cpl-full"])
def test_an_agents_graph_gives_the_eager_gradients_and_draws_afresh(method):
    agent, loop = on_second_task(method, {"cpl.every": 1}, torch.device("cuda"))
    loop.buffer.catch_up()
    for batch in agent.batches(loop.buffer, 1):
        batch, results = batch.to(agent.device), []
        (gradients := loop.launcher.gradients)(batch, 0.0)
        for seed, way in ((1, gradients), (1, gradients.eager), (2, gradients)):
            torch.manual_seed(seed)
            way(batch, 0.0)
            results.append(
                torch.cat([one.grad.flatten() for one in agent.trainable() if one.grad is not None])
            )
        graphed, eager, other = results
        assert (graphed - eager).norm() < 1e-3 * eager.norm() < (graphed - other).norm()


def test_a_capture_that_fails_leaves_the_gpu_fit_to_train(tmp_path, monkeypatch, verdicts):
    device, call = set_up_device("cuda"), NetworkGradients.__call__
    plain = run_control(tmp_path / "plain", "dreamer", {"speed.cuda_graphs": False}, device)

    def reading_back(gradients, batch, progress):
        losses = call(gradients, batch, progress)
        batch.frames.sum().item()
        return losses

    monkeypatch.setattr(NetworkGradients, "__call__", reading_back)
    run = run_control(tmp_path / "run", "dreamer", {}, device)
    assert "it failed with" in verdicts.pop("step_graphs")
    assert "it failed with" in verdicts.pop("cuda_graphs")
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    returns = [read_scores(one.path)["return"].tolist() for one in (run, plain)]
    assert returns[0] == pytest.approx(returns[1], abs=0.02)


def test_full_precision_keeps_all_of_fp32(request):
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_float32_matmul_precision("high")
    images, kernel, matrix = (
        torch.randn(*shape).cuda() for shape in ((8, 64, 32, 32), (64, 64, 3, 3), (512, 512))
    )
    for operation, inputs in ((F.conv2d, (images, kernel)), (torch.mm, (matrix, matrix))):
        exact = operation(*(one.double() for one in inputs))
        with full_precision():
            assert (operation(*inputs) - exact).norm() < 1e-5 * exact.norm()
