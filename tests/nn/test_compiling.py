"""The compiled step. Inductor is slow, so most tests trace with `aot_eager`, and the trial's with nothing."""

from collections import Counter
from functools import partial
from inspect import ismethod
from itertools import count
from unittest.mock import Mock

import pytest
import torch
from builders import CPU, built, random_clips, run_recipe, same_state, scrambled, tiny_recipe
from tiers import tiered

from cplvid.config.forecasting import SpeedSettings
from cplvid.core.noise import stable_seed
from cplvid.data.clips import ClipShape
from cplvid.forecasting.catalogue import MODELS
from cplvid.forecasting.inputs import open_for
from cplvid.forecasting.learner import ForecastingLearner
from cplvid.forecasting.methods import find_method
from cplvid.forecasting.training.gradients import Gradients
from cplvid.forecasting.training.loop import TrainingLoop
from cplvid.nn import compiling
from cplvid.nn.compiling import KEPT, NO_FASTER, TOO_SHORT, UNMARKED, Compiler, TriedCompiled
from cplvid.nn.trials import StepResult, Trials
from cplvid.records.run import RunFolder
from cplvid.runner import runner

pytestmark = pytest.mark.usefixtures("no_flops")
SHAPE = ClipShape(context=3, horizon=3, channels=3, size=16, action_size=2)
EVERY_MODEL = [(model, size) for model in MODELS for size in ("fast", "paper")]


@pytest.fixture
def traced(monkeypatch):
    """Count the graphs that each function is traced into."""
    from torch._dynamo.backends.common import aot_autograd  # slow to import
    from torch._functorch.aot_autograd import make_boxed_func

    counts, compile = Counter(), torch.compile

    def eagerly(graph, inputs):
        """As `aot_eager`. Views become reshapes, as in Inductor, since a kernel may return any layout."""
        for node in graph.graph.find_nodes(op="call_function", target=torch.ops.aten.view.default):
            node.target = torch.ops.aten.reshape.default
        graph.recompile()
        return make_boxed_func(graph)

    def counting(function, options=None, **how):
        def backend(graph, inputs):
            counts[function.__qualname__] += 1
            return aot_autograd(fw_compiler=eagerly)(graph, inputs)

        return compile(function, backend=backends.setdefault(function, backend), **how)

    backends = {}
    monkeypatch.setattr(torch, "compile", counting)
    yield counts
    torch.compiler.reset()


@pytest.fixture
def calls(monkeypatch):
    """Stand in for the compiler with one that notes its calls, and rounds otherwise than the eager step."""
    made = []

    def call(function, *inputs, **named):
        made.append(function)
        return torch.utils._pytree.tree_map_only(
            torch.Tensor, lambda one: one * 1.0001, function(*inputs, **named)
        )

    monkeypatch.setattr(torch, "compile", lambda function, **_: partial(call, function))
    return made


def gradients_of(method, size="fast"):
    return Gradients(scrambled(method, SHAPE, tiny_recipe(size=size).settings))


def timed_as(monkeypatch, eager, compiled):
    def seconds_of(work, device):
        work()
        return compiled if ismethod(work.func) else eager

    monkeypatch.setattr(compiling, "seconds_of", seconds_of)


@pytest.mark.parametrize(
    ("model", "size"),
    tiered(EVERY_MODEL, slow=[("mixture", "paper"), ("predrnn", "fast"), ("action-flow", "fast")]),
)
def test_a_models_marked_functions_compile_once_and_agree(traced, model, size):
    eager, trials = gradients_of(model, size), Trials()
    keys, tried = list(eager.strategy.state_dict()), TriedCompiled(eager, trials, None)
    for progress in (0.1, torch.tensor(0.9)):
        tried(random_clips(SHAPE, 2), progress)
    assert (trials.choices, trials.failed, tried.compiler.failure) == ({"compile": KEPT}, {}, "")
    assert trials.errors["compile"] < 1e-4
    # The mixture model also hands its head all true frames as one batch.
    assert traced and all(count == 1 + name.startswith("FlowHead") for name, count in traced.items())
    assert list(eager.strategy.state_dict()) == keys


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.release
def test_a_whole_model_traces_with_no_graph_break(traced, model):
    shape = ClipShape(context=2, horizon=2, channels=3, size=16, action_size=2)
    strategy = scrambled(model, shape, tiny_recipe(size="paper").settings)
    torch.compiler.assume_constant_result(stable_seed)
    with torch.autocast("cpu", torch.bfloat16):
        losses = torch.compile(strategy.forward, fullgraph=True)(random_clips(shape, 2), torch.tensor(0.3))
    sum(losses.values()).backward()
    assert traced.total() == 1
    assert any(weight.grad is not None and weight.grad.any() for weight in strategy.trainable())


@pytest.mark.parametrize(
    "method",
    tiered(["predrnn+lwf", "cpl-full", "cpl-plus", "svg+meta-replay", "predrnn+lora", "predrnn+agem"]),
)
def test_copies_and_replaced_weights_train_and_score_as_without_compiling(traced, tiny_data, method):
    results = []
    for compiles in (False, True):
        settings = tiny_recipe({"speed.compile": compiles, "training.steps": 2, "replay.every": 1}).settings
        learner = ForecastingLearner(
            find_method(method, settings), open_for(settings, tiny_data), settings, 0, CPU
        )
        for segment in learner.schedule[:2]:
            learner.begin(segment)
            loop = learner.loop(segment)
            for step in range(2):
                loop.step(step)
            learner.end(segment)
        graphs = traced.total()
        results.append(learner.evaluator().score(learner.stream.scored[0]).summary["psnr"])
        assert traced.total() == graphs and bool(graphs) == compiles
    assert (learner.trials.choices["compile"], learner.trials.failed) == (KEPT, {})
    assert learner.trials.errors["compile"] < 1e-4
    assert results[1] == pytest.approx(results[0], abs=0.01)


@pytest.mark.parametrize(
    ("steps", "seconds", "choice"),
    [
        (10_000, (1, 0.5), KEPT),
        (10_000, (1, 1.1), NO_FASTER),
        (10_000, (0.001, 0), TOO_SHORT),
        (5, (99, 1), TOO_SHORT),
    ],
)
def test_it_is_kept_only_where_it_saves_time(calls, monkeypatch, capsys, steps, seconds, choice):
    timed_as(monkeypatch, *seconds)
    tried = TriedCompiled(gradients_of("predrnn"), trials := Trials(), steps)
    tried(clips := random_clips(SHAPE, 2), 0.3)
    assert trials.choices == {"compile": choice}
    assert bool(calls) == (choice != TOO_SHORT)
    calls.clear()
    tried(clips, 0.3)
    assert bool(calls) == (choice == KEPT)
    assert not capsys.readouterr().err


@pytest.mark.parametrize("captures", [True, False])
def test_both_ways_are_timed_as_graphs_if_those_work(calls, graphs, monkeypatch, captures):
    def seconds_of(work, device):
        work()
        return next(seconds)

    seconds = iter([2] * compiling.TIMINGS + [1] * compiling.TIMINGS)
    monkeypatch.setattr(compiling, "seconds_of", seconds_of)
    if not captures:
        monkeypatch.setattr(compiling, "captured", Mock(side_effect=RuntimeError))
    TriedCompiled(gradients_of("predrnn"), trials := Trials(), 1000, graphed=True)(
        random_clips(SHAPE, 2), 0.3
    )
    assert [graph.replays for graph in graphs] == [compiling.TIMINGS] * 2 * captures
    assert (trials.choices, trials.failed) == ({"compile": KEPT}, {})


def test_a_model_with_no_marks_is_left_alone(calls):
    (eager := gradients_of("predrnn")).strategy.forward = lambda *_: {
        "sum": eager.strategy.trainable()[0].sum()
    }
    TriedCompiled(eager, trials := Trials(), None)(random_clips(SHAPE, 2), 0.3)
    assert trials.choices == {"compile": UNMARKED}


def no_compiler(function, *inputs, **named):
    raise OSError("No working C++ compiler found\nand a long trace")


def miscompiled(function, *inputs, **named):
    return torch.utils._pytree.tree_map_only(torch.Tensor, torch.neg, function(*inputs, **named))


@pytest.mark.parametrize(("fault", "cause"), [(no_compiler, "C++ compiler"), (miscompiled, "differs")])
def test_a_faulty_compiler_is_given_up_and_changes_no_result(monkeypatch, capsys, fault, cause):
    monkeypatch.setattr(torch, "compile", lambda function, **_: partial(fault, function))
    eager, trials, clips = gradients_of("svg", "paper"), Trials(), random_clips(SHAPE, 2)
    twin = Gradients(built("svg", SHAPE, tiny_recipe(size="paper").settings))
    twin.strategy.load_state_dict(eager.strategy.state_dict())
    for _ in range(2):  # as in two tasks
        assert TriedCompiled(eager, trials, None)(clips, 0.3) == twin(clips, 0.3)
    assert same_state(eager.strategy.state_dict(), twin.strategy.state_dict())  # with BatchNorm's statistics
    assert cause in trials.failed["compile"] and not trials.choices
    assert capsys.readouterr().err.count("goes on without compiling") == 1


def test_a_fault_is_found_behind_a_last_layer_of_zeros(monkeypatch):
    def compile(function, **_):
        return partial(miscompiled, function) if function.__qualname__ == "Transition.forward" else function

    monkeypatch.setattr(torch, "compile", compile)
    strategy = built("cpl-base", SHAPE, tiny_recipe().settings)
    head = strategy.model.head.output.weight
    head.register_hook(torch.zeros_like)  # its own gradient would give the fault away
    TriedCompiled(Gradients(strategy), trials := Trials(), None)(random_clips(SHAPE, 2), 0.3)
    assert "differs" in trials.failed["compile"]
    assert not head.any()


def test_a_failure_after_the_trial_does_not_stop_training(calls, capsys):
    tried, clips = TriedCompiled(eager := gradients_of("predrnn"), Trials(), None), random_clips(SHAPE, 2)
    tried(clips, 0.3)
    tried.compiler.compiled = dict.fromkeys(tried.compiler.compiled, no_compiler)
    for _ in range(2):
        assert StepResult.of(tried, clips, 0.3).error(StepResult.of(eager, clips, 0.3)) < 1e-4
    assert capsys.readouterr().err.count("goes on without compiling") == 1


@pytest.mark.parametrize(("first", "then"), tiered([(0.5, 2), (2, 0.5)], slow=[(0.5, 2)]))
def test_a_resumed_run_keeps_to_its_choice(calls, tiny_data, tmp_path, monkeypatch, first, then):
    recipe, step = tiny_recipe({"methods": ["predrnn"], "training.steps": 2}), TrainingLoop.step

    def stopping(loop, number):
        if number:
            raise KeyboardInterrupt
        return step(loop, number)

    def run(name, compiled_seconds):
        timed_as(monkeypatch, 100, 100 * compiled_seconds)
        run_recipe(recipe, tiny_data, tmp_path / name, CPU)
        return RunFolder.of(tmp_path / name, "predrnn", 0)

    speed = SpeedSettings(bf16=False, cuda_graphs=False, compile="auto")
    monkeypatch.setattr("cplvid.forecasting.learner.speed_for", lambda *_: speed)
    monkeypatch.setattr(compiling, "LEAST_STEPS", 0)
    monkeypatch.setattr(runner, "CHECKPOINT_SECONDS", 0)
    alone = run("alone", first)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainingLoop, "step", stopping)
        run("stopped", first)
    resumed = run("stopped", then)
    assert resumed.read().choices["compile"] == (KEPT if first < 1 else NO_FASTER)
    assert resumed.log.read_text() == alone.log.read_text()


def test_steps_get_alike_inputs_only_while_they_are_compiled(calls):
    @compiling.time_step
    def step(*maps):
        seen.append(maps)
        return []

    seen, zeros = [], torch.zeros(2, 3, 4, 4)
    inputs = zeros, zeros, torch.rand(2, 5, 3, 4, 4, dtype=torch.bfloat16, requires_grad=True)[:, 1]
    step(*inputs)
    with Compiler().running():
        step(*inputs)
    assert all(given is got for given, got in zip(inputs, seen[0], strict=True))
    assert {(one.dtype, one.stride(), one.requires_grad) for one in seen[1]} == {
        (torch.float32, (48, 1, 12, 3), True)
    }
    assert len({one.data_ptr() for one in seen[1]}) == 3


@pytest.mark.gpu
@pytest.mark.parametrize(("method", "size"), [("cpl-full", "paper"), *((model, "fast") for model in MODELS)])
def test_on_a_gpu_a_compiled_step_agrees_and_goes_into_a_graph(
    tiny_data, tmp_path, monkeypatch, method, size
):
    def ever_faster(work, device):
        assert timed(work, device) > 0
        return next(seconds)

    seconds, timed = count(10**6, -1), compiling.seconds_of
    monkeypatch.setattr(compiling, "seconds_of", ever_faster)
    monkeypatch.setattr(compiling, "LEAST_STEPS", 0)
    run_recipe(tiny_recipe({"methods": [method]}, size), tiny_data, tmp_path, torch.device("cuda"))
    record = RunFolder.of(tmp_path, method, 0).read()
    assert (record.choices["compile"], record.fallbacks) == (KEPT, {})
