"""PackNet (Mallya and Lazebnik, 2018): each task keeps a part of the weights, and prunes the rest.

The source prunes a fixed share, as `packnet.pruned` does. By default every task gets an equal part here.
Recurrent matrices are masked too. Biases, norms and a model's tables for tasks learn on the first task only.
"""

from collections.abc import Iterable
from typing import Annotated, ClassVar

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor
from torch.nn import functional as F

from cplvid.config.forecasting import ForecastingSettings
from cplvid.config.settings import Section
from cplvid.core.errors import UserError
from cplvid.data.clips import Clips, ClipShape
from cplvid.data.streams import TrainingTask
from cplvid.forecasting.models.base import Forecaster
from cplvid.forecasting.strategies.isolation import Isolation
from cplvid.posterior.target import named_views

ProperShare = Annotated[float, Field(gt=0, lt=1)]


class PackNetSettings(Section):
    key = "packnet"

    pruned: ProperShare | None = None  # the share of its weights that a task frees; or `parts` decides
    parts: PositiveFloat = 1.0  # of the free weights that a task keeps, beside one for each later task
    prune_at: ProperShare = 2 / 3  # the share of a task's steps that comes before pruning


class PackNet(Isolation):
    """Task k trains the weights whose owner is k, and reads those up to k. The next task owns free ones."""

    pure, plans_ahead, sections = True, True, (PackNetSettings,)
    recordable_hooks = True
    search: ClassVar = {"packnet.prune_at": (0.1, 0.2, 1 / 3, 0.5, 2 / 3, 0.8, 0.9, 0.95, 0.98)}
    owner_bits: Tensor  # (bits of the highest owner, weights / 8) uint8
    shares: Tensor  # (tasks begun,): what each prunes
    freed: Tensor  # (tasks pruned,): the weights that each has left

    def __init__(self, model: Forecaster, shape: ClipShape, settings: ForecastingSettings) -> None:
        super().__init__(model, shape, settings)
        if not self.matrices:
            raise UserError(
                f"packnet prunes convolution and linear weights, and {type(model).__name__} has none that "
                "learn. Choose another strategy."
            )
        self.packnet, self.steps = PackNetSettings.of(settings), settings.training.steps
        self.shapes = {name: tuple(model.get_parameter(name).shape) for name in self.matrices}
        self.size = sum(model.get_parameter(name).numel() for name in self.matrices)
        self.register_buffer("owner_bits", packed(torch.zeros(self.size, dtype=torch.int32)))
        self.register_buffer("shares", torch.empty(0))
        self.register_buffer("freed", torch.empty(0, dtype=torch.long))
        self._held: dict[str, tuple[Tensor, Tensor]] = {}  # each mask and weight, during a step

    def owners(self) -> dict[str, Tensor]:
        return named_views(unpacked(self.owner_bits)[: self.size], self.shapes)

    def replaced_weights(self, task: int) -> dict[str, Tensor]:
        owners = self.owners().items()
        return {name: self.model.get_parameter(name).masked_fill(owner > task, 0) for name, owner in owners}

    def begin_task(self, task: TrainingTask) -> None:
        if task.index and not self.freed[-1]:
            raise UserError(
                f"packnet has no free weight for {task.name}, as the earlier tasks took them all. To leave "
                "room for tasks that are added later, train from the start with --set packnet.pruned=0.75."
            )
        share = self.packnet.pruned or task.later_tasks / (task.later_tasks + self.packnet.parts)
        self.shares = F.pad(self.shares, (0, 1), value=share)

    def prunes_at(self, step: int) -> bool:
        return step >= max(1, round(self.packnet.prune_at * self.steps)) and len(self.freed) <= self.newest

    def can_record_step(self, step: int) -> bool:
        return not self.prunes_at(step)

    def batches(self, real: Clips, step: int) -> Iterable[Clips]:
        if self.prunes_at(step):
            self.prune()
        yield real

    def after_backward(self, clips: Clips, progress: float) -> None:
        """Other tasks' weights must not count when the gradient is clipped."""
        owners = self.owners()
        for name, weight in self.model.named_parameters():
            if name in owners and weight.grad is not None:
                weight.grad.masked_fill_(held := owners[name] != self.newest, 0)
                self._held[name] = held, weight.detach().clone()
            elif self.newest:
                weight.grad = None

    def after_step(self, clips: Clips, progress: float) -> None:
        """Momentum and weight decay move a weight even if its gradient is 0."""
        for name, (held, before) in self._held.items():
            weight = self.model.get_parameter(name)
            weight.copy_(torch.where(held, before, weight))
        self._held = {}

    def end_task(self, task: TrainingTask) -> None:
        self.prune()  # for a task with too few steps to retrain

    @torch.no_grad()
    def prune(self) -> None:
        """In each layer, zero and free the smallest of the newest task's weights, once."""
        if len(self.freed) > self.newest:
            return
        owners, share, freed = self.owners(), float(self.shares[-1]), 0
        for name, owner in owners.items():
            weight, own = self.model.get_parameter(name), (owner.flatten() == self.newest).nonzero()[:, 0]
            smallest = own[weight.flatten()[own].abs().argsort(stable=True)[: round(share * len(own))]]
            owner.view(-1)[smallest] = self.newest + 1
            weight.masked_fill_(owner > self.newest, 0)
            freed += len(smallest)
        self.owner_bits = packed(torch.cat([owner.flatten() for owner in owners.values()]))
        self.freed = F.pad(self.freed, (0, 1), value=freed)


def packed(numbers: Tensor) -> Tensor:
    """Return a row for each binary digit that the numbers need, with eight numbers to a byte."""
    digits = torch.arange(int(numbers.max()).bit_length(), dtype=torch.int32, device=numbers.device)
    bits = (F.pad(numbers, (0, -len(numbers) % 8)).view(-1, 8) >> digits[:, None, None]) & 1
    return (bits << torch.arange(8, dtype=torch.int32, device=numbers.device)).sum(2).to(torch.uint8)


def unpacked(rows: Tensor) -> Tensor:
    bits = (rows[..., None] >> torch.arange(8, dtype=torch.uint8, device=rows.device)) & 1
    digits = torch.arange(len(rows), dtype=torch.int32, device=rows.device)
    return (bits.int() << digits[:, None, None]).sum(0, dtype=torch.int32).flatten()
