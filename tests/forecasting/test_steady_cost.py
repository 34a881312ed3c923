"""`cpl-plus` with a shortlist, and under a limit on its bytes."""

import pytest
import torch
from builders import tiny_recipe, written

from cplvid.core.errors import UserError
from cplvid.data.clips import Context
from cplvid.data.streams import sample_clips
from cplvid.forecasting.inputs import open_for
from cplvid.forecasting.methods import find_method
from cplvid.forecasting.prediction.inference import backtests_of, drop_small_shares
from cplvid.forecasting.prediction.predictor import Predictor
from cplvid.forecasting.strategies.experts.strategy import LIVE, Experts
from cplvid.speed.footage import labs_plan

METHOD = find_method("cpl-plus", tiny_recipe().settings)


@pytest.fixture(scope="module")
def labs(tmp_path_factory):
    data = written(labs_plan(6, train=3, test=1), tmp_path_factory.mktemp("labs"))
    return open_for(tiny_recipe().settings, data).training


def learned(tasks, keys):
    """Task n's expert has n + 1 hundredths for every weight."""
    strategy = METHOD.build(tasks[0].shape, tiny_recipe({"appearance.weight": 0.25} | keys).settings)
    for task in tasks:
        strategy.begin_task(task)
        for weight in strategy.trainable():
            torch.nn.init.constant_(weight, (task.index + 1) / 100)
    return strategy


@pytest.mark.parametrize("count", [3, 6])
def test_a_shortlist_runs_as_many_experts_however_many_there_are(labs, monkeypatch, count):
    keys = {"evaluation": {"shortlist": 2, "backtests": 1, "least_weight": 0.2}, "appearance.weight": 0.25}
    predictor = Predictor.of(METHOD, learned(labs[:count], keys), count, tiny_recipe(keys).settings)
    clips, run, forecast = sample_clips(labs[:count], 8), Experts.run_expert, []
    monkeypatch.setattr(Experts, "run_expert", lambda *given: forecast.append(len(given[2])) or run(*given))
    prediction = predictor(clips.split(predictor.settings.context)[0], clips.noise)
    assert sum(forecast) == 8 * (2 + 1)
    assert prediction.task.tolist() == clips.task.tolist()


@pytest.mark.parametrize(
    ("frames", "start", "rest"),
    [(5, [5, 6, 7], [8, 9]), (2, [8], [9]), (99, [0, 1, 2, 3, 4], [5, 6, 7, 8, 9])],
)
def test_a_short_backtest_takes_the_last_frames_and_their_own_actions(frames, start, rest):
    context = Context(torch.arange(10.0).view(1, 10, 1, 1, 1), torch.arange(14.0).view(1, 14, 1))
    [(given, truth)] = backtests_of(context, 3, frames)
    assert (given.frames.flatten().tolist(), truth.flatten().tolist()) == (start, rest)
    assert given.actions.flatten().tolist() == [*start, *rest][:-1]


def test_a_short_backtest_shortens_what_the_experts_are_run_on(labs, monkeypatch):
    keys = {"context": 6, "horizon": 4, "evaluation.backtest_frames": 3}
    predictor = Predictor.of(METHOD, learned(labs[:2], {}), 2, tiny_recipe(keys).settings)
    clips, run, lengths = sample_clips(labs[:2], 2), Experts.run_expert, []

    def spy(self, slot, context, horizon, noise):
        lengths.append((context.frames.shape[1], horizon))
        return run(self, slot, context, horizon, noise)

    monkeypatch.setattr(Experts, "run_expert", spy)
    frames, actions = (one[:, :1].repeat_interleave(6, 1) for one in (clips.frames, clips.actions))
    predictor.infer(Context(frames, actions), clips.noise)
    assert lengths == [(2, 1), (2, 1)]


def test_slight_weights_go_to_the_rest_and_the_best_always_stays():
    weights = torch.tensor([[0.6, 0.3, 0.1], [0.36, 0.33, 0.31]]).T
    torch.testing.assert_close(drop_small_shares(weights, 0.2)[:, 0], torch.tensor([2 / 3, 1 / 3, 0]))
    assert drop_small_shares(weights, 0.5).T.tolist() == [[1, 0, 0], [1, 0, 0]]


@pytest.mark.parametrize(("when_full", "joined"), [("drop", 0.03), ("merge", 0.02)])
def test_at_the_limit_the_two_most_alike_become_one(labs, when_full, joined):
    limit = 2 * learned(labs[:1], {}).earlier.bytes_per_copy
    tasks = [
        type(one)(one.name, place, one.sequences, one.shape)
        for place, one in enumerate(labs[n] for n in (0, 1, 0, 2))
    ]
    strategy = learned(tasks, {"experts": {"bytes": limit, "when_full": when_full}})
    assert strategy.expert_slots() == [1, 0, 1, LIVE]
    assert sum(one.nbytes for one in strategy.earlier.buffers()) == limit
    means = [float(strategy.earlier.unpacked(slot).mean()) for slot in range(2)]
    assert means == pytest.approx([0.02, joined], abs=1e-4)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"experts.bytes": 10}, "one expert takes"),
        ({"experts.bytes": 10**9, "appearance.weight": 0}, "Set appearance.weight above 0"),
        ({"evaluation.shortlist": 2, "appearance.weight": 0}, "picks by appearance"),
    ],
)
def test_a_limit_that_cannot_work_is_refused(labs, keys, cause):
    with pytest.raises(UserError, match=cause):
        learned(labs, keys)
