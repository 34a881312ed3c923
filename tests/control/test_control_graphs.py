"""An agent's update as one graph, on episodes that stay on the device."""

import pytest
import torch
from control_builders import learner_for
from tiers import tiered

from cplvid.control.buffer import DeviceEpisodes, EpisodeBuffer
from cplvid.control.episodes import Sequences
from cplvid.control.learner import ControlLearner
from cplvid.core.errors import Diverged

CPU = torch.device("cpu")
KEYS = {"cpl.every": 2, "dreamer.cool_down": 1, "dreamer.target_every": 2, "dreamer.first_updates": 2}


@pytest.fixture(autouse=True)
def graphs_as_asked(monkeypatch):
    monkeypatch.setattr(ControlLearner, "speed", lambda learner: learner.settings.speed)


def second_loop(method, keys, device=CPU):
    """The first task has episodes, but no update."""
    learner = learner_for(method, KEYS | keys)
    for task in (0, 1):
        learner.begin(learner.schedule[task])
        learner.collect(range(task, task + 1), 0)
        if not task:
            learner.end(learner.schedule[0])
    learner.agent_for(1).to(device)
    return learner.loop(learner.schedule[1])


@pytest.mark.parametrize(
    ("method", "room"),
    tiered(
        [("dreamer", None), ("cpl-full", None), ("curl", 0), ("cpl-imitate", None), ("dreamer-er", None)],
        slow=[("cpl-full", None), ("curl", 0)],
        quick=[("dreamer", None)],
    ),
)
def test_one_replay_an_update_trains_as_plain_updates_do(graphs, method, room):
    plain, graphed = (
        second_loop(method, {"speed.cuda_graphs": on, "speed.resident_bytes": room}) for on in (False, True)
    )
    before = len(graphed.buffer)
    ours, theirs = ([loop.step(step) for step in range(5)] for loop in (graphed, plain))
    assert ours == [[pytest.approx(losses, rel=1e-3, abs=1e-6) for losses in step] for step in theirs]
    assert [*ours[-1][-1]] == [*theirs[-1][-1]]
    torch.testing.assert_close(graphed.agent.state_dict(), plain.agent.state_dict(), atol=1e-4, rtol=0)
    assert not graphed.launcher.trials.failed
    assert sum(graph.replays for graph in graphs) == 5 + len(graphed.launcher.recordings)
    assert len(graphed.buffer) > before
    assert graphed.buffer.resident == (room is None)


@pytest.mark.parametrize(
    "method",
    tiered(
        ["dreamer", "cpl-full", "cpl-plus", "cpl-imitate", "dreamer-er", "dreamer-ewc", "curl-ewc"],
        slow=["dreamer"],
    ),
)
def test_an_update_reads_nothing_back_from_the_device(method):
    # The meta device holds no numbers, so reading one fails.
    loop = second_loop(method, {"cpl.every": 1}, torch.device("meta"))
    loop.launcher.trials.failed["cuda_graphs"] = "so that every step's Python runs"
    loop.collect = lambda step: {}
    *_, losses = loop.step(1)
    assert loop.buffer.frames.is_meta
    with pytest.raises(NotImplementedError, match="meta"):
        dict(losses)


def test_the_update_that_diverged_is_named_though_acting_fails_first(graphs):
    loop = second_loop("dreamer", {})
    loop.step(0)
    loop.buffer.rewards.fill_(torch.nan)
    loop.step(1)
    with pytest.raises(Diverged, match="at update 2 "):
        loop.step(loop.steps - 1)


def test_the_devices_episodes_follow_a_ring_that_wraps():
    host = EpisodeBuffer(4, 2, 1, capacity=5)
    device = DeviceEpisodes(host, CPU, limit=10**6)
    for count in (2, 2, 3, 7):
        frames = torch.randint(256, (count, 4, 3, 2, 2), dtype=torch.uint8)
        host.add(Sequences(frames, torch.randint(9, (count,)), torch.rand(count, 4, 1), torch.rand(count, 4)))
        device.catch_up()
        samples = []
        for buffer in (host, device):
            torch.manual_seed(count)
            samples.append(buffer.sample(32, 3, lead=1).tensors())
        assert all(map(torch.equal, *samples))
