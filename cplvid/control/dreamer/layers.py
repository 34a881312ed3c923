"""Dreamer's dense layers, each of which can be told the task."""

from torch import Tensor, nn

from cplvid.models.task_table import TaskTable

TASK_GAIN = 10.0


class TaskShift(nn.Module):
    """What a one-hot label adds to a linear layer's output. With no label it adds nothing."""

    def __init__(self, size: int, uses_task: bool) -> None:
        super().__init__()
        self.table = TaskTable(size, std=0.0, gain=TASK_GAIN) if uses_task else None

    def forward(self, features: Tensor, task: Tensor) -> Tensor:
        """Features are (..., B, size) and the task is (B,)."""
        return features if self.table is None else features + self.table(task)


class Dense(nn.Module):
    def __init__(self, inputs: int, outputs: int, layer_norm: bool, uses_task: bool = False) -> None:
        super().__init__()
        self.linear, self.shift = nn.Linear(inputs, outputs), TaskShift(outputs, uses_task)
        self.norm = nn.LayerNorm(outputs) if layer_norm else nn.Identity()

    def forward(self, inputs: Tensor, task: Tensor) -> Tensor:
        return nn.functional.elu(self.norm(self.shift(self.linear(inputs), task)))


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
