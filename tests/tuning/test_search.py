import math

import pytest

from cplvid.tuning.search import Search

SPACE = {"weight": (1, 10, 100, 1000, 10_000), "rate": (0.001, 0.002, 0.004, 0.008)}


def walked(search, score):
    scores = {}
    while pending := search.pending(scores):
        scores[pending[0]] = score(**search.values(pending[0]))
    return scores


def hill(weight, rate):
    return -((math.log10(weight) - 2) ** 2) - math.log2(rate / 0.002) ** 2


def test_the_walk_starts_at_the_recipes_values_and_passes_the_peak():
    search = Search.of(SPACE, {"weight": 10_000, "rate": 0.004}, trials=8)
    scores = walked(search, hill)
    assert [tuple(search.values(point).values()) for point in scores] == [
        *[(weight, 0.004) for weight in (10_000, 1000, 100, 10)],
        (100, 0.008),
        (100, 0.002),
        (100, 0.001),
        (1000, 0.002),
    ]
    assert search.values(search.best(scores)) == {"weight": 100, "rate": 0.002}
    assert not list(search.open_sides(scores))
    shorter = Search.of(SPACE, {"weight": 10_000, "rate": 0.004}, trials=6)
    assert list(fewer := walked(shorter, hill)) == list(scores)[:6]
    assert list(shorter.open_sides(fewer)) == [("rate", -1)]


def test_the_recipes_value_joins_its_ladder_and_only_a_real_number_has_half_steps():
    ladders = Search.of(SPACE, {"weight": 50, "rate": 0.006}, 3).ladders
    assert ladders["weight"] == [1, 10, 50, 100, 1000, 10_000]
    assert ladders["rate"] == [0.001, 0.0014, 0.002, 0.0028, 0.004, 0.0049, 0.006, 0.0069, 0.008]


def test_spare_trials_close_in_so_that_a_lucky_one_is_at_no_edge():
    search, scores = Search.of(SPACE, {"weight": 100.0, "rate": 0.002}, trials=8), {}
    while pending := search.pending(scores):
        scores[pending[0]] = hill(**search.values(pending[0])) if len(scores) < 5 else len(scores)
    spare = [tuple(search.values(point).values()) for point in scores][5:]
    assert spare == [(320, 0.002), (320, 0.0028), (100, 0.0028)]
    assert not list(search.open_sides(scores))


def test_a_whole_grid_is_pending_at_once_and_its_best_does_not_depend_on_the_order():
    search = Search.of(SPACE, {}, None)
    points = search.pending({})
    assert len(set(points)) == 20
    assert search.best(dict.fromkeys(points, 1.0)) == search.best(dict.fromkeys(reversed(points), 1.0))


@pytest.mark.parametrize("values", [["adam", "sgd"], [False, True], [None, 1], [4]])
def test_only_several_numbers_have_an_edge(values):
    search = Search.of({"key": values}, {}, None)
    assert not list(search.open_sides(walked(search, lambda key: 1.0)))
