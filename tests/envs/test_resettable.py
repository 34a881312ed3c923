from contextlib import closing

import numpy as np
import pytest
from control_builders import needs_simulators

from cplvid.core.errors import UserError
from cplvid.envs.resettable.base import Simulator, wander
from cplvid.envs.resettable.catalogue import choose_simulator, make_simulator, recorded_from
from cplvid.envs.resettable.check import check_simulator


@pytest.mark.parametrize(("lab", "size"), [("ice", 64), ("oak", 24), ("lab07", 32)])
def test_a_batch_of_labs_gives_the_pictures_of_each_alone(lab, size):
    simulator, random = make_simulator("labs", lab), np.random.default_rng(0)
    simulator.reset(1)
    simulator.demonstrate(random, 5)
    candidates, before = np.stack([wander(random, 9, 2) for _ in range(12)]), simulator.get_state()
    together = simulator.outcomes(candidates, size, 2)
    assert np.array_equal(together, Simulator.outcomes(simulator, candidates, size, 2))
    np.testing.assert_equal(simulator.get_state(), before)
    for action in candidates[3]:
        simulator.step(action)
    assert together.shape == (12, 2, size, size, 3)
    assert np.array_equal(together[3, -1], simulator.render(size))


@pytest.mark.parametrize("name", ["oka", "lab", "lab-5", "7"])
def test_an_unknown_lab_is_named(name):
    with pytest.raises(UserError, match=f"'{name}'.*oak"):
        make_simulator("pushers", name)


def test_only_the_user_can_name_a_class():
    options = {"simulator": "mine:World"}
    assert choose_simulator(None, "pushers", {"version": 1}) == "pushers"
    assert choose_simulator("yours:World", "simulator", options) == "yours:World"
    assert recorded_from("pushers", {"version": 0}) is recorded_from("mine:World", options) is None
    with pytest.raises(UserError, match=r"mine:World.*planning\.simulator"):
        choose_simulator(None, "simulator", options)
    with pytest.raises(UserError, match="kth"):
        choose_simulator(None, "kth", {})


@pytest.mark.parametrize("lab", ["oak", "ice"])
def test_the_labs_pass_the_check(lab):
    check_simulator("pushers", lab, 32, action_size=2)
    with pytest.raises(UserError, match="action_size 2"):
        check_simulator("pushers", lab, 32, action_size=4)


@needs_simulators
@pytest.mark.release
def test_metaworld_is_restored_exactly_and_its_script_moves_the_object():
    check_simulator("metaworld", "hammer", 64, action_size=4)
    with closing(make_simulator("metaworld", "hammer")) as simulator:
        simulator.reset(0)
        start, random, ends = simulator.positions(), np.random.default_rng(0), []
        simulator.demonstrate(random, 24)
        holding = simulator.get_state()
        for _ in range(2):
            simulator.demonstrate(random, 130)  # together, more than Meta-World's time limit
            ends.append((simulator.get_state(), simulator.render(64), simulator.positions()))
            simulator.set_state(holding)
    np.testing.assert_equal(*ends)
    assert np.linalg.norm(ends[0][2] - start, axis=1).max() > simulator.least_move
