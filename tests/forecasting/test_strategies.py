"""Experience replay, DER++, A-GEM, synaptic intelligence, PackNet and LoRA."""

from collections import Counter
from copy import deepcopy
from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch
from builders import ACTION_FLOW, CPU, TINY, random_clips, run_recipe, same_state, tiny_recipe
from tiers import tiered
from torch import nn

from cplvid import api
from cplvid.config.forecasting import SpeedSettings
from cplvid.core.errors import UserError
from cplvid.data.clips import to_uint8
from cplvid.data.streams import sample_clips
from cplvid.experiment import Experiment
from cplvid.forecasting.catalogue import STRATEGIES
from cplvid.forecasting.inputs import open_for
from cplvid.forecasting.learner import ForecastingLearner
from cplvid.forecasting.methods import find_method
from cplvid.forecasting.strategies.base import own_forecast
from cplvid.forecasting.strategies.isolation import matrices_of
from cplvid.forecasting.strategies.packnet import packed, unpacked
from cplvid.forecasting.strategies.replay.agem import flat, project
from cplvid.forecasting.strategies.replay.er import ReservoirBatch, reservoir_slots
from cplvid.forecasting.training.loop import TrainingLoop
from cplvid.records.run import RunFolder
from cplvid.runner.checkpoint import Checkpoint, Position, save_checkpoint

NAMES = ["er", "der++", "agem", "si", "packnet", "lora"]
each = pytest.mark.parametrize("name", NAMES)
CLIP = 7 * 3 * 16 * 16 + 6 * 2 * 4 + 8  # bytes of frames, actions and the label
FORECAST = 3 * 3 * 16 * 16 + 8  # and its noise key
# Few enough slots that clips are replaced.
BRIEF = {"training.steps": 3, "er.bytes": 5 * CLIP + 99, "der.bytes": 5 * CLIP, "agem.bytes": 5 * CLIP}
NO_ACTIONS = {"actions": False, "training.mirror": True}


class Small(api.Forecaster):
    """Quick, and with noise, a task label, a loss that targets change, and running statistics if asked."""

    stochastic = uses_task = True

    def __init__(self, shape, settings):
        super().__init__()
        norm = nn.BatchNorm2d(4) if settings.options.get("batch_norm") else nn.GroupNorm(1, 4)
        self.net = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), norm, nn.Tanh(), nn.ConvTranspose2d(4, 3, 1))

    def forward(self, frames, actions, task, horizon, noise, targets=None, progress=1.0):
        shifts = 0.1 * noise.normal("z", horizon, 1, 1, 1) + 0.05 * task.view(-1, 1, 1, 1, 1)
        forecast = frames[:, -1:] + 0.3 * self.net(frames[:, -1])[:, None] + shifts
        if targets is None:
            return api.Rollout(forecast)
        return api.Rollout(targets, {"frames": (forecast - targets).square().flatten(1).mean(1)})


SMALL = "test_strategies:Small+"


def learner_of(method, data, overrides=None, size="fast"):
    settings = tiny_recipe(BRIEF | (overrides or {}), size).settings
    return ForecastingLearner(find_method(method, settings), open_for(settings, data), settings, 0, CPU)


def learn(learner, *tasks):
    for segment in (learner.schedule[task] for task in tasks):
        learner.begin(segment)
        loop = learner.loop(segment)
        for step in range(segment.steps):
            loop.step(step)
        learner.end(segment)
    return learner.state


def kept_bytes(strategy):
    return sum(one.nbytes for name, one in strategy.state_dict().items() if not name.startswith("model."))


@torch.no_grad()
def forecast(strategy, clips, task):
    context, labels = clips.split(strategy.shape.context)[0], torch.full_like(clips.task, task)
    return strategy.eval().predict(context, strategy.shape.horizon, labels, clips.noise).frames


@pytest.mark.parametrize(
    ("name", "model", "strategy"),
    [
        ("der++", "cpl-base", "DarkExperienceReplay"),
        ("svg+der++", "svg", "DarkExperienceReplay"),
        ("der+++ewc", "cpl-base", "DarkExperienceReplay+EWC"),
        ("svg+si+der++", "svg", "SynapticIntelligence+DarkExperienceReplay"),
    ],
)
def test_a_name_may_end_in_pluses(name, model, strategy):
    method = find_method(name, tiny_recipe().settings)
    assert (method.parts[0], method.strategy.__name__) == (model, strategy)


@pytest.mark.parametrize("name", ["der++", "si", "packnet", "lora"])
def test_a_search_space_rises_through_the_default(name):
    defaults = tiny_recipe().settings.flat()
    for key, values in STRATEGIES[name].load().search.items():
        assert list(values) == sorted(set(values))
        assert defaults[key] in values[1:-1]
        for edge in (values[0], values[-1]):
            assert tiny_recipe({key: edge}).settings.flat()[key] == edge


@pytest.mark.parametrize(
    "method",
    tiered(
        ["er+agem+si+ewc", "si+der+++rehearsal+experts", "action-flow-by-task+packnet", "lora"],
        quick=["er+agem+si+ewc"],
    ),
)
def test_the_contract_holds_alone_and_in_stacks(tiny_data, method):
    assert api.check(method, data=tiny_data, overrides=ACTION_FLOW | BRIEF, device="cpu") is None


@pytest.mark.parametrize(
    ("method", "keys", "message"),
    [
        ("packnet+er", {}, "PackNet does not stack"),
        ("ewc+lora", {}, "LoRA does not stack"),
        ("er+der++", {}, "ExperienceReplay and DarkExperienceReplay share a class"),
        ("er", {"er.bytes": CLIP - 1}, f"er.bytes is {CLIP - 1}, and one clip takes {CLIP}"),
        ("der++", {"der.bytes": CLIP}, f"one clip takes {CLIP + FORECAST}"),
        ("test_hooks:Slope+packnet", {}, "Slope has none that learn"),
    ],
)
def test_what_cannot_work_is_refused(tiny_data, method, keys, message):
    with pytest.raises(UserError, match=message):
        api.check(method, data=tiny_data, overrides=TINY | keys, device="cpu")


@pytest.mark.parametrize("method", [*(SMALL + name for name in NAMES), "action-flow-by-task+si"])
def test_resuming_at_any_step_ends_as_an_unbroken_run(tiny_data, tmp_path, method):
    keys = {"options.batch_norm": True, "training.steps": 4, "packnet.prune_at": 0.5}
    whole = learner_of(method, tiny_data, keys, "action-flow")
    learn(whole, 0)
    save_checkpoint(tmp_path / "0", Position(), whole.state)
    whole.begin(segment := whole.schedule[1])
    loop = whole.loop(segment)
    for step in range(4):
        loop.step(step)
        save_checkpoint(tmp_path / str(step + 1), Position(), whole.state, loop.optimiser)
    whole.end(segment)
    learn(whole, 2)
    for done in (0, 1, 3):
        resumed, checkpoint = (
            learner_of(method, tiny_data, keys, "action-flow"),
            Checkpoint.read(tmp_path / str(done)),
        )
        resumed.restore(checkpoint, whole.schedule[bool(done)])
        if not done:
            resumed.begin(segment)
        checkpoint.restore_optimiser((loop := resumed.loop(segment)).optimiser)
        for step in range(done, 4):
            loop.step(step)
        resumed.end(segment)
        assert same_state(learn(resumed, 2).state_dict(), whole.state.state_dict())


@each
def test_one_pass_and_two_give_the_same_weights(tiny_data, name):
    keys = NO_ACTIONS | {"training": {"batch_size": 3, "optimiser": "sgd", "learning_rate": 0.3}}
    one, two = (
        learn(learner_of(SMALL + name, tiny_data, keys | {"speed.clips_per_pass": most}), 0, 1)
        for most in (None, 2)
    )
    torch.testing.assert_close(dict(one.named_parameters()), dict(two.named_parameters()))


@each
def test_each_is_as_pure_as_it_claims(tiny_data, graphs, name):
    learner = learner_of(name, tiny_data, size="action-flow")
    assert learner.method.pure
    learn(learner, 0)
    learner.begin(learner.schedule[1])
    tasks, training = learner.stream.training[1:2], learner.settings.training
    eager, graphed = (
        TrainingLoop(
            deepcopy(learner.state),
            tasks,
            training,
            0,
            CPU,
            SpeedSettings(bf16=False, cuda_graphs=on, compile=False),
        )
        for on in (False, True)
    )
    for step in range(3):
        assert graphed.step(step) == [pytest.approx(losses, rel=1e-4) for losses in eager.step(step)]
    assert graphs
    assert not graphed.trials.failed


@pytest.mark.parametrize(
    ("name", "keys", "passes"),
    [
        ("er", {}, 2),
        ("er", {"er.replayed": 0.25}, 1.25),
        ("der++", {}, 3),
        ("agem", {"agem.reference": 2}, 7 / 3),
    ],
)
def test_flops_count_replayed_clips_and_the_reference_gradient(tiny_data, name, keys, passes):
    keys = keys | {"training.steps": 4}
    learn(learner := learner_of(SMALL + name, tiny_data, keys), 0, 1, 2)
    plain = learner_of(SMALL[:-1], tiny_data, keys)
    assert learner.training_flops(12) == pytest.approx(passes * plain.training_flops(12), rel=1e-3)


@pytest.mark.release
def test_a_run_goes_on_from_another_unless_packnet_has_no_room(tiny_data, tmp_path, monkeypatch):
    roomy = {"name": SMALL + "packnet", "as": "roomy", "set": {"packnet.pruned": 0.5}}
    methods = [{"name": SMALL + name, "as": name} for name in ("der++", "lora", "packnet")]
    keys = BRIEF | {"methods": [*methods, roomy], "tasks": ["oak"], "evaluation.max_clips": 1}
    run_recipe(tiny_recipe(keys), tiny_data, tmp_path / "a", CPU)
    monkeypatch.setattr("cplvid.experiment.write_summary", Mock())

    def go_on(name):
        Experiment.after(RunFolder.of(tmp_path / "a", name, 0), None, tiny_data, {}, CPU).run(tmp_path / name)

    with pytest.raises(UserError, match=r"no free weight for ice.*packnet\.pruned"):
        go_on("packnet")
    for name in ("der++", "lora", "roomy"):
        go_on(name)
    assert api.TrainedModel(tmp_path / "roomy/roomy/seed0").strategy.freed.tolist() == [60, 30, 16]
    assert api.TrainedModel(tmp_path / "der++/der++/seed0").strategy.offered == 3 * 3 * 2
    assert RunFolder.of(tmp_path / "der++", "der++", 0).read().kept_bytes == 3 * (CLIP + FORECAST) + 8
    assert len(api.TrainedModel(tmp_path / "lora/lora/seed0").strategy.adapters) == 2


def test_a_reservoir_keeps_each_clip_as_often():
    counts = Counter()
    for seed in range(2000):
        torch.default_generator.manual_seed(seed)
        kept = {}
        for first in range(0, 100, 4):
            kept |= {slot: first + clip for slot, clip in reservoir_slots(first, 4, 10).items()}
        counts.update(kept.values())
    assert counts.total() == 2000 * 10
    assert all(0.07 < counts[clip] / 2000 < 0.13 for clip in range(100))


def test_er_draws_before_it_stores_and_stores_clips_unmirrored(tiny_data):
    strategy = learner_of("er", tiny_data, NO_ACTIONS | {"er.bytes": 99 * CLIP}).state
    first, second = (random_clips(strategy.shape, 8, task) for task in range(2))
    [batch] = strategy.batches(first.randomly_mirrored(), 0)
    assert len(batch) == 8 and not torch.equal(batch.frames, first.frames)
    strategy.after_step(batch, 0)
    [batch] = strategy.batches(second.randomly_mirrored(), 1)
    assert batch.task.tolist() == [1] * 8 + [0] * 8
    assert not torch.isin(batch.noise.keys, first.noise.keys).any()
    strategy.after_step(batch, 0)
    assert torch.equal(strategy.reservoir.frames, to_uint8(torch.cat([first.frames, second.frames])))
    replayed = to_uint8(batch.part(range(8, 16)).randomly_mirrored().frames)
    assert all(any(torch.equal(one, kept) for kept in to_uint8(first.frames)) for one in replayed)


def test_er_is_offered_only_real_clips_over_the_whole_stream_and_keeps_to_its_bytes(tiny_data):
    strategy = learn(learner_of(SMALL + "er+rehearsal", tiny_data, {"replay.every": 1}), 0, 1)
    assert strategy.offered == 2 * 3 * 2
    assert kept_bytes(strategy.reservoir) == 5 * CLIP


@pytest.mark.parametrize("method", [SMALL + "der++", "mixture+der++"])
def test_der_is_within_rounding_of_its_kept_forecasts_until_it_learns(tiny_data, method):
    learner = learner_of(method, tiny_data, NO_ACTIONS | {"options.batch_norm": True})
    strategy, real = learner.state.train(), sample_clips(learner.stream.training[:1], 3)
    with torch.no_grad():
        for weight in strategy.parameters():
            weight += 0.05 * torch.randn_like(weight)
        strategy.after_step(*strategy.batches(real.randomly_mirrored(), 0), 0)
    kept = strategy.reservoir.forecasts.clone()
    assert torch.equal(kept, to_uint8(forecast(strategy, real, 0)))
    [batch] = strategy.train().batches(random_clips(learner.stream.shape, 8), 1)
    assert (own_forecast(strategy, batch.draw(0)).clamp(0, 1) - batch.forecast).abs().max() < 0.501 / 255
    assert strategy.model.training
    assert not torch.isin(batch.draw(1).noise.keys, real.noise.keys).any()


@pytest.mark.parametrize(("loss", "distance"), [("mse", 0.01), ("log_mse", 4.61512)])
def test_ders_loss_has_three_weighted_terms(tiny_data, loss, distance):
    strategy = learn(learner_of("der++", tiny_data, {"mixture.loss": loss, "der.beta": 0.5}), 0)
    [batch] = strategy.batches(real := random_clips(strategy.shape, 2), 0)
    losses = strategy(replace(batch, forecast=own_forecast(strategy, batch.draw(0)) + 0.1), 0.0)
    assert losses.pop("kept_forecasts").item() == pytest.approx(0.3 * 3 * distance, rel=1e-4)
    assert losses.pop("kept_clips").item() == pytest.approx(
        0.5 * sum(strategy(batch.draw(1), 0.0).values()).item()
    )
    assert losses == strategy(ReservoirBatch(**vars(real), real=2, plain=real.frames), 0.0)


@pytest.mark.parametrize(
    ("gradient", "reference", "expected"),
    [
        ((1, -3), (1, 1), [2, -2]),
        ((3, -1), (1, 1), [3, -1]),
        ((None, -2), (1, 1), [1, -1]),
        ((1, 2), (0, 0), [1, 2]),
    ],
)
def test_agem_projects_one_vector_and_only_against_the_reference(gradient, reference, expected):
    weights = [nn.Parameter(torch.zeros(1)) for _ in gradient]
    for weight, value in zip(weights, gradient, strict=True):
        weight.grad = None if value is None else torch.tensor([float(value)])
    project(weights, torch.tensor(reference).float())
    assert [weight.grad.item() for weight in weights] == expected


def test_agem_shares_its_bytes_among_finished_tasks_and_follows_their_gradient(tiny_data):
    learner = learner_of(SMALL + "agem", tiny_data, {"agem.reference": 1.5})
    labels = [learn(learner, task).episodes.task.tolist() for task in range(3)]
    assert labels == [[0, 0, 0, 0, 0], [0, 0, 0, 1, 1], [0, 0, 1, 1, 2]]
    assert kept_bytes(learner.state) == 5 * CLIP

    strategy = learner.state
    real = random_clips(strategy.shape, 2)
    with torch.random.fork_rng():
        reference = strategy.gradient_on(strategy.episodes.sample(3), 0.0)
    for weight, part in zip(strategy.trainable(), reference, strict=True):
        weight.grad = -part
    strategy.after_backward(real, 0.0)
    assert flat([weight.grad for weight in strategy.trainable()]).norm() < 1e-4 * flat(reference).norm()


class Bowl(api.Forecaster):
    """Its loss is w^2 / 2 on the first task and 0 on the others, and w starts at 1."""

    def __init__(self, shape, settings):
        super().__init__()
        self.w = nn.Parameter(torch.ones(()))

    def forward(self, frames, actions, task, horizon, noise, targets=None, progress=1.0):
        return api.Rollout(targets, {"bowl": (task == 0) * self.w.square() / 2})


def test_si_credits_the_fall_of_the_loss_and_not_of_its_penalty(tiny_data):
    training = {
        "steps": 150,
        "batch_size": 1,
        "schedule": "constant",
        "learning_rate": 0.01,
        "max_grad_norm": 0.1,
    }
    learner = learner_of("test_strategies:Bowl+si", tiny_data, {"training": training, "si.weight": 3})
    strategy = learn(learner, 0)
    [kept], w = strategy.synapses, strategy.model.w
    assert abs(w.item()) < 0.1
    assert kept.credit.item() == pytest.approx(0.5, rel=0.02)
    importance = kept.importance.item()
    assert importance == pytest.approx(kept.credit.item() / ((w.item() - 1) ** 2 + 0.001))

    learner.begin(segment := learner.schedule[1])
    w.data += 1
    w.grad = None
    strategy.after_backward(None, 0.0)
    assert w.grad.item() == pytest.approx(2 * 3 * importance)
    before = w.item()
    learner.loop(segment).step(0)
    assert (kept.credit.item(), w.item() < before) == (0, True)
    kept.credit -= 9
    learner.end(segment)
    assert kept.importance.item() == 0


@pytest.mark.parametrize("model", [SMALL, "cpl-base+", "action-flow+"])
@pytest.mark.parametrize("name", ["packnet", "lora"])
def test_later_tasks_change_no_bit_of_an_earlier_ones_forecast(tiny_data, model, name):
    keys = {"options.batch_norm": True, "training.optimiser": "adamw", "training.weight_decay": 0.1}
    learner = learner_of(model + name, tiny_data, keys, "action-flow" if "flow" in model else "fast")
    clips = random_clips(learner.stream.shape, 3)
    fresh = [forecast(learn(learner, task), clips, task) for task in range(3)]
    assert not any(torch.equal(fresh[task], fresh[task - 1]) for task in range(3))
    mixed = learner.state.predict(clips.split(4)[0], 3, torch.arange(3), clips.noise).frames
    for task in range(3):
        assert torch.equal(forecast(learner.state, clips, task), fresh[task])
        torch.testing.assert_close(mixed[task], fresh[task][task])


@pytest.mark.parametrize(
    ("keys", "owned"),
    [({}, [36, 36, 36]), ({"packnet.parts": 2}, [54, 36, 18]), ({"packnet.pruned": 0.75}, [27, 20, 15, 46])],
)
def test_packnet_frees_the_smallest_of_a_tasks_own_weights_and_then_retrains(tiny_data, keys, owned):
    learner = learner_of(SMALL + "packnet", tiny_data, keys)
    strategy, weight = learner.state, learner.state.model.net[0].weight
    for task, segment in enumerate(learner.schedule):
        learner.begin(segment)
        loop, mine = learner.loop(segment), strategy.owners()["net.0.weight"] == task
        loop.step(0), loop.step(1)
        before = weight.detach().clone()
        assert before.all()
        loop.step(2)
        owner = strategy.owners()["net.0.weight"]
        assert torch.equal(weight == 0, owner > task)
        assert torch.equal(weight != before, mine)
        assert (before[owner > task].abs() <= before[owner == task].abs().min()).all()
        learner.end(segment)
    assert owner.flatten().bincount().tolist() == owned
    assert strategy.owner_bits.nbytes == 2 * (108 + 12) / 8


def test_owners_are_packed_into_the_bits_that_they_need():
    numbers = torch.randint(300, (1001,), dtype=torch.int32)
    assert packed(numbers).shape == (9, 126)
    assert torch.equal(unpacked(packed(numbers))[:1001], numbers)


def test_matrices_are_told_from_biases_norms_and_task_tables(tiny_data):
    paper = matrices_of(learner_of("mixture", tiny_data, size="paper").state.model)
    assert {"prior.lstm.weight_hh", "head.output.weight"} <= set(paper)
    assert not [name for name in paper if "norm" in name or "bias" in name or "task_" in name]
    flow = matrices_of(learner_of("action-flow", tiny_data, size="action-flow").state.model)
    assert flow["motion.to_code.matrices.rows"] == 2
    assert "render.backdrops.rows" not in flow


def test_a_new_adapter_changes_nothing_until_a_step_moves_even_the_fast_convolutions(tiny_data):
    learner = learner_of("lora", tiny_data)
    strategy, clips = learn(learner, 0), random_clips(learner.stream.shape, 2)
    first, weights = forecast(strategy, clips, 0), deepcopy(strategy.model.state_dict())
    learner.begin(segment := learner.schedule[1])
    assert torch.equal(forecast(strategy, clips, 1), first)
    learner.loop(segment).step(0)
    assert not torch.equal(forecast(strategy, clips, 1), first)
    assert torch.equal(forecast(strategy, clips, 0), first)
    assert same_state(strategy.model.state_dict(), weights)
    [adapter] = strategy.adapters
    change = adapter.changes[adapter.names.index("transition.cells.0.from_x_and_h.weight")]
    assert (change.u.shape, change.v.shape) == ((32, 4), (4, 16 * 3 * 3))
    assert change.u.any()
    own = sum(weight.numel() for weight in strategy.model.parameters())
    assert strategy.forecast_weights() == own + kept_bytes(strategy) / 4


def test_loras_rate_multiplies_the_learning_rate_of_adapters_alone(tiny_data):
    scaled, plain = (learner_of(SMALL + "lora", tiny_data, {"lora.rate": rate}) for rate in (3, 1))
    assert same_state(learn(scaled, 0).state_dict(), learn(plain, 0).state_dict())
    plain.settings = tiny_recipe(BRIEF | {"training.learning_rate": 3 * 0.004}).settings
    torch.testing.assert_close(learn(scaled, 1).state_dict(), learn(plain, 1).state_dict())


@pytest.mark.parametrize("name", ["er", "der++"])
def test_clips_are_kept_as_they_were_before_jitter(tiny_data, name):
    plain, jittered = (
        learn(learner_of(SMALL + name, tiny_data, NO_ACTIONS | {"training.jitter": jitter}), 0)
        for jitter in (0, 1)
    )
    assert torch.equal(plain.reservoir.frames, jittered.reservoir.frames)
    assert not same_state(plain.model.state_dict(), jittered.model.state_dict())
    assert not torch.equal((drawn := jittered.reservoir.sample(2)).frames, drawn.plain)


class Pretrained(Small):
    def __init__(self, shape, settings):
        super().__init__(shape, settings)
        (self.net if settings.options.get("whole") else self.net[0]).requires_grad_(False)
        if settings.options.get("detached"):
            self.net[0].register_forward_hook(lambda module, inputs, output: output.detach())


PRETRAINED = "test_strategies:Pretrained+"


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({}, "frozen weights, such as net.0.weight"),
        ({"options.whole": True}, "frozen weights"),
        ({"options.detached": True, "lora.frozen": "adapt"}, "no gradient"),
    ],
)
def test_lora_never_passes_over_a_frozen_backbone(tiny_data, keys, cause):
    with pytest.raises(UserError, match=cause):
        api.check(PRETRAINED + "lora", data=tiny_data, overrides=TINY | keys, device="cpu")


@pytest.mark.parametrize(("choice", "whole"), [("adapt", False), ("adapt", True), ("keep", False)])
def test_lora_adapts_a_frozen_backbone_to_every_task_or_to_none(tiny_data, choice, whole):
    learner = learner_of(PRETRAINED + "lora", tiny_data, {"lora.frozen": choice, "options.whole": whole})
    pretrained = learner.state.model.net[0].weight.clone()
    strategy = learn(learner, 0, 1)
    assert torch.equal(strategy.model.net[0].weight, pretrained)
    for task in (0, 1):
        used = strategy.replaced_weights(task).get("net.0.weight", pretrained)
        assert torch.equal(used, pretrained) == (choice == "keep")


@pytest.mark.parametrize("name", ["packnet", "experts", "meta-replay"])
def test_other_strategies_learn_every_task_beside_a_frozen_backbone(tiny_data, name):
    learner = learner_of(PRETRAINED + name, tiny_data, {"ewc.clips": 2})
    pretrained, clips = learner.state.model.net[0].weight.clone(), random_clips(learner.stream.shape, 2)
    first, second = (forecast(learn(learner, task), clips, task) for task in (0, 1))
    assert not torch.equal(first, second)
    assert torch.equal(learner.state.model.net[0].weight, pretrained)
