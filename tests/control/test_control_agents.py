from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from builders import same_state
from control_builders import NARROW_PAPER, control_recipe, learn, learner_for, on_second_task
from scipy.stats import truncnorm
from torch import nn
from torch.distributions import Normal, TanhTransform, TransformedDistribution, kl_divergence

from cplvid.control.agent import Network, total
from cplvid.control.buffer import EpisodeBuffer
from cplvid.control.curl.networks import random_crop
from cplvid.control.dreamer.agent import Dreamer
from cplvid.control.dreamer.behaviour import TruncatedNormal, lambda_returns
from cplvid.control.episodes import Batch, Sequences
from cplvid.control.loop import CollectionSchedule, NetworkGradients
from cplvid.control.methods import find_method
from cplvid.control.optimiser import AgentOptimiser, orthogonalised
from cplvid.core.errors import UserError
from cplvid.experiment import load_recipe


def moved(agent):
    return {
        name for name, weight in agent.named_parameters() if weight.grad is not None and weight.grad.any()
    }


def test_lambda_returns_match_values_worked_by_hand():
    rewards, values = torch.tensor([1.0, 2, 3]), torch.tensor([10.0, 20, 40])
    # 3 + .5 * 40 = 23;  2 + .5 * (.25 * 20 + .75 * 23) = 13.125;  1 + .5 * (.25 * 10 + .75 * 13.125)
    assert lambda_returns(rewards, values, 0.5, 0.75).tolist() == [7.171875, 13.125, 23]
    assert lambda_returns(rewards, values, 0.5, 0).tolist() == [6, 12, 23]
    assert lambda_returns(rewards, values, 0.5, 1).tolist() == [7.75, 13.5, 23]


def test_the_conservative_target_is_the_lower_of_two_whole_returns():
    keys = {"dreamer.horizon": 3, "dreamer.td_lambda": 0.75, "experience.discount": 0.5}
    agent = learner_for("cpl-full", keys).agents[0]
    rewards, values, frozen = torch.tensor([[1.0, 2, 3], [10, 20, 40], [2, 60, 16]])[..., None]
    estimates = torch.zeros(3, 1, requires_grad=True)
    agent.world.reward, agent.target_critic.forward = lambda *_: rewards, lambda *_: values
    agent.critic.forward = lambda *_: estimates
    states, task = torch.zeros(1, 1, agent.world.state_size), torch.tensor([0])
    total(agent.behaviour_losses(states, task, lambda *_: frozen)["critic"]).backward()
    targets = -3 * estimates.grad[:, 0] / torch.tensor([1, 0.5, 0.25])  # undo the mean and the discount
    # Under the frozen critic: 3 + 8 = 11;  2 + .5 * (15 + 8.25) = 13.625;  1 + .5 * (.5 + 10.21875)
    assert targets.tolist() == pytest.approx([6.359375, 13.125, 11])


def test_the_cap_lowers_only_the_critics_target():
    agent, _ = on_second_task("cpl-full")
    states, task = torch.randn(4, 2, agent.world.state_size), torch.zeros(2, dtype=torch.long)

    def gradients(cap):
        torch.manual_seed(0)
        losses = agent.behaviour_losses(states, task, cap and (lambda path, _: path[..., 0] * 0 + cap))
        [push] = torch.autograd.grad(total(losses["critic"]), agent.critic.head.out.bias)
        return float(total(losses["actor"]).detach()), float(push)

    free, high, low = map(gradients, (None, 1000, -1000))
    assert high == free
    assert low[0] == free[0]
    assert low[1] > free[1] + 100


def test_the_truncated_normal_is_scipys():
    centre, std = torch.tensor([0.9, -0.3]), torch.tensor([0.4, 2.0])
    expected = truncnorm((-1 - centre) / std, (1 - centre) / std, centre, std)
    assert float(TruncatedNormal(centre, std).entropy()) == pytest.approx(expected.entropy().sum(), abs=1e-5)
    drawn = TruncatedNormal(centre.expand(20_000, 2), std).sample()
    assert drawn.mean(0).tolist() == pytest.approx(expected.mean(), abs=0.01)
    assert drawn.std(0).tolist() == pytest.approx(expected.std(), abs=0.01)


def test_the_kl_is_balanced_and_free_below_a_nat():
    world = learner_for("dreamer").agents[0].world
    q, p = (torch.randn(3, 2, 8, requires_grad=True) for _ in range(2))
    plain = kl_divergence(Normal(*world.mean_and_std(q)), Normal(*world.mean_and_std(p))).sum(-1).mean()
    ours = world.balanced_kl(q, p).mean()
    torch.testing.assert_close(ours, plain)
    (to_q, to_p), whole = torch.autograd.grad(ours, (q, p)), torch.autograd.grad(plain, (q, p))
    torch.testing.assert_close((to_q / 0.2, to_p / 0.8), whole)
    assert not torch.autograd.grad(world.balanced_kl(q, q.detach() + 0.01).mean(), q)[0].any()


def test_the_augmentation_reaches_only_the_reward_head():
    agent, _ = on_second_task("cpl-full")
    agent.zero_grad()
    agent(agent.replay_batch(torch.zeros(2, dtype=torch.long)))["world"]["shuffled_reward"].mean().backward()
    assert moved(agent) == {name for name, _ in agent.world.reward_head.named_parameters("world.reward_head")}


def test_the_augmentation_shuffles_a_rollouts_own_actions(monkeypatch):
    agent, _ = on_second_task("cpl-full", {"dreamer.length": 5})
    rollout = agent.generate_rollout(torch.rand(8, 3, 16, 16), torch.zeros(8, dtype=torch.long))
    taken, states = [], agent.world.filtered(rollout)
    for world in (agent.frozen_world.network, agent.world):
        monkeypatch.setattr(world, "filtered", lambda shuffled: taken.append(shuffled) or states)
    agent.augmentation_loss(rollout)
    ours, frozen = taken
    assert ours is frozen
    assert torch.equal(ours.frames, rollout.frames)
    assert not torch.equal(ours.actions, rollout.actions)
    assert torch.equal(ours.actions.sort(0).values, rollout.actions.sort(0).values)


def test_the_generator_learns_from_openings_and_only_those_are_kept():
    agent, loop = on_second_task("cpl-full", {"cpl": {"every": 1, "opening_frames": 2, "kept_frames": 50}})
    steps = loop.buffer.frames.shape[1]
    loop.buffer.frames[:] = torch.arange(steps)[:, None, None, None]
    shown = torch.cat([[*agent.batches(loop.buffer, 0)][-2].frames for _ in range(10)])
    agent.end_task(1, loop.buffer)
    assert steps > 2
    assert shown.unique().tolist() == agent.kept_frames[1].unique().tolist() == [0, 1]


@pytest.mark.parametrize(
    ("method", "share"), [("cpl-replay", 0), ("cpl-full", 0.2), ("cpl-epsilon-0.7", 0.7)]
)
def test_a_rollout_explores_as_often_as_it_is_told(method, share):
    agent = learner_for(method).agents[0]
    agent.frozen_actor.forward = lambda state, task: TruncatedNormal(
        state[:, :2] * 0 + 0.5, torch.tensor(1e-6)
    )
    rollout = agent.generate_rollout(torch.rand(500, 3, 16, 16), torch.zeros(500, dtype=torch.long))
    assert not rollout.actions[0].any()
    assert ((rollout.actions[1:] - 0.5).abs().amax(-1) > 1e-3).float().mean() == pytest.approx(
        share, abs=0.04
    )


def test_each_row_of_table_4_adds_one_part():
    rows = [learner_for(name).agents[0].replay for name in load_recipe("table4").methods[2:]]
    assert [(one.exploration, one.augmentation, one.conservative) for one in rows] == [
        (0, 0, False),
        (0.2, 0, False),
        (0.2, 0.5, False),
        (0.2, 0.5, True),
    ]


@pytest.mark.parametrize("overrides", [{}, {"cpl.first_frames": "kept"}, {"cpl.kept_frames": 0}])
@pytest.mark.slow
def test_frozen_copies_are_the_last_tasks_networks_and_never_change(overrides):
    learner = learner_for("cpl-full", overrides)
    learn(learner, 0)
    agent, names = learner.agents[0], ["world", "actor", "critic", "generator"]
    before = {name: deepcopy(getattr(agent, name).state_dict()) for name in names}
    assert max(map(len, learn(learner, 1))) == 2 + agent.generates
    for name, state in before.items():
        assert same_state(getattr(agent, f"frozen_{name}").network.state_dict(), state)
        assert not state or not same_state(getattr(agent, name).state_dict(), state)


def test_kept_frames_reach_the_generator_alone():
    agent, _ = on_second_task("cpl-full")
    batch, results = agent.replay_batch(torch.zeros(2, dtype=torch.long)), []
    for frames in (batch.frames, 255 - batch.frames):
        torch.manual_seed(0)
        results.append(
            {
                name: float(total(terms).detach())
                for name, terms in agent(replace(batch, frames=frames)).items()
            }
        )
    assert [name for name in results[0] if results[0][name] != results[1][name]] == ["generator"]


@pytest.mark.parametrize(
    ("method", "overrides"), [("cpl-full", {}), ("cpl-full", NARROW_PAPER), ("curl", {})]
)
def test_every_weight_learns_and_from_its_own_loss_alone(method, overrides):
    agent, loop = on_second_task(method, overrides | {"cpl.every": 1, "dreamer.free_nats": 0})
    learning = set()
    for batch in agent.batches(loop.buffer, 1):
        torch.manual_seed(0)
        NetworkGradients(agent)(batch, 0)
        learning |= moved(agent)
        for name in agent(batch):
            weights = agent.networks()[name].weights()
            torch.manual_seed(0)
            own = torch.autograd.grad(total(agent(batch)[name]), weights, allow_unused=True)
            torch.testing.assert_close([weight.grad for weight in weights], list(own))
    assert learning == {name for name, weight in agent.named_parameters() if weight.requires_grad}


@pytest.mark.parametrize(("method", "told"), [("dreamer", False), ("cpl-base", True)])
def test_only_the_mixture_is_told_the_task_and_in_every_module(method, told):
    learner = learner_for(method)
    learn(learner, 0)
    learn(learner, 1)
    agent = learner.agents[0]
    world, state = agent.world, torch.randn(1, agent.world.state_size)
    memory, code = state[:, :16], torch.randn(1, 16)
    frames = torch.rand(1, 1, 3, 16, 16)
    modules = [
        lambda task: world.recurrent_step(state, torch.ones(1, 2), task),
        lambda task: world.prior(memory, task),
        lambda task: world.posterior(torch.cat([memory, code], dim=1), task),
        lambda task: agent.actor(state, task).centre,
        *(lambda task, one=one: one(state, task) for one in (world.reward, agent.critic)),
        lambda task: world.encode(frames, task),
        lambda task: world.decode(state[None], task),
    ]
    assert [not torch.equal(one(torch.tensor([0])), one(torch.tensor([1]))) for one in modules] == [told] * 8


def test_the_fisher_is_the_mean_of_each_samples_squared_gradient(monkeypatch):
    agent, _ = on_second_task("dreamer-ewc")

    def losses(self, batch):
        return {name: {name: batch.frames * self.flat_weights(name).sum()} for name in self.penalised}

    monkeypatch.setattr(Dreamer, "forward", losses)
    pulls, task = torch.tensor([3.0, -3, 1, -1]), torch.zeros(4)
    for batches in ([Batch(pulls, task)], [Batch(pull[None], task[:1]) for pull in pulls]):
        assert [fisher.unique().tolist() for fisher in agent.fishers(batches).values()] == [[5]] * 3


@pytest.mark.parametrize("method", ["dreamer-ewc", "curl-ewc"])
def test_ewc_pulls_each_network_back_once_it_has_moved(method):
    agent, loop = on_second_task(method)
    batch = agent.sample(loop.buffer, 4)
    assert [agent(batch)[name][f"{name}_ewc"] for name in agent.penalised] == [0] * len(agent.penalised)
    with torch.no_grad():
        for weight in agent.trainable():
            weight += 0.1
    for name in agent.penalised:
        pull = torch.autograd.grad(agent(batch)[name][f"{name}_ewc"], agent.shared_weights(name))
        assert min(part.min() for part in pull) >= 0 < max(part.max() for part in pull)


def test_curls_density_is_torchs():
    agent = learner_for("curl").agents[0]
    features = torch.randn(5, agent.encoder.features)
    action, log_density = agent.actor(features)
    mean, raw = agent.actor.layers(features).chunk(2, dim=-1)
    expected = TransformedDistribution(Normal(mean, (-4 + 6 * raw.tanh()).exp()), TanhTransform())
    torch.testing.assert_close(log_density, expected.log_prob(action).sum(-1), atol=0.02, rtol=0)


def test_curls_actor_and_targets_move_every_second_step():
    agent, loop = on_second_task("curl")
    watched = nn.ModuleList([agent.actor, agent.target_q, agent.target_encoder])
    before = deepcopy(watched)
    loop.step(0)
    assert same_state(watched.state_dict(), before.state_dict())
    loop.step(1)
    assert not same_state(agent.actor.state_dict(), before[0].state_dict())
    for place, network, rate in ((1, agent.q, 0.01), (2, agent.encoder, 0.05)):
        old, new, online = (next(one.parameters()) for one in (before[place], watched[place], network))
        torch.testing.assert_close(new - old, rate * (online - old), atol=1e-7, rtol=0)


def test_a_crop_shifts_a_whole_stack_alike_and_each_sample_its_own_way():
    crops = random_crop(torch.arange(64).view(8, 8).expand(200, 9, 8, 8), 2)
    assert torch.equal(crops, crops[:, :1].expand_as(crops))
    assert set((crops[:, 0, 4, 4] - 36).tolist()) == {8 * y + x for y in range(-2, 3) for x in range(-2, 3)}


def test_the_buffer_holds_bytes_drops_the_oldest_and_keeps_steps_in_line():
    (buffer := EpisodeBuffer(5, 8, 1)).clear(3)
    for episode in range(5):
        steps = (10 * episode + torch.arange(5.0))[None]
        frames = steps.byte()[..., None, None, None].expand(1, 5, 3, 8, 8)
        buffer.add(Sequences(frames, torch.tensor([episode]), steps[..., None], steps))
    batch = buffer.sample(300, 4, lead=2)
    assert (len(buffer), buffer.frames.dtype, set(batch.task.tolist())) == (3, torch.uint8, {2, 3, 4})
    assert torch.equal(batch.frames[:, :, 0, 0, 0], batch.rewards)
    assert torch.equal(batch.actions[..., 0], batch.rewards)
    windows = set(map(tuple, (batch.rewards - 10 * batch.task[:, None]).tolist()))
    assert windows == {(0, 0, 0, 1), (0, 0, 1, 2), (0, 1, 2, 3), (1, 2, 3, 4)}


def test_the_paper_timetable():
    settings = load_recipe("dmc", {"budget": "paper"}).settings
    table = CollectionSchedule(settings, settings.dreamer)
    assert (table.episodes, table.updates) == (200, 100 + 197 * 200)
    played = [table.episodes_before(update) for update in (0, 99, 100, 299, 300, 39_300)]
    assert played == [3, 3, 4, 4, 5, 200]


def test_at_paper_the_walker_has_a_normalised_gru_and_weighs_the_reward_loss():
    walker, arm = (load_recipe(name, {"budget": "paper"}).settings for name in ("dmc", "metaworld"))
    stated = [
        (one.dreamer.gru_norm, one.dreamer.reward_weight, one.experience.reward_scale)
        for one in (walker, arm)
    ]
    assert stated == [(True, 2, 1), (False, 1, 1)]
    gru = find_method("dreamer").build(6, walker).world.gru
    inputs, memory = torch.randn(2, 3, 200)
    nn.init.zeros_(gru.gates[0].bias)
    # LayerNorm removes the inputs' scale.
    torch.testing.assert_close(gru(inputs, 0 * memory), gru(9 * inputs, 0 * memory), atol=1e-3, rtol=0)
    nn.init.zeros_(gru.gates[1].weight)  # the candidate is then 0, and gets a share of sigmoid(-1)
    torch.testing.assert_close(gru(inputs, memory), 0.731059 * memory)


def test_the_paper_networks_have_the_published_shapes():
    agent = find_method("dreamer").build(6, load_recipe("dmc", {"budget": "paper"}).settings)
    kinds = nn.Conv2d | nn.ConvTranspose2d
    layers = [(one.out_channels, one.kernel_size[0]) for one in agent.modules() if isinstance(one, kinds)]
    assert layers == [(32, 4), (64, 4), (128, 4), (256, 4), (128, 5), (64, 5), (32, 6), (3, 6)]
    assert agent.world.decode(torch.zeros(1, 1, 250), torch.tensor([0])).shape == (1, 1, 3, 64, 64)
    heads = agent.world.reward_head, agent.critic.head, agent.actor.head
    assert [len(one.hidden) for one in heads] == [2, 3, 4]


def test_our_adam_is_torchs_and_muon_evens_out_singular_values():
    ours, inputs = nn.Linear(16, 12), torch.randn(32, 16)
    theirs = deepcopy(ours)
    optimisers = (
        AgentOptimiser([Network(ours, 0.1)], 1e-5),
        torch.optim.Adam(theirs.parameters(), 0.1, eps=1e-5),
    )
    for layer, optimiser in [*zip((ours, theirs), optimisers, strict=True)] * 3:
        optimiser.zero_grad()
        layer(inputs).square().mean().backward()
        optimiser.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    even = orthogonalised(matrix := inputs * torch.logspace(0, 1.5, 16))
    assert torch.linalg.svdvals(even).tolist() == pytest.approx([0.95] * 16, abs=0.3)
    assert torch.linalg.eigvalsh(even.T @ matrix).min() > 0


@pytest.mark.parametrize("method", ["dreamer", "curl"])
@pytest.mark.release
def test_an_agent_learns_to_beat_a_random_policy(method):
    fast = {"budget": "fast", "tasks": ["oak"], "experience.steps": 2400, "evaluation.episodes": 20}
    fast |= {f"{method}.random_steps": 1200}
    learn(learner := learner_for(method, fast), 0)
    ours, random = (
        one.score(1, lambda n: None)["oak"].summary["return"]
        for one in (learner, learner_for("random", fast))
    )
    assert ours > 1.3 * random


def test_a_kept_start_needs_kept_frames():
    with pytest.raises(UserError, match="cannot be kept"):
        control_recipe({"cpl": {"first_frames": "kept", "kept_frames": 0}})


@pytest.mark.parametrize(("method", "capped"), [("cpl-full", True), ("cpl-augment", False)])
def test_the_frozen_critic_caps_replay_and_nothing_else(method, capped):
    agent, loop = on_second_task(method, {"cpl.every": 1})
    agent.frozen_critic.forward = lambda path, task: path[..., 0] * 0 - 1000
    replayed, _, real = agent.batches(loop.buffer, 0)
    errors = [total(agent(batch)["critic"]) for batch in (replayed, real)]
    assert [bool(error > 1000) for error in errors] == [capped, False]


def test_a_rollouts_steps_line_up():
    agent, _ = on_second_task("cpl-full")
    world, task = agent.frozen_world.network, torch.zeros(3, dtype=torch.long)
    decoded, decode = [], world.decode
    world.decode = lambda states, task: decoded.append(states) or decode(states, task)
    rollout = agent.generate_rollout(torch.rand(3, 3, 16, 16), task)
    [states] = decoded
    for t in range(1, len(states)):
        torch.testing.assert_close(
            states[t, :, :16], world.recurrent_step(states[t - 1], rollout.actions[t], task)
        )
        torch.testing.assert_close(rollout.rewards[t], world.reward(states[t], task))
        torch.testing.assert_close(rollout.frames[t], world.decode(states[t][None], task)[0].clamp(0, 1))


def test_replay_comes_when_it_is_due_and_from_every_earlier_task():
    learner = learner_for("cpl-full", {"tasks": ["oak", "ice", "felt"], "cpl.every": 3})
    learn(learner, 0)
    assert "replay_frame" in learn(learner, 1)[2][-1]
    learner.begin(learner.schedule[2])
    learner.collect(range(2, 3), 0)
    steps = [list(learner.agents[0].batches(learner.state.buffer, step)) for step in range(30)]
    assert list(map(len, steps)) == [1, 1, 3] * 10
    assert {int(task) for batches in steps[2::3] for task in batches[0].task} == {0, 1}
    assert {int(task) for batches in steps for task in batches[-1].task} == {2}


def test_the_target_critic_is_copied_every_so_often():
    agent, loop = on_second_task("dreamer", {"dreamer.target_every": 3})
    copied = []
    for step in range(6):
        loop.step(step)
        copied.append(same_state(agent.target_critic.network.state_dict(), agent.critic.state_dict()))
    assert copied == [False, False, True] * 2


def test_learning_rates_cool_down_at_the_end():
    _, loop = on_second_task("dreamer", {"dreamer": {"cool_down": 0.5, "critic_learning_rate": 0.003}})
    rates = [loop.step(step) and loop.optimiser.param_groups[-1]["lr"] for step in range(loop.steps)]
    assert rates == pytest.approx([0.003] * 4 + [0.002, 0.001])


@pytest.mark.parametrize("gains", [False, True])
def test_ewcs_gains_for_a_task_are_free_to_learn_and_no_later_task_moves_them(gains):
    def rows():
        return [weight.clone() for name, weight in agent.world.named_parameters() if "rows" in name]

    learn(learner := learner_for("dreamer-ewc", {"ewc.task_gains": gains}), 0)
    agent = learner.agents[0]
    first, penalised = rows(), len(agent.flat_weights("world"))
    learn(learner, 1)
    assert all(now[0].equal(then[0]) for now, then in zip(rows(), first, strict=True))
    assert any(not now[1].equal(now[0]) for now in rows()) == gains
    assert len(agent.springs["world"].fisher) == penalised


def test_a_normalised_fisher_counts_every_network_and_task_alike():
    learner = learner_for("dreamer-ewc")
    for task in range(2):
        learn(learner, task)
        means = [float(spring.fisher.mean()) for spring in learner.agents[0].springs.values()]
        assert means == pytest.approx([task + 1] * 3, rel=1e-4)


@pytest.mark.parametrize("shape", [(16, 24), (16, 200), (200, 16)])
def test_muons_steps_are_those_of_newton_and_schulz_at_any_shape(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, values, right = torch.linalg.svd(matrix.double() / matrix.norm(), full_matrices=False)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    assert torch.allclose(orthogonalised(matrix).double(), left * values @ right, atol=1e-4)
