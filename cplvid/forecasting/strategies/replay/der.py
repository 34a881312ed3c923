"""Dark experience replay, DER++ (Buzzega et al., 2020), with forecasts in the place of logits.

A clip's forecast is made once, in evaluation mode and without targets, and is never refreshed. The count of
training FLOPs leaves that forecast out. The distance from it is a log error if the model's own loss is one.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from cplvid.config.forecasting import ForecastingSettings
from cplvid.config.settings import Section
from cplvid.core import ranks
from cplvid.core.noise import Noise
from cplvid.data.augmentation import before_jitter
from cplvid.data.clips import Clips, ClipShape, from_stored
from cplvid.data.missing import frame_errors
from cplvid.forecasting.models.action_flow.direct import DirectForecaster
from cplvid.forecasting.models.base import Forecaster, Progress
from cplvid.forecasting.models.losses import log_error
from cplvid.forecasting.strategies.base import own_forecast
from cplvid.forecasting.strategies.replay.er import Reservoir, ReservoirBatch
from cplvid.forecasting.strategies.replay.kept_clips import KeptClips


class DERSettings(Section):
    key = "der"  # For `der++`.

    bytes: PositiveInt = 128_000_000  # for the kept clips of all tasks together, with their forecasts
    alpha: NonNegativeFloat = 0.3  # the weight of the distance from kept forecasts
    beta: NonNegativeFloat = 1.0  # the weight of the model's own loss on kept clips


@dataclass(frozen=True)
class DERBatch(ReservoirBatch):
    """Each real clip carries two kept ones on a second axis, so that splitting a batch splits them too."""

    kept_frames: Tensor
    kept_actions: Tensor | None
    kept_states: Tensor | None
    kept_views: Tensor | None
    kept_task: Tensor
    kept_keys: Tensor
    forecast: Tensor  # of the first draw

    def draw(self, which: int) -> Clips:
        optional = self.kept_actions, self.kept_states, self.kept_views
        actions, states, views = (None if one is None else one[:, which] for one in optional)
        frames, noise = self.kept_frames[:, which], Noise(self.kept_keys[:, which])
        return Clips(frames, actions, self.kept_task[:, which], noise, states=states, views=views)


class DarkExperienceReplay(Reservoir):
    pure, sections = True, (DERSettings,)
    recordable_hooks = True
    search: ClassVar = {"der.alpha": (0, 0.003, 0.03, 0.3, 3, 30)}

    def __init__(self, model: Forecaster, shape: ClipShape, settings: ForecastingSettings) -> None:
        super().__init__(model, shape, settings)
        self.der = DERSettings.of(settings)
        forecasts = shape.stored(torch.empty(0, shape.horizon, *shape.frame))
        keys = torch.empty(0, dtype=torch.long)
        self.reservoir = KeptClips(self.shape, settings, DERSettings.key, forecasts=forecasts, keys=keys)

    def batches(self, real: Clips, step: int) -> Iterable[Clips]:
        fields = (real.frames, real.actions, real.task, real.noise, len(real), before_jitter(real))
        if not len(kept := self.reservoir):
            yield ReservoirBatch(*fields, states=real.states, views=real.views)
            return
        # The first draw is as it was forecast: with the same noise, and not augmented.
        slots = kept.draw_slots(len(real))
        first, second = kept.read(slots, Noise(kept.get_buffer("keys")[slots])), kept.sample(len(real))
        both = {
            name: torch.stack([one, getattr(second, name)], dim=1)
            for name, one in first.named_tensors().items()
        }
        yield DERBatch(
            *fields,
            states=real.states,
            views=real.views,
            kept_frames=both["frames"],
            kept_actions=both.get("actions"),
            kept_states=both.get("states"),
            kept_views=both.get("views"),
            kept_task=both["task"],
            kept_keys=torch.stack([first.noise.keys, second.noise.keys], dim=1),
            forecast=from_stored(kept.get_buffer("forecasts")[slots]),
        )

    def forward(self, clips: Clips, progress: Progress) -> dict[str, Tensor]:
        losses = super().forward(clips, progress)
        if not isinstance(clips, DERBatch):
            return losses
        terms = self.training_rollout(self.model, clips.draw(1), progress).losses.values()
        first = clips.draw(0)
        valid = ~first.frames[:, self.shape.context :].isnan() if self.shape.masked else None
        errors = frame_errors(own_forecast(self, first), clips.forecast, valid)
        loss = getattr(getattr(self.model, "settings", None), "loss", None)
        distances = (
            log_error(errors) if loss == "log_mse" or isinstance(self.model, DirectForecaster) else errors
        )
        return losses | {
            "kept_forecasts": self.der.alpha * distances.sum(1).mean(),
            "kept_clips": self.der.beta * torch.stack([term.mean() for term in terms]).sum(),
        }

    def store(self, slots: Tensor, clips: Clips) -> None:
        forecasts = self.shape.stored(own_forecast(self, clips))
        ranks.copy_from_leader(forecasts)  # running statistics differ between processes
        self.reservoir.put(slots, clips, forecasts=forecasts, keys=clips.noise.keys)
