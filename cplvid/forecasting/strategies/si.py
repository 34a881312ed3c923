"""Synaptic intelligence (Zenke et al., 2017).

A weight's credit uses the optimiser's true move, and the gradient before clipping. In a stack, the other
strategies' losses earn credit too.
"""

from collections.abc import Iterator
from typing import ClassVar

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn
from torch.nn import functional as F

from cplvid.config.forecasting import ForecastingSettings
from cplvid.config.settings import Section
from cplvid.data.clips import Clips, ClipShape
from cplvid.data.streams import TrainingTask
from cplvid.forecasting.models.base import Forecaster
from cplvid.forecasting.strategies.base import Strategy


class SISettings(Section):
    key = "si"

    weight: NonNegativeFloat = 1.0  # the paper's c
    damping: PositiveFloat = 0.001  # its xi, which bounds the importance of a weight that hardly moved


class Synapses(nn.Module):
    """The state for one tensor of weights. It is flat, so that a task table's new row lies at the end."""

    anchor: Tensor  # the weights when the task began
    credit: Tensor  # the path integral: how far each has lowered this task's loss
    importance: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("anchor", "credit", "importance"):
            self.register_buffer(name, torch.empty(0))


class SynapticIntelligence(Strategy):
    pure, sections = True, (SISettings,)
    recordable_hooks = True
    search: ClassVar = {"si.weight": (0.0001, 0.001, 0.01, 0.1, 1, 10, 100, 1000)}

    def __init__(self, model: Forecaster, shape: ClipShape, settings: ForecastingSettings) -> None:
        super().__init__(model, shape, settings)
        self.si = SISettings.of(settings)
        self.synapses = nn.ModuleList(Synapses() for weight in model.parameters() if weight.requires_grad)
        self._before_step: list[tuple[Tensor, Tensor]] = []  # each weight and its gradient; gone after it

    def each_synapse(self) -> Iterator[tuple[Synapses, nn.Parameter]]:
        weights = (weight for weight in self.model.parameters() if weight.requires_grad)
        for synapses, weight in zip(self.synapses, weights, strict=True):
            assert isinstance(synapses, Synapses)
            yield synapses, weight

    def begin_task(self, task: TrainingTask) -> None:
        super().begin_task(task)
        for kept, weight in self.each_synapse():
            kept.anchor = weight.detach().flatten().clone()
            kept.credit = torch.zeros_like(kept.anchor)
            kept.importance = F.pad(kept.importance, (0, weight.numel() - len(kept.importance)))

    def after_backward(self, clips: Clips, progress: float) -> None:
        """Add the penalty to the gradient and not to the loss, to keep it out of the path integral."""
        self._before_step = []
        for kept, weight in self.each_synapse():
            if weight.grad is None:
                weight.grad = torch.zeros_like(weight)
            now = weight.detach().flatten().clone()
            self._before_step.append((now, weight.grad.flatten().clone()))
            weight.grad += (2 * self.si.weight * kept.importance * (now - kept.anchor)).view(weight.shape)

    def after_step(self, clips: Clips, progress: float) -> None:
        for (kept, weight), (before, gradient) in zip(self.each_synapse(), self._before_step, strict=True):
            kept.credit -= gradient * (weight.flatten() - before)
        self._before_step = []

    def end_task(self, task: TrainingTask) -> None:
        for kept, weight in self.each_synapse():
            moved = weight.detach().flatten() - kept.anchor
            added = kept.credit / (moved.square() + self.si.damping)
            kept.importance = (kept.importance + added).clamp(min=0)
