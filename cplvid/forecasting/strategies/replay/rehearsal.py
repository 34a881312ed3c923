"""Rehearsal: keep a few real clips of each task, and replay them on predictive replay's schedule."""

from collections.abc import Iterable
from typing import ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor

from cplvid.config.forecasting import ForecastingSettings
from cplvid.config.settings import Section
from cplvid.core.noise import Noise
from cplvid.core.tape import drawn
from cplvid.data.augmentation import augmented
from cplvid.data.clips import Clips, ClipShape, from_stored
from cplvid.data.streams import TrainingTask, sample_clips
from cplvid.forecasting.models.base import Forecaster
from cplvid.forecasting.strategies.base import Strategy, is_due
from cplvid.forecasting.strategies.cpl.settings import ReplaySettings


class RehearsalSettings(Section):
    key = "rehearsal"

    clips: PositiveInt = 256  # kept of each task


class Rehearsal(Strategy):
    pure, sections = True, (RehearsalSettings, ReplaySettings)
    recordable_hooks = True
    search: ClassVar = {"replay.every": (1, 2, 3, 6, 12)}
    frames: Tensor  # (tasks, clips, T, C, H, W) as stored
    actions: Tensor  # (tasks, clips, T - 1, A)

    def __init__(self, model: Forecaster, shape: ClipShape, settings: ForecastingSettings) -> None:
        super().__init__(model, shape, settings)
        self.every, self.augmentation = ReplaySettings.of(settings).every, settings.training
        self.clips = RehearsalSettings.of(settings).clips
        clip = (shape.length, *shape.frame)
        self.register_buffer("frames", shape.stored(torch.empty(0, self.clips, *clip)))
        self.register_buffer("actions", torch.empty(0, self.clips, shape.length - 1, shape.action_size))
        for name, table in self.shape.stored_sensors().items():
            self.register_buffer(name, table.new_empty(0, self.clips, *table.shape[1:]))

    def batches(self, real: Clips, step: int) -> Iterable[Clips]:
        if len(self.frames) and is_due(self.every, step):
            count, device = len(real), self.frames.device
            task = drawn(lambda: torch.randint(len(self.frames), (1,)).repeat(count), device)
            slots = drawn(lambda: torch.randint(self.clips, (count,)), device)
            actions = self.actions[task, slots] if self.shape.action_size else None
            sensors = {name: from_stored(self.get_buffer(name)[task, slots]) for name in self.shape.sensors}
            frames, noise = from_stored(self.frames[task, slots]), Noise.fresh_on(count, device)
            yield augmented(Clips(frames, actions, task, noise, **sensors), self.augmentation)
        yield real

    def end_task(self, task: TrainingTask) -> None:
        kept = sample_clips([task], self.clips).to(self.frames.device)
        self.frames = torch.cat([self.frames, self.shape.stored(kept.frames)[None]])
        if kept.actions is not None:
            self.actions = torch.cat([self.actions, kept.actions[None]])
        for name, rows in self.shape.stored_sensors(kept).items():
            setattr(self, name, torch.cat([self.get_buffer(name), rows[None]]))
