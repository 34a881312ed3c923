"""From the name of a data set, or from module:Class, to its simulator."""

from collections.abc import Mapping

from cplvid.core.errors import UserError
from cplvid.core.sources import plugin_hash
from cplvid.envs.pushers_world import VERSION
from cplvid.envs.resettable.base import Simulator
from cplvid.envs.resettable.custom import CustomSimulator
from cplvid.envs.resettable.labs import LabSimulator
from cplvid.envs.resettable.suites import MetaWorldSimulator

SIMULATORS: dict[str, type[Simulator]] = {
    **dict.fromkeys(("pushers", "labs", "few_shot", "worn", "other_labs"), LabSimulator),
    "metaworld": MetaWorldSimulator,
}


def make_simulator(name: str, task: str) -> Simulator:
    if ":" in name:
        return CustomSimulator(name, task)
    if name not in SIMULATORS:
        raise UserError(
            f"{name} has no simulator to plan in. Set planning.simulator to one of {', '.join(SIMULATORS)}, "
            "or to module:Class."
        )
    return SIMULATORS[name](task)


def simulator_hash(name: str) -> str | None:
    """Hash a user's simulator for a record. A built-in one is part of cplvid's own code."""
    return plugin_hash(name) if ":" in name else None


def recorded_from(data: str, options: Mapping[str, object]) -> str | None:
    """Return the built-in simulator that recorded prepared data, from its manifest's name and options.

    It is never a module:Class, since the data may come from a stranger.
    """
    return data if data in SIMULATORS and options.get("version", VERSION) == VERSION else None


def choose_simulator(named: str | None, data: str, options: Mapping[str, object]) -> str:
    """Return the simulator that `planning.simulator` names, or else the built-in one of the data."""
    if chosen := named or recorded_from(data, options):
        return chosen
    if "simulator" in options:
        raise UserError(
            f"The data says that it was recorded from {options['simulator']!r}, but no code is run on the "
            "word of a data folder. If you trust that class, name it in planning.simulator."
        )
    raise UserError(
        f"The data set {data} has no simulator to plan in. Set planning.simulator to module:Class, "
        "or planning.goals to 0."
    )
