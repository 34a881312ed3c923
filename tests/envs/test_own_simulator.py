"""A user's simulator, from its class to prepared data."""

import shutil
import sys
from contextlib import closing

import numpy as np
import pytest
from builders import DOCS, guide_blocks
from control_builders import needs_simulators

from cplvid import api
from cplvid.core.errors import UserError
from cplvid.data.manifest import read_manifest
from cplvid.data.splits import index_side
from cplvid.envs.resettable.base import episode_seed, goal_seed
from cplvid.envs.resettable.catalogue import make_simulator, simulator_hash
from cplvid.envs.resettable.check import check_simulator
from cplvid.ingest.sources.dispatch import plan_for

DRIBBLE = "my_simulator:Dribble"
HEADER = "import numpy as np\nfrom my_simulator import Dribble, Simulator\nclass World(Dribble):\n"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    shutil.copy(DOCS.parent / "examples" / "my_simulator.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("cplvid.ingest.sources.simulator.opened", {})
    yield
    for name in ("my_simulator", "world", "mine"):
        sys.modules.pop(name, None)


def variant(folder, *lines):
    """Write a subclass of the example, whose first line of its own is line 4."""
    (folder / "world.py").write_text(HEADER + "".join(f"    {line}\n" for line in lines))
    return "world:World"


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["positions = Simulator.positions"], "lacks positions"),
        (["tolerance = property(lambda self: self.unset)"], "lacks tolerance"),
        (["action_size = 2.0"], "action_size 2.0"),
        (["action_size = 3"], "action_size 3.*data's is 2"),
        (["least_move = 0.01"], "least_move 0.01"),
        (["def __init__(self, task): {}[task]"], r"KeyError.*world.py, line 4"),
        (["def step(self, action):", "    1 / 0"], r"step: ZeroDivisionError.*world.py, line 5"),
        (["def render(self, size): super().render(size)"], "nothing from render"),
        (["def render(self, size): return super().render(size) / 255"], "uint8.*render.*float64"),
        (["def render(self, size): return super().render(48)"], r"\(16, 16, 3\).*\(48, 48, 3\)"),
        (["def positions(self): return self.ball"], r"objects, coordinates.*\(2,\)"),
        (["def positions(self): return [self.ball * np.nan]"], "NaN"),
        (["def policy(self, wandering): return 0.5"], r"\(2,\) from policy"),
        (["def reset(self, seed): super().reset(None)"], "not decided by its seed"),
        (
            ["pace = 1", "def step(self, action): self.pace *= 0.9; super().step(self.pace * action)"],
            "not decided by its seed",
        ),
        (
            ["def get_state(self): return self.ball", "def set_state(self, state): self.ball = state"],
            "not restored by set_state",
        ),
        (
            [
                "def step(self, action): self.boot += self.speed * action",
                "def set_state(self, state): vars(self).update(state)",
            ],
            "not restored by set_state",
        ),
        (["def outcomes(self, *given): return super().outcomes(*given)[::-1]"], "pictures from outcomes"),
    ],
)
def test_the_check_names_each_fault(tmp_path, lines, cause):
    with pytest.raises(UserError, match=cause):
        check_simulator(variant(tmp_path, *lines), "grass", 16, action_size=2)


def test_a_class_may_reuse_its_arrays_and_change_its_actions(tmp_path):
    name = variant(
        tmp_path,
        "canvas = np.zeros((16, 16, 3), np.uint8)",
        "def render(self, size): self.canvas[:] = super().render(size); return self.canvas",
        "def step(self, action): super().step(action); action *= 0",
    )
    [[theirs], [usual]] = (
        plan_for("simulator", tasks=["clay"], simulator=one, frame_size=16).recordings[0].read()
        for one in (name, DRIBBLE)
    )
    assert np.array_equal(theirs.frames, usual.frames) and np.array_equal(theirs.actions, usual.actions)
    assert None is simulator_hash("pushers") != simulator_hash(name) != simulator_hash(DRIBBLE)


def test_goals_and_both_sides_have_seeds_of_their_own():
    goals = {goal_seed("test", "a", number) for number in range(200)}
    train, test = ({episode_seed("a", side, number) for number in range(200)} for side in ("train", "test"))
    assert [{seed % 4 for seed in seeds} for seeds in (goals, train, test)] == [{1, 3}, {0}, {2}]
    assert len(every := goals | train | test) == 600 and 0 <= min(every) < max(every) < 2**32


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["simulator", "--tasks=grass"], "--simulator"),
        (["simulator", f"--simulator={DRIBBLE}"], "--tasks"),
        (["simulator", f"--simulator={DRIBBLE}", "--tasks=grass,sand"], "'sand' (my_simulator.py, line"),
        (["simulator", f"--simulator={DRIBBLE}", "--tasks=../grass"], "slash"),
        (["simulator", f"--simulator={DRIBBLE}", "--tasks=grass", "--frame-size=32x64"], "32x64"),
        (["simulator", "--simulator=pathlib:Path", "--tasks=grass"], "api.Simulator"),
        (["pushers", f"--simulator={DRIBBLE}"], "--simulator"),
    ],
)
def test_prepare_refuses_a_mistake_before_it_writes(cplvid, tmp_path, arguments, cause):
    status, _, errors = cplvid("prepare", *arguments)
    assert status and cause in " ".join(errors.split())
    assert not (tmp_path / "data").exists()


@pytest.mark.slow
def test_the_example_is_recorded_with_the_actions_that_lead_to_its_frames(cplvid, tmp_path):
    options = [f"--simulator={DRIBBLE}", "--tasks=grass,clay", "--episodes=10", "--frame-size=32"]
    status, printed, errors = cplvid("prepare", "simulator", *options, "--workers=1")
    assert not status, errors
    assert f"planning.simulator={DRIBBLE}" in printed
    manifest = read_manifest(data := tmp_path / "data" / "simulator")
    assert (manifest.frame_shape, manifest.action_size, manifest.notes) == ((32, 32, 3), 2, [])
    [_, episode] = index_side(data, manifest.tasks[1], "test")
    (simulator := make_simulator(DRIBBLE, "clay")).reset(episode_seed("clay", "test", 1))
    start = simulator.positions()
    for action, frame in zip(episode.actions.whole(), episode.frames.whole()[1:], strict=True):
        simulator.step(action)
        assert np.array_equal(simulator.render(32), frame)
    assert np.linalg.norm(simulator.positions() - start) > simulator.least_move


def test_python_names_the_class_itself():
    kind = type(make_simulator(DRIBBLE, "grass").inner)
    assert api.keys_of({"planning.simulator": kind}) == {"planning": {"simulator": DRIBBLE}}


def test_the_guide_wraps_a_gymnasium_environment(tmp_path):
    (tmp_path / "mine.py").write_text("\n\n".join(guide_blocks("extending.md", "python")))
    [episode] = plan_for("simulator", tasks=["reversed"], simulator="mine:Dot").recordings[0].read()
    assert episode.frames.shape == (24, 64, 64, 3) and np.diff(episode.frames, axis=0).any()


@needs_simulators
@pytest.mark.release
def test_the_guide_wraps_a_mujoco_environment_of_which_several_may_be_open(tmp_path):
    shutil.copy(DOCS.parent / "examples" / "mujoco_simulator.py", tmp_path / "world.py")
    with closing(make_simulator("world:Pusher", "Pusher-v5")) as simulator:
        simulator.reset(0)
        before = simulator.render(64)
        check_simulator("world:Pusher", "Pusher-v5", 64, 7)
        assert before.std() > 5 and np.array_equal(simulator.render(64), before)
