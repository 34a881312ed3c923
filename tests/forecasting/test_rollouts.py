"""`TrainedModel.rollout` and `WorldModelEnv`, in the units that users hold."""

from functools import partial

import numpy as np
import pytest
import torch
from builders import CPU, run_recipe, tiny_recipe, written
from gymnasium.utils.env_checker import check_env
from PIL import Image

from cplvid import api
from cplvid.core.errors import UserError
from cplvid.data.scales import ActionScale
from cplvid.forecasting.prediction import rollouts
from cplvid.ingest.plan import FrameSequence, Plan, Recording
from cplvid.speed.timing import perturb

pytestmark = pytest.mark.usefixtures("no_flops")
ROBOTS = {"arm": (1, 0, 1), "crane": (3, 500, 40), "hand": (3, -2, 0.1)}  # numbers, their mean and spread
BRIEF = {"context": 2, "training.steps": 1, "frame_size": None, "evaluation.max_clips": 1}


def actions_of(robot, *sizes, seed=0):
    numbers, mean, spread = ROBOTS[robot]
    return np.random.default_rng(seed).normal(mean, spread, (*sizes, numbers)).astype(np.float32)


def frames_of(robot, count, size=(12, 20), seed=0):
    level = 80 * list(ROBOTS).index(robot)
    return np.random.default_rng(seed).integers(level, level + 80, (count, *size, 3), np.uint8)


def episode(robot, seed):
    """The crane's actions are joined, as where frames were dropped."""
    actions = actions_of(robot, 7, seed=seed)
    joined = np.c_[actions, actions_of(robot, 7, seed=seed + 50)] if robot == "crane" else None
    return [FrameSequence(frames_of(robot, 8, seed=seed), actions, joined=joined)]


def trained(data, out, method, **keys):
    run_recipe(tiny_recipe(BRIEF | {"methods": [method]} | keys, "action-flow"), data, out, CPU)
    model = api.TrainedModel(out / method / "seed0", "cpu")
    torch.manual_seed(0)
    perturb(model.strategy.trainable())
    return model


@pytest.fixture(scope="module")
def robots(tmp_path_factory):
    recordings = [
        Recording(robot, side, f"{robot}{seed}", partial(episode, robot, 10 * place + seed))
        for place, robot in enumerate(ROBOTS)
        for side, seed in (("train", 1), ("train", 2), ("test", 3))
    ]
    plan = Plan(
        "robots", dict.fromkeys(ROBOTS, 5), recordings, standardise=True, robots={one: one for one in ROBOTS}
    )
    return written(plan, tmp_path_factory.mktemp("robots"))


@pytest.fixture(scope="module")
def experts(robots, tmp_path_factory):
    return trained(robots, tmp_path_factory.mktemp("runs"), "cpl-plus", appearance={"weight": 1})


@pytest.fixture(scope="module")
def plain(robots, tmp_path_factory):
    return trained(robots, tmp_path_factory.mktemp("runs"), "finetune")


@pytest.fixture(scope="module")
def pressures(tmp_path_factory):
    """A model of arrays in their own units, on a grid that needs padding."""
    random, folder = np.random.default_rng(0), tmp_path_factory.mktemp("arrays")
    task = {"frames": random.normal(1e5, 3, (5, 6, 10, 12, 2)), "actions": random.normal(9, 2, (5, 5, 2))}
    data = api.prepare_arrays({"tank": task}, folder / "data", axes="NTHWC", clip_length=5)
    return trained(data, folder / "runs", "finetune")


@pytest.mark.parametrize("robot", ROBOTS)
@pytest.mark.parametrize("method", ["experts", "plain"])
def test_each_robots_candidates_give_their_forecasts(request, method, robot):
    model, frames = request.getfixturevalue(method), frames_of(robot, 3, (30, 50))
    past, candidates = actions_of(robot, 2), actions_of(robot, 2, 7, seed=1)
    assert model.action_scales["crane"].joined and model.shape.own_grid
    made = model.rollout(frames, candidates, past_actions=past)
    expected = np.stack([model.forecast(frames, 7, np.r_[past, one]).frames for one in candidates])
    assert made.shape == (2, 7, 12, 20, 3) and abs(255 * made.numpy() - expected).max() < 0.51
    assert rollouts.Rollouts(model, frames, past).task == robot
    one = model.rollout(torch.tensor(frames).movedim(-1, 1) / 255, candidates[1], past_actions=past, last=2)
    torch.testing.assert_close(one, made[1, -2:])


def test_an_exported_model_rolls_out_alike(experts, tmp_path):
    experts.save_pretrained(tmp_path / "model")
    shared = api.TrainedModel.from_pretrained(tmp_path / "model", device="cpu")
    inputs = frames_of("crane", 2), actions_of("crane", 2, 4)
    assert torch.equal(shared.rollout(*inputs), experts.rollout(*inputs))


def test_the_gradient_is_in_the_robots_units(plain):
    actions = torch.tensor(actions_of("crane", 2, 2), dtype=torch.float64, requires_grad=True)
    ahead = rollouts.Rollouts(plain, frames_of("crane", 2), actions_of("crane", 1))
    [gradient] = torch.autograd.grad(ahead(actions).double().sum(), actions)
    nudge = 0.2 * gradient.sign()
    change = (ahead(actions + nudge).double() - ahead(actions - nudge).double()).sum() / 2
    assert change.item() == pytest.approx((gradient * nudge).sum().item(), rel=0.05) != 0


def test_with_no_past_actions_it_starts_from_the_last_frame(experts):
    frames, candidates = frames_of("hand", 2), actions_of("hand", 2, 3)
    made = experts.rollout(frames, candidates)
    assert torch.equal(made, experts.rollout(frames[-1], candidates, task="hand"))
    assert torch.equal(made, experts.rollout(np.moveaxis(frames[-1], -1, 0), candidates))
    assert not torch.equal(made, experts.rollout(frames, candidates, task="crane"))
    pose = actions_of("hand", 1, seed=4)
    at_rest = experts.rollout(frames[[-1, -1]], candidates, past_actions=pose)
    assert torch.equal(experts.rollout(frames[-1], candidates, past_actions=pose[0]), at_rest)


def test_a_streams_clip_is_recognised_as_standardised(plain, robots):
    keys = BRIEF | {"horizon": 3, "budget": "smoke"}
    clip = api.stream("quickstart", data=robots, overrides=keys).scored[1][0]
    made = plain.rollout(clip["frames"][:2], clip["actions"][1:], past_actions=clip["actions"][:1])
    assert (
        abs(255 * made.numpy() - plain.forecast(clip["frames"][:2], 3, clip["actions"]).frames).max() < 0.51
    )


def test_arrays_come_in_their_own_units_and_a_pixel_never_seen_stays_missing(pressures):
    random = np.random.default_rng(1)
    frames, actions = random.normal(1e5, 3, (2, 10, 12, 2)), random.normal(9, 2, (5, 2))
    frames[:, 0, 0] = frames[1, 3, 3] = np.nan
    made = pressures.rollout(frames, actions[1:], past_actions=actions[:1]).numpy()
    expected = pressures.forecast(frames, 4, actions, axes="THWC", standardised=False).frames
    np.testing.assert_allclose(made, expected, 0, 1e-3)
    assert np.isnan(made).sum() == 4 * 2
    np.testing.assert_allclose(rollouts.Rollouts(pressures, frames).frame, frames[-1], 0, 1e-4)


def test_an_adapting_method_adapts_as_it_does_for_a_forecast(finished):
    model, frames = api.TrainedModel(finished / "cpl-full-adapt/seed0", "cpu"), frames_of("arm", 4, (16, 16))
    actions = np.random.default_rng(0).uniform(-1, 1, (6, 2))
    made = model.rollout(frames, actions[3:], past_actions=actions[:3])
    assert abs(255 * made.numpy() - model.forecast(frames, 3, actions).frames).max() < 0.51


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"actions": np.zeros((2, 3, 2)), "past_actions": None}, "1 numbers in arm"),
        ({"actions": np.zeros((2, 3, 1))}, r"\(N, steps, 3\)"),
        ({"actions": np.full((3, 3), np.nan)}, "finite"),
        ({"actions": np.zeros((0, 3, 3))}, "one or more"),
        ({"actions": np.zeros((10_001, 3))}, "10,000"),
        ({"actions": "actions.csv"}, "array of numbers"),
        ({"frames": "video.mp4"}, "array of frames"),
        ({"last": 0}, "`last`"),
        ({"last": 4}, "`last`"),
        ({"last": 1.0}, "`last`"),
        ({"past_actions": actions_of("hand", 2)}, "2 past_actions, and these frames take 1"),
        ({"task": "leg"}, "no task 'leg'"),
    ],
)
def test_a_mistake_is_named(experts, changes, cause):
    usual = {"frames": frames_of("hand", 2), "actions": actions_of("hand", 3)}
    with pytest.raises(UserError, match=cause):
        experts.rollout(**usual | {"past_actions": actions_of("hand", 1)} | changes)


def test_what_cannot_be_known_is_refused_or_warned_of(plain, finished, monkeypatch):
    with pytest.raises(UserError, match="`task` from arm, crane, hand"):
        api.WorldModelEnv(plain, frames_of("arm", 2))
    model, warnings = api.TrainedModel(finished / "cpl-full/seed0", "cpu"), []
    monkeypatch.setattr(rollouts, "warn_once", warnings.append)
    for task in ("oak", None):
        model.rollout(frames_of("arm", 4), np.zeros((1, 2)), task=task)
        assert len(warnings) == (task is None)
    with pytest.raises(UserError, match="need 3 past_actions"):
        model.rollout(frames_of("arm", 4), np.zeros((1, 2)), past_actions=np.zeros((2, 2)))
    model.shape = api.ClipShape(4, 3, 3, 16, action_size=0)
    with pytest.raises(UserError, match="without actions"):
        api.WorldModelEnv(model)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["experts", "plain", "pressures"])
def test_the_environment_passes_gymnasiums_checker(request, name):
    check_env(api.WorldModelEnv(request.getfixturevalue(name)))


def test_an_episode_is_the_rollout_of_its_actions(experts):
    frames, past, moves = frames_of("crane", 2), actions_of("crane", 1), np.linspace(-1, 1, 15).reshape(5, 3)
    options = {"reward": lambda seen, action: seen.mean() + action[0], "bounds": (400, [500, 600, 700])}
    env = api.WorldModelEnv(experts, frames[::-1], **options, max_steps=5, render_mode="rgb_array")
    first, info = env.reset(options={"frames": frames, "past_actions": past})
    assert np.array_equal(first, frames[-1]) and info == {"task": "crane"}
    seen, rewards, ended, cut, _ = zip(*map(env.step, moves), strict=True)
    own = 400 + (moves + 1) * [50, 100, 150]
    assert abs(255 * experts.rollout(frames, own, past_actions=past).numpy() - seen).max() < 0.51
    assert rewards == pytest.approx(np.mean(seen, (1, 2, 3)) + own[:, 0])
    assert (any(ended), cut) == (False, (False,) * 4 + (True,))
    assert np.array_equal(env.render(), seen[-1]) and np.array_equal(env.reset()[0], frames[0])


@pytest.mark.parametrize("optimiser", ["cem", "mppi"])
def test_a_plan_nears_a_picture_that_the_model_can_reach(experts, optimiser):
    frames, past = frames_of("crane", 2), actions_of("crane", 1)
    goal = experts.rollout(frames, actions_of("crane", 1, seed=3).repeat(3, 0), past_actions=past)[-1]
    search = partial(api.plan, experts, frames, goal, past_actions=past, optimiser=optimiser)
    found, still = search(candidates=32), search(candidates=4, rounds=1, bounds=(past[0], past[0]))
    assert (found.task, found.actions.shape) == ("crane", (3, 3))
    assert np.array_equal(still.actions, past.repeat(3, 0))
    assert found.cost < still.cost / 2
    np.testing.assert_array_equal(found.frames, experts.rollout(frames, found.actions, past_actions=past))
    assert np.array_equal(search(candidates=32).actions, found.actions)


@pytest.mark.parametrize("mode", ["RGBA", "P"])
def test_an_image_counts_by_its_colours(experts, mode):
    images = [Image.fromarray(one).convert(mode) for one in frames_of("crane", 3)]
    arrays = np.stack([one.convert("RGB") for one in images])
    search = partial(api.plan, experts, past_actions=actions_of("crane", 1), candidates=4, rounds=1)
    assert search(images[:2], images[2], seed=np.int64(1)).cost == search(arrays[:2], arrays[2], seed=1).cost


def test_a_plan_leaves_a_joint_that_never_moved_in_training(experts, monkeypatch):
    rows = actions_of("hand", 50)
    rows[:, 1] = -2
    monkeypatch.setitem(experts.action_scales, "hand", ActionScale.of(3, [rows]))
    frames, tried = frames_of("hand", 2), []

    def cost(imagined, goal, actions):
        tried.append(actions.flatten(0, 1))
        return -actions.sum((1, 2))

    api.plan(experts, frames, frames[0], past_actions=rows[:1], task="hand", cost=cost, candidates=8)
    assert [len(column.unique()) > 1 for column in torch.cat(tried).T] == [True, False, True]


def test_a_standardised_plan_has_the_same_bounds_and_first_guess(pressures, plain):
    frames, tried = torch.zeros(2, 2, 10, 12), []

    def cost(imagined, goal, actions):
        tried.append(actions)
        return actions.sum((1, 2))

    search = {"cost": cost, "spread": 9, "candidates": 16, "rounds": 1, "standardised": True}
    api.plan(pressures, frames, frames[0], past_actions=[[0.5, -1.5]], **search)
    assert (tried[0].min(), tried[0].max()) == (-2, 2)
    assert tried[0][0].tolist() == [[0.5, -1.5]] * 3
    with pytest.raises(UserError, match="joined or padded"):
        api.plan(plain, pair := frames_of("arm", 2), pair[0], past_actions=np.zeros((1, 6)), **search)


def test_a_users_cost_and_bounds_are_in_the_datas_own_units(pressures):
    frames = np.random.default_rng(0).normal(1e5, 3, (2, 10, 12, 2))

    def cost(imagined, goal, actions):
        assert imagined.shape == (50, 2, 10, 12, 2)
        np.testing.assert_allclose(goal, frames[0], 0, 1e-4)
        return (actions - 20).abs().sum((1, 2))

    plan = partial(api.plan, pressures, frames, frames[0], past_actions=[[9, 9]], steps=2, candidates=50)
    highest = [[10, 11], [12, 13]]
    np.testing.assert_allclose(plan(cost=cost, bounds=(9, highest), rounds=10, hold=1).actions, highest, 0.01)
    assert np.isfinite(plan().cost)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"optimizer": "mppi"}, "optimiser"),
        ({"candidates": 1}, "candidates"),
        ({"steps": 0}, "steps"),
        ({"bounds": (1, 0)}, "bounds"),
        ({"start": actions_of("crane", 2), "steps": 3}, "start"),
        ({"cost": lambda frames, goal, actions: frames.mean()}, "each of 8"),
    ],
)
def test_a_plan_names_a_wrong_argument(experts, arguments, cause):
    frames, usual = frames_of("crane", 2), {"past_actions": actions_of("crane", 1), "candidates": 8}
    with pytest.raises(UserError, match=cause):
        api.plan(experts, frames, frames[0], **usual | arguments)
