"""The control methods that `--methods` names. An agent is imported only when it is used."""

import re
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from cplvid.config.control import ControlSettings
from cplvid.config.validation import change_settings
from cplvid.core.errors import UserError
from cplvid.runner.method import BaseMethod

if TYPE_CHECKING:
    from cplvid.control.agent import Agent

DREAMER, MIXTURE = "dreamer.agent:Dreamer", "dreamer.agent:MixtureDreamer"


@dataclass(frozen=True)
class ControlMethod(BaseMethod):
    agent: str  # module:Class in this package

    def build(self, action_size: int, settings: ControlSettings) -> "Agent":
        return resolve_name(f"{__package__}.{self.agent}")(action_size, change_settings(settings, self.fixed))


def cpl(about: str, **switches: object) -> ControlMethod:
    fixed = {f"cpl.{key}": value for key, value in switches.items()}
    return ControlMethod(
        "dreamer.cpl:CPL", sections=("dreamer", "cpl", "generator"), fixed=fixed, about=about
    )


METHODS = {
    ControlSettings.baseline: ControlMethod(
        "agent:Agent", role="baseline", about="Acts at random; the baseline"
    ),
    "dreamer": ControlMethod(
        DREAMER, sections=("dreamer",), about="Dreamer, fine-tuned on each task in turn"
    ),
    "dreamer-ewc": ControlMethod("ewc:DreamerEWC", sections=("dreamer", "ewc"), about="Dreamer with EWC"),
    "curl": ControlMethod("curl.agent:CURL", sections=("curl",), about="CURL, which has no world model"),
    "curl-ewc": ControlMethod("ewc:CURLEWC", sections=("curl", "ewc"), about="CURL with EWC"),
    # The rows of Table 4, each with one part more.
    "cpl-base": ControlMethod(MIXTURE, sections=("dreamer",), about="Dreamer with a mixture world model"),
    "cpl-replay": cpl("cpl-base with predictive replay", exploration=0, augmentation=0, conservative=False),
    "cpl-explore": cpl("cpl-replay with some uniform actions in replay", augmentation=0, conservative=False),
    "cpl-augment": cpl("cpl-explore with a reward loss on shuffled actions", conservative=False),
    "cpl-full": cpl("The paper's method: cpl-augment with a conservative critic"),
    "joint": ControlMethod(
        MIXTURE, sections=("dreamer",), role="joint", about="cpl-base on all tasks at once"
    ),
    "single": ControlMethod(
        DREAMER, sections=("dreamer",), role="single", about="A new Dreamer for each task"
    ),
}


def find_method(name: str) -> ControlMethod:
    """Take a known name, or `cpl-epsilon-0.3` for `cpl-full` with that chance of a uniform action."""
    if name in METHODS:
        return METHODS[name]
    if found := re.fullmatch(r"cpl-epsilon-(0|1|0\.[0-9]+)", name):
        return cpl("", exploration=float(found[1]))
    raise UserError(
        f"There is no control method '{name}'. Choose from {', '.join(METHODS)}; or write cpl-epsilon-0.3."
    )
