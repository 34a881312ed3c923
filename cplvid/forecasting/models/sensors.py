"""Which methods ask for the robot's state or further cameras, and the checks that they get them."""

from inspect import signature
from typing import Any

from torch import nn

from cplvid.config.forecasting import ForecastingSettings
from cplvid.core.errors import UserError
from cplvid.data.clips import SENSORS, ClipShape


def asked_by(model: Any) -> tuple[str, ...]:
    """Return the sensors for which a model's class has parameters in `forward`."""
    parameters = signature(getattr(model, "forward", model)).parameters
    return tuple(name for name in SENSORS if name in parameters)


def needed_by(model: Any, strategy: type) -> tuple[str, ...]:
    """Take two classes. Each part of a stack is one of its bases."""
    declared = [name for one in strategy.__mro__ for name in vars(one).get("needs_sensors", ())]
    if not {*declared} <= {*SENSORS}:
        raise UserError(f"The `needs_sensors` of {strategy.__name__} must be a tuple of some of {SENSORS}.")
    return tuple(name for name in SENSORS if name in (*asked_by(model), *declared))


def check_supply(sensors: tuple[str, ...], shape: ClipShape, settings: ForecastingSettings) -> None:
    for name in sensors:
        asks = f"This method asks for `{name}`"
        if name not in shape.sensors:
            raise UserError(
                f"{asks}, and the data has none, or more than its trained model has room for. "
                f"`prepare lerobot` and `prepare arrays` store them with --{name}."
            )
        if settings.training.mirror or settings.training.jitter:
            raise UserError(
                f"{asks}, which would not fit mirrored or zoomed frames. "
                "Set training.mirror=false and training.jitter=0."
            )
        if settings.planning.goals:
            raise UserError(f"{asks}, which no simulator gives a planner. Set planning.goals=0.")


def require_sensors(model: nn.Module, args: tuple[Any, ...], named: dict[str, Any]) -> None:
    """A hook on the model, so that no strategy can leave them out, or hand over the future's."""
    frames = args[0] if args else named["frames"]
    for name in asked_by(type(model)):
        if named.get(name) is None or named[name].shape[:2] != frames.shape[:2]:
            raise UserError(
                f"{type(model).__name__} asks for `{name}`, and was not given one for each of its frames. "
                "A strategy must keep them in the `Clips` that it makes, and call a model by `run_model`."
            )
