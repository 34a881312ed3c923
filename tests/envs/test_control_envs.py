import os
import subprocess
import sys
from contextlib import closing
from itertools import combinations

import gymnasium
import numpy as np
import pytest
import torch
from builders import written
from control_builders import control_recipe, needs_simulators
from gymnasium.utils.env_checker import check_env

from cplvid import api
from cplvid.config.control import EnvironmentSettings
from cplvid.control.agent import Agent
from cplvid.control.environments import EnvironmentPool
from cplvid.control.envs.suites import make_env
from cplvid.core.errors import UserError
from cplvid.envs import simulators
from cplvid.envs.base import Outcome, PixelEnv
from cplvid.envs.suites import SUITES, Suite
from cplvid.ingest.sources import simulated
from cplvid.ingest.sources.dispatch import plan_for

PLAIN = EnvironmentSettings(episode_steps=6, action_repeat=2, effects=False)
every_suite = pytest.mark.parametrize(
    "suite",
    [pytest.param(name, marks=needs_simulators if one.packages else ()) for name, one in SUITES.items()],
)


def opened(suite, task, size=32, settings=PLAIN):
    return closing(make_env(suite, task, size, settings))


def episode(env, seed):
    random = np.random.default_rng(0)
    first = env.reset(seed=seed)[0]
    steps = [env.step(random.uniform(-1, 1, env.action_size).astype(np.float32)) for _ in range(3)]
    return np.stack([first, *(step[0] for step in steps)]), [step[1] for step in steps]


@every_suite
def test_gymnasium_accepts_the_environment(suite):
    with opened(suite, SUITES[suite].stream[0]) as env:
        check_env(env, skip_render_check=True)
        assert env.reset(seed=0)[0].shape == (32, 32, 3)


@every_suite
@pytest.mark.slow
def test_each_task_shows_its_own_pictures_and_a_seed_fixes_its_episode(suite):
    seen = []
    for task in SUITES[suite].stream:
        with opened(suite, task) as env:
            frames, rewards = episode(env, 1)
            np.random.random(5)
            other, _ = episode(env, 2)
            again = episode(env, 1)
        assert np.array_equal(again[0], frames), task
        assert again[1] == rewards, task
        assert not np.array_equal(other[0], frames[0]), task
        assert not np.array_equal(frames[-1], frames[0]), task
        assert frames.std((1, 2)).mean() > 10, task
        seen.append(frames)
    assert not any(np.array_equal(a, b) for a, b in combinations(seen, 2))


@pytest.mark.parametrize(("gap", "reward"), [(0, 1), (0.15, 0.5), (0.4, 0)])
def test_the_pushers_reward_falls_with_the_gap(gap, reward):
    env = make_env("pushers", "oak")
    env.reset(seed=0)
    env.world.hand, env.world.pucks = np.array([0.2, 0.5]), np.array([[0.2 + 0.175 + gap, 0.5]])
    assert env.step(np.zeros(2))[1] == pytest.approx(reward)


class Counter(PixelEnv):
    """Shows its step, earns its action, succeeds on step 2, and ends on the step that its name gives."""

    def __init__(self, task, size, settings):
        super().__init__(size, len(task), settings)
        self.last = int(task)

    def begin(self, seed):
        self.now = 0

    def advance(self, action):
        self.now += 1
        return Outcome(float(action.sum()), self.now == 2, self.now == self.last)

    def render(self):
        return np.full((self.size, self.size, 3), self.now, np.uint8)


def test_a_repeat_adds_rewards_up_and_stops_at_the_time_limit():
    env = Counter("9", 8, EnvironmentSettings(episode_steps=5, action_repeat=3))
    env.reset()
    assert env.step(np.array([7.0]))[1:] == (3, False, False, {"success": True})
    assert env.step(np.array([0.5]))[1:] == (1, False, True, {"success": False})
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(np.array([0.5]))


def test_an_episode_lines_actions_and_rewards_up_with_the_frames_that_they_led_to():
    settings = control_recipe({"environment": {"episode_steps": 4, "action_repeat": 1}}).settings
    envs = EnvironmentPool(Suite("counters", Counter, list, ()), ["3", "99"], settings)

    def policy(frames, memory):
        return (frames[:, 0, 0, :2] + 1) / 8, ()

    [early], [whole] = envs.play(0, [0], policy), envs.play(1, [0], policy)
    assert whole.frames[0, :, 0, 0, 0].tolist() == [0, 1, 2, 3, 4]
    assert (8 * whole.actions[0, :, 1]).tolist() == [0, 1, 2, 3, 4]
    assert (8 * whole.rewards[0]).tolist() == [0, 2, 4, 6, 8]
    assert early.frames[0, :, 0, 0, 0].tolist() == [0, 1, 2, 3, 3]
    assert (8 * early.rewards[0]).tolist() == [0, 1, 2, 3, 0]  # it takes one action of the two
    assert whole.success.tolist() == [1]


@needs_simulators
@pytest.mark.parametrize(
    ("task", "gravity", "roll", "foot"),
    [
        ("walk", 0, 0, 0.05),
        ("uphill", -2.54, -15, 0.05),
        ("downhill", 2.54, 15, 0.05),
        ("nofoot", 0, 0, 0.001),
    ],
)
def test_the_walkers_differ_as_published(task, gravity, roll, foot):
    with opened("dmc", task) as env:
        model = env.inner.physics.named.model
        assert env.inner.physics.model.opt.gravity[0] == gravity
        assert model.cam_mat0["side"][0] == pytest.approx(np.cos(np.radians(roll)))
        assert np.sign(model.cam_mat0["side"][3]) == np.sign(roll)
        assert model.geom_size["right_foot"][0] == foot
        assert model.geom_size["floor"][0] == (250 if task == "walk" else 1000)


@needs_simulators
def test_our_walk_is_the_suites_own():
    with opened("dmc", "walk") as ours, opened("dmc", "walker-walk") as theirs:
        (frames, rewards), expected = episode(ours, 3), episode(theirs, 3)
    assert np.array_equal(frames, expected[0])
    assert rewards == expected[1]


@needs_simulators
@pytest.mark.slow
def test_a_stream_may_mix_bodies():
    settings = control_recipe().settings
    with EnvironmentPool(SUITES["dmc"], ["cartpole-swingup", "quadruped-walk"], settings) as envs:
        [played] = envs.play(0, [0], Agent(envs.action_size, settings).act_at_random)
    assert played.actions.shape == (1, 5, 12)
    assert played.frames.float().std() > 10


@needs_simulators
@pytest.mark.slow
def test_metaworlds_script_succeeds_upright_and_leaves_the_walker_lit():
    settings = EnvironmentSettings(episode_steps=160, action_repeat=4, effects=False)
    with opened("dmc", "walk") as walker, opened("metaworld", "button-press", 32, settings) as arm:
        before, frame = walker.reset(seed=0)[0], arm.reset(seed=0)[0].astype(int)
        successes = [arm.step(arm.scripted_action())[4]["success"] for _ in range(40)]
        assert np.array_equal(walker.reset(seed=0)[0], before)
    assert not successes[0]
    assert any(successes)
    red = frame[..., 0] - frame[..., 1] > 60  # the arm, which rises above the table
    assert red[:16].sum() > red[16:].sum()


@needs_simulators
def test_effects_change_the_pixels():
    shots = []
    for effects in (True, False):
        with opened("dmc", "walk", 64, EnvironmentSettings(effects=effects)) as env:
            shots.append(env.reset(seed=0)[0].astype(int))
    assert 0 < np.abs(shots[0] - shots[1]).mean() < 30


@needs_simulators
@pytest.mark.release
def test_an_optimiser_can_be_made_after_a_simulator_and_the_process_ends_quietly():
    code = (
        "from cplvid.control.envs.suites import make_env; env = make_env('dmc', 'walk'); env.reset();"
        "import torch; torch.optim.Adam([torch.zeros(1, requires_grad=True)]); env.close()"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False)


def test_without_the_extra_the_message_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setattr(simulators, "find_spec", lambda name: None)
    for attempt in (lambda: api.run("dmc", out=tmp_path), lambda: plan_for("metaworld")):
        with pytest.raises(UserError, match=r'pip install ".\[control\]"'):
            attempt()


@needs_simulators
@pytest.mark.parametrize(
    ("suite", "task", "steps", "message"),
    [
        ("dmc", "uphil", 9, "Did you mean 'uphill'"),
        ("metaworld", "hammer-v3", 9, "Did you mean 'hammer'"),
        ("metaworld", "hammer", 501, "end after 500 steps"),
        ("atari", "pong", 9, "pushers, dmc, metaworld"),
    ],
)
def test_a_mistake_is_named(suite, task, steps, message):
    with pytest.raises(UserError, match=message):
        make_env(suite, task, 32, EnvironmentSettings(episode_steps=steps))


@needs_simulators
@pytest.mark.parametrize(("name", "task", "actions"), [("walker", "uphill", 6), ("metaworld", "hammer", 4)])
@pytest.mark.release
def test_recorded_episodes_are_a_forecasting_stream_whose_actions_lead_to_its_frames(
    tmp_path, name, task, actions
):
    data = written(plan_for(name, tasks=[task], episodes=1), tmp_path)
    stream = api.stream(f"{name}_forecast", data=data)
    assert (stream.task_names, stream.shape.action_size, stream.scored_clips) == ([task], actions, 4)
    clip = stream.scored[0].read(stream.scored[0].windows[:1], 0)
    with opened(simulated.RECORDED[name].suite.name, task, 64, simulated.SETTINGS) as env:
        frames = [env.reset(seed=simulated.stable_seed("recorded", task, "test", 0))[0]]
        frames += [env.step(action)[0] for action in clip.actions[0].numpy()]
    assert torch.equal(api.to_uint8(clip.frames[0]), torch.from_numpy(np.stack(frames)).movedim(-1, 1))


def test_episodes_sets_a_simulated_streams_size():
    sides = [one.side for one in plan_for("pushers", tasks=["oak"], episodes=6).recordings]
    assert sides == ["train"] * 6 + ["test"] * 2
    with pytest.raises(UserError, match="take --episodes"):
        plan_for("kth", episodes=6)


@needs_simulators
@pytest.mark.release
def test_a_machine_that_cannot_render_is_told_what_to_install(tmp_path):
    command = [sys.executable, "-m", "cplvid.run", "dmc", "--out", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"MUJOCO_GL": "off"})
    assert (done.returncode, "libegl1" in done.stderr, "Traceback" in done.stderr) == (1, True, False)


@needs_simulators
@pytest.mark.parametrize(("suite", "task"), [("dmc", "walk"), ("metaworld", "window-open")])
@pytest.mark.release
def test_coarse_shapes_change_the_pictures_a_little_and_the_physics_not_at_all(suite, task):
    played, triangles = [], []
    for coarse in (False, True):
        settings = EnvironmentSettings(
            episode_steps=90, action_repeat=30, effects=False, coarse_shapes=coarse
        )
        with opened(suite, task, 32, settings) as env:
            played.append(episode(env, 0))
            triangles.append(env.camera.physics.model.mesh_facenum.sum())
    assert played[0][1] == played[1][1]
    assert 0 < np.abs(played[0][0].astype(int) - played[1][0]).mean() < 3
    assert triangles[1] <= triangles[0] / 4
