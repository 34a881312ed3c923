"""The control methods that `--methods` names."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from cplvid.config.control import ControlSettings
from cplvid.config.recipes import change_settings
from cplvid.control.agent import Agent
from cplvid.control.curl.agent import CURL
from cplvid.control.dreamer.agent import Dreamer, MixtureDreamer
from cplvid.control.dreamer.cpl import CPL
from cplvid.control.ewc import CURLEWC, DreamerEWC
from cplvid.core.errors import UserError


@dataclass(frozen=True)
class ControlMethod:
    agent: type[Agent]
    sections: tuple[str, ...] = ("dreamer",)  # those of the settings' `own_sections` that it reads
    # One agent meets the tasks in turn or all at once; or each task has a new agent.
    training: Literal["continual", "joint", "single"] = "continual"
    switches: Mapping[str, object] = field(default_factory=dict)  # settings in place of the recipe's

    def build(self, action_size: int, settings: ControlSettings) -> Agent:
        return self.agent(action_size, change_settings(settings, self.switches))


def cpl(**switches: object) -> ControlMethod:
    return ControlMethod(CPL, ("dreamer", "cpl", "generator"), switches={"cpl": switches})


METHODS = {
    ControlSettings.baseline: ControlMethod(Agent, ()),
    "dreamer": ControlMethod(Dreamer),
    "dreamer-ewc": ControlMethod(DreamerEWC, ("dreamer", "ewc")),
    "curl": ControlMethod(CURL, ("curl",)),
    "curl-ewc": ControlMethod(CURLEWC, ("curl", "ewc")),
    # The rows of Table 4, each with one part more.
    "cpl-base": ControlMethod(MixtureDreamer),
    "cpl-replay": cpl(exploration=0, augmentation=0, conservative=False),
    "cpl-explore": cpl(augmentation=0, conservative=False),
    "cpl-augment": cpl(conservative=False),
    "cpl-full": cpl(),
    "joint": ControlMethod(MixtureDreamer, training="joint"),
    "single": ControlMethod(Dreamer, training="single"),
}


def find_method(name: str) -> ControlMethod:
    """Take a known name, or `cpl-epsilon-0.3` for `cpl-full` with that chance of a uniform action."""
    if name in METHODS:
        return METHODS[name]
    if found := re.fullmatch(r"cpl-epsilon-(0|1|0\.[0-9]+)", name):
        return cpl(exploration=float(found[1]))
    raise UserError(
        f"There is no control method '{name}'. Choose from {', '.join(METHODS)}; or write cpl-epsilon-0.3."
    )
