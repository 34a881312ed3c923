"""From a config to a network that only forecasts, without importing anything that the config names."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from cplvid.config.forecasting import ForecastingSettings
from cplvid.config.keys import stack
from cplvid.config.validation import dotted_keys, validate
from cplvid.core.errors import UserError
from cplvid.core.plugins import explaining
from cplvid.forecasting.catalogue import METHODS, MODELS, STRATEGIES, Listed
from cplvid.forecasting.detectors import ATTRIBUTE, detector_of
from cplvid.forecasting.methods import Method, all_declare, find_method
from cplvid.forecasting.models.base import Forecaster
from cplvid.forecasting.settings import Settings
from cplvid.forecasting.sharing.config import CONFIG, WEIGHTS, ModelConfig
from cplvid.forecasting.strategies.base import Strategy, add_modules_for, overrides
from cplvid.forecasting.strategies.stack import stacked

# These can name code or a file, and no forecast reads them. They are neither written nor read.
NOT_SHARED = (
    *("world_model", "planning.simulator", "evaluation.metrics"),
    *("evaluation.lpips_weights", "evaluation.dinov2_weights"),
)
FORECASTING = [name for name in vars(Strategy) if name.startswith("predict")]
FORECASTING += ["task_evidence", "replaced_weights"]
FACTORIES = [getattr(torch, name) for name in ("empty", "zeros", "ones", "full", "rand", "randn", "eye")]
FACTORIES += [torch.arange, torch.linspace, Tensor.new_empty, Tensor.new_zeros, Tensor.new_ones]
LEAST_SIZE = 1024  # that a tensor counts for, so that the number of layers is bounded too


def forecasting_parts(method: Method) -> dict[str, Any]:
    """Return the classes by name. A strategy that only trains is left out, and with it all that it keeps."""
    model, names = method.parts
    classes = vars(method.strategy).get("parts", [method.strategy])
    pairs = zip(re.split(r"\+(?=[^+])", names), classes, strict=True) if model not in floors() else ()
    kept = [(model, method.model), *((name, one) for name, one in pairs if overrides(one, *FORECASTING))]
    return {f"{name.partition(':')[0]}:{one.__name__}" if ":" in name else name: one for name, one in kept}


def floors() -> list[str]:
    return [name for name, named in METHODS.items() if not named.spelling and named.role != "reference"]


def settings_of(config: ModelConfig, options: Mapping[str, Any]) -> ForecastingSettings:
    if missing := [key for key in config.withheld_options if key not in options]:
        raise UserError(
            f"The option {missing[0]} held a path, which is never exported. "
            f"Pass options={{{missing[0]!r}: ...}} to TrainedModel.from_pretrained."
        )
    keys = {key: value for key, value in config.settings.items() if not is_private(key)}
    if unknown := sorted(keys.keys() - {*dotted_keys(Settings)}):
        raise not_known(f"key '{unknown[0]}'", config)
    return validate(Settings, stack(keys) | {"options": {**config.options, **options}}, CONFIG)


def method_of(config: ModelConfig, settings: ForecastingSettings, classes: Sequence[type]) -> Method:
    """A class comes from the tables of built-in ones, or from the caller's `classes`."""

    def class_of(part: str, table: Mapping[str, Listed], base: type) -> Any:
        if part in table:
            return table[part].load()
        if ":" not in part:
            raise not_known(f"{base.__name__} '{part}'", config)
        name = part.partition(":")[2]
        if given := [one for one in classes if issubclass(one, base) and one.__name__ == name]:
            return given[0]
        raise UserError(
            f"This model needs the {base.__name__} {part}, and cplvid imports nothing that a model names. If "
            f"you trust that class, import it and pass classes=[{name}] to TrainedModel.from_pretrained."
        )

    first, *names = config.parts
    if first in floors() and not names:
        return find_method(first, settings)
    model, strategies = (
        class_of(first, MODELS, Forecaster),
        [class_of(one, STRATEGIES, Strategy) for one in names],
    )
    return Method(
        model,
        stacked(strategies),
        pure=all_declare([model, *strategies], "pure"),
        parts=(first, "+".join(names) or "finetune"),
        adapts=config.adapts,
    )


def not_known(what: str, config: ModelConfig) -> UserError:
    return UserError(
        f"cplvid {config.cplvid_version} exported this model, and this one has no {what}. Upgrade."
    )


def is_private(key: str) -> bool:
    """A section that is given whole counts if it has such a key."""
    return any(f"{name}.".startswith(f"{key}.") for name in NOT_SHARED)


def build(
    config: ModelConfig, method: Method, settings: ForecastingSettings, weights: Mapping[str, Tensor]
) -> Strategy:
    """Return the untrained network. A built-in one cannot grow far beyond the `weights` that it is for."""
    limit = 2**24 + 4 * sum(max(one.numel(), LEAST_SIZE) for one in weights.values())
    with (
        explaining(f"The model that {CONFIG} describes cannot be built"),
        torch.random.fork_rng(devices=[]),
        nullcontext() if config.own_classes else AllocationLimit(limit),
    ):
        strategy = method.build(config.shape, settings)
        add_modules_for(strategy, len(config.labels), torch.device("cpu"))
    if detector_of(strategy):
        delattr(strategy, ATTRIBUTE)
    return strategy


class AllocationLimit(TorchFunctionMode):
    """Counts the elements of each new tensor before it is made."""

    def __init__(self, elements: int) -> None:
        super().__init__()
        self.left = elements

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in FACTORIES:
            self.left -= max(func(*args, **kwargs | {"device": "meta"}).numel(), LEAST_SIZE)
            if self.left < 0:
                raise UserError(f"{CONFIG} describes a far larger model than {WEIGHTS} holds.")
        return func(*args, **kwargs)
