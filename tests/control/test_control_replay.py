"""The replay of `cpl-imitate` and of `dreamer-er`."""

import pytest
import torch
from builders import same_state
from control_builders import learn, learner_for, on_second_task, run_control, stop_at

from cplvid.control.agent import total
from cplvid.core.errors import UserError
from cplvid.records.run import RunFolder
from cplvid.runner.checkpoint import Checkpoint

THREE = {"tasks": ["oak", "ice", "felt"]}
EPISODE_BYTES = 5 * (3 * 16 * 16 + 4 * 2 + 4) + 8  # five frames, actions and rewards, and the task


def played(learner, task):
    learner.begin(learner.schedule[task])
    learner.collect(range(task, task + 1), learner.collection.updates - 1)
    return learner.state.buffer


def imitation_terms(agent):
    dream = agent.dream()
    return agent.world_imitation(dream) | agent.actor_imitation(dream)


def test_the_first_task_is_learned_as_cpl_base_learns_it():
    ours, base = learner_for("cpl-imitate"), learner_for("cpl-base")
    assert learn(ours, 0) == learn(base, 0)
    assert same_state(ours.agents[0].actor.state_dict(), base.agents[0].actor.state_dict())


def test_imitation_is_zero_until_a_part_moves_and_then_names_that_part():
    agent, _ = on_second_task("cpl-imitate")
    world = agent.world
    assert all(term.abs().max() < 1e-4 for term in imitation_terms(agent).values())
    for part, expected in (
        (agent.actor, {"actor"}),
        (world.decoder, {"frame"}),
        (world.reward_head, {"reward"}),
        (world.prior, {"prior"}),
        (world.encoder, {"posterior"}),
        (world.gru, {"memory", "prior", "posterior"}),
    ):
        before = {name: weight.clone() for name, weight in part.state_dict().items()}
        part.load_state_dict({name: one + 0.3 * torch.randn_like(one) for name, one in before.items()})
        terms = imitation_terms(agent)
        assert {name.removeprefix("replay_") for name in terms if terms[name].max() > 1e-4} == expected
        part.load_state_dict(before)


def test_nothing_is_maximised_on_an_earlier_task():
    agent, loop = on_second_task("cpl-imitate")
    total(agent(agent.sample(loop.buffer, 4))["actor"]).backward()
    earlier, new = agent.actor.head.hidden[0].film.table.rows.grad.abs().amax((1, 2))
    assert earlier < 1e-6 < new


@pytest.mark.slow
def test_imitation_keeps_the_earlier_actor_where_fine_tuning_moves_it():
    def drift(weight):
        keys = {
            "imitation.actor_weight": weight,
            "dreamer": {"first_updates": 15, "actor_learning_rate": 0.003},
        }
        agent, loop = on_second_task("cpl-imitate", keys)
        for step in range(loop.steps):
            loop.step(step)
        states, task = agent.kept_states[0].float(), torch.tensor([0])
        return (agent.actor(states, task).centre - agent.frozen_actor(states, task).centre).abs().mean()

    assert drift(2) < drift(0) / 3


def test_dreams_start_from_the_better_episodes_of_every_earlier_task(monkeypatch):
    agent = (learner := learner_for("cpl-imitate", THREE)).agents[0]
    monkeypatch.setattr(agent.world, "filtered", lambda one: one.rewards[..., None].expand(-1, -1, 20))
    for task in range(2):
        buffer = played(learner, task)
        buffer.rewards[:6] = 10 * task + torch.tensor([3.0, 5, 0, 1, 4, 2])[:, None]
        learner.end(learner.schedule[task])
    monkeypatch.undo()
    learner.begin(learner.schedule[2])
    dreams = [agent.dream() for _ in range(5)]
    starts = {
        (int(task), int(state[0]))
        for one in dreams
        for task, state in zip(one.task, one.before[0], strict=True)
    }
    assert starts == {(0, 3), (0, 4), (0, 5), (1, 13), (1, 14), (1, 15)}


@pytest.mark.parametrize(("room", "shares"), [(1, [1]), (7, [3, 2, 2]), (99, [6, 6, 6])])
def test_er_shares_its_bytes_among_the_tasks_and_keeps_whole_real_episodes(room, shares):
    limit = room * EPISODE_BYTES + 100
    learner, real = learner_for("dreamer-er", THREE | {"er.max_bytes": limit}), set()
    for task in range(3):
        real |= {(task, one.numpy().tobytes()) for one in played(learner, task).frames}
        learner.end(learner.schedule[task])
    kept = learner.agents[0].kept_episodes
    assert kept.task.bincount().tolist() == shares
    assert sum(part.nbytes for part in kept.buffers()) <= limit
    own = {(int(task), one.numpy().tobytes()) for task, one in zip(kept.task, kept.frames, strict=True)}
    assert own <= real
    assert len(own) == sum(shares)


def test_ers_old_sequences_join_a_whole_real_batch():
    agent, loop = on_second_task("dreamer-er", {"dreamer.batch_size": 4})
    [batch] = agent.batches(loop.buffer, 0)
    assert batch.task.tolist() == [1, 1, 1, 1, 0, 0]


def test_by_default_er_has_room_for_a_fifth_of_a_tasks_episodes():
    assert learner_for("dreamer-er", {"experience.steps": 200}).agents[0].room == 10  # of 50


def test_a_limit_below_one_episode_is_refused():
    with pytest.raises(UserError, match=f"takes {EPISODE_BYTES} bytes"):
        learner_for("dreamer-er", {"er.max_bytes": EPISODE_BYTES - 1})


@pytest.mark.parametrize("method", ["cpl-imitate", "dreamer-er"])
@pytest.mark.slow
def test_a_stopped_run_resumes_with_what_it_kept(tmp_path, monkeypatch, method):
    whole = run_control(tmp_path / "whole", method)
    stop_at(monkeypatch, 10)
    with pytest.raises(KeyboardInterrupt):
        run_control(tmp_path / "stopped", method)
    run_control(tmp_path / "stopped", method)
    runs = whole, RunFolder.of(tmp_path / "stopped", method, 0)
    assert same_state(*(Checkpoint.read(run.checkpoint_after(2)).tensors for run in runs))
