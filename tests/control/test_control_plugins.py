"""A user's environments, agents and strategies, starting with those of the guide."""

import gc
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from builders import guide_blocks
from control_builders import TINY_CONTROL, needs_simulators
from gymnasium import spaces

from cplvid import api
from cplvid.config.control import EnvironmentSettings
from cplvid.control.envs.suites import make_env
from cplvid.control.methods import find_method
from cplvid.core.errors import UserError
from cplvid.envs.custom import control_of
from cplvid.envs.suites import find_suite
from cplvid.records.scores import read_table
from cplvid.runner.checkpoint import Checkpoint


@pytest.fixture
def guide(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text("\n\n".join(guide_blocks("extending.md", "python")))
    Path("mine.yaml").write_text(*guide_blocks("extending.md", "yaml", "An environment"))
    yield
    sys.modules.pop("mine", None)


@pytest.mark.slow
def test_the_guides_methods_are_ranked_on_the_guides_environment(cplvid, guide):
    options = ["--budget=smoke", "--device=cpu", "--set=experience.steps=36", "--set=options.episodes=3"]
    status, _, errors = cplvid("run", "mine.yaml", *options)
    assert not status, errors
    assert "does not repeat" not in errors
    board = read_table(Path("runs/mine-smoke/leaderboard.csv")).set_index("method")
    assert set(board.index) == {"random", "dreamer", "cpl-plus", "mine:Rehearse", "mine:Greedy"}
    assert board["success"].notna().all()
    run = Path("runs/mine-smoke/mine.Rehearse/seed0")
    kept = Checkpoint.read(run / "checkpoints/after-2.safetensors").tensors["strategy/agents.0.kept.task"]
    assert kept.tolist() == [0, 0, 0, 1, 1, 1]
    assert not cplvid("evaluate", run, "--device=cpu")[0]
    assert (run / "rescored/scores.csv").read_text() == (run / "scores.csv").read_text()


@pytest.mark.slow
def test_the_guides_strategy_leaves_cpl_its_replay_and_its_generator(guide):
    keys = {"budget": "smoke", "experience.steps": 36, "cpl.every": 1}
    api.run("mine.yaml", "cpl-full+mine:Rehearse", out="out", overrides=keys, device="cpu")
    last = read_table(Path("out/cpl-full+mine.Rehearse/seed0/log.csv")).iloc[-1]
    assert last[["replay_frame", "backdrop"]].notna().all()


@pytest.mark.release
def test_the_guides_agent_learns_the_guides_environment(guide):
    keys = {"tasks": ["reversed"], "experience.steps": 2400}
    board = api.run("mine.yaml", "mine:Greedy", overrides=keys, device="cpu").set_index("method")
    assert board.loc["mine:Greedy", "return"] > board.loc["random", "return"] + 6


def test_the_fingerprint_follows_the_environment_and_not_the_agents_beside_it(guide):
    prints, text = [], Path("mine.py").read_text()
    for old, new in (("", ""), ("0.002", "0.00025"), ("1 - gap", "10 - gap")):
        Path("mine.py").write_text(text.replace(old, new))
        sys.modules.pop("mine", None)
        prints.append(find_suite("mine:make").fingerprint())
    assert prints[0] == prints[1] != prints[2]


@pytest.mark.parametrize(
    ("space", "values", "expected"),
    [
        (spaces.Box(np.float32([0, -2]), np.float32([10, 2])), [0.5, -1], [7.5, -2]),
        (spaces.Box(0, 4, (), np.int64), [0.4], 3),
        (spaces.Discrete(3, start=-1), [0, -1, 0.2], 1),
        (spaces.MultiBinary(2), [0.1, -0.1], [1, 0]),
        (spaces.MultiDiscrete([2, 3], start=[0, 5]), [0, 1, 0, 0, 1], [1, 7]),
        (spaces.Tuple([spaces.Discrete(2), spaces.Discrete(2)]), [1, 0, 0, 1], (0, 1)),
        (spaces.Dict(a=spaces.Discrete(2), b=spaces.Box(0, 2)), [0, 1, 0], {"a": 1, "b": [1]}),
    ],
)
def test_the_agents_values_become_an_action_of_any_space(space, values, expected):
    size, read = control_of(space)
    np.testing.assert_equal(action := read(np.float32(values)), expected)
    assert (size, space.contains(action)) == (len(values), True)


class Faulty(gymnasium.Env):
    """Its task names its fault. With none, it is half white, pays 1 a step, and falls over on the third."""

    def __init__(self, task, render_mode):
        self.fault, self.shade = task, 255
        self.action_space = spaces.Box(-np.inf, 1) if task == "unbounded" else spaces.Discrete(2)
        if task == "raises":
            raise KeyError(task)

    def reset(self, seed=None, options=None):
        self.now, self.shade = 0, self.shade - (self.fault == "unseeded")
        self.lucky = self.fault != "sometimes" or seed % 2
        return 0, {}

    def step(self, action):
        self.now += 1
        reward, over = np.nan if self.fault == "nan" else np.ones(1), self.now == 3
        return (
            0,
            reward,
            over and self.fault != "short",
            over,
            {"is_success": True} if over and self.lucky else {},
        )

    def render(self):
        picture = np.zeros((40, 100, 3), float if self.fault == "floats" else np.uint8)
        picture[:, :50] = self.shade
        return None if self.fault == "blind" else picture


def run_on(task, out, data=f"{__name__}:Faulty"):
    keys = TINY_CONTROL | {"evaluation.episodes": 12, "data": data, "tasks": task and [task]}
    return api.run("control_quickstart", "random", out=out, overrides=keys, device="cpu")


def test_an_episode_that_ends_early_keeps_its_return_and_its_whole_picture(tmp_path):
    assert run_on("sound", tmp_path)[["return", "success"]].values.tolist() == [[3, 1]]
    with make_env(f"{__name__}:Faulty", "sound", 8, EnvironmentSettings()) as env:
        assert env.reset()[0][..., 0].tolist() == [[255] * 4 + [0] * 4] * 8


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (None, "Name in `tasks`"),
        ("raises", r"failed: KeyError: 'raises' \(test_control_plugins.py, line"),
        ("unbounded", "bounded Box"),
        ("short", "episode_steps to 3 or less"),
        ("nan", "a reward of nan"),
        ("floats", "it gave float64 of shape"),
        ("blind", "it gave nothing"),
    ],
)
def test_a_faulty_environment_is_refused_before_anything_is_written(tmp_path, task, message):
    with pytest.raises(UserError, match=message):
        run_on(task, tmp_path)
    assert not any(tmp_path.iterdir())


def test_a_success_that_is_not_reported_is_a_failure(tmp_path):
    assert 0 < run_on("sometimes", tmp_path)["success"].item() < 1


@needs_simulators
@pytest.mark.slow
def test_gymnasiums_mujoco_tasks_keep_their_pictures_apart():
    def opened(task):
        return make_env("gymnasium:make", task, 32, EnvironmentSettings(episode_steps=8))

    with opened("Reacher-v5") as alone:
        expected = alone.reset(seed=1)[0]
    with opened("Reacher-v5") as arm:
        with opened("InvertedPendulum-v5"):
            beside = arm.reset(seed=1)[0]
        gc.collect()
        assert np.array_equal(arm.reset(seed=1)[0], expected)
    assert np.array_equal(beside, expected)
    assert expected.std() > 10


def test_a_time_limit_that_random_play_never_reaches_is_refused_at_once():
    with pytest.raises(UserError, match="episode_steps to 500 or less"):
        make_env("gymnasium:make", "CartPole-v1")


def test_a_kept_buffer_stays_on_the_host():
    assert torch.nn.Sequential(api.EpisodeBuffer(2, 8, 1)).to("meta")[0].frames.is_cpu


def test_an_environment_that_ignores_its_seed_is_pointed_out(tmp_path, capsys):
    run_on("unseeded", tmp_path)
    assert "does not repeat an episode" in capsys.readouterr().err


def test_gymnasiums_own_maker_is_taken(tmp_path, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("lab/Fall-v0", Faulty, kwargs={"task": "sound"})
    spec.disable_env_checker = True
    monkeypatch.setattr(Faulty, "metadata", {"render_modes": ["rgb_array"]})
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    assert run_on(spec.id, tmp_path, "gymnasium:make")["return"].tolist() == [3]


class Idle(api.Agent):
    def policy(self, task, explore):
        return lambda frames, memory: (torch.zeros(len(frames), self.action_size, device=self.device), ())


class OneAction(api.Agent):
    def policy(self, task, explore):
        return lambda frames, memory: (torch.zeros(self.action_size), ())


class Marks(api.AgentStrategy):
    def forward(self, batch):
        losses = super().forward(batch)
        losses["critic"]["mark"] = torch.ones(())
        return losses


class Doubles(api.AgentStrategy):
    def forward(self, batch):
        losses = super().forward(batch)
        losses["critic"]["mark"] = 2 * losses["critic"]["mark"]
        return losses


class KeepsAList(api.AgentStrategy):
    old = ()

    def end_task(self, task, buffer):
        self.old = [self.sample(buffer, 2)]

    def batches(self, buffer, step):
        yield from self.old or super().batches(buffer, step)


class AddsAModule(api.AgentStrategy):
    def begin_task(self, task):
        self.late = torch.nn.Linear(1, 1)


class NoSuper(api.AgentStrategy):
    def end_task(self, task, buffer):
        pass


class Modal(api.AgentStrategy):
    def forward(self, batch):
        assert self.training
        return super().forward(batch)

    def policy(self, task, explore):
        assert not self.training
        return super().policy(task, explore)


class Misnames(api.AgentStrategy):
    def forward(self, batch):
        return {"wrld": super().forward(batch)["world"]}


def run_method(method, out):
    return api.run("control_quickstart", [method], out=out, overrides=TINY_CONTROL, device="cpu")


def test_strategies_stack_on_a_built_in_agent(tmp_path):
    run_method({"name": ("curl-ewc", Marks, Doubles, Modal), "as": "stack"}, tmp_path)
    log = read_table(tmp_path / "stack/seed0/log.csv")
    assert (set(log["mark"]), log["critic_ewc"].max() > 0) == ({2}, True)


def test_an_agent_with_no_weights_is_only_scored(tmp_path):
    assert run_method(Idle, tmp_path)["real_steps"].tolist() == [0, 0]


def test_a_strategy_on_cpl_plus_trains_for_itself():
    assert find_method(f"cpl-plus+{__name__}:Marks").trains_as is None


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (OneAction, r"shape \(1, 2\), and not \(2,\)"),
        (KeepsAList, "learns or acts differently"),
        (AddsAModule, "Make every module in __init__"),
        (("cpl-plus", NoSuper), "end_task does not call super"),
        (Misnames, "'wrld', which is not among"),
        (Doubles, r"KeyError: 'mark' \(test_control_plugins.py, line"),
        (Faulty, "subclass of cplvid.api.Agent"),
        (("dreamer", Idle), "subclass of cplvid.api.AgentStrategy"),
        (("single", Marks), "takes no strategy"),
        ((Idle, "ewc"), "ewc is not module:Class"),
        ((Marks, Marks), "cannot be stacked"),
    ],
)
def test_a_faulty_method_is_refused_before_anything_is_written(tmp_path, method, message):
    with pytest.raises(UserError, match=message):
        run_method(method, tmp_path)
    assert not any(tmp_path.iterdir())
