"""`model.safetensors`: the tensors that a forecast reads, and no others."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from cplvid.core.console import warn
from cplvid.core.errors import UserError
from cplvid.core.noise import Noise
from cplvid.data.clips import Context
from cplvid.forecasting.sharing.config import REDO, WEIGHTS, ModelConfig
from cplvid.forecasting.strategies.base import Strategy
from cplvid.nn.task_table import TaskTable
from cplvid.runner.checkpoint import load_growing


def read_weights(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except (SafetensorError, FileNotFoundError) as error:
        raise UserError(f"{path} is missing, cut short or not a safetensors file. {REDO}") from error


def load_strictly(strategy: Strategy, weights: Mapping[str, Tensor], config: ModelConfig) -> None:
    wanted, misfit = strategy.state_dict(), f"{WEIGHTS} does not fit the model"
    if missing := sorted(wanted.keys() - weights.keys()):
        raise UserError(f"{misfit}: {missing[0]} is missing ({len(missing)} in all).")
    if extra := sorted(weights.keys() - wanted.keys()):
        raise UserError(f"{misfit}: {extra[0]} is not one of its weights ({len(extra)} in all).")
    tables = {f"{name}.rows" for name, one in strategy.named_modules() if isinstance(one, TaskTable)}
    for name, tensor in wanted.items():
        saved = weights[name]
        # Only what grows with the tasks may have more rows. A user's class may let any tensor grow.
        grows = int(name in tables or tensor.shape[:1] == (0,) or bool(config.own_classes))
        if (saved.dtype, saved.ndim, saved.shape[grows:]) != (
            tensor.dtype,
            tensor.ndim,
            tensor.shape[grows:],
        ):
            raise UserError(
                f"{misfit}: {name} is {saved.dtype} of shape {list(saved.shape)}, "
                f"and should be {tensor.dtype} of shape {list(tensor.shape)}."
            )
    load_growing(strategy, weights)


def check_own_strategy(
    trained: Strategy,
    exported: Strategy,
    weights: Mapping[str, Tensor],
    config: ModelConfig,
    device: torch.device,
) -> None:
    """Whether a user's strategy only trains was told from its methods alone, so this tries a forecast."""
    refusal = UserError(
        f"The model needs {type(trained).__name__} to forecast, and a strategy is exported only if it "
        "overrides `predict`. Give it one, even if that only calls `super().predict`."
    )
    try:
        load_strictly(exported, weights, config)
    except UserError as error:
        raise refusal from error
    was, now = (trial_forecasts(one.to(device), config, device) for one in (trained, exported))
    if was.shape != now.shape or not torch.allclose(was, now, atol=1e-5):
        raise refusal
    kept = ", ".join(sorted({name.partition(".")[0] for name in weights} - {"model"}))
    if kept and any(":" in part for part in config.parts[1:]):
        warn(f"All that {type(exported).__name__} keeps is exported: {kept}. Check that it is not your data.")


@torch.no_grad()
def trial_forecasts(strategy: Strategy, config: ModelConfig, device: torch.device) -> Tensor:
    shape, noise = config.shape, Noise(torch.tensor([0])).to(device)
    actions = noise.normal("actions", shape.length - 1, shape.action_size) if shape.action_size else None
    sensors = {name: noise.uniform(name, shape.context, *sizes) for name, sizes in shape.sensors.items()}
    context = Context(noise.uniform("frames", shape.context, *shape.frame), actions, **sensors)
    seen = len(config.labels) if strategy.tells_tasks_apart else 1
    return strategy.eval().predict_under_each_task(context, shape.horizon, seen, noise)
