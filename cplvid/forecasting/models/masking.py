"""A hook that fills in a model's missing input pixels, and keeps them out of its loss."""

from inspect import signature
from typing import Any

import torch
from torch import nn

from cplvid.data.clips import SENSORS, ClipShape
from cplvid.data.missing import carried_on, filled
from cplvid.forecasting.models.base import Forecaster
from cplvid.forecasting.models.sensors import asked_by, require_sensors

INPUTS = ("frames", "actions", "task", "horizon", "noise", "targets", "progress")
Call = tuple[tuple[Any, ...], dict[str, Any]]


def masking(model: Forecaster, shape: ClipShape) -> Forecaster:
    """Hook the model, so that its copies and every strategy's calls are covered."""
    if asked_by(type(model)):
        model.register_forward_pre_hook(require_sensors, with_kwargs=True)
    if shape.value_range:  # a model trained on whole frames may still be given a context with gaps
        model.register_forward_pre_hook(with_masks if shape.masked else with_whole_context, with_kwargs=True)
    return model


def with_whole_context(model: nn.Module, args: tuple[Any, ...], named: dict[str, Any]) -> Call:
    return (args, named) if model.training or not args else ((filled(args[0]), *args[1:]), named)


def with_masks(model: nn.Module, args: tuple[Any, ...], named: dict[str, Any]) -> Call:
    given = dict(zip(INPUTS, args, strict=False)) | named
    frames, targets = given["frames"], given.get("targets")
    given["frames"] = filled(frames)
    if targets is not None:
        given["targets"] = carried_on(given["frames"][:, -1], targets)
        if "valid" in signature(type(model).forward).parameters:
            given["valid"] = ~torch.cat([frames, targets], dim=1).isnan()
        else:  # a pixel whose target is the model's own forecast has no error, whatever the loss
            sensors = {name: given[name] for name in SENSORS if name in given}
            with torch.no_grad():
                own = model.forward(*(given[name] for name in INPUTS if name in given), **sensors).frames
            torch.clear_autocast_cache()  # its weights have no gradient
            given["targets"] = torch.where(targets.isnan(), own, targets)
    return tuple(given.pop(name) for name in INPUTS[: len(args)]), given
