"""Optimisers, the hooks around a step, modules for each task, and strategies that stack."""

from itertools import combinations

import pytest
import torch
from builders import CPU, TINY, random_clips, run_recipe, same_state, tiny_recipe
from tiers import tiered

from cplvid import api
from cplvid.core.errors import UserError
from cplvid.forecasting.inputs import open_for
from cplvid.forecasting.learner import ForecastingLearner
from cplvid.forecasting.methods import find_method
from cplvid.forecasting.training.loop import TrainingLoop
from cplvid.records.run import RunFolder
from cplvid.runner import runner
from cplvid.runner.checkpoint import Checkpoint


def learner_of(method, data, overrides=None):
    settings = tiny_recipe(overrides).settings
    return ForecastingLearner(find_method(method, settings), open_for(settings, data), settings, 0, CPU)


def learn(learner, tasks):
    for segment in learner.schedule[:tasks]:
        learner.begin(segment)
        loop = learner.loop(segment)
        history = [loop.step(step) for step in range(segment.steps)]
        learner.end(segment)
    return history


class Slope(api.Forecaster):
    """Its loss is 3 w, and w starts at 1."""

    def __init__(self, shape, settings):
        super().__init__()
        self.w = torch.nn.Parameter(torch.ones(()))

    def forward(self, frames, actions, task, horizon, noise, targets=None, progress=1.0):
        return api.Rollout(
            frames[:, -1:].expand(-1, horizon, -1, -1, -1), {"slope": 3 * self.w.expand(len(frames))}
        )


class Watching(api.Strategy):
    def after_backward(self, clips, progress):
        other = self.gradient_on(clips.part(range(1)), progress)
        self.seen = [len(clips), float(self.model.w.grad), float(*other)]
        self.model.w.grad *= -1

    def after_step(self, clips, progress):
        self.seen += [float(self.model.w), torch.is_grad_enabled()]


PLAIN = {"schedule": "constant", "learning_rate": 0.1, "max_grad_norm": None, "steps": 2}


@pytest.mark.parametrize(
    ("keys", "weight"),
    [
        ({"optimiser": "sgd", "momentum": 0}, 1 - 0.3 - 0.3),
        ({"optimiser": "sgd", "momentum": 0.5}, 1 - 0.3 - 0.45),
        ({"optimiser": "sgd", "momentum": 0, "weight_decay": 1}, 0.6 - 0.36),
        ({"optimiser": "adam"}, 0.8),
        ({"optimiser": "adamw", "weight_decay": 1}, 0.8 * 0.9 - 0.1),
    ],
)
def test_each_optimiser_takes_the_steps_of_its_definition(tiny_data, keys, weight):
    learn(learner := learner_of("test_hooks:Slope", tiny_data, {"training": PLAIN | keys}), 1)
    assert learner.state.model.w.item() == pytest.approx(weight, abs=1e-5)


@pytest.mark.parametrize("clips_per_pass", [None, 1])
def test_the_hooks_see_the_whole_unclipped_gradient_and_then_the_moved_weight(tiny_data, clips_per_pass):
    training = PLAIN | {"optimiser": "sgd", "steps": 1, "max_grad_norm": 1}
    overrides = {"training": training, "speed.clips_per_pass": clips_per_pass}
    learn(learner := learner_of("test_hooks:Slope+test_hooks:Watching", tiny_data, overrides), 1)
    assert learner.state.seen == pytest.approx([2, 3, 3, 1.1, False])


class Adapters(api.Strategy):
    def __init__(self, model, shape, settings):
        super().__init__(model, shape, settings)
        self.adapters = torch.nn.ModuleList()

    def add_task_modules(self, task):
        self.adapters.append(torch.nn.Linear(task + 1, 1))

    def forward(self, clips, progress):
        return super().forward(clips, progress) | {"adapter": self.adapters[-1].weight.square().sum()}


@pytest.mark.parametrize("optimiser", tiered(["adamw", "sgd"], slow=["sgd"]))
def test_a_stack_with_modules_for_each_task_resumes_exactly(tiny_data, tmp_path, monkeypatch, optimiser):
    method = "test_strategies:Small+test_hooks:Adapters+ewc+rehearsal"
    recipe, step = tiny_recipe({"methods": [method], "training.optimiser": optimiser}), TrainingLoop.step
    run_recipe(recipe, tiny_data, tmp_path / "whole", CPU)

    def stopping(loop, number):
        if (loop.tasks[0].index, number) == (1, 4):
            raise KeyboardInterrupt
        return step(loop, number)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(runner, "CHECKPOINT_SECONDS", 0)
        patch.setattr(TrainingLoop, "step", stopping)
        run_recipe(recipe, tiny_data, tmp_path / "stopped", CPU)
    assert (
        Checkpoint.read(RunFolder.of(tmp_path / "stopped", method, 0).checkpoint_in_progress).position.step
        == 4
    )
    run_recipe(recipe, tiny_data, tmp_path / "stopped", CPU)
    ends = [RunFolder.of(tmp_path / out, method, 0).checkpoint_after(3) for out in ("whole", "stopped")]
    whole, resumed = (Checkpoint.read(end).tensors for end in ends)
    assert whole["strategy/adapters.2.weight"].shape == (1, 3)
    assert same_state(whole, resumed)


def test_a_stack_has_every_parts_losses_batches_and_memory(tiny_data):
    history = learn(learner := learner_of("lwf+ewc+rehearsal", tiny_data), 2)
    assert [len(step) for step in history] == [1, 1, 2, 1, 1, 2]
    assert set(history[-1][-1]) == {"frames", "kl", "lwf", "ewc"}
    assert min(history[-1][-1]["lwf"], history[-1][-1]["ewc"]) > 0
    assert len(learner.state.frames) == 2


@pytest.mark.slow
def test_a_stack_whose_other_parts_weigh_nothing_learns_as_the_one_that_is_left(tiny_data):
    learners = [
        learner_of(name, tiny_data, {"lwf.weight": 0, "ewc.weight": 0})
        for name in ("rehearsal", "rehearsal+lwf+ewc")
    ]
    for learner in learners:
        learn(learner, 2)
    torch.testing.assert_close(*(learner.state.model.state_dict() for learner in learners))


class Counting(api.Strategy):
    def begin_task(self, task):
        super().begin_task(task)
        self.calls.append("first")


class CountingToo(api.Strategy):
    def begin_task(self, task):
        super().begin_task(task)
        self.calls.append("second")

    def batches(self, real, step):
        yield real.part(range(1))


def test_each_parts_hook_runs_once_from_left_to_right(tiny_data):
    learner = learner_of("test_hooks:Counting+test_hooks:CountingToo", tiny_data)
    learner.state.calls = []
    learner.begin(learner.schedule[0])
    assert learner.state.calls == ["first", "second"]
    assert [len(batch) for batch in learner.state.batches(random_clips(learner.stream.shape), 0)] == [1]


@pytest.mark.parametrize(
    "pair",
    tiered(
        map("+".join, combinations(["ewc", "lwf", "rehearsal", "replay", "experts"], 2)),
        slow=["replay+experts"],
    ),
)
def test_every_two_built_in_strategies_stack(tiny_data, pair):
    assert api.check(f"mixture+{pair}", data=tiny_data, overrides=TINY, device="cpu") is None


class Clashing(api.Strategy):
    def __init__(self, model, shape, settings):
        super().__init__(model, shape, settings)
        self.register_buffer("frames", torch.zeros(1))


class Selfish(api.Strategy):
    def forward(self, clips, progress):
        return {"own": self.training_rollout(self.model, clips, progress).losses["frames"].mean()}


class Blind(api.Strategy):
    def predict(self, *inputs):
        return api.Rollout(0 * super().predict(*inputs).frames)


class Late(Adapters):
    def add_task_modules(self, task):
        pass

    def begin_task(self, task):
        super().add_task_modules(task.index)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("ewc+meta-replay", "MetaReplay does not stack"),
        ("joint+replay", "Joint does not stack"),
        (("experts", Blind), "both change `predict`"),
        ("ewc+ewc", "cannot stack"),
        ((Clashing, "rehearsal"), "both have `frames`"),
        ((Selfish, "ewc"), "Selfish.forward drops the losses"),
        (Late, "does not load.*`add_task_modules`"),
    ],
)
def test_what_cannot_work_is_explained(tiny_data, method, message):
    with pytest.raises(UserError, match=message):
        api.check(method, data=tiny_data, overrides=TINY, device="cpu")


class RealFirst(api.Strategy):
    def batches(self, real, step):
        yield from [real, real.part(range(3))] if step else []


def test_the_real_batch_is_handed_on_wherever_a_part_yields_it(tiny_data):
    learner = learner_of("test_hooks:RealFirst+test_hooks:CountingToo", tiny_data)
    real = random_clips(learner.stream.shape)
    assert [[len(batch) for batch in learner.state.batches(real, step)] for step in (0, 1)] == [[], [1, 3]]


class Scratch(api.Strategy):
    """Its hook works only during a task, and its modules have the names of the base class's flags."""

    def __init__(self, model, shape, settings):
        super().__init__(model, shape, settings)
        self.stacks = self.section = self.pure = self.one_label = torch.nn.Identity()

    def begin_task(self, task):
        self.scale = 1

    def after_backward(self, clips, progress):
        self.model.w.grad *= self.stacks(
            self.section(self.pure(self.one_label(self.__dict__.get("scale", 1))))
        )

    def end_task(self, task):
        self.scale = "gone"


def test_a_run_finishes_when_its_flops_cannot_be_counted(tiny_data, tmp_path, capsys):
    run_recipe(
        tiny_recipe({"methods": [name := "test_hooks:Slope+test_hooks:Scratch"]}), tiny_data, tmp_path, CPU
    )
    record = RunFolder.of(tmp_path, name, 0).read()
    assert (record.finished, record.train_flops) == (True, None)
    assert "FLOPs could not be counted" in capsys.readouterr().err


class Misspelt(api.Strategy):
    def after_backwards(self, clips, progress):
        pass


def test_a_misspelt_hook_is_pointed_out(tiny_data, capsys):
    api.check((Slope, Misspelt), data=tiny_data, overrides=TINY, device="cpu")
    assert (
        "never calls Misspelt.after_backwards. Did you mean the hook `after_backward`?"
        in capsys.readouterr().err
    )


class Unscaled(api.Strategy):
    def batches(self, real, step):
        yield api.Clips(api.to_uint8(real.frames), real.actions, real.task, real.noise)


def test_frames_that_were_not_scaled_are_refused(tiny_data):
    with pytest.raises(UserError, match="Divide stored uint8 frames by 255"):
        api.check((Slope, Unscaled), data=tiny_data, overrides=TINY, device="cpu")
