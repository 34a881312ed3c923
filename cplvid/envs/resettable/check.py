"""A quick trial of a simulator, so that its faults are named before any recording or training."""

from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cplvid.core.errors import UserError
from cplvid.envs.resettable.base import Simulator, bounded, wander
from cplvid.envs.resettable.catalogue import make_simulator

STEPS, STATE_EVERY = 20, 4
SEED = 2**32 - 1  # the highest that a simulator is given
# What rounding in a solver or a graphics driver may change: levels of 255, and a share of the tolerance.
PIXEL_SLACK, POSITION_SLACK = 8, 0.01


class View(NamedTuple):
    picture: NDArray[np.uint8]
    positions: NDArray[np.floating]


def check_simulator(name: str, task: str, size: int, action_size: int | None = None) -> None:
    """Raise a `UserError` if the task breaks the contract of `Simulator`, or lacks the data's actions."""
    label = f"{name}({task!r})"
    # Each of the two has its own past, which must not show.
    with closing(make_simulator(name, task)) as first:
        if action_size not in (None, first.action_size):
            raise UserError(f"{label} has action_size {first.action_size}, but the data's is {action_size}.")
        first.reset(SEED)
        actions, views = wander(np.random.default_rng(0), STEPS, first.action_size), [look(first, size)]
        for action in actions:
            action[:] = bounded(first.policy(action))
            first.step(action)
            views.append(look(first, size))
    if len({view.positions.shape for view in views}) > 1:
        raise UserError(f"{label} must return the same objects from positions throughout an episode.")
    with closing(make_simulator(name, task)) as second:

        def require(steps: Sequence[int], fault: str) -> None:
            """Take these steps again. What is seen before and after each must be as at first."""
            for step in steps:
                if step != steps[0]:
                    second.step(actions[step - 1])
                if changed := difference(look(second, size), views[step], second.tolerance):
                    raise UserError(f"{label} {fault.format(changed)}")

        second.reset(0)
        second.demonstrate(np.random.default_rng(1), STEPS)
        second.reset(SEED)
        states = {}
        for step in range(0, STEPS, STATE_EVERY):
            states[step] = second.get_state()
            require(range(step, step + STATE_EVERY + 1), UNSEEDED)
        for step in [*states] * 2:  # a state that is not copied shows only when it is used again
            second.set_state(states[step])
            require(range(step, step + STATE_EVERY + 1), UNRESTORED)
        second.set_state(states[0])
        tried = second.outcomes(np.stack([-actions[:STATE_EVERY], actions[:STATE_EVERY]]), size, 2)
        if differ(tried[1], np.stack([view.picture for view in views[STATE_EVERY - 1 : STATE_EVERY + 1]])):
            raise UserError(f"{label} gives other pictures from outcomes than from step and render.")
        require(range(2), "must leave the state as it was in outcomes, but its {} changed.")


UNSEEDED = (
    "is not decided by its seed: the same seed and actions gave other {}. Draw all chance from the seed "
    "that reset is given, and set there all that step changes."
)
UNRESTORED = (
    "is not restored by set_state: the same state and actions gave other {}. get_state and set_state must "
    "both copy all that step changes, such as speeds and random generators."
)


def look(simulator: Simulator, size: int) -> View:
    return View(simulator.render(size), simulator.positions())


def differ(one: NDArray[np.uint8], other: NDArray[np.uint8]) -> bool:
    return bool(np.abs(one.astype(int) - other).max() > PIXEL_SLACK)


def difference(one: View, other: View, tolerance: float) -> str | None:
    here, there = one.positions, other.positions
    if here.shape != there.shape or np.abs(here - there).max() > POSITION_SLACK * tolerance:
        return "positions"
    return "pictures" if differ(one.picture, other.picture) else None
