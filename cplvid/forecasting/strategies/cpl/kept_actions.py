"""The real action sequences that drive predictive replay. No frame is kept."""

import torch
from torch import Tensor, nn

from cplvid.core.device import to_device
from cplvid.data.clips import ClipShape
from cplvid.data.streams import TrainingTask


class KeptActions(nn.Module):
    actions: Tensor  # (rows, A): all kept sequences, end to end
    starts: Tensor  # (windows,) the rows at which a clip's actions can start
    tasks: Tensor  # (windows,) the task of each start

    def __init__(self, shape: ClipShape, share: float) -> None:
        super().__init__()
        self.steps, self.share = shape.length - 1, share
        self.register_buffer("actions", torch.empty(0, shape.action_size))
        self.register_buffer("starts", torch.empty(0, dtype=torch.long))
        self.register_buffer("tasks", torch.empty(0, dtype=torch.long))

    def keep(self, task: TrainingTask) -> None:
        available, device = len(task.sequences), self.actions.device
        for number in torch.randperm(available)[: max(1, round(self.share * available))].tolist():
            sequence = task.action_sequence(number).to(device)
            starts = len(self.actions) + torch.arange(len(sequence) - self.steps + 1, device=device)
            self.actions = torch.cat([self.actions, sequence])
            self.starts = torch.cat([self.starts, starts])
            self.tasks = torch.cat([self.tasks, torch.full_like(starts, task.index)])

    def sample(self, task: int, clips: int) -> Tensor:
        """Draw windows of one task's actions. Shape (clips, steps, A)."""
        # A task's starts are contiguous. Counting them on the device avoids a synchronisation.
        of_task = (self.tasks == task).int()
        draws = to_device(torch.randint(2**31, (clips,)), self.starts.device)
        drawn = self.starts[of_task.argmax() + draws % of_task.sum()]
        return self.actions[drawn[:, None] + torch.arange(self.steps, device=drawn.device)]
