"""Which task each step of a stream is on, and which clips it draws."""

from collections import Counter

import pytest
import torch
from builders import CPU, tiny_recipe

from cplvid.config.streams import ScheduleSettings
from cplvid.core.errors import UserError
from cplvid.data.schedule import scored_tasks, visit_names
from cplvid.data.visits import StreamDraws, apportion, plan_visits
from cplvid.forecasting.inputs import open_for
from cplvid.forecasting.training.feed import Feed, StreamFeed


def visits_of(tasks="abc", steps=12, seed=0, batches=None, **keys):
    return plan_visits(ScheduleSettings(**keys), list(tasks), steps, seed, batches or {})


def lengths(**options):
    return [(visit.task, visit.steps) for visit in visits_of(**options)]


@pytest.fixture
def stream(tiny_data):
    return open_for(tiny_recipe().settings, tiny_data)


def feed_of(stream, clips=4, steps=12, **keys):
    visits = visits_of(
        stream.task_names, steps, 0, {t.name: len(t) // clips for t in stream.training}, **keys
    )
    return StreamFeed(StreamDraws(visits, stream.training, clips, "single_pass" in keys), 0, CPU, 0, 0)


def test_a_task_divides_its_steps_among_its_visits():
    assert lengths(order=list("abac")) == [("a", 6), ("b", 12), ("a", 6), ("c", 12)]
    assert lengths(tasks="ab", steps=5, rounds=2) == [("a", 2), ("b", 2), ("a", 3), ("b", 3)]


def test_stated_steps_stay_with_their_visits_when_tasks_are_left_out():
    assert lengths(tasks="ac", order=list("abac"), steps=1) == [("a", 1), ("a", 1), ("c", 1)]
    schedule = ScheduleSettings(order=list("abac"), steps=[1, 2, 3, 4], rounds=2)
    assert [visit.steps for visit in plan_visits(schedule, ["a", "c"], 99, 0, {})] == [1, 3, 4, 1, 3, 4]


def test_uneven_visits_follow_the_seed_and_keep_the_total():
    drawn = [[visit.steps for visit in visits_of(steps=100, seed=seed, uneven=0.5)] for seed in (0, 0, 1)]
    assert drawn[0] == drawn[1] != drawn[2]
    assert {sum(one) for one in drawn} == {300}


def test_no_visit_is_left_without_a_step():
    assert apportion(4, [100, 1, 1]) == [2, 1, 1]


def test_later_visits_have_names_that_no_task_has():
    assert visit_names(["a", "b", "a", "a"]) == ["a", "b", "a (2)", "a (3)"]
    assert visit_names(["a", "a", "a (2)"]) == ["a", "a (3)", "a (2)"]


@pytest.mark.parametrize(
    ("cells", "rows"), [("all", "abc abc abc abc"), ("seen", "a ab ab abc"), ("diagonal", "a b a abc")]
)
def test_the_cells_that_are_scored(cells, rows):
    assert ["".join(scored_tasks("abc", "abac", done, cells)) for done in range(1, 5)] == rows.split()


def test_a_plain_stream_draws_what_each_task_alone_would(stream):
    alone = Feed(stream.training[1:2], 4, 0, CPU).take(3)
    assert torch.equal(feed_of(stream).take(12 + 3).frames, alone.frames)


def test_a_return_draws_other_clips(stream):
    feed = feed_of(stream, order=["oak", "ice", "oak"])
    assert not torch.equal(feed.take(0).frames, feed.take(18).frames)


def test_a_ramp_moves_from_one_task_to_the_next(stream):
    feed = feed_of(stream, clips=400, steps=20, boundaries="hidden", ramp=0.4)
    shares = [Counter(window.task for window in feed.windows_of(step))[1] / 400 for step in range(15, 26)]
    assert shares == pytest.approx([0, 0, 1 / 8, 2 / 8, 3 / 8, 4 / 8, 5 / 8, 6 / 8, 7 / 8, 1, 1], abs=0.08)
    assert (shares[1], shares[-2]) == (0, 1)


@pytest.mark.parametrize("steps", [6, 10_000])
def test_a_single_pass_meets_no_clip_twice_and_keeps_time_order(stream, steps):
    feed, oak = feed_of(stream, 1, steps, rounds=2, single_pass=True), stream.training[0]
    met = [window for step in range(feed.draws.visits[-1].stop) for window in feed.windows_of(step)]
    every = [oak.window(number) for number in range(len(oak))]
    places = [every.index(window) for window in met if window.task == 0]
    assert places == sorted(set(places))
    assert len(places) == min(steps, len(oak))
    assert places[-1] >= len(oak) * 5 // 6


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"schedule.steps": [3]}, "one number for each name"),
        ({"schedule.ramp": 0.2}, "boundaries=hidden"),
        ({"schedule": {"ramp": 0.2, "boundaries": "hidden", "single_pass": True}}, "single pass"),
        ({"schedule.order": ["oak"], "shuffle_tasks": True}, "schedule.rounds"),
        ({"schedule.order": ["oak"], "tasks": ["ice"]}, "never visits"),
        ({"schedule.order": ["oak", "oka"], "tasks": ["oak"]}, "no task 'oka'"),
        ({"tasks": ["oak", "ice", "oak"]}, "schedule.order"),
        ({"methods": [{"name": "er", "set": {"schedule.rounds": 2}}]}, "all rows of a leaderboard share"),
    ],
)
def test_a_schedule_that_cannot_work_is_refused(tiny_data, keys, cause):
    with pytest.raises(UserError, match=cause):
        open_for(tiny_recipe(keys).settings, tiny_data)
