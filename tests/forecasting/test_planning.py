"""The planner's search, its goals, and planning as a score."""

import shutil
from itertools import islice

import numpy as np
import pytest
import torch
from builders import DOCS, guide_blocks, pushers_plan, written

from cplvid import api
from cplvid.config.planning import PlannerSettings
from cplvid.core.errors import UserError
from cplvid.experiment import load_recipe
from cplvid.forecasting.planning.attempts import Attempt
from cplvid.forecasting.planning.costs import goal_distance
from cplvid.forecasting.planning.goals import goals_in
from cplvid.forecasting.planning.optimisers import Search, optimise
from cplvid.records.examples import Plans
from cplvid.records.scores import read_table

SHAPE = api.ClipShape(context=2, horizon=8, channels=3, size=32, action_size=2)
BRIEF = {"budget": "smoke", "frame_size": 16, "tasks": ["oak", "ice"], "evaluation.metrics": []}


def settings_with(**keys):
    return load_recipe("planning", keys).settings


def goals_of(lab, count, **keys):
    return list(islice(goals_in(api.LabSimulator(lab), settings_with(**keys), 32), count))


def searched(costs_of, **keys):
    search = Search(torch.zeros(4, 2), -torch.ones(2), torch.tensor([1.0, 0.3]))
    return optimise(costs_of, search, PlannerSettings(**keys), torch.Generator().manual_seed(0))


@pytest.mark.parametrize("optimiser", ["cem", "mppi"])
def test_the_search_finds_the_least_cost_within_its_bounds(optimiser):
    tried = []

    def costs_of(candidates):
        tried.append(candidates)
        return (candidates - 0.6).abs().sum((1, 2))

    best, cost = searched(costs_of, optimiser=optimiser, rounds=8)
    torch.testing.assert_close(best, torch.tensor([0.6, 0.3]).expand(4, 2), atol=0.08, rtol=0)
    assert cost == pytest.approx(float(costs_of(best[None])))
    assert torch.cat(tried)[..., 1].aminmax() == (-1, pytest.approx(0.3))


def test_holding_still_wins_a_tie_and_a_cost_that_is_no_number_loses():
    assert not searched(lambda candidates: torch.ones(len(candidates)))[0].any()
    best, _ = searched(lambda candidates: candidates[:, 0, 0].where(candidates[:, 0, 0] > 0.5, torch.nan))
    assert best[0, 0] > 0.5
    with pytest.raises(UserError, match="cost"):
        searched(lambda candidates: torch.full([len(candidates)], torch.nan))


def test_the_cost_grows_with_the_distance_of_an_object_that_does_not_touch_its_place():
    pictures = torch.zeros(4, 1, 1, 32, 32)
    for picture, left in zip(pictures, (4, 9, 14, 20), strict=True):
        picture[..., 14:18, left : left + 4] = 1
    costs = goal_distance(pictures, pictures[0, 0])
    assert costs[0] == 0
    assert (costs.diff() > 0).all()


def test_goals_start_unsolved_end_at_rest_and_belong_to_one_split():
    lab, goals = api.LabSimulator("ice"), goals_of("ice", 6)
    for goal in goals:
        lab.reset(goal.seed)
        lab.step(*goal.opening)
        assert goal.distance(lab.positions()) > lab.least_move
    for goal, later in zip(goals, goals_of("ice", 6, **{"planning.rest_steps": 80}), strict=True):
        assert goal.distance(later.positions) < lab.tolerance / 10
    assert not {goal.seed for goal in goals} & {goal.seed for goal in goals_of("ice", 6, split="val")}


def test_the_true_simulator_reaches_goals_that_holding_still_does_not():
    lab, own = api.LabSimulator("oak"), settings_with().planning
    for goal in goals_of("oak", 2, split="val"):
        attempt = Attempt(lab, goal, SHAPE, own, seed=0)
        planned, still = attempt.run(attempt.true_model, filmed=True), attempt.run(None)
        assert (planned.reached, still.reached) == (True, False)
        assert (planned.closed, still.closed) == (pytest.approx(1, abs=0.4), 0)
        assert len(planned.happened) == own.steps + 1
        assert torch.equal(planned.imagined, planned.happened)


@pytest.mark.usefixtures("no_flops")
def test_a_run_fills_the_matrix_with_its_goals_scores(tiny_data, tmp_path):
    methods = ["do-nothing", "true-simulator", "cpl-plus"]
    board = api.run("planning", methods, data=tiny_data, out=tmp_path, overrides=BRIEF).set_index("method")
    runs, goals = api.load(tmp_path), read_table(tmp_path / "true-simulator/seed0/goal_scores.csv")
    assert runs.matrix("cpl-plus").notna().to_numpy().tolist() == [[True, False], [True, True]]
    closed = goals[goals["after_task"] == "ice"]["distance_closed"]
    assert len(closed) == 2 * 2
    assert board.loc["true-simulator", "distance_closed"] == pytest.approx(closed.mean())
    assert board.loc["true-simulator", "distance_closed"] > board.loc["do-nothing", "distance_closed"] + 0.1
    # A model that foresees no change has no reason to move.
    assert board.loc["persistence", "distance_closed"] == board.loc["do-nothing", "distance_closed"]
    assert board["psnr"].isna().to_dict() == {name: name in methods[:2] for name in board.index}
    assert Plans.read(tmp_path / "cpl-plus/seed0/plans.npz").imagined.shape[:2] == (2, 13)
    with pytest.raises(UserError, match="true-simulator makes no forecasts"):
        api.TrainedModel(tmp_path / "true-simulator/seed0")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"planning.goals": 0}, "planning.goals"),
        ({"actions": False}, "actions"),
        ({"planning.simulator": "walker"}, "no simulator"),
    ],
)
def test_a_run_that_cannot_plan_is_refused_before_it_trains(tiny_data, tmp_path, keys, cause):
    with pytest.raises(UserError, match=cause):
        api.run("planning", ["do-nothing", "finetune"], data=tiny_data, out=tmp_path, overrides=BRIEF | keys)
    assert not list(tmp_path.glob("*/seed0"))


@pytest.mark.slow
def test_methods_are_ranked_in_a_users_own_simulator(cplvid, tmp_path):
    shutil.copy(DOCS.parent / "examples" / "my_simulator.py", tmp_path)
    name, options = "my_simulator:Dribble", ["--episodes=10", "--frame-size=32", "--workers=1"]
    assert not cplvid("prepare", "simulator", f"--simulator={name}", "--tasks=grass,clay", *options)[0]
    command = ["run", "planning", "--data=data/simulator", "--budget=smoke", "--methods=true-simulator,er"]
    assert "planning.simulator" in cplvid(*command)[2]
    status, printed, errors = cplvid(*command, f"--set=planning.simulator={name}")
    assert not status, errors
    board = read_table(tmp_path / "runs/planning-smoke/leaderboard.csv").set_index("method")
    assert board.loc["true-simulator", "distance_closed"] > 0.3
    assert f"{board.loc['true-simulator', 'plan_success']:.1%}" in printed


@pytest.mark.slow
@pytest.mark.usefixtures("no_flops")
def test_the_guides_ten_lines_push_a_puck_to_its_place(cplvid, tmp_path):
    written(pushers_plan(["oak"], train=range(80), test=range(1)), tmp_path / "data" / "pushers")
    command = guide_blocks("world-models.md", "sh")[0]
    code = guide_blocks("world-models.md", "python", "Planning")[0]
    shorter = ["--set=training.steps=250", "--set=planning.goals=0", "--set=evaluation.metrics=[]"]
    assert not cplvid(*command.split()[1:], *shorter)[0]
    exec(code, made := {})
    assert len([line for line in code.splitlines() if line]) == 10
    lab, wanted = made["lab"], made["wanted"]
    assert np.linalg.norm(lab.positions() - wanted, axis=1).max() < lab.tolerance
    lab.reset(7)
    assert np.linalg.norm(lab.positions() - wanted, axis=1).max() > 2 * lab.least_move
