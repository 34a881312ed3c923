"""What every method of the supervised problems offers. The base class is `chance`, which learns nothing."""

from typing import Self

from torch import Tensor, nn
from torch.nn import functional as F

from cplvid.config.supervised import OptimiserSettings, SupervisedSettings
from cplvid.supervised.problems import Points, Problem


class Solver(nn.Module):
    options: OptimiserSettings | None = None  # the method's own section; none if it does not train
    takes_task = True  # whether it can be told the task
    batch_wise = False  # whether it is told which examples share a task, which makes the problem easier
    held_out = 0  # how many of each task's first examples it does not train on

    def __init__(self, problem: Problem, settings: SupervisedSettings) -> None:
        super().__init__()
        self.settings, self.classifies = settings, problem.classifies
        self.output_size = 2 if problem.classifies else 1
        self.criteria = ["none"]  # by which it can infer the task; the first is the one that is ranked

    def trainable(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.parameters() if parameter.requires_grad]

    def begin_task(self) -> None:
        pass

    def forward(self, batch: Points, index: int, task_size: int) -> dict[str, Tensor]:
        """Return named losses, whose sum is minimised."""
        raise NotImplementedError

    def end_task(self, index: int, points: Points) -> None:
        pass

    def after_last_task(self) -> Self:
        """Return what is scored at the end."""
        return self

    def outputs(self, inputs: Tensor, seen: int, seed: int) -> Tensor:
        """Return each task's logits or values. Shape (seen, K, B, outputs)."""
        return inputs.new_zeros(seen, 1, len(inputs), self.output_size).float()

    def infer_task(self, outputs: Tensor, criterion: str) -> Tensor:
        """Return each example's task. Shape (B,)."""
        return outputs.new_zeros(outputs.shape[2]).long()

    def mean_nll(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Average over `outputs` (K, B, outputs). For a regression, the constant term is left out."""
        if self.classifies:
            return F.cross_entropy(outputs.flatten(0, 1), targets.repeat(len(outputs)))
        return ((outputs[..., 0] - targets) / self.settings.training.likelihood_std).square().mean() / 2
