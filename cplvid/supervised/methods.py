"""The methods for the supervised problems. A solver is imported only when it is used."""

from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Literal

from cplvid.config.method import BaseMethod
from cplvid.config.supervised import SupervisedSettings
from cplvid.core.errors import UserError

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
        "solver:Solver", parts=("chance", "none"), role="baseline", about="Learns nothing; the baseline"
    ),
    "prior-focused": SupervisedMethod(
        "prior_focused:PriorFocused",
        "regression",
        parts=("", "prior-focused"),
        sections=("prior_focused",),
        about="One posterior is the next's prior",
    ),
    "ewc-growing": SupervisedMethod(
        "growing:GrowingEWC",
        "classification",
        parts=("", "ewc"),
        sections=("ewc",),
        about="EWC with an output layer that grows",
    ),
    "exp-replay": SupervisedMethod(
        "growing:ExperienceReplay",
        "classification",
        parts=("", "er"),
        sections=("replay",),
        about="Replays a few kept examples",
    ),
}
for family in ("dirac", "explicit", "implicit"):
    name, strategy = f"pr-{family}", f"{family}-meta-replay"
    usual = SupervisedMethod("meta_replay:MetaReplay", None, family, parts=("", strategy), sections=(family,))
    METHODS[name] = replace(usual, about=f"Posterior meta-replay with {family} posteriors")
    batch_wise = replace(usual, solver="meta_replay:BatchWise", trains_as=name)
    METHODS[f"{name}-bw"] = replace(batch_wise, about=f"{name}, with one task inferred for a whole batch")
    METHODS[f"{name}-cs"] = SupervisedMethod(
        "meta_replay:WithCoresets",
        "classification",
        family,
        parts=("", f"{strategy}+coresets"),
        sections=(family, "coreset"),
        about=f"{name} with coresets",
    )


def find_method(name: str, settings: object = None) -> SupervisedMethod:
    if name not in METHODS:
        raise UserError(f"The supervised problems have no method '{name}'. Choose from {', '.join(METHODS)}.")
    return METHODS[name]
