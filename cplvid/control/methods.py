"""The control methods that `--methods` names. An agent is imported only when it is used."""

import re
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Literal

from cplvid.config.control import ControlSettings
from cplvid.config.method import BaseMethod
from cplvid.config.validation import change_settings
from cplvid.core.errors import UserError
from cplvid.core.plugins import explaining, load_subclass

if TYPE_CHECKING:
    from cplvid.control.agent import Agent

DREAMER, MIXTURE = "dreamer.agent:Dreamer", "dreamer.agent:MixtureDreamer"
FULL = "replay+explore+augment+conservative"
# What `cplvid tune` may try.
RATES = [0.001 * 2**power for power in range(-4, 6)]
DREAMER_SEARCH, CURL_SEARCH = {"dreamer.world_learning_rate": RATES}, {"curl.learning_rate": RATES}
EWC_WEIGHTS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3000, 10_000, 30_000)


@dataclass(frozen=True)
class ControlMethod(BaseMethod):
    agent: str  # module:Class in this package
    custom: type["Agent"] | None = None  # in its place, one that has a part of the user's

    def build(self, action_size: int, settings: ControlSettings) -> "Agent":
        return self.load()(action_size, change_settings(settings, self.fixed))

    def load(self) -> type["Agent"]:
        return self.custom or resolve_name(f"{__package__}.{self.agent}")


def cpl(strategy: str, about: str, **switches: object) -> ControlMethod:
    fixed = {f"cpl.{key}": value for key, value in switches.items()}
    search = {"cpl.exploration": (0.05, 0.1, 0.2, 0.4, 0.8)} | DREAMER_SEARCH
    sections = ("dreamer", "cpl", "generator")
    parts = ("mixture-dreamer", strategy)
    return ControlMethod(
        "dreamer.cpl:CPL", parts=parts, sections=sections, fixed=fixed, search=search, about=about
    )


def dreamer(agent: str, about: str, role: Literal["", "joint", "single"] = "") -> ControlMethod:
    model = "mixture-dreamer" if agent == MIXTURE else "dreamer"
    parts = (model, {"": "finetune", "joint": "joint", "single": "fresh"}[role])
    return ControlMethod(
        agent, parts=parts, sections=("dreamer",), search=DREAMER_SEARCH, role=role, about=about
    )


METHODS = {
    ControlSettings.baseline: ControlMethod(
        "agent:Agent", parts=("random", "none"), role="baseline", about="Acts at random; the baseline"
    ),
    "dreamer": dreamer(DREAMER, "Dreamer, fine-tuned on each task in turn"),
    "dreamer-ewc": ControlMethod(
        "ewc:DreamerEWC",
        parts=("dreamer", "ewc"),
        sections=("dreamer", "ewc"),
        search={"ewc.dreamer_weight": EWC_WEIGHTS} | DREAMER_SEARCH,
        about="Dreamer with EWC",
    ),
    "dreamer-er": ControlMethod(
        "dreamer.er:DreamerER",
        parts=("dreamer", "er"),
        sections=("dreamer", "er"),
        search={"er.share": (0.125, 0.25, 0.5, 1, 2, 4)} | DREAMER_SEARCH,
        about="Dreamer that keeps real episodes of earlier tasks, and replays them",
    ),
    "curl": ControlMethod(
        "curl.agent:CURL",
        parts=("curl", "finetune"),
        sections=("curl",),
        search=CURL_SEARCH,
        about="CURL, which has no world model",
    ),
    "curl-ewc": ControlMethod(
        "ewc:CURLEWC",
        parts=("curl", "ewc"),
        sections=("curl", "ewc"),
        search={"ewc.curl_weight": EWC_WEIGHTS} | CURL_SEARCH,
        about="CURL with EWC",
    ),
    # The rows of Table 4, each with one part more.
    "cpl-base": dreamer(MIXTURE, "Dreamer with a mixture world model"),
    "cpl-replay": cpl(
        "replay", "cpl-base with predictive replay", exploration=0, augmentation=0, conservative=False
    ),
    "cpl-explore": cpl(
        "replay+explore", "cpl-replay with some uniform actions in replay", augmentation=0, conservative=False
    ),
    "cpl-augment": cpl(
        "replay+explore+augment", "cpl-explore with a reward loss on shuffled actions", conservative=False
    ),
    "cpl-full": cpl(FULL, "The paper's method: cpl-augment with a conservative critic"),
    "cpl-imitate": ControlMethod(
        "dreamer.imitation:Imitation",
        parts=("mixture-dreamer", "imitation"),
        sections=("dreamer", "imitation"),
        search={"imitation.actor_weight": (0.1, 0.3, 1, 3, 10, 30)} | DREAMER_SEARCH,
        ours=True,
        about="cpl-base that imitates its frozen self on dreams of earlier tasks",
    ),
    "cpl-plus": ControlMethod(
        "dreamer.experts:Experts",
        parts=("dreamer", "experts"),
        sections=("dreamer",),
        search={"evaluation.choice_steps": (1, 2, 4, 8, 16, 32, 64)} | DREAMER_SEARCH,
        trains_as="dreamer",
        ours=True,
        about="Dreamer as it was after each task, chosen by whose world model explains the episode",
    ),
    "joint": dreamer(MIXTURE, "cpl-base on all tasks at once", "joint"),
    "single": dreamer(DREAMER, "A new Dreamer for each task", "single"),
}


def find_method(name: str, settings: object = None) -> ControlMethod:
    """Take a known name, or `cpl-epsilon-0.3` for `cpl-full` with that chance of a uniform action."""
    if name in METHODS:
        return METHODS[name]
    if found := re.fullmatch(r"cpl-epsilon-(0|1|0\.[0-9]+)", name):
        return cpl(FULL, "cpl-full, with that chance of a uniform action", exploration=float(found[1]))
    if ":" in name:
        return composed(*name.split("+"))
    raise UserError(
        f"There is no control method '{name}'. Choose from {', '.join(METHODS)}; or write cpl-epsilon-0.3, "
        "module:Class or AGENT+module:Class."
    )


def composed(first: str, *rest: str) -> ControlMethod:
    """Put strategies before an agent's class. A strategy that is named alone trains `dreamer`."""
    from cplvid.control.agent import Agent, AgentStrategy

    if ":" not in first:
        if (base := find_method(first)).role:
            raise UserError(f"Other rows are measured against {first}, so it takes no strategy.")
    elif issubclass(agent := load_subclass(first, Agent), AgentStrategy):
        return composed("dreamer", first, *rest)
    else:
        base = ControlMethod("", agent, parts=(first, "finetune"), search=agent.search)
    if built_in := [name for name in rest if ":" not in name]:
        raise UserError(f"{built_in[0]} is not module:Class. A method is an agent, and then your strategies.")
    strategies = [load_subclass(name, AgentStrategy) for name in rest]
    with explaining(f"{'+'.join([first, *rest])} cannot be stacked"):
        stack = type("Stack", (*strategies[::-1], base.load()), {})
    spaces = [*(one.search for one in strategies), base.search]
    search = {key: values for space in spaces for key, values in space.items()}
    model, strategy = base.parts
    parts = (model, "+".join([strategy, *rest]).removeprefix("finetune+"))
    # A user's class may read any section, and may train in any way.
    return replace(
        base,
        about="A method with a custom class",
        parts=parts,
        custom=stack,
        sections=ControlSettings.own_sections,
        search=search,
        trains_as=None,
    )
