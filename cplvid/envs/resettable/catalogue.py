"""From the name of a data set, or from module:Class, to its simulator."""

from cplvid.core.errors import UserError
from cplvid.core.plugins import load_subclass
from cplvid.envs.resettable.base import Simulator
from cplvid.envs.resettable.labs import LabSimulator

SIMULATORS: dict[str, type[Simulator]] = {"pushers": LabSimulator, "labs": LabSimulator}


def make_simulator(name: str, task: str) -> Simulator:
    if ":" in name:
        return load_subclass(name, Simulator)(task)
    if name not in SIMULATORS:
        raise UserError(
            f"{name} has no simulator to plan in. Set planning.simulator to one of {', '.join(SIMULATORS)}, "
            "or to module:Class."
        )
    return SIMULATORS[name](task)
