"""Learned values per task, for a number of tasks that can grow."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class TaskTable(nn.Module):
    """An embedding of the task label, to which tasks can be added.

    Values are stored divided by `gain`, so that under Adam they move `gain` times as fast as shared weights.
    """

    def __init__(self, *shape: int, std: float, gain: float = 1.0) -> None:
        super().__init__()
        self.gain = gain
        self.rows = nn.Parameter(std / gain * torch.randn(1, *shape))

    def __len__(self) -> int:
        return len(self.rows)

    def grow(self, tasks: int) -> None:
        """Add rows up to `tasks`. Each is initialised as a copy of the last one."""
        if tasks > len(self):
            rows = self.rows.detach()
            self.rows = nn.Parameter(torch.cat([rows, *[rows[-1:]] * (tasks - len(self))]))

    def forward(self, task: Tensor) -> Tensor:
        # Unlike indexing, an embedding sums its gradient in a fixed order, which exact resuming needs.
        return self.gain * F.embedding(task, self.rows.flatten(1)).unflatten(1, self.rows.shape[1:])


class TaskLinear(nn.Module):
    """A linear layer with a matrix for each task, and no bias. With `zero`, its output starts at 0."""

    def __init__(self, inputs: int, outputs: int, zero: bool = False) -> None:
        super().__init__()
        self.matrices = TaskTable(inputs, outputs, std=0.0 if zero else (3 * inputs) ** -0.5)

    def forward(self, inputs: Tensor, task: Tensor) -> Tensor:
        """Shape (B, ..., inputs) to (B, ..., outputs)."""
        if len(self.matrices) == 1:  # no copy for each clip is needed
            return inputs @ self.matrices.rows[0]
        return (inputs.flatten(1, -2) @ self.matrices(task)).unflatten(1, inputs.shape[1:-1])


def grow_task_tables(network: nn.Module, tasks: int) -> None:
    for module in network.modules():
        if isinstance(module, TaskTable):
            module.grow(tasks)
