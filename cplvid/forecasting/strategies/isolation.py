"""What PackNet and LoRA share: each task runs the model with weights that no later task can change."""

from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.func import functional_call

from cplvid.config.forecasting import ForecastingSettings
from cplvid.core.noise import Noise
from cplvid.data.clips import ClipShape, Context
from cplvid.forecasting.models.base import Forecaster, Rollout
from cplvid.forecasting.strategies.base import Strategy, predict_and_select
from cplvid.nn.task_table import TaskLinear, TaskTable
from cplvid.posterior.target import slots_of

TRANSPOSED = nn.ConvTranspose1d | nn.ConvTranspose2d | nn.ConvTranspose3d


class Isolation(Strategy):
    """It does not stack, because earlier tasks' weights are fixed: penalties and replay have no effect."""

    weights_by_task = one_label = True
    stacks = False

    def __init__(self, model: Forecaster, shape: ClipShape, settings: ForecastingSettings) -> None:
        super().__init__(model, shape, settings)
        self.matrices, self.slots, self.newest = matrices_of(model), slots_of(model), 0

    def add_task_modules(self, task: int) -> None:
        self.newest = task

    def replaced_weights(self, task: int) -> dict[str, Tensor]:
        raise NotImplementedError

    def train(self, mode: bool = True) -> Self:
        """Freeze the running statistics after the first task, since all tasks share them."""
        super().train(mode)
        for module in self.model.modules() if self.newest else ():
            if getattr(module, "track_running_stats", False):
                module.eval()
        return self

    def run_as(self, task: int, *inputs: Any, **sensors: Tensor) -> Rollout:
        """The weights themselves are replaced, since a layer's `forward` is not always what reads them."""
        weights = self.replaced_weights(task)
        placed = {slot: weights[name] for slot, name in self.slots.items() if name in weights}
        return functional_call(self.model, placed, inputs, sensors, tie_weights=False)

    def predict(self, context: Context, horizon: int, task: Tensor, noise: Noise) -> Rollout:
        return predict_and_select(self, context, horizon, self.newest + 1, task, noise)

    def predict_under_each_task(self, context: Context, horizon: int, seen: int, noise: Noise) -> Tensor:
        inputs = (context, torch.zeros_like(noise.keys), horizon, noise)
        models = (partial(self.run_as, task) for task in range(seen))
        return torch.stack([self.run_model(model, *inputs).frames for model in models])


def matrices_of(model: nn.Module, learning: bool = True) -> dict[str, int]:
    """Map the trainable (or frozen) convolution, linear and recurrent weights to their output axis."""
    linear_tables = [module.matrices for module in model.modules() if isinstance(module, TaskLinear)]
    axes = {}
    for name, weight in model.named_parameters():
        place, _, own_name = name.rpartition(".")
        module = model.get_submodule(place)
        if weight.requires_grad != learning or not weight.numel() or weight.ndim < 2 or "bias" in own_name:
            continue
        if module in linear_tables:
            axes[name] = 2
        elif not isinstance(module, nn.LayerNorm | nn.RMSNorm | TaskTable):  # these have several axes too
            axes[name] = int(isinstance(module, TRANSPOSED))
    return axes
