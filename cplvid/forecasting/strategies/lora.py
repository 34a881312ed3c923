"""Low-rank adaptation (Hu et al., 2022): a trained start or the first task gives W, and tasks adapt it."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import ClassVar, Literal

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from cplvid.config.forecasting import ForecastingSettings
from cplvid.config.settings import Section
from cplvid.core.errors import UserError
from cplvid.data.clips import Clips, ClipShape
from cplvid.data.streams import TrainingTask
from cplvid.forecasting.models.base import Forecaster, Progress, Rollout
from cplvid.forecasting.strategies.isolation import Isolation, matrices_of
from cplvid.nn.backbone import backbones_of


class LoRASettings(Section):
    key = "lora"

    rank: PositiveInt = 4
    rate: PositiveFloat = 3.0  # an adapter's learning rate, as a multiple of the first task's
    # A model with frozen weights must choose, since adapters would learn to fool a loss's network.
    frozen: Literal["adapt", "keep"] | None = None


class LowRankChange(nn.Module):
    """U V, where U starts at zero. V is random, or neither would have a gradient."""

    def __init__(self, weight: Tensor, outputs_axis: int, rank: int) -> None:
        super().__init__()
        self.axis, self.shape = outputs_axis, weight.movedim(outputs_axis, 0).shape
        inputs = self.shape[1:].numel()
        self.u = nn.Parameter(weight.new_zeros(self.shape[0], rank))
        self.v = nn.Parameter(torch.empty(rank, inputs).uniform_(-(inputs**-0.5), inputs**-0.5).to(weight))

    def forward(self) -> Tensor:
        return (self.u @ self.v).view(self.shape).movedim(0, self.axis)


class WholeChange(nn.Module):
    """For a bias or a norm."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.change = nn.Parameter(torch.zeros_like(weight))

    def forward(self) -> Tensor:
        return self.change


class Adapter(nn.Module):
    def __init__(self, weights: Mapping[str, Tensor], matrices: Mapping[str, int], rank: int) -> None:
        super().__init__()
        self.names = list(weights)
        self.changes = nn.ModuleList(
            LowRankChange(weight, matrices[name], rank) if name in matrices else WholeChange(weight)
            for name, weight in weights.items()
        )

    def forward(self, model: nn.Module) -> dict[str, Tensor]:
        pairs = zip(self.names, self.changes, strict=True)
        return {name: model.get_parameter(name) + change() for name, change in pairs}


class LoRA(Isolation):
    pure, sections = True, (LoRASettings,)
    recordable_hooks = True
    search: ClassVar = {"lora.rate": (0.1, 0.3, 1, 3, 10, 30)}
    afresh: Tensor  # with a trained start: which of the `trained` weights it lacked

    def __init__(self, model: Forecaster, shape: ClipShape, settings: ForecastingSettings) -> None:
        super().__init__(model, shape, settings)
        self.lora, self.adapters = LoRASettings.of(settings), nn.ModuleList()
        self.trained = [name for name, weight in model.named_parameters() if weight.requires_grad]
        self.frozen = matrices_of(model, learning=False)
        self.backbone = self.frozen if self.lora.frozen == "adapt" else {}
        if self.lora.frozen == "adapt" and not self.frozen and backbones_of(model):
            raise UserError(
                "lora.frozen=adapt cannot change a Backbone, which all copies of the model share. Leave the "
                "key out, or load the network as an ordinary module with requires_grad_(False)."
            )
        adapted = self.trained if settings.starts_trained else []
        self.first_adapter = self.adapter_for([*adapted, *self.backbone])
        if settings.starts_trained:
            self.register_buffer("afresh", torch.zeros(len(adapted), dtype=torch.bool))
            self.freeze_start()
            self.register_load_state_dict_post_hook(lambda strategy, _: strategy.freeze_start())
        self._before_step: list[tuple[Tensor, Tensor]] = []  # each weight and a copy; gone after it

    def after_init(self, afresh: list[str]) -> None:
        self.afresh = self.afresh.new_tensor([name in afresh for name in self.trained])
        self.freeze_start()

    def freeze_start(self) -> None:
        """A layer that starts afresh has nothing to keep, so the first task trains all of it."""
        for name, afresh in zip(self.trained, self.afresh.tolist(), strict=True):
            self.model.get_parameter(name).requires_grad = afresh and not self.newest

    def forecast_weights(self) -> int:
        return sum(weight.numel() for weight in self.parameters())

    def adapter_for(self, names: Iterable[str]) -> Adapter:
        weights = {name: self.model.get_parameter(name) for name in names}
        return Adapter(weights, self.matrices | self.backbone, self.lora.rank)

    def add_task_modules(self, task: int) -> None:
        super().add_task_modules(task)
        if task:
            self.requires_grad_(False)
            self.adapters.append(self.adapter_for([*self.trained, *self.backbone]))

    def begin_task(self, task: TrainingTask) -> None:
        if self.frozen and not self.lora.frozen:
            raise UserError(
                f"{type(self.model).__name__} has frozen weights, such as {min(self.frozen)}. If they are a "
                "backbone that lora should adapt, add --set lora.frozen=adapt. If they must stay as they "
                "are, as in a loss, add --set lora.frozen=keep."
            )

    def replaced_weights(self, task: int) -> dict[str, Tensor]:
        if task:
            return self.adapters[task - 1](self.model)
        # These are copies, because torch rounds a product differently once a parameter is frozen.
        trained = {name: self.model.get_parameter(name).clone() for name in self.trained}
        return trained | self.first_adapter(self.model)

    def training_rollout(self, model: Callable[..., Rollout], clips: Clips, progress: Progress) -> Rollout:
        return super().training_rollout(partial(self.run_as, self.newest), clips, progress)

    def after_backward(self, clips: Clips, progress: float) -> None:
        adapter = self.adapters[-1] if self.newest else self.first_adapter
        changes = zip(self.first_adapter.names, self.first_adapter.changes, strict=True)
        of_backbone = (
            one for name, change in changes if name in self.backbone for one in change.parameters()
        )
        if self.backbone and not self.newest and all(one.grad is None for one in of_backbone):
            raise UserError(
                f"lora cannot adapt {min(self.backbone)} or the other frozen weights, as no gradient reaches "
                "them. Call them outside torch.no_grad(), and do not detach their output."
            )
        self._before_step = [(weight, weight.detach().clone()) for weight in adapter.parameters()]

    def after_step(self, clips: Clips, progress: float) -> None:
        """Scale the step by `lora.rate`, which in any optimiser equals scaling the learning rate."""
        for weight, before in self._before_step:
            weight.copy_(before.lerp(weight, self.lora.rate))
        self._before_step = []
