"""Dreamer's layers. The dense ones can be conditioned on the task."""

import torch
from torch import Tensor, nn

from cplvid.nn.task_table import TaskTable

TASK_GAIN = 3.0


class TaskFilm(nn.Module):
    """Scales and shifts each channel by the task. With no label it changes nothing."""

    def __init__(self, *shape: int, uses_task: bool) -> None:
        """The shape must broadcast over one sample's features."""
        super().__init__()
        self.table = TaskTable(2, *shape, std=0.0, gain=TASK_GAIN) if uses_task else None

    def forward(self, features: Tensor, task: Tensor) -> Tensor:
        """Features are (..., B, *shape) and the task is (B,)."""
        if self.table is None:
            return features
        scale, shift = self.table(task).unbind(1)
        return shift.addcmul(features, 1 + scale)


class TaskSequential(nn.Sequential):
    """An `nn.Sequential` that passes the task to its FiLM layers."""

    def forward(self, features: Tensor, task: Tensor) -> Tensor:  # type: ignore[override]
        for layer in self:
            features = layer(features, task) if isinstance(layer, TaskFilm) else layer(features)
        return features


class Dense(nn.Module):
    def __init__(self, inputs: int, outputs: int, layer_norm: bool, uses_task: bool = False) -> None:
        super().__init__()
        self.linear, self.film = nn.Linear(inputs, outputs), TaskFilm(outputs, uses_task=uses_task)
        self.norm = nn.LayerNorm(outputs) if layer_norm else nn.Identity()

    def forward(self, inputs: Tensor, task: Tensor) -> Tensor:
        return nn.functional.elu(self.film(self.norm(self.linear(inputs)), task))


class Head(nn.Module):
    def __init__(
        self, inputs: int, units: int, layers: int, outputs: int, layer_norm: bool, uses_task: bool
    ) -> None:
        super().__init__()
        self.hidden = nn.ModuleList(
            Dense(units if layer else inputs, units, layer_norm, uses_task and not layer)
            for layer in range(layers)
        )
        self.out = nn.Linear(units, outputs)

    def forward(self, features: Tensor, task: Tensor) -> Tensor:
        for layer in self.hidden:
            features = layer(features, task)
        return self.out(features)


class NormalisedGRU(nn.Module):
    """DreamerV2's cell: one layer, and then LayerNorm, gives both gates and the candidate."""

    def __init__(self, inputs: int, size: int) -> None:
        super().__init__()
        self.gates = nn.Sequential(nn.Linear(inputs + size, 3 * size), nn.LayerNorm(3 * size))

    def forward(self, inputs: Tensor, memory: Tensor) -> Tensor:
        reset, candidate, update = self.gates(torch.cat([inputs, memory], dim=-1)).chunk(3, dim=-1)
        return memory.lerp((reset.sigmoid() * candidate).tanh(), (update - 1).sigmoid())  # it mostly keeps
