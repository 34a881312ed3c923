"""Action ranking and action recovery, on a dot whose true model is known."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from builders import built, evaluator_for, tiny_recipe, written

from cplvid.core.errors import UserError
from cplvid.forecasting import benchmark
from cplvid.forecasting.evaluation.matrix import MatrixScorer
from cplvid.forecasting.inputs import open_for
from cplvid.forecasting.metrics.action_space import ActionSpace, report_position_columns
from cplvid.forecasting.metrics.actions import moving_clips
from cplvid.forecasting.models.base import Forecaster, Rollout
from cplvid.ingest.plan import FrameSequence, Plan, Recording

NAMES = ["action_ranking", "action_recovery"]
KEYS = {"context": 2, "horizon": 4, "evaluation.metrics": NAMES, "standardise_actions": True}
GRID = torch.linspace(-1, 1, 16)
FRAMES = 24


def dot(places):
    """Draw a blurred dot at each of the places (..., 2). Shape (..., 1, 16, 16)."""
    x, y = places[..., 0, None, None], places[..., 1, None, None]
    return (-((GRID - x) ** 2 + (GRID[:, None] - y) ** 2) / 0.05).exp()[..., None, :, :]


def episode(task, number):
    """Both kinds are smooth and centred on zero. The third column never changes, and episode 0 is still."""
    random = np.random.default_rng(number)
    phases = random.uniform(0.15, 0.45, 2) * np.arange(FRAMES)[:, None] + random.uniform(0, 7, 2)
    places = torch.tensor(0.5 * np.sin(phases) * (number > 0), dtype=torch.float32)
    actions = places[1:] if task == "targets" else places.diff(dim=0)
    frames = (255 * dot(places)).round().byte().movedim(1, -1).numpy()
    return [FrameSequence(frames, np.pad(actions.numpy(), ((0, 0), (0, 1)), constant_values=5), 0, False)]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    recordings = [
        Recording(task, "test" if number < 5 else "train", f"{task}{number}", partial(episode, task, number))
        for task in ("targets", "velocities")
        for number in range(11)
    ]
    return written(Plan("dots", {"targets": 9, "velocities": 9}, recordings), tmp_path_factory.mktemp("dots"))


def opened(data, task, keys=None):
    settings = tiny_recipe(KEYS | {"tasks": [task]} | (keys or {})).settings
    return settings, open_for(settings, data)


class Oracle(Forecaster):
    def __init__(self, task, scale):
        super().__init__()
        self.task, self.mean, self.std = task, torch.tensor(scale.mean[:2]), torch.tensor(scale.std[:2])

    def forward(self, frames, actions, task, horizon, noise):
        ahead = actions[:, frames.shape[1] - 1 :, :2][:, :horizon] * self.std + self.mean
        last = frames[:, -1:, 0] / frames[:, -1:, 0].sum((2, 3), keepdim=True)
        place = torch.stack([(last * GRID).sum((2, 3)), (last * GRID[:, None]).sum((2, 3))], dim=2)
        return Rollout(dot(ahead if self.task == "targets" else place + ahead.cumsum(1)))


class Blind(Oracle):
    """It draws noise, and rounds differently for each place in a batch."""

    def forward(self, frames, actions, task, horizon, noise):
        rounding = 1e-8 * torch.arange(len(frames)).view(-1, 1, 1, 1, 1)
        return Rollout(frames[:, -1:] / 2 + 0.1 * noise.uniform("grain", horizon, 1, 16, 16) + rounding)


def scored(data, task, model=Oracle, keys=None, change=lambda task: task):
    settings, stream = opened(data, task, keys)
    strategy = built("cpl-base", stream.shape, settings)
    strategy.model = model(task, stream.action_scales[task])
    return replace(evaluator_for(strategy, [task], settings), last_row=True).score(change(stream.scored[0]))


@pytest.mark.parametrize("task", ["targets", "velocities"])
def test_the_true_model_wins_and_one_that_ignores_actions_scores_chance(data, task):
    oracle, blind = (scored(data, task, model) for model in (Oracle, Blind))
    assert oracle.summary["action_ranking"] == 1 and oracle.summary["action_recovery"] > 0.85
    assert [blind.summary[name] for name in NAMES] == [1 / 16, 0]
    assert blind.summary["action_ranking_se"] == 0 < oracle.summary["action_recovery_se"]
    clips = oracle.details["clip_scores.csv"]
    assert clips["action_ranking"].isna().tolist() == (clips["source"] == f"{task}0").tolist()


def test_a_model_that_moves_the_wrong_way_is_worse_than_none(data):
    def backwards(task, scale):
        return Oracle(task, scale.model_copy(update={"std": [-one for one in scale.std]}))

    summary = scored(data, "velocities", backwards).summary
    assert summary["action_ranking"] == 0 and summary["action_recovery"] < -0.5


@pytest.mark.parametrize("standardise", [True, False])
def test_smooth_velocities_are_told_from_targets_around_zero(data, standardise):
    keys = {"standardise_actions": standardise}
    targets, velocities = (opened(data, task, keys)[1].scored[0] for task in ("targets", "velocities"))
    assert ActionSpace(targets).positions.tolist() == [True, True, True]
    assert ActionSpace(velocities).positions.tolist() == [False, False, True]
    assert ActionSpace(targets, [2]).positions.tolist() == [False, True, False]


@pytest.mark.parametrize("columns", [{"targest": [1]}, {"targets": [4]}])
def test_position_columns_that_the_data_lacks_are_refused(data, columns):
    stream = opened(data, "targets")[1]
    with pytest.raises(UserError, match="position_columns"):
        report_position_columns(stream, columns)


def test_distractors_start_at_the_clips_pose_and_move_about_as_much(data):
    task = opened(data, "targets")[1].scored[0]
    space = ActionSpace(task)
    gaps, of_any, step = [], [], space.pooled.diff(dim=1).abs().max()
    for window in (task.windows[index] for index in moving_clips(space)):
        own, others = space.read([window]), space.distractors(window, 15)
        assert (others[:, :1] == own[:, :1]).all() and others.diff(dim=1).abs().max() <= step + 1e-6
        assert (others >= space.low).all() and (others <= space.high).all()
        assert len(others.unique(dim=0)) >= 13  # those of the still episode are alike
        gaps.append((space.motion(others) - space.motion(own)).abs().mean())
        of_any.append((space.motion(space.pooled) - space.motion(own)).abs().mean())
    assert sum(gaps) < 0.7 * sum(of_any)


def test_joined_halves_shift_together_and_padding_stays_zero(data):
    task = opened(data, "targets")[1].scored[0]
    scale = task.windows[0].sequence.scale.doubled()
    scale = scale.model_copy(update={"std": [*scale.std[:3], 2.0, 3.0, 4.0]})
    windows = [one._replace(sequence=replace(one.sequence, scale=scale)) for one in task.windows]
    task = replace(task, windows=windows, shape=replace(task.shape, action_size=8))
    space = ActionSpace(task)
    others = space.distractors(windows[-1], 15)
    torch.testing.assert_close(others[:, :, 0], others[:, :, 1], atol=1e-6, rtol=0)
    assert not space.for_model(others)[..., 6:].any()
    true = task.read(windows[-1:], 0).actions[:, 1:]
    torch.testing.assert_close(space.for_model(space.read(windows[-1:])), true)


def test_a_copy_of_the_true_actions_is_no_distractor(data):
    def with_copies(task):
        copies = [replace(one, source=f"copy of {one.source}") for one in task.held_out]
        return replace(task, held_out=[*task.held_out, *copies])

    keys = {"evaluation.metrics": NAMES[:1]}
    assert scored(data, "velocities", keys=keys, change=with_copies).summary["action_ranking"] == 1


def test_one_episode_has_no_ranking_even_from_two_cameras(data):
    def alone(task):
        own = task.held_out[1]
        windows = [window for window in task.windows if window.sequence.source == own.source]
        return replace(task, windows=windows, held_out=[own, replace(own, source=f"{own.source}#cam1")])

    summary = scored(data, "targets", change=alone).summary
    assert math.isnan(summary["action_ranking"]) and summary["action_recovery"] > 0.8


def test_a_clip_is_ranked_alike_whichever_others_are_scored(data):
    def weak(task, scale):
        return Oracle(task, scale.model_copy(update={"std": [scale.std[0] / 2, 0.0]}))

    def ranked(keys):
        clips = scored(data, "velocities", weak, {"evaluation.metrics": NAMES[:1]} | keys).details
        return clips["clip_scores.csv"].set_index(["source", "first_frame"])["action_ranking"].dropna()

    whole, few = ranked({}), ranked({"evaluation.max_clips": 4})
    assert 0 < whole.mean() < 1 and len(few) == 3 and few.equals(whole[few.index])


@pytest.mark.parametrize("keys", [{"evaluation.shuffle_actions": True}, {"actions": False}])
def test_both_are_blank_without_the_true_actions(data, keys):
    settings, stream = opened(data, "targets", keys)
    evaluator = evaluator_for(built("persistence", stream.shape, settings), ["targets"], settings)
    summary = replace(evaluator, last_row=True).score(stream.scored[0]).summary
    assert all(math.isnan(summary[name]) for name in NAMES)


@pytest.mark.parametrize(("method", "early"), [("persistence", [1, 1]), ("cpl-base", [1, 0])])
def test_ranking_fills_the_diagonal_and_recovery_the_last_row(data, method, early):
    settings = tiny_recipe(KEYS | {"evaluation.max_clips": 2}).settings
    stream = open_for(settings, data)
    matrix = MatrixScorer(stream.scored, stream.task_names, "all")
    evaluator = evaluator_for(built(method, stream.shape, settings), stream.task_names, settings)
    rows = [matrix.row(evaluator, visits, lambda clips: None).values() for visits in (1, 2)]
    ranking, recovery = (
        [[math.isfinite(cell.summary[name]) for cell in row] for row in rows] for name in NAMES
    )
    assert ranking == [early, [1, 1]] and recovery == [[0, 0], [1, 1]]


def test_the_columns_are_judged_on_one_thread(tiny_data, monkeypatch):
    """Beside a busy core, two threads took many times as long."""
    threads = [4]
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads[-1])
    monkeypatch.setattr(torch, "set_num_threads", threads.append)
    monkeypatch.setattr(benchmark, "report_position_columns", lambda *_: threads.append("judged"))
    benchmark.ForecastingBenchmark.open(tiny_recipe({"evaluation.metrics": ["action_ranking"]}), tiny_data)
    assert threads == [4, 1, "judged", 4]
