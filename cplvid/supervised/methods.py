"""The methods for the supervised problems. A solver is imported only when it is used."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Literal

from cplvid.config.supervised import SupervisedSettings
from cplvid.core.errors import UserError
from cplvid.runner.method import BaseMethod

if TYPE_CHECKING:
    from cplvid.supervised.problems import Problem
    from cplvid.supervised.solver import Solver


@dataclass(frozen=True)
class SupervisedMethod(BaseMethod):
    solver: str  # module:Class in this package
    only_for: Literal["classification", "regression"] | None = None
    family: str | None = None  # of its posteriors

    def build(self, problem: "Problem", settings: SupervisedSettings) -> "Solver":
        family = [self.family] if self.family else []
        return resolve_name(f"{__package__}.{self.solver}")(problem, settings, *family)


METHODS = {
    SupervisedSettings.baseline: SupervisedMethod(
        "solver:Solver", role="baseline", about="Learns nothing; the baseline"
    ),
    "prior-focused": SupervisedMethod(
        "prior_focused:PriorFocused",
        "regression",
        sections=("prior_focused",),
        about="One posterior is the next's prior",
    ),
    "ewc-growing": SupervisedMethod(
        "growing:GrowingEWC", "classification", sections=("ewc",), about="EWC with an output layer that grows"
    ),
    "exp-replay": SupervisedMethod(
        "growing:ExperienceReplay",
        "classification",
        sections=("replay",),
        about="Replays a few kept examples",
    ),
}
for family in ("dirac", "explicit", "implicit"):
    name, about = f"pr-{family}", f"Posterior meta-replay with {family} posteriors"
    METHODS |= {
        name: SupervisedMethod("replayed:Replayed", None, family, sections=(family,), about=about),
        f"{name}-bw": SupervisedMethod(
            "replayed:BatchWise",
            None,
            family,
            sections=(family,),
            trains_as=name,
            about=f"{name}, one task a batch",
        ),
        f"{name}-cs": SupervisedMethod(
            "replayed:WithCoresets",
            "classification",
            family,
            sections=(family, "coreset"),
            about=f"{name} with coresets",
        ),
    }


def find_method(name: str) -> SupervisedMethod:
    if name not in METHODS:
        raise UserError(f"The supervised problems have no method '{name}'. Choose from {', '.join(METHODS)}.")
    return METHODS[name]
