"""Putting trained weights into a strategy that has just been built."""

from collections.abc import Mapping

from torch import Tensor
from torch.nn.parameter import is_lazy

from cplvid.core.console import warn
from cplvid.core.errors import UserError
from cplvid.forecasting.models.image_axes import AXES, axes_of
from cplvid.forecasting.strategies.base import Strategy


def load_fitting(strategy: Strategy, weights: Mapping[str, Tensor], origin: str) -> list[str]:
    """Load each layer whose tensors all have their names and shapes in `weights`. Return the other layers."""
    model, state = strategy.model, strategy.model.state_dict()
    misfits = (
        name
        for name, own in state.items()
        if name not in weights or not (is_lazy(own) or own.shape == weights[name].shape)
    )
    afresh = list(dict.fromkeys(map(layer_of, misfits)))
    fitting = {name: weights[name] for name in state if layer_of(name) not in afresh}
    if not any(name in fitting for name, _ in model.named_parameters()):
        raise UserError(
            f"No layer of {origin} fits {type(model).__name__}. Choose a method of that model and size, "
            "or give this one another `init`."
        )
    if AXES in afresh:
        afresh.remove(AXES)
    if bool(axes_of(model)) != bool(weights.get(f"{AXES}.found", False)):
        warn(f"Only one of {origin} and this method uses the image's axes, so actions are learned anew.")
    for module in strategy.modules():
        if type(module) is type(model):  # so a teacher, or any other copy, starts alike
            module.load_state_dict(fitting, strict=False)
    if after_init := getattr(strategy, "after_init", None):
        after_init([name for name in state if name not in fitting])
    return afresh


def layer_of(name: str) -> str:
    return name.rpartition(".")[0] or name
