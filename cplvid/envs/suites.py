"""The suites that a control recipe names under `data`, and their tasks by name."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from importlib.metadata import version

from cplvid.config.control import EnvironmentSettings
from cplvid.core.errors import UserError
from cplvid.core.sources import plugin_hash
from cplvid.envs import custom, dmc, metaworld, pushers
from cplvid.envs.base import PixelEnv
from cplvid.envs.pushers_world import LABS, VERSION


@dataclass(frozen=True)
class Suite:
    name: str
    make: Callable[[str, int, EnvironmentSettings], PixelEnv]
    task_names: Callable[[], list[str]]
    stream: tuple[str, ...]  # the usual tasks, in order
    packages: tuple[str, ...] = ()

    def choose_tasks(self, names: Sequence[str] | None) -> list[str]:
        known = self.task_names()
        for name in names or ():
            if name not in known:
                guesses = get_close_matches(name, known, n=1)
                mend = f"Did you mean '{guesses[0]}'?" if guesses else f"Choose from {', '.join(known)}."
                raise UserError(f"{self.name} has no task '{name}'. {mend}")
        return list(names or self.stream)

    def versions(self) -> dict[str, str]:
        """Return the versions of all that decides its pictures and rewards."""
        installed = {name: version(name) for name in self.packages}
        return installed or {"pushers": f"{VERSION}.{pushers.VERSION}"}

    def fingerprint(self) -> str:
        return hashlib.sha256(repr((self.name, self.versions())).encode()).hexdigest()


class CustomSuite(Suite):
    """A user's `module:function`, which makes a task from its name."""

    def choose_tasks(self, names: Sequence[str] | None) -> list[str]:
        if not names:
            raise UserError(f"Name in `tasks` what {self.name} is to make, as in tasks: [easy, hard].")
        return list(names)

    def versions(self) -> dict[str, str]:
        return {"gymnasium": version("gymnasium"), self.name: plugin_hash(self.name)[:12]}


SUITES = {
    suite.name: suite
    for suite in (
        Suite("pushers", pushers.PushersEnv, partial(list, LABS), tuple(LABS)),
        Suite("dmc", dmc.DMCEnv, dmc.task_names, tuple(dmc.WALKERS), ("mujoco", "dm-control")),
        Suite(
            "metaworld",
            metaworld.MetaWorldEnv,
            metaworld.task_names,
            ("window-open", "button-press", "hammer", "assembly"),
            ("mujoco", "dm-control", "metaworld"),
        ),
    )
}


def find_suite(name: str) -> Suite:
    if ":" in name:
        custom.load_maker(name)
        return CustomSuite(name, partial(custom.CustomEnv, name), list, ())
    if name not in SUITES:
        raise UserError(
            f"There is no control suite '{name}'. Set data to one of {', '.join(SUITES)}; "
            "or write module:function."
        )
    return SUITES[name]
