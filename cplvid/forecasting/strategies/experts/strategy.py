"""An expert for each task: the weights that fine-tuning had reached when that task ended.

A task starts from the last weights, which scores better than the experts' mean or the best-fitting one.
Experts are stored whole: a byte for each weight loses almost nothing, while low-rank differences lose much.
"""

from collections.abc import Iterable
from functools import partial

import torch
from torch import Tensor

from cplvid.config.forecasting import ForecastingSettings
from cplvid.core.errors import UserError
from cplvid.core.noise import Noise
from cplvid.data.clips import Clips, ClipShape, Context
from cplvid.data.streams import TrainingTask
from cplvid.forecasting.models.base import Forecaster, Rollout
from cplvid.forecasting.strategies.base import Strategy, predict_and_select
from cplvid.forecasting.strategies.experts.appearance import Appearance, Motion
from cplvid.forecasting.strategies.experts.packed import PackedWeights
from cplvid.forecasting.strategies.experts.settings import AppearanceSettings, ExpertSettings
from cplvid.forecasting.strategies.experts.store import LIVE, ExpertStore
from cplvid.posterior.target import Target


class Experts(Strategy):
    """The model is the current task's expert, and learns as in fine-tuning. The others are packed."""

    weights_by_task = one_label = pure = takes_returns = True
    recordable_hooks = True
    sections, detects = (ExpertSettings, AppearanceSettings), "appearance"
    homes: Tensor  # (tasks,) the slot of each one's expert; absent if the slots are always in task order

    def __init__(self, model: Forecaster, shape: ClipShape, settings: ForecastingSettings) -> None:
        super().__init__(model, shape, settings)
        require_real_weights(model)
        self.target = Target(model)
        self.earlier = PackedWeights(self.target.shapes.values())
        self.experts_settings = ExpertSettings.of(settings)
        self.appearance_settings = appearance = AppearanceSettings.of(settings)
        self.fits_online = bool(appearance.weight and settings.schedule.withholds_tasks)
        if appearance.weight:
            kind = Motion if appearance.features == "motion" else Appearance
            self.appearance = kind(shape, running=self.fits_online)
        if limit := self.experts_settings.bytes:
            if limit < (one := self.earlier.bytes_per_copy):
                raise UserError(f"experts.bytes is {limit}, and one expert takes {one}. Raise it.")
            if not appearance.weight:
                raise UserError(
                    "experts.bytes joins the experts of like tasks. Set appearance.weight above 0."
                )
        if limit or not settings.schedule.is_plain:
            self.register_buffer("homes", torch.empty(0, dtype=torch.long))

    def expert_slots(self) -> list[int]:
        return self.homes.tolist() if hasattr(self, "homes") else [*range(len(self.earlier)), LIVE]

    def forecast_weights(self) -> int:
        return super().forecast_weights() + len(self.earlier) * sum(self.earlier.sizes)

    def is_returning(self, task: TrainingTask) -> bool:
        return hasattr(self, "homes") and task.index < len(self.homes)

    def begin_task(self, task: TrainingTask) -> None:
        store = ExpertStore(self.model, self.target, self.earlier, self.expert_slots())
        returns = self.is_returning(task)
        if returns and store.slots[task.index] != LIVE:
            store.save()
            store.load(store.slots[task.index])
        elif task.index and not returns:
            store.save()
            own = self.experts_settings
            if own.bytes and len(self.earlier) * self.earlier.bytes_per_copy > own.bytes:
                store.merge_closest(self.appearance.separations(), average=own.when_full == "merge")
        if hasattr(self, "homes"):
            self.homes = self.homes.new_tensor(store.slots if returns else [*store.slots, LIVE])
        if self.appearance_settings.weight and not returns:
            batches = [one.frames for one in task.evenly(self.appearance_settings.clips)]
            if self.fits_online:
                self.appearance.update(task.index, torch.cat(batches))
            else:
                self.appearance.add_task(batches)

    def can_record_step(self, step: int) -> bool:
        return not self.fits_online and super().can_record_step(step)

    def batches(self, real: Clips, step: int) -> Iterable[Clips]:
        if self.fits_online:
            task = int(real.task[0])  # in a stack, replayed clips of other tasks may follow
            self.appearance.update(task, real.frames[real.task == task])
        yield real

    def task_evidence(self, context: Context, seen: int) -> Tensor:
        if not (weight := self.appearance_settings.weight):
            return super().task_evidence(context, seen)
        return weight * self.appearance(context.frames)[:seen]

    def predict(self, context: Context, horizon: int, task: Tensor, noise: Noise) -> Rollout:
        return predict_and_select(self, context, horizon, len(self.expert_slots()), task, noise)

    def replaced_weights(self, task: int) -> dict[str, Tensor]:
        slot = self.expert_slots()[task]
        return {} if slot == LIVE else self.target.tensors(self.model, self.earlier.unpacked(slot), slot)

    def predict_under_each_task(self, context: Context, horizon: int, seen: int, noise: Noise) -> Tensor:
        slots = self.expert_slots()[:seen]
        forecasts = {slot: self.run_expert(slot, context, horizon, noise) for slot in dict.fromkeys(slots)}
        return torch.stack([forecasts[slot] for slot in slots])

    def predict_under_choices(self, context: Context, horizon: int, choices: Tensor, noise: Noise) -> Tensor:
        slots = choices.new_tensor(self.expert_slots())[choices]
        forecasts = context.frames.new_empty(*choices.shape, horizon, *context.frames.shape[2:])
        for slot in slots.unique().tolist():
            rank, clips = (slots == slot).nonzero(as_tuple=True)
            forecasts[rank, clips] = self.run_expert(slot, context[clips], horizon, noise[clips])
        return forecasts

    def predict_weighted(self, context: Context, horizon: int, weights: Tensor, noise: Noise) -> Tensor:
        """An expert forecasts only the clips in which it has weight."""
        total = context.frames.new_zeros(len(context), horizon, *context.frames.shape[2:])
        slots = torch.tensor(self.expert_slots()[: len(weights)], device=weights.device)
        for slot in dict.fromkeys(slots[weights.any(1)].tolist()):
            shares = weights[slots == slot].sum(0)
            clips = shares.nonzero()[:, 0]
            forecast = self.run_expert(slot, context[clips], horizon, noise[clips])
            total[clips] += shares[clips, None, None, None, None] * self.shape.bounded(forecast)
        return total

    def run_expert(self, slot: int, context: Context, horizon: int, noise: Noise) -> Tensor:
        inputs = (context, torch.zeros_like(noise.keys), horizon, noise)
        if slot == LIVE:
            return self.run_model(self.model, *inputs).frames
        expert = partial(self.target, self.model, self.earlier.unpacked(slot), slot)
        return self.run_model(expert, *inputs).frames


def require_real_weights(model: Forecaster) -> None:
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    if not weights or any(weight.is_complex() for weight in weights):
        raise UserError(
            f"experts and meta-replay keep real weights for each task, and {type(model).__name__} has "
            f"{'complex ones' if weights else 'none that learn'}. Choose another strategy."
        )
