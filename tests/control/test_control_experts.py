"""`cpl-plus` for control."""

import pytest
import torch
from builders import same_state
from control_builders import TINY_CONTROL, learn, learner_for, run_control

from cplvid import api
from cplvid.control.episodes import Episodes
from cplvid.control.loop import ControlLoop
from cplvid.experiment import read_result
from cplvid.records.run import RunFolder
from cplvid.records.scores import read_scores
from cplvid.runner.checkpoint import Checkpoint

# Enough for a world model to learn the colours of its lab.
TAUGHT = {"dreamer.first_updates": 40, "dreamer.world_learning_rate": 0.02, "evaluation.choice_steps": 2}


def played(learner, task, agent, label):
    return Episodes.joined(list(learner.envs.play(task, range(4), agent.policy(label, explore=False))))


@pytest.fixture(scope="module")
def taught():
    learner, then = learner_for("cpl-plus", TAUGHT), learner_for("dreamer", TAUGHT)
    learn(then, 0)
    for task in range(2):
        learn(learner, task)
    return learner, then.agents[0]


def test_it_finds_each_task_without_its_label_and_plays_as_it_did_then(taught):
    learner, first = taught
    agent = learner.agents[0]
    episodes = [played(learner, task, agent, label=1 - task) for task in range(2)]
    assert [agent.inferred_tasks(one.frames, one.actions).tolist() for one in episodes] == [[0] * 4, [1] * 4]
    assert episodes[0].actions.equal(played(learner, 0, first, 0).actions)
    assert not episodes[0].actions.equal(played(learner, 1, first, 0).actions)


def test_each_episode_has_its_own_choice_which_stands_after_the_first_steps(taught):
    learner, _ = taught
    oak, ice = (played(learner, task, learner.agents[0], 0).frames[0, 0] for task in range(2))
    act, memory = learner.agents[0].policy(0, explore=False), None
    with torch.no_grad():
        for frames in [(oak, ice)] * 2 + [(ice, oak)] * 6:
            _, memory = act(torch.stack(frames), memory)
    assert memory[-1].argmin(0).tolist() == [0, 1]


@pytest.mark.slow
def test_restarts_are_taken_over_too(tmp_path):
    runs = [
        run_control(tmp_path, one, {"restart": {"below": 99, "limit": 1}}) for one in ("dreamer", "cpl-plus")
    ]
    assert [run.read().restarts for run in runs] == [1, 1]


@pytest.mark.slow
def test_dreamers_training_is_taken_over_and_ends_as_its_own_would(tmp_path, monkeypatch):
    three = {"tasks": ["oak", "ice", "felt"]}
    own = run_control(tmp_path / "own", "cpl-plus", three)
    run_control(tmp_path / "both", "dreamer", three)
    monkeypatch.setattr(ControlLoop, "step", None)
    board = api.run(
        "control_quickstart", "cpl-plus", out=tmp_path / "both", overrides=TINY_CONTROL | three, device="cpu"
    ).set_index("method")
    taken = RunFolder.of(tmp_path / "both", "cpl-plus", 0)
    for seen in (1, 2, 3):
        ours, theirs = (Checkpoint.read(run.checkpoint_after(seen)).tensors for run in (own, taken))
        assert same_state(ours, theirs)
        assert len(ours["strategy/agents.0.shelf"]) == seen - 1
    assert read_scores(own.path).equals(scores := read_scores(taken.path))
    assert board.loc["cpl-plus", "task_accuracy"] == pytest.approx(scores["task_accuracy"][-3:].mean())
    assert board.loc["cpl-plus", "kept_bytes"] > board.loc["dreamer", "kept_bytes"]
    assert board["task_accuracy"].isna().sum() == 2
    assert not taken.drift.exists()
    assert f"{board.loc['cpl-plus', 'task_accuracy']:.0%}" in read_result(taken).remarks()[0]
