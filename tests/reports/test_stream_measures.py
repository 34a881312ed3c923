"""The scores along the way, on timelines small enough to work out by hand."""

import math

import pandas as pd
import pytest

from cplvid.reports.analysis import stream_measures as measures
from cplvid.reports.analysis.matrices import backward_transfer, forgetting, forward_transfer


def timeline(*lines):
    return pd.DataFrame(lines, columns=["visit", "step", "task", "psnr"]).assign(mse=lambda t: t["psnr"])


DIP = timeline(
    *((1, 0, "a", 5), (1, 10, "a", 30)),
    *(
        (2, 10, "a", 30),
        (2, 10, "b", 3),
        (2, 12, "a", 20),
        (2, 12, "b", 9),
        (2, 20, "a", 28),
        (2, 20, "b", 26),
    ),
)


def test_the_anytime_score_weighs_each_probe_by_its_steps():
    assert measures.anytime(timeline((1, 1, "a", 10), (1, 2, "a", 10), (1, 10, "a", 20))) == 18
    assert measures.anytime(DIP) == (10 * 30 + 2 * 14.5 + 8 * 27) / 20


def test_the_worst_case_leaves_out_a_tasks_own_learning():
    assert measures.worst_case(DIP, "ab") == 23
    returned = pd.concat(
        [DIP, timeline((3, 20, "a", 1), (3, 20, "b", 26), (3, 30, "a", 31), (3, 30, "b", 21))]
    )
    assert measures.worst_case(returned.reset_index(), "aba") == 26


def test_the_stability_gap_is_the_fall_from_the_boundary():
    assert measures.stability_gap(DIP, "ab") == {"stability_gap": 10, "gap_recovered": 8}
    rising = timeline((1, 1, "a", 20), (2, 2, "a", 30), (2, 3, "a", 25))
    assert measures.stability_gap(rising, "ab")["stability_gap"] == 0


def test_each_step_is_tested_by_a_probe_from_before_it():
    assert measures.test_then_train(DIP, "ab") == (10 * 5 + 2 * 3 + 8 * 9) / 20


@pytest.mark.parametrize(
    ("again", "expected"),
    [((10, 29.6, 31), (25, 0.75, 0)), ((30, 30, 30), (0, 1, 0)), ((10, 20, 29), (200, -1, 1))],
)
def test_relearning(again, expected):
    first = [(1, 0, "a", 5), (1, 100, "a", 29.5), (1, 200, "a", 30)]
    later = [(3, 400 + step, "a", score) for step, score in zip((0, 25, 200), again, strict=True)]
    assert tuple(measures.relearning(timeline(*first, *later), "aba").values()) == expected


def test_without_a_return_there_is_no_relearning():
    assert all(map(math.isnan, measures.relearning(DIP, "ab").values()))


def test_alarms_are_hits_or_false():
    visits = pd.DataFrame({"task": list("abc"), "start": [0, 100, 200], "steps": 100, "ramp": 0})
    assert measures.detection([50, 110, 120], visits) == pytest.approx(
        {"detection_delay": 10, "changes_missed": 0.5, "false_alarms": 2 / 0.3}
    )
    assert measures.detection([95, 205], visits.assign(ramp=20))["detection_delay"] == 10
    assert measures.detection([100], visits.assign(task=list("aab")))["changes_missed"] == 1


def test_the_matrix_of_a_stream_with_a_return():
    r = pd.DataFrame([[30, 11, 2], [20, 28, 4], [33, 21, 9], [27, 20, 25]], columns=list("abc"))
    own = [0, 1, 0, 2]
    assert forgetting(r, own) == (6 + 8) / 2
    assert backward_transfer(r, own) == (-6 - 8) / 2
    assert forward_transfer(r, pd.Series([0, 10, 5], list("abc")), own) == (1 + 4) / 2
