"""One launch a step: whole steps as graphs, on resident frames, with the losses read late."""

import gc
import weakref
from contextlib import nullcontext
from importlib import import_module
from itertools import product

import pandas as pd
import pytest
import torch
from builders import CPU, run_recipe, same_state, tiny_recipe
from cpu_graphs import GraphOnTheCpu
from tiers import tiered

from cplvid import api
from cplvid.core import tape
from cplvid.core.errors import Diverged
from cplvid.data.shards import ShardFile
from cplvid.forecasting.inputs import open_for
from cplvid.forecasting.learner import ForecastingLearner
from cplvid.forecasting.methods import find_method
from cplvid.forecasting.strategies.replay.er import ExperienceReplay
from cplvid.nn.readback import UNREAD_STEPS
from cplvid.records.run import RunFolder
from cplvid.runner import runner
from cplvid.runner.checkpoint import Checkpoint, Position, save_checkpoint

pytestmark = pytest.mark.usefixtures("no_flops")
CLIP = 7 * 3 * 16 * 16 + 6 * 2 * 4 + 8
# Enough steps that frames are resident, and few enough slots that a reservoir is soon full.
KEYS = {"training.steps": 40, "replay.every": 2, "er.bytes": 3 * CLIP, "der.bytes": 5 * CLIP}
KEYS |= {"openings.steps": 2, "openings.clips": 8, "openings.replayed": 0.5, "packnet.prune_at": 0.1}
AUGMENTED = {"actions": False, "training.mirror": True, "training.jitter": 1}
TINY = "test_step_graphs:Tiny"
HEADLINES = ["finetune", "er", "cpl-full", "cpl-clips", "cpl-plus", "joint"]


class Tiny(api.Forecaster):
    """Quick, and its loss depends on every input that a step gives it."""

    pure = traceable = stochastic = uses_task = True

    def __init__(self, shape, settings):
        super().__init__()
        self.net = torch.nn.Conv2d(3, 3, 3, padding=1)

    def forward(self, frames, actions, task, horizon, noise, targets=None, progress=1.0):
        shifts = noise.normal("z", horizon, 1, 1, 1) + (task + progress).view(-1, 1, 1, 1, 1)
        if actions is not None:
            shifts = shifts + actions[:, -horizon:, :1, None, None]
        forecast = frames[:, -1:] + self.net(frames[:, -1])[:, None] + 0.1 * shifts
        losses = {} if targets is None else {"frames": (forecast - targets).square().flatten(1).mean(1)}
        return api.Rollout(forecast, losses)


@pytest.fixture(autouse=True)
def graphs_as_asked(monkeypatch):
    def speed_for(asked, *_, **__):
        return asked.model_copy(update={"bf16": False, "compile": False})

    monkeypatch.setattr("cplvid.forecasting.learner.speed_for", speed_for)


def last_loop(data, method, keys=None, device=CPU):
    """Return a loop on the last of three tasks. The earlier ones have had two plain steps."""
    settings = tiny_recipe(KEYS | (keys or {})).settings
    learner = ForecastingLearner(find_method(method, settings), open_for(settings, data), settings, 0, CPU)
    *earlier, last = learner.schedule
    learner.settings = settings.model_copy(
        update={"speed": settings.speed.model_copy(update={"cuda_graphs": False, "resident_bytes": 0})}
    )
    for segment in earlier:
        learner.begin(segment)
        (loop := learner.loop(segment)).step(0)
        loop.step(1)
        learner.end(segment)
    learner.begin(last)
    learner.settings, learner.device, learner.boundaries.device = settings, device, device
    learner.state.to(device)
    return learner.loop(last)


def assert_trains_as_plain_steps(data, method, keys=None, steps=8):
    plain = last_loop(data, method, (keys or {}) | {"speed.cuda_graphs": False, "speed.resident_bytes": 0})
    graphed = last_loop(data, method, keys)
    ours, theirs = ([loop.step(step) for step in range(steps)] for loop in (graphed, plain))
    assert ours == [[pytest.approx(losses, rel=1e-4) for losses in step] for step in theirs]
    torch.testing.assert_close(graphed.strategy.state_dict(), plain.strategy.state_dict(), atol=1e-4, rtol=0)
    return graphed


QUICK = [(name, {}) for name in ("finetune", "joint", "er", "replay", "clip-replay", "experts")]
SLOW = [
    ("er", AUGMENTED | {"er.replayed": 0.75}),
    ("er+rehearsal+si", {}),
    ("finetune", {"speed.resident_bytes": 0, "speed.clips_per_pass": 1}),
]
OTHERS = [
    *product(["der++", "agem", "lora", "ewc"], [{}]),
    ("clip-replay", AUGMENTED | {"openings.replayed": 1.25}),
    ("finetune", {"training.optimiser": "adamw", "training.weight_decay": 0.5}),
]


@pytest.mark.parametrize(("strategy", "keys"), tiered([*QUICK, *SLOW, *OTHERS], QUICK, SLOW))
def test_one_replay_a_step_trains_as_plain_steps_do(tiny_data, graphs, strategy, keys):
    loop = assert_trains_as_plain_steps(tiny_data, f"{TINY}+{strategy}", keys)
    assert not loop.trials.failed
    # Each kind of step has one more replay, in its trial.
    assert sum(graph.replays for graph in graphs) == 8 + len(loop.launcher.recordings)
    assert loop.launcher.recordings


@pytest.mark.release
@pytest.mark.parametrize("model", ["cpl-base", "action-flow-by-task"])
@pytest.mark.parametrize("strategy", ["joint", "er", "replay", "clip-replay", "experts"])
def test_so_it_does_with_the_built_in_models(tiny_data, graphs, model, strategy):
    loop = assert_trains_as_plain_steps(tiny_data, f"{model}+{strategy}", steps=4)
    assert not loop.trials.failed
    assert loop.launcher.recordings


@pytest.mark.gpu
@pytest.mark.parametrize("method", HEADLINES)
def test_on_a_gpu_a_step_is_one_graph_on_the_same_clips_and_never_waits(tiny_data, method):
    cuda = torch.device("cuda")
    plain, graphed = (last_loop(tiny_data, method, {"speed.cuda_graphs": on}, cuda) for on in (False, True))
    on_cpu = last_loop(tiny_data, method, {"speed.cuda_graphs": False, "speed.resident_bytes": 0})
    assert torch.equal(graphed.feed.take(0).frames.cpu(), on_cpu.feed.take(0).frames)
    for step in range(6):
        assert graphed.step(step) == [pytest.approx(losses, rel=0.02) for losses in plain.step(step)]
    assert graphed.launcher.recordings
    assert not graphed.trials.failed
    torch.cuda.set_sync_debug_mode("error")
    try:
        graphed.step(6), graphed.step(7)
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_a_step_that_replaces_tensors_is_taken_outside_the_graph(tiny_data, graphs):
    for method, keys in (("packnet", {"packnet.pruned": 0.5}), ("er", {"er.bytes": 15 * CLIP})):
        loop = assert_trains_as_plain_steps(tiny_data, f"{TINY}+{method}", keys, steps=10)
        assert not loop.trials.failed
        assert len(loop.launcher.recordings) == 1


def test_a_number_that_is_baked_into_a_graph_shows(tiny_data, graphs, monkeypatch):
    monkeypatch.setattr("cplvid.forecasting.training.loop.scheduled", lambda number, step, _: number(step))
    with pytest.raises(AssertionError):
        assert_trains_as_plain_steps(tiny_data, TINY)


@pytest.mark.parametrize(
    ("target", "name", "fault", "cause"),
    [
        (GraphOnTheCpu, "replay", lambda graph: None, "differs"),
        (tape.Tape, "load", lambda tape, step: None, "differs"),
        (tape.Tape, "load", lambda tape, step: torch.ones(2).view(3), "failed with RuntimeError"),
    ],
)
def test_a_faulty_graph_of_a_step_is_given_up_and_changes_no_result(
    tiny_data, graphs, monkeypatch, target, name, fault, cause
):
    monkeypatch.setattr(target, name, fault)
    loop = assert_trains_as_plain_steps(tiny_data, f"{TINY}+er", steps=3)
    assert cause in loop.trials.failed["step_graphs"]
    assert ("cuda_graphs" in loop.trials.failed) == (target is GraphOnTheCpu)


def test_a_buffer_that_would_be_baked_into_a_graph_is_refused(tiny_data, graphs, monkeypatch):
    def replacing(strategy, clips, progress):
        after_step(strategy, clips, progress)
        strategy.reservoir.task = strategy.reservoir.task.clone()

    after_step = ExperienceReplay.after_step
    monkeypatch.setattr(ExperienceReplay, "after_step", replacing)
    loop = assert_trains_as_plain_steps(tiny_data, f"{TINY}+er", steps=3)
    assert "replaces a tensor" in loop.trials.failed["step_graphs"]


def test_resuming_between_graphs_ends_as_an_unbroken_run(tiny_data, graphs, tmp_path):
    whole, resumed = (last_loop(tiny_data, f"{TINY}+er") for _ in range(2))
    for step in range(6):
        whole.step(step)
        if step == 2:
            save_checkpoint(tmp_path / "saved", Position(), whole.strategy, whole.optimiser)
    (checkpoint := Checkpoint.read(tmp_path / "saved")).restore_strategy(resumed.strategy)
    checkpoint.restore_optimiser(resumed.optimiser)
    for step in range(3, 6):
        resumed.step(step)
    assert same_state(resumed.strategy.state_dict(), whole.strategy.state_dict())


class Counting(ExperienceReplay):
    pure = traceable = True

    def after_step(self, clips, progress):
        super().after_step(clips, progress)
        self.seen = [*getattr(self, "seen", []), progress]


@pytest.mark.parametrize(
    ("method", "keys"), [("test_step_graphs:Counting", {}), ("finetune", {"training.optimiser": "sgd"})]
)
def test_users_hooks_and_sgd_run_in_every_step_around_a_graph_of_the_gradient(
    tiny_data, graphs, method, keys
):
    loop = assert_trains_as_plain_steps(tiny_data, f"{TINY}+{method}", keys, steps=3)
    assert (len(graphs), loop.launcher.recordings, loop.trials.failed) == (1, [], {})
    if not keys:
        assert loop.strategy.seen[-3:] == [0, 1 / 40, 2 / 40]
        assert not loop.readback.unread


def test_a_loop_frees_its_frames_and_graphs_at_once(tiny_data, graphs):
    loop = last_loop(tiny_data, f"{TINY}+er+replay")
    loop.step(0), loop.step(1)
    held = [weakref.ref(one) for one in (loop.resident, loop.launcher)]
    gc.disable()
    try:
        del loop
        assert [one() for one in held] == [None, None]
    finally:
        gc.enable()


def without_numbers(data, method, monkeypatch, keys=None):
    """The meta device holds no numbers, so reading one fails, as does a shape that depends on them."""
    monkeypatch.setattr(import_module("torch.optim.adam"), "_device_dtype_check_for_fused", lambda _: None)
    loop = last_loop(data, method, keys, torch.device("meta"))
    loop.trials.failed["cuda_graphs"] = "so that every step's Python runs"
    opened, real = [], ShardFile.opened
    monkeypatch.setattr(ShardFile, "opened", lambda shard: opened.append(shard) or real(shard))
    return loop, opened


@pytest.mark.parametrize("method", tiered(HEADLINES, quick=["er"], slow=HEADLINES))
def test_a_step_reads_nothing_back_and_opens_no_file(tiny_data, monkeypatch, method):
    loop, opened = without_numbers(tiny_data, method, monkeypatch, {"horizon": 1, "replay.every": 1})
    *_, losses = loop.step(0)
    assert opened == []
    with pytest.raises(NotImplementedError, match="meta"):
        dict(losses)


@pytest.mark.parametrize("read", [float, bool, torch.Tensor.tolist, torch.nonzero, lambda one: one[one > 0]])
def test_a_read_back_or_an_opened_file_would_be_seen(tiny_data, monkeypatch, read):
    loop, opened = without_numbers(tiny_data, TINY, monkeypatch, {"speed.resident_bytes": 0})
    loop.step(0)
    assert opened
    loop.strategy.after_step = lambda clips, progress: read(clips.task[:1])
    with pytest.raises(RuntimeError):
        loop.step(1)


class Diverging(Tiny):
    pure = traceable = True

    def forward(self, frames, actions, task, horizon, noise, targets=None, progress=1.0):
        rollout = super().forward(frames, actions, task, horizon, noise, targets, progress)
        harm = torch.where((task + progress - 1 - 37 / 80).abs() < 1e-4, torch.nan, 1)
        return api.Rollout(rollout.frames, {name: harm * loss for name, loss in rollout.losses.items()})


def test_the_host_reads_seldom_and_still_names_the_step_that_diverged(tiny_data, graphs):
    loop = last_loop(tiny_data, "test_step_graphs:Diverging", {"tasks": ["oak", "ice"], "training.steps": 80})
    for step in range(2 * UNREAD_STEPS - 1):
        loop.step(step)
    with pytest.raises(Diverged, match="on ice at step 38:"):
        loop.step(2 * UNREAD_STEPS - 1)


@pytest.mark.slow
def test_a_run_logs_as_a_plain_one_and_saves_nothing_that_has_diverged(
    tiny_data, tmp_path, graphs, monkeypatch
):
    def run(out, model, keys, ending=None):
        keys |= {"methods": [{"name": f"test_step_graphs:{model}", "as": "it"}], "tasks": ["oak", "ice"]}
        with ending or nullcontext():
            run_recipe(tiny_recipe(keys), tiny_data, tmp_path / out, CPU)
        return RunFolder.of(tmp_path / out, "it", 0)

    keys = {"training.steps": 64, "training.schedule": "constant", "probes.points": 3}
    plain, graphed = (run(str(on), "Tiny", keys | {"speed.cuda_graphs": on}) for on in (False, True))
    for table in ("log", "timeline"):
        ours, theirs = (pd.read_csv(getattr(one, table)) for one in (graphed, plain))
        pd.testing.assert_frame_equal(ours, theirs, rtol=1e-4)
    real_train = runner.Runner.train

    def saving_always_on_ice(self, loop, segment):
        monkeypatch.setattr(runner, "CHECKPOINT_SECONDS", 0 if segment.visits.start else 1e9)
        real_train(self, loop, segment)

    monkeypatch.setattr(runner.Runner, "train", saving_always_on_ice)
    stopped = run("nan", "Diverging", {"training.steps": 80}, pytest.raises(Diverged, match="step 38:"))
    checkpoint = Checkpoint.read(stopped.checkpoint_in_progress)
    assert checkpoint.position.step == 37
    assert all(tensor.isfinite().all() for tensor in checkpoint.tensors.values())
