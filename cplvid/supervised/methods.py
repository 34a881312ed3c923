"""The methods that `--methods` names in the poster's experiments."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from cplvid.config.supervised import SupervisedSettings
from cplvid.core.errors import UserError
from cplvid.supervised.growing import ExperienceReplay, GrowingEWC
from cplvid.supervised.prior_focused import PriorFocused
from cplvid.supervised.problems import Problem
from cplvid.supervised.replayed import BatchWise, Replayed, WithCoresets
from cplvid.supervised.solver import Solver
from cplvid.posterior.families import FAMILIES


@dataclass(frozen=True)
class SupervisedMethod:
    solver: Callable[[Problem, SupervisedSettings], Solver]
    sections: tuple[str, ...] = ()  # those of the settings' `own_sections` that it reads
    only_for: Literal["classification", "regression"] | None = None
    trains_as: str | None = None  # a method that differs only at test time


METHODS = {
    SupervisedSettings.baseline: SupervisedMethod(Solver),
    "prior-focused": SupervisedMethod(PriorFocused, ("prior_focused",), "regression"),
    "ewc-growing": SupervisedMethod(GrowingEWC, ("ewc",), "classification"),
    "exp-replay": SupervisedMethod(ExperienceReplay, ("replay",), "classification"),
}
for family in FAMILIES:
    METHODS |= {
        f"pr-{family}": SupervisedMethod(partial(Replayed, family=family), (family,)),
        f"pr-{family}-bw": SupervisedMethod(
            partial(BatchWise, family=family), (family,), trains_as=f"pr-{family}"
        ),
        f"pr-{family}-cs": SupervisedMethod(
            partial(WithCoresets, family=family), (family, "coreset"), "classification"
        ),
    }


def find_method(name: str, problem: Problem) -> SupervisedMethod:
    if name not in METHODS:
        raise UserError(
            f"The poster's experiments have no method '{name}'. Choose from {', '.join(METHODS)}."
        )
    if METHODS[name].only_for == ("regression" if problem.classifies else "classification"):
        raise UserError(
            f"{name} is a method for {METHODS[name].only_for}, so it cannot learn {problem.name}."
        )
    return METHODS[name]
