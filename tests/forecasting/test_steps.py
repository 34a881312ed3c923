"""One training step: in passes, with nothing read back, and as a recorded graph."""

from copy import deepcopy
from dataclasses import make_dataclass

import pytest
import torch
from builders import CPU, random_clips, run_recipe, run_tiny, same_state, scrambled, tiny_recipe
from cpu_graphs import GraphOnTheCpu
from tiers import tiered

from cplvid.config.forecasting import SpeedSettings
from cplvid.core.errors import UserError
from cplvid.core.noise import stable_seed
from cplvid.data.clips import Clips, ClipShape
from cplvid.data.streams import sample_clips
from cplvid.forecasting.catalogue import METHODS
from cplvid.forecasting.inputs import open_for
from cplvid.forecasting.methods import find_method
from cplvid.forecasting.models.persistence import Persistence
from cplvid.forecasting.strategies import meta_replay
from cplvid.forecasting.strategies.base import Strategy
from cplvid.forecasting.training.feed import Feed
from cplvid.forecasting.training.gradients import Gradients
from cplvid.forecasting.training.loop import TrainingLoop, speed_for
from cplvid.records.run import RunFolder
from cplvid.speed.cases import relative_error

pytestmark = pytest.mark.usefixtures("no_flops")
each_model = pytest.mark.parametrize(
    "size", tiered(["fast", "paper", "action-flow"], quick=["fast"], slow=["action-flow"])
)
SHAPE = ClipShape(context=4, horizon=3, channels=3, size=16, action_size=2)


def on_second_task(data, size, device=CPU, method="cpl-full", **speed):
    """Return a loop in which every other step has replay, if the method has any."""
    settings = tiny_recipe({"replay.every": 2}, size).settings
    stream = open_for(settings, data)
    torch.manual_seed(0)
    strategy = scrambled(method, stream.shape, settings, tasks=1)
    strategy.end_task(stream.training[0])
    strategy.begin_task(stream.training[1])
    speed = SpeedSettings(**{"bf16": False, "cuda_graphs": False, "compile": False} | speed)
    return TrainingLoop(strategy.to(device), stream.training[1:2], settings.training, 0, device, speed)


@each_model
@pytest.mark.parametrize("clips_per_pass", [1, 2])
def test_passes_add_up_to_the_whole_batch(size, clips_per_pass):
    strategy, clips = scrambled("cpl-full", SHAPE, tiny_recipe(size=size).settings), random_clips(SHAPE, 5)
    sizes, results = [], []
    strategy.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    for most in (clips_per_pass, None):
        losses = Gradients(strategy, most)(clips, 0.3)
        learners = [*strategy.model.parameters(), *strategy.generator.parameters()]
        results.append([*losses.values(), *(parameter.grad for parameter in learners)])
    assert sizes == {1: [1, 1, 1, 1, 1, 5], 2: [2, 2, 1, 5]}[clips_per_pass]
    assert relative_error(zip(*results, strict=True)) < 1e-4


def test_a_part_of_a_batch_keeps_its_kind_and_cuts_the_tensors_that_it_adds():
    taught = make_dataclass("Taught", ["teacher"], bases=(Clips,), frozen=True)
    part = taught(**vars(random_clips(SHAPE)), teacher=torch.arange(4)).part(range(1, 3)).to("cpu")
    assert (type(part), part.teacher.tolist()) == (taught, [1, 2])
    assert [len(tensor) for tensor in part.tensors()] == [2] * 5


@pytest.mark.slow
def test_after_running_out_of_memory_smaller_passes_resume(tiny_data, tmp_path, monkeypatch):
    forward = Strategy.forward

    def limited(strategy, clips, progress):
        if len(clips) > 1:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return forward(strategy, clips, progress)

    monkeypatch.setattr(Strategy, "forward", limited)
    with pytest.raises(UserError, match=r"speed\.clips_per_pass"):
        run_tiny(tiny_data, tmp_path, {"methods": ["joint"]})
    run_tiny(tiny_data, tmp_path, {"methods": ["joint"], "speed.clips_per_pass": 1})
    folder = RunFolder.of(tmp_path, "joint", 0)
    assert folder.read().finished
    assert "speed" not in (folder.path / "run.json").read_text().replace(str(tiny_data), "")


@pytest.mark.parametrize(
    ("device", "flag", "asked", "allowed"),
    [
        ("cpu", "pure", {}, (8, False, False, False)),
        ("cpu", "traceable", {"compile": True}, (None, False, False, True)),
        ("cpu", None, {"compile": True}, (None, False, False, False)),
        ("cuda", "pure", {}, (None, True, True, "auto")),
        ("cuda", "traceable", {}, (None, True, True, "auto")),
        (
            "cuda",
            "pure",
            {"bf16": False, "cuda_graphs": False, "compile": False},
            (None, False, False, False),
        ),
        ("cuda", None, {"clips_per_pass": 3}, (3, False, False, False)),
    ],
)
def test_a_method_is_sped_up_as_far_as_its_flags_allow(monkeypatch, device, flag, asked, allowed):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: True)
    speed = speed_for(
        SpeedSettings(**asked), torch.device(device), flag == "pure", traceable=flag == "traceable"
    )
    assert (speed.clips_per_pass, speed.bf16, speed.cuda_graphs, speed.compile) == allowed


def test_every_method_that_learns_is_traceable_unless_it_reads_back():
    methods = {name: find_method(name, tiny_recipe().settings) for name in METHODS}
    assert all(one.traceable != (one.model is Persistence) for one in methods.values())
    impure = {name for name, one in methods.items() if one.traceable and not one.pure}
    assert impure == {"svg", "simvp", "meta-replay", "meta-replay-uncertainty"}
    assert not find_method("meta-replay", tiny_recipe({"meta_replay.family": "implicit"}).settings).traceable


def test_fetching_ahead_changes_no_draw(tiny_data):
    tasks = open_for(tiny_recipe().settings, tiny_data).training
    torch.manual_seed(stable_seed(7, 0, 5))
    expected, afterwards = sample_clips(tasks, 3), torch.rand(4)
    for ahead in (5, 4):
        feed, before = Feed(tasks, 3, 7, CPU), torch.get_rng_state()
        feed.fetch(ahead)
        assert torch.equal(torch.get_rng_state(), before)
        assert all(map(torch.equal, feed.take(5).tensors(), expected.tensors()))
        assert torch.equal(torch.rand(4), afterwards)


@each_model
def test_replaying_graphs_trains_as_eager_steps_do(tiny_data, graphs, size):
    eager, graphed = (on_second_task(tiny_data, size, cuda_graphs=choice) for choice in (False, True))
    before = deepcopy(eager.strategy.state_dict())
    for step in range(6):
        assert graphed.step(step) == [pytest.approx(losses, rel=1e-4) for losses in eager.step(step)]
    assert not graphed.trials.failed
    assert len(graphs) == 3  # a step without replay, one with, and the first again
    assert not same_state(eager.strategy.state_dict(), before)
    torch.testing.assert_close(graphed.strategy.state_dict(), eager.strategy.state_dict(), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "method",
    tiered(["predrnn-lwf", "phydnet+ewc", "predrnn+rehearsal", "diffusion+lwf"], slow=["predrnn-lwf"]),
)
def test_the_baselines_are_as_pure_as_they_claim(tiny_data, graphs, method):
    eager, graphed = (
        on_second_task(tiny_data, "paper", CPU, method, cuda_graphs=one) for one in (False, True)
    )
    for step in range(3):
        assert graphed.step(step) == [pytest.approx(losses, rel=1e-4) for losses in eager.step(step)]
    assert graphed.launcher.recordings
    assert not graphed.trials.failed


@pytest.mark.parametrize(
    "method", tiered(["svg", "simvp", "meta-replay", "svg+meta-replay"], slow=["svg+meta-replay"])
)
@pytest.mark.parametrize("whole", tiered([True, False], slow=[True]))
def test_traceable_methods_train_alike_in_a_graph(tiny_data, graphs, monkeypatch, method, whole):
    monkeypatch.setattr(meta_replay, "DRAWN_ON_THE_HOST", ())
    eager, graphed = (
        on_second_task(tiny_data, "paper", CPU, method, cuda_graphs=one, step_graphs=whole)
        for one in (False, True)
    )
    for step in range(2):
        assert graphed.step(step) == [pytest.approx(losses, rel=1e-4) for losses in eager.step(step)]
    assert (len(graphs), graphed.trials.failed) == (1, {})
    # The trial has not moved BatchNorm's statistics.
    torch.testing.assert_close(
        *(dict(one.strategy.named_buffers()) for one in (graphed, eager)), atol=1e-3, rtol=0
    )


@pytest.mark.parametrize("method", tiered(["svg", "simvp", "meta-replay"], quick=["svg"]))
def test_bf16_is_tried_on_a_whole_batch_under_batchnorm(tiny_data, method):
    loop, sizes = on_second_task(tiny_data, "paper", CPU, method, bf16=True), set()
    loop.strategy.register_forward_pre_hook(lambda _, inputs: sizes.add(len(inputs[0])))
    loop.step(0)
    assert sizes == ({1, 2} if method == "meta-replay" else {2})
    assert loop.trials.errors["bf16"] > 0 and not loop.trials.failed


def refusing(*arguments):
    raise RuntimeError("CUDA error: operation not permitted when stream is capturing\nSearch for ...")


@pytest.mark.parametrize(
    ("hook", "fault", "cause"),
    [
        ("__torch_dispatch__", refusing, "failed with RuntimeError: CUDA error: operation not permitted"),
        ("replay", refusing, "failed with RuntimeError"),
        ("replay", lambda graph: None, "differs from the plain step"),
    ],
)
def test_a_faulty_graph_is_given_up_and_changes_no_result(
    tiny_data, graphs, monkeypatch, capsys, hook, fault, cause
):
    monkeypatch.setattr(GraphOnTheCpu, hook, fault)
    eager, graphed = (
        on_second_task(tiny_data, "fast", cuda_graphs=choice, step_graphs=False) for choice in (False, True)
    )
    for step in range(3):
        assert graphed.step(step) == eager.step(step)
    assert cause in graphed.trials.failed["cuda_graphs"]
    assert capsys.readouterr().err.count("goes on without CUDA graphs") == 1


def test_sound_bf16_is_kept_and_its_trial_changes_no_result(tiny_data):
    tried, untried = (on_second_task(tiny_data, "fast", bf16=True) for _ in range(2))
    untried.launcher.gradients = untried.launcher.gradients.fast
    assert tried.step(1) == untried.step(1)
    assert not tried.trials.failed
    assert tried.trials.errors["bf16"] > 1e-4


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        pytest.param(refusing, "RuntimeError", marks=pytest.mark.release),
        pytest.param(lambda loss: loss * torch.nan, "differs", marks=pytest.mark.release),
        (lambda loss: 2 * loss.detach() - loss, "differs"),  # right, but for its gradient
    ],
)
@pytest.mark.slow
def test_faulty_bf16_is_given_up_once_and_recorded(tiny_data, tmp_path, monkeypatch, capsys, fault, cause):
    losses = Gradients.losses

    def faulty(gradients, clips, progress):
        right = losses(gradients, clips, progress)
        return {name: fault(loss) for name, loss in right.items()} if gradients.bf16 else right

    recipe = tiny_recipe({"methods": ["cpl-base"], "speed.clips_per_pass": 1, "training.steps": 2})
    run_recipe(recipe, tiny_data, tmp_path / "plain", CPU)
    monkeypatch.setattr(Gradients, "losses", faulty)
    monkeypatch.setattr(
        "cplvid.forecasting.learner.speed_for", lambda *_: SpeedSettings(cuda_graphs=False, compile=False)
    )
    run_recipe(recipe, tiny_data, tmp_path / "faulty", CPU)
    plain, run = (RunFolder.of(tmp_path / name, "cpl-base", 0) for name in ("plain", "faulty"))
    assert (run.path / "scores.csv").read_text() == (plain.path / "scores.csv").read_text()
    assert cause in run.read().fallbacks["bf16"]
    assert capsys.readouterr().err.count("goes on without bf16") == 1


@pytest.mark.gpu
@each_model
@pytest.mark.parametrize("bf16", [False, True])
def test_on_a_gpu_graphs_follow_the_cpu_and_never_wait(tiny_data, size, bf16):
    cpu = on_second_task(tiny_data, size)
    gpu = on_second_task(tiny_data, size, torch.device("cuda"), cuda_graphs=True, bf16=bf16)
    for step in range(3):
        assert gpu.step(step) == [pytest.approx(losses, rel=0.1, abs=0.01) for losses in cpu.step(step)]
    assert not gpu.trials.failed
    torch.cuda.set_sync_debug_mode("error")
    try:
        gpu.step(3), gpu.step(4)
    finally:
        torch.cuda.set_sync_debug_mode("default")
